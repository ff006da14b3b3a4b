"""Google's and Meta's servers as their documents describe them, on loopback and on a clock of the test's.

They share no code with the product. What a platform would refuse, they refuse, and `faults` makes any
request go wrong.
"""

import json
import re
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, REFRESH_TOKEN = "made-up-access-token", "made-up-refresh-token"
DIGEST = re.compile(r"[0-9a-f]{64}")


class Clock:
    """Has the functions of `time` that the product uses. Sleeping takes no time."""

    def __init__(self):
        self.now = time.time()

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds


class Refusal(Exception):
    """The arguments are the status, the body and the headers of the answer."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_json = "json" in self.headers.get("Content-Type", "")
        given = dict(parse_qsl(url.query)) | (json.loads(body or "{}") if is_json else dict(parse_qsl(body)))
        server.requests.append((self.command, url.path, given, self.headers))
        fault = server.faults(len(server.requests), url.path)
        try:
            if isinstance(fault, Refusal):
                raise fault
            server.catch_up()
            status, reply, headers = 200, server.answer(self.command, url.path, given, self.headers), {}
        except Refusal as refusal:
            status, reply, headers = refusal.args
        if callable(fault):
            fault()
        if fault == "hang up" or callable(
            fault
        ):  # the request took effect, and the client never learns of it
            return
        content = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *args):
        pass


class StandIn(HTTPServer):
    """`faults(number, path)` may give a `Refusal`, "hang up", or a function to call before hanging up."""

    batch, page, delay = 10_000, 2, 1800

    def __init__(self, clock):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.clock, self.url = clock, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.lists, self.faults = [], {}, lambda number, path: None
        self._ids = iter(range(7001, 9000))
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def add_list(self, account, name, description="", members=()):
        """`members` maps each contact to the time at which it was last added."""
        list_id = str(next(self._ids))
        found = {"account": account, "name": name, "description": description}
        self.lists[list_id] = found | {
            "id": list_id,
            "members": dict.fromkeys(members, self.clock.now - 86_400),
        }
        return list_id

    def contents(self):
        """Each list's contacts by its name, as of now."""
        self.catch_up()
        found = {each["name"]: set(each["members"]) for each in self.lists.values()}
        assert len(found) == len(self.lists), "two lists have one name"
        return found

    def _page(self, account, after):
        own, start = [each for each in self.lists.values() if each["account"] == account], int(after or 0)
        return own[start : start + self.page], str(start + self.page) * (start + self.page < len(own))


