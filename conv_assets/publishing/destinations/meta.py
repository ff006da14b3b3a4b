"""Meta custom audiences, through the Marketing API.

Every change is a replacement of the whole audience, sent as one session of numbered batches. Unlike removing
and adding, that also clears what the store does not know of. Meta runs one session at a time on an audience,
and ends one that is left open after 90 minutes.
"""

import json
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import requests
from facebook_business.adobjects.customaudience import CustomAudience
from facebook_business.api import FacebookAdsApi
from facebook_business.exceptions import FacebookRequestError
from facebook_business.session import FacebookSession

from conv_assets.project.basics.errors import InputError
from conv_assets.publishing.destinations.base import Busy, State
from conv_assets.publishing.destinations.listing import BATCH, Listing, Upload
from conv_assets.publishing.destinations.platform import DESCRIPTION, MOST_TRIES, Platform, RemoteList
from conv_assets.publishing.destinations.platform_settings import Endpoint, PlatformSettings

_TIMEOUT_SECONDS = 120
_SCHEMA = {"email": "EMAIL", "phone": "PHONE", "madid": "MADID"}
_NOBODY = [["5e" * 32, "", ""]]
"""A replacement needs a line, so an audience is emptied with a digest that is of nobody's address."""
_PASSING_CODES = {1, 2, 4, 17, 32, 613, *range(80000, 80015)}
"""Faults of the service, and its rate limits."""
_IN_PROGRESS, _BAD_SEQUENCE, _SESSION_ENDED = 1870145, 1870147, (1870158, 1870159)
_UPDATING, _REPLACEMENT_FAILED, _UNUSABLE = (300, 414), 415, (471, 500)
"""Codes of an audience's `operation_status`."""


class MetaSettings(PlatformSettings):
    """`[destinations.meta]`. Where the contacts came from is the user's to state, so it has no default."""

    customer_file_source: Literal[
        "USER_PROVIDED_ONLY", "PARTNER_PROVIDED_ONLY", "BOTH_USER_AND_PARTNER_PROVIDED"
    ]
    endpoint: Endpoint = "https://graph.facebook.com"


class MetaUpload(Upload):
    session: int = 0
    """The id of the session, from just before its first batch is sent."""
    batches: int = 0
    """How many of its batches Meta has answered."""
    is_sent: bool = False
    invalid: int = 0
    sessions: int = 0
    """How many this upload has needed."""
    abandoned: tuple[int, int] | None = None
    """The id and the next batch of a session that an earlier upload left open."""


class _Refused(InputError):
    def __init__(self, message: str, subcode: int | None) -> None:
        super().__init__(message)
        self.subcode = subcode


def _pause(headers: Any) -> float:
    """The seconds until a rate limit ends, where Meta's usage header says so."""
    with suppress(ValueError, AttributeError, TypeError):
        usage = json.loads(headers.get("X-Business-Use-Case-Usage"))
        return 60 * max(
            each.get("estimated_time_to_regain_access", 0) for own in usage.values() for each in own
        )
    return 0