class Google(StandIn):
    """A request is processed after `delay`. Removals are quicker, so they overtake earlier additions.

    Nothing is known of a request at first.
    """

    settings = {"account": "123-456-7890", "terms_accepted": True}  # noqa: RUF012
    account, upload_path = "1234567890", "audienceMembers:ingest"
    longest = 540 * 86_400

    def __init__(self, clock):
        super().__init__(clock)
        self.jobs, self.times, self.per_minute = {}, [], 300
        self.in_europe, self.drops = set(), 0

    @staticmethod
    def refusal(status, message="Made-up fault."):
        return Refusal(status, {"error": {"code": status, "message": message}}, {})

    def answer(self, method, path, given, headers):
        if path == "/token":
            if given.get("refresh_token") != REFRESH_TOKEN and "assertion" not in given:
                raise Refusal(400, {"error": "invalid_grant", "error_description": str(given)}, {})
            return {"access_token": TOKEN, "expires_in": 3600}
        if headers["Authorization"] != f"Bearer {TOKEN}":
            raise self.refusal(401)
        self.times.append(self.clock.now)
        if sum(then > self.clock.now - 60 for then in self.times) > self.per_minute:
            raise self.refusal(429, "RESOURCE_EXHAUSTED")
        if found := re.fullmatch(r"/v1/accountTypes/GOOGLE_ADS/accounts/(\d+)/userLists", path):
            return self._list(found[1], given) if method == "GET" else self._create(found[1], given)
        if method == "PATCH" and (
            found := re.fullmatch(r"/v1/accountTypes/GOOGLE_ADS/accounts/\d+/userLists/(\d+)", path)
        ):
            assert given["updateMask"] == "membershipDuration"
            self.lists[found[1]]["seconds"] = self._duration(given)
            return {}
        if path == "/v1/requestStatus:retrieve":
            if self.clock.now < self.jobs.get(given["requestId"], {"due": 1e99})["due"] - 0.8 * self.delay:
                raise self.refusal(404)
            return {"requestStatusPerDestination": [self.jobs[given["requestId"]]["status"]]}
        return self._accept(path.removeprefix("/v1/audienceMembers:"), given)

    def _list(self, account, given):
        lists, token = self._page(account, given.get("pageToken"))
        shown = [
            {"id": e["id"], "displayName": e["name"], "description": e["description"]}
            | {"membershipDuration": f"{e.get('seconds', self.longest)}s"}
            for e in lists
        ]
        return {"userLists": shown, "nextPageToken": token}

    def _duration(self, given):
        seconds = int(given.get("membershipDuration", f"{self.longest}s").removesuffix("s"))
        if seconds % 86_400 or not 0 < seconds <= self.longest:
            raise self.refusal(400, "INVALID_MEMBERSHIP_DURATION")
        return seconds

    def _create(self, account, given):
        if any((e["account"], e["name"]) == (account, given["displayName"]) for e in self.lists.values()):
            raise self.refusal(400, "DISPLAY_NAME_ALREADY_USED")
        if given["ingestedUserListInfo"]["uploadKeyTypes"] not in ([1], ["CONTACT_ID"]):
            raise self.refusal(400, "UNSUPPORTED_USER_LIST_UPLOAD_KEY_TYPES")
        if not given["ingestedUserListInfo"].get("contactIdInfo", {}).get("dataSourceType"):
            raise self.refusal(400, "REQUIRED_FIELD_MISSING: contact_id_info.data_source_type")
        seconds = self._duration(given)
        list_id = self.add_list(account, given["displayName"], given.get("description", ""))
        self.lists[list_id]["seconds"] = seconds
        return {"id": list_id}

    def _accept(self, action, given):
        [target], now = given["destinations"], self.clock.now
        user_list = self.lists.get(target["productDestinationId"])
        if not user_list or user_list["account"] != target["operatingAccount"]["accountId"]:
            raise self.refusal(400, "INVALID_USER_LIST_ID")
        members = [
            [value for each in member["userData"]["userIdentifiers"] for value in each.values()]
            for member in given.get("audienceMembers", [])
        ]
        before = (
            datetime.fromisoformat(given["removeAsOfTime"]).timestamp() if "removeAsOfTime" in given else now
        )
        if before > now:
            raise self.refusal(400, "INVALID_REMOVE_AS_OF_TIME")
        if action != "removeAll":
            if not 0 < len(members) <= self.batch or given.get("encoding") not in (1, "HEX"):
                raise self.refusal(400, "TOO_MANY_AUDIENCE_MEMBERS, or no encoding")
            if not all(each and all(map(DIGEST.fullmatch, each)) for each in members):
                raise self.refusal(400, "INVALID_SHA256_FORMAT")
        terms = given.get("termsOfService", {}).get("customerMatchTermsOfServiceStatus")
        if action == "ingest" and terms not in (1, "ACCEPTED"):
            raise self.refusal(400, "TERMS_AND_CONDITIONS_NOT_SIGNED")
        consent = [given.get("consent", {}).get(name) for name in ("adUserData", "adPersonalization")]
        self.jobs[receipt := f"request-{next(self._ids)}"] = {
            "due": now + self.delay * (1 if action == "ingest" else 0.5),
            "work": (action, user_list["members"], members, before, consent == [1, 1]),
            "status": {"requestStatus": "PROCESSING"},
        }
        return {"requestId": receipt}

    def catch_up(self):
        for job in sorted(self.jobs.values(), key=lambda job: job["due"]):
            if job["due"] <= self.clock.now and "work" in job:
                job["status"] = self._process(job["due"], *job.pop("work"))
        for held in self.lists.values():
            oldest = self.clock.now - held.get("seconds", self.longest)
            for contact in [contact for contact, added in held["members"].items() if added < oldest]:
                del held["members"][contact]

    def _process(self, now, action, held, members, before, has_consent):
        errors, count = {}, len(members)
        if action != "removeAll" and self.drops:
            self.drops, members, errors["INTERNAL_ERROR"] = self.drops - 1, members[1:], 1
        unknown = [each for each in members if self.in_europe.intersection(each)]
        if action == "ingest" and unknown and not has_consent:
            members, errors["UNKNOWN_CONSENT"] = [m for m in members if m not in unknown], len(unknown)
        contacts = [contact for each in members for contact in each]
        if action == "ingest":
            held.update(dict.fromkeys(contacts, now))
        else:
            for contact in contacts if action == "remove" else [c for c, at in held.items() if at < before]:
                held.pop(contact, None)
        counts = [{"reason": f"PROCESSING_ERROR_REASON_{k}", "recordCount": v} for k, v in errors.items()]
        rate = {"recordCount": count, "uploadMatchRateRange": "MATCH_RATE_RANGE_61_TO_70"}
        return {
            "requestStatus": "SUCCESS" if not errors else "PARTIAL_SUCCESS" if members else "FAILED",
            "errorInfo": {"errorCounts": counts},
            **(
                {"audienceMembersIngestionStatus": {"userDataIngestionStatus": rate}}
                if action == "ingest"
                else {}
            ),
        }


class Meta(StandIn):
    """A replacement takes effect `delay` after its last batch, or after 90 minutes with what it has by then."""

    settings = {"account": "act_555", "customer_file_source": "USER_PROVIDED_ONLY"}  # noqa: RUF012
    account, upload_path = "555", "usersreplace"

    def __init__(self, clock):
        super().__init__(clock)
        self.sessions, self.invalid, self.drops, self.most_audiences = {}, set(), 0, 500

    @staticmethod
    def refusal(status, message="Made-up fault.", code=None, subcode=None, minutes=0):
        """Meta signals its rate limit with a code, and says in a header how long it lasts."""
        code = code or {429: 80003, 500: 2}.get(status, 100)
        usage = json.dumps({"1": [{"type": "custom_audience", "estimated_time_to_regain_access": minutes}]})
        error = {"message": message, "code": code} | ({"error_subcode": subcode} if subcode else {})
        return Refusal(
            400 if status == 429 else status, {"error": error}, {"X-Business-Use-Case-Usage": usage}
        )

    def answer(self, method, path, given, headers):
        if headers["Authorization"] != f"Bearer {TOKEN}":
            raise self.refusal(400, f"Malformed access token {headers['Authorization'][7:]}", 190)
        node, _, edge = re.sub(r"^/v\d+\.\d/", "", path).partition("/")
        if edge == "customaudiences" and method == "GET":
            lists, after = self._page(node.removeprefix("act_"), given.get("after"))
            paging = {"cursors": {"after": after or "end"}} | ({"next": self.url} if after else {})
            return {"data": [{k: e[k] for k in given["fields"].split(",")} for e in lists], "paging": paging}
        if edge == "customaudiences":
            if given.get("subtype") != "CUSTOM" or "customer_file_source" not in given:
                raise self.refusal(400, "Missing parameter")
            if len(self.lists) >= self.most_audiences:
                raise self.refusal(400, "Too many custom audiences", 2654)
            return {
                "id": self.add_list(node.removeprefix("act_"), given["name"], given.get("description", ""))
            }
        if node not in self.lists:
            raise self.refusal(400, "Object does not exist", subcode=33)
        if edge == "usersreplace":
            return self._replace(self.lists[node], json.loads(given["payload"]), json.loads(given["session"]))
        if edge == "ads":
            return {"data": [{"effective_status": status} for status in self.lists[node].get("ads", [])]}
        if method == "DELETE":
            if self.lists[node].get("has_lookalikes"):
                raise self.refusal(400, "Associated lookalikes exist", 2656)
            del self.lists[node]
            return {"success": True}
        code = self.lists[node].get("code", 410)
        return {"operation_status": {"code": code, "description": "Normal." if code == 200 else "Not ready."}}

    def _replace(self, audience, payload, place):
        rows, now, session = payload["data"], self.clock.now, self.sessions.get(place["session_id"])
        if not 0 < len(rows) <= self.batch or {len(row) for row in rows} != {len(payload["schema"])}:
            raise self.refusal(400, "Data is missing or does not match schema")
        if session is None and audience.get("code") == 414:
            raise self.refusal(400, "Audience update in progress", 2650, 1870145)
        if session and (session["is_whole"] or now >= session["closes"]):
            raise self.refusal(400, "Session ended", 2650, 1870159 if session["is_whole"] else 1870158)
        if session is None and place["batch_seq"] != 1:
            raise self.refusal(400, "The first batch_seq was not detected", 2650, 1870147)
        # Later batches may have any number and be duplicates. Meta advises against a second first one.
        if session and place["batch_seq"] == 1:
            raise self.refusal(400, "The session was opened twice", 2650)
        if session is None:
            session = {
                "audience": audience,
                "rows": [],
                "closes": now + 5400,
                "due": now + 5400,
            }
            self.sessions[place["session_id"]], audience["code"] = session, 414
        session["rows"] += [dict(zip(payload["schema"], row, strict=True)) for row in rows]
        session["is_whole"] = place["last_batch_flag"]
        session["due"] = now + self.delay if session["is_whole"] else session["due"]
        invalid = sum(not self._is_valid(row) for row in session["rows"])
        return {"num_received": len(session["rows"]), "num_invalid_entries": invalid}

    def _is_valid(self, row):
        is_hashed = all(DIGEST.fullmatch(row[name]) for name in ("EMAIL", "PHONE") if row[name])
        return (
            is_hashed
            and re.fullmatch(r"([0-9a-f]+(-[0-9a-f]+){4})?", row["MADID"])
            and row["EMAIL"] not in self.invalid
        )

    def catch_up(self):
        for session in self.sessions.values():
            if session["due"] <= self.clock.now and (audience := session.pop("audience", None)):
                rows, audience["code"] = session["rows"][bool(self.drops) :], 415 if self.drops else 200
                self.drops = max(self.drops - 1, 0)
                contacts = {contact for row in rows if self._is_valid(row) for contact in row.values()}
                # A digest of one repeated byte is nobody's, so it matches no account.
                audience["members"] = dict.fromkeys(each for each in contacts if len(set(each)) > 2)