class Meta(Platform[MetaUpload]):
    """Keeps a custom audience in a Meta ad account for each campaign."""

    Settings, Record, COLUMNS = MetaSettings, MetaUpload, list(_SCHEMA)
    settings: MetaSettings

    @property
    def statements(self) -> str:
        return f"Source {self.settings.customer_file_source}."

    @cached_property
    def _api(self) -> FacebookAdsApi:
        """Not from `FacebookAdsApi.init`, which installs a crash reporter that sends tracebacks to Meta."""
        token = self.login("META_ACCESS_TOKEN", "a system user's token with the ads_management permission")
        app_secret = self.secret(os.environ.get("META_APP_SECRET", "").strip())
        session = FacebookSession(None, app_secret, token, timeout=_TIMEOUT_SECONDS)
        session.GRAPH = self.settings.endpoint

        def signed(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {token}"
            return request

        # In the URL, where the package puts it, the token would reach debug logs and proxies' logs.
        del session.requests.params["access_token"]
        session.requests.auth = signed
        return FacebookAdsApi(session)

    def _call(self, method: str, *path: str, **params: Any) -> dict[str, Any]:
        """One request. The package's errors quote the request, contacts included, so only parts are kept."""
        try:
            reply = self._api.call(method, path, params).json()
        except requests.RequestException as error:
            raise Busy(f"Meta could not be reached ({type(error).__name__}).") from None
        except FacebookRequestError as error:
            said = error.body().get("error", {}) if isinstance(error.body(), dict) else {}
            code, subcode, status = error.api_error_code(), error.api_error_subcode(), error.http_status()
            reason = said.get("error_user_msg") or said.get("message") or "no reason given."
            message = f"Meta answered {status}, code {code}/{subcode}: {reason}"
            passes = code in _PASSING_CODES or error.api_transient_error() or status == 429 or status >= 500
            if passes and subcode not in (_IN_PROGRESS, _BAD_SEQUENCE, *_SESSION_ENDED):
                raise Busy(message, _pause(error.http_headers())) from None
            raise _Refused(message, subcode) from None
        if not isinstance(reply, dict):
            raise Busy("Meta's answer was not JSON.")
        return reply

    def lists(self, account: str) -> Iterator[RemoteList]:
        params = {"fields": "id,name,description", "limit": 500}
        while True:
            page = self._call("GET", f"act_{account}", "customaudiences", **params)
            yield from (
                RemoteList(each["id"], each["name"], each.get("description", "")) for each in page["data"]
            )
            if "next" not in page.get("paging", {}):
                return
            params["after"] = page["paging"]["cursors"]["after"]

    def create(self, account: str, name: str) -> str:
        source = self.settings.customer_file_source
        params = {
            "name": name,
            "description": DESCRIPTION,
            "subtype": "CUSTOM",
            "customer_file_source": source,
        }
        return self._call("POST", f"act_{account}", "customaudiences", **params)["id"]

    def _post(self, list_id: str, rows: list[list[str]], session: int, batch: int, is_last: bool) -> dict:
        place = {"session_id": session, "batch_seq": batch, "last_batch_flag": is_last}
        schema = list(_SCHEMA.values())
        params = CustomAudience.format_params(schema, rows, is_raw=True, pre_hashed=True, session=place)
        reply = self._call("POST", list_id, "usersreplace", **params)
        self.accepted += 1
        return reply

    def begin(self, listing: Listing[MetaUpload]) -> MetaUpload:
        last = listing.upload
        is_open = last.session and not last.is_sent
        return MetaUpload(abandoned=(last.session, last.batches + 1) if is_open else last.abandoned)

    def _close_abandoned(self, upload: MetaUpload) -> None:
        """End the session that is in the way. If Meta will not have that, it ends by itself in time."""
        if upload.abandoned:
            session, batch = upload.abandoned
            # The kill may have come after Meta took a batch, and before we noted it. A first batch
            # would open a session instead of closing one.
            for number in (each for each in (batch, batch + 1) if each > 1):
                with suppress(_Refused):
                    self._post(upload.list_id, _NOBODY, session, number, is_last=True)
                    break
            upload.abandoned = None

    def _send_batches(self, listing: Listing[MetaUpload]) -> None:
        """Send the rest of the session, or drop it if it cannot be completed."""
        upload, members = listing.upload, listing.lines.members
        count = max(math.ceil(len(members) / BATCH), 1)
        if not upload.session:
            upload.session, upload.batches = secrets.randbelow(2**53) + 1, 0
            listing.save()
        while upload.batches < count:
            rows, number = members[upload.batches * BATCH :][:BATCH].to_numpy().tolist(), upload.batches + 1
            try:
                reply = self._post(upload.list_id, rows or _NOBODY, upload.session, number, number == count)
            except _Refused as refusal:
                if refusal.subcode not in (_BAD_SEQUENCE, *_SESSION_ENDED):
                    raise
                # A batch whose answer was lost may have arrived. The total at the end shows whether it did.
                if refusal.subcode != _BAD_SEQUENCE or number == count:
                    break
                reply = {}
            upload.batches, upload.invalid = number, int(reply.get("num_invalid_entries", upload.invalid))
            upload.is_sent = number == count and int(reply.get("num_received", upload.lines)) >= upload.lines
            listing.save()
        upload.sessions += 1
        upload.session *= upload.is_sent

    def send(self, listing: Listing[MetaUpload]) -> tuple[State, str]:
        upload = listing.upload
        self._close_abandoned(upload)
        if upload.is_sent:
            status = self._call("GET", upload.list_id, fields="operation_status")["operation_status"]
            if status["code"] != _REPLACEMENT_FAILED:
                return self._result(listing, status["code"], status.get("description", ""))
            upload.session, upload.is_sent = 0, False
        while not upload.is_sent:
            if upload.sessions >= MOST_TRIES:
                return "failed", f"Meta did not complete the replacement in {MOST_TRIES} tries."
            try:
                self._send_batches(listing)
            except _Refused as refusal:
                if refusal.subcode != _IN_PROGRESS:
                    raise
                return "waiting", "not sent yet, since Meta is still busy with an earlier replacement."
        # Asked at once, Meta might still give the status from before.
        return "waiting", f"{upload.lines:,} lines sent."

    def _result(self, listing: Listing[MetaUpload], code: int, description: str) -> tuple[State, str]:
        upload, verdict = listing.upload, f"Meta says {code}: {description}"
        if code in _UPDATING:
            return "waiting", f"{upload.lines:,} lines sent. {verdict}"
        if code in _UNUSABLE:
            return "failed", verdict
        listing.forget_leavers()
        if not upload.lines:
            return "delivered", f"emptied. {verdict}"
        if upload.invalid:
            state: State = "partial" if upload.invalid < upload.lines else "failed"
            return state, f"of {upload.lines:,} lines, {upload.invalid:,} were invalid. {verdict}"
        return "delivered", f"{upload.lines:,} lines processed. {verdict}"
