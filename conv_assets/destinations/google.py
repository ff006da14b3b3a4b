"""Google Customer Match, through the Data Manager API.

Google takes a request at once and processes it later, in no promised order. An upload is therefore a series
of stages, each of which starts when the one before has been processed:

1. Remove those who leave, and add all members. Both are sent at once, so that an opt-out waits for nothing.
2. Only if requests may have crossed: remove again, and then add again. That is when an earlier upload was
   still being processed, or when a leaver shares a contact with a member and so may be the same person.
3. Remove whoever was last added before the upload began. This clears what the store does not know of.
"""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import requests
from google.ads import datamanager_v1 as api
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.oauth2 import credentials, service_account
from pydantic import Field

from conv_assets.basics.errors import InputError
from conv_assets.destinations.base import Busy, State
from conv_assets.destinations.platform import (
    BATCH,
    DESCRIPTION,
    MOST_TRIES,
    Account,
    Endpoint,
    Listing,
    Platform,
    PlatformSettings,
    RemoteList,
    Upload,
)

_SCOPES = ["https://www.googleapis.com/auth/datamanager"]
_SECONDS_BETWEEN_REQUESTS = 0.21
"""Google allows 300 a minute."""
_TIMEOUT_SECONDS, _CLOCK_ERROR_SECONDS = 120, 600
_OVERDUE_SECONDS = 48 * 3600
"""Twice as long as Google may take over a verdict."""
_FIELDS = {"Email": "email_address", "Phone": "phone_number"}
_NO_RECEIPT, _DONE = "", "done"
_PASSING_REASONS = {"internal error", "unspecified"}
_Status = api.RequestStatusPerDestination.RequestStatus
_ENDED = (_Status.SUCCESS, _Status.PARTIAL_SUCCESS, _Status.FAILED)


class GoogleSettings(PlatformSettings):
    """`[destinations.google]`. Terms and consent are the user's to state, so none has a default that says yes."""

    terms_accepted: Literal[True]
    ad_user_data: Literal["granted", "denied"] | None = None
    ad_personalization: Literal["granted", "denied"] | None = None
    manager_account: Account | None = None
    endpoint: Endpoint = "https://datamanager.googleapis.com"


class GoogleUpload(Upload):
    """A step is one request, named by its stage, its action and its batch, as in `first add 0`."""

    steps: dict[str, str] = Field(default_factory=dict)
    """For each step that was begun: the id of its request, `_NO_RECEIPT` or `_DONE`."""
    began: float = 0
    last_sent: float = 0
    removals: int = 0
    """The number of lines to remove."""
    may_cross: bool = False
    earlier: list[str] = Field(default_factory=list)
    """Requests of earlier uploads that were still being processed."""
    failures: dict[str, int] = Field(default_factory=dict)
    """How often each step has failed in processing."""
    refused: dict[str, dict[str, int]] = Field(default_factory=dict)
    """For each batch of members, the lines that Google will not use, by reason."""
    match_rate: str = ""

    def batches(self, stage: str, action: str) -> list[str]:
        lines = self.lines if action == "add" else self.removals
        return [f"{stage} {action} {k}" for k in range(math.ceil(lines / BATCH))]

    def stages(self) -> list[list[str]]:
        again = [self.batches("second", "remove"), self.batches("second", "add")] if self.may_cross else []
        return [self.batches("first", "remove") + self.batches("first", "add"), *again, ["last sweep 0"]]

    def has_done(self, steps: list[str]) -> bool:
        return all(self.steps.get(step) == _DONE for step in steps)

    @property
    def pending(self) -> dict[str, str]:
        return {step: receipt for step, receipt in self.steps.items() if receipt not in (_NO_RECEIPT, _DONE)}


def _words(value: Any, prefix: str) -> str:
    """One of the API's constants in plain words. One that is newer than the package is a bare number."""
    return str(getattr(value, "name", value)).removeprefix(prefix).lower().replace("_", " ")


def _to_remove(listing: Listing[GoogleUpload]) -> tuple[pd.DataFrame, bool]:
    """The leavers' contacts that no member has, and whether one of them goes with a contact that stays."""
    members, leavers = listing.lines.members, listing.lines.leavers
    stays = leavers.apply(lambda cells: cells.isin(members[cells.name]) & (cells != "")).astype(bool)
    contacts = leavers.mask(stays, "")
    goes = (contacts != "").any(axis=1)
    return contacts[goes], bool((goes & stays.any(axis=1)).any())


class Google(Platform[GoogleUpload]):
    """Keeps a Customer Match list in Google Ads for each campaign."""

    Settings, Record, COLUMNS = GoogleSettings, GoogleUpload, list(_FIELDS)
    settings: GoogleSettings
    _next_request = 0.0

    @property
    def _consent(self) -> dict[str, str | None]:
        return self.settings.model_dump(include={"ad_user_data", "ad_personalization"})

    @property
    def statements(self) -> str:
        consent = ", ".join(f"{name} {given or 'not stated'}" for name, given in self._consent.items())
        return f"Terms accepted; {consent}."

    def _credentials(self) -> Any:
        """Only the file that the user names. Google's own search for credentials would ask other servers."""
        variable = "GOOGLE_APPLICATION_CREDENTIALS"
        path = self.login(variable, "the path of a service account's key or of gcloud's credentials")
        try:
            given = json.loads(Path(path).read_bytes())
            for name in ("private_key", "client_secret", "refresh_token"):
                self.secret(given.get(name, ""))
            if given["type"] == "service_account":
                return service_account.Credentials.from_service_account_info(given, scopes=_SCOPES)
            user = credentials.Credentials.from_authorized_user_info(given)
            return user.with_token_uri(given.get("token_uri", user.token_uri))
        except (OSError, ValueError, LookupError, AttributeError):
            raise InputError(
                f"{variable} must name a JSON file of the type service_account or authorized_user."
            ) from None

    @cached_property
    def _clients(self) -> tuple[Any, Any]:
        options = {"credentials": self._credentials(), "host": self.settings.endpoint}
        clients: list[Any] = [api.IngestionServiceClient, api.UserListServiceClient]
        members, lists = (each(transport=each.get_transport_class("rest")(**options)) for each in clients)
        return members, lists

    def _call(self, method: Callable[..., Any], request: dict[str, Any], **options: Any) -> Any:
        """One request, within the rate limit. The client's own retries are off, since rounds do that."""
        time.sleep(max(self._next_request - time.monotonic(), 0))
        self._next_request = time.monotonic() + _SECONDS_BETWEEN_REQUESTS
        try:
            return method(request, retry=None, timeout=_TIMEOUT_SECONDS, **options)
        except (requests.RequestException, TransportError) as error:
            raise Busy(f"Google could not be reached ({type(error).__name__}).") from None
        except GoogleAuthError as error:
            raise (Busy if error.retryable else InputError)(f"Google refused the login: {error}") from None
        except exceptions.GoogleAPICallError as error:
            passes = error.code in (408, 409, 429) or (error.code or 500) >= 500
            raise (Busy if passes else InputError)(f"Google answered {error}") from error

    def _manage(self, method: Callable[..., Any], account: str, **request: Any) -> Any:
        path, manager = "accountTypes/GOOGLE_ADS/accounts/{}".format, self.settings.manager_account
        headers = [("login-account", path(manager))] if manager else []
        return self._call(method, {"parent": path(account), **request}, metadata=headers)

    def lists(self, account: str) -> Iterator[RemoteList]:
        token = None
        while token != "":
            page = self._manage(self._clients[1].list_user_lists, account, page_size=1000, page_token=token)
            yield from (
                RemoteList(str(each.id), each.display_name, each.description) for each in page.user_lists
            )
            token = page.next_page_token

    def create(self, account: str, name: str) -> str:
        kind = {"upload_key_types": ["CONTACT_ID"]}
        user_list = {"display_name": name, "description": DESCRIPTION, "ingested_user_list_info": kind}
        return str(self._manage(self._clients[1].create_user_list, account, user_list=user_list).id)

    def _request(self, listing: Listing[GoogleUpload], action: str, lines: pd.DataFrame) -> str:
        """Send one step, and return the id of its request."""
        client, manager = self._clients[0], self.settings.manager_account
        accounts = {"operating_account": listing.account, "login_account": manager}
        target: dict[str, Any] = {
            role: {"account_type": "GOOGLE_ADS", "account_id": id_} for role, id_ in accounts.items() if id_
        }
        request: dict[str, Any] = {
            "destinations": [target | {"product_destination_id": listing.upload.list_id}]
        }
        if action == "sweep":
            # If our clock were ahead of Google's, the exact time would remove members that were just added.
            before = datetime.fromtimestamp(listing.upload.began - _CLOCK_ERROR_SECONDS, UTC)
            request |= {"remove_as_of_time": before} if listing.upload.lines else {}
            return self._call(client.remove_all_audience_members, request).request_id
        contacts = ([{_FIELDS[k]: v} for k, v in line.items() if v] for line in lines.to_dict("records"))
        members = [{"user_data": {"user_identifiers": each}} for each in contacts]
        request |= {"audience_members": members, "encoding": "HEX"}
        if action == "remove":
            return self._call(client.remove_audience_members, request).request_id
        request["terms_of_service"] = {"customer_match_terms_of_service_status": "ACCEPTED"}
        if consent := {name: f"CONSENT_{given.upper()}" for name, given in self._consent.items() if given}:
            request["consent"] = consent
        return self._call(client.ingest_audience_members, request).request_id

    def _verdict(self, upload: GoogleUpload, receipt: str) -> Any:
        """How a request ended, or None if it may still be processed. One that is overdue has failed."""
        statuses = []
        try:
            reply = self._call(self._clients[0].retrieve_request_status, {"request_id": receipt})
            statuses = [
                each for each in reply.request_status_per_destination if each.request_status in _ENDED
            ]
        except InputError as error:  # Google need not know of a request that is very new or very old
            if not isinstance(error.__cause__, exceptions.NotFound | exceptions.BadRequest):
                raise
        if not statuses and time.time() - upload.last_sent > _OVERDUE_SECONDS:
            return api.RequestStatusPerDestination(request_status=_Status.FAILED)
        return statuses[0] if statuses else None

    def _collect(self, listing: Listing[GoogleUpload]) -> None:
        """Note the verdicts that have come. A step that failed for a passing reason is to be sent again."""
        upload = listing.upload
        while upload.earlier and self._verdict(upload, upload.earlier[0]) is not None:
            upload.earlier.pop(0)
        for step, receipt in upload.pending.items():
            if (verdict := self._verdict(upload, receipt)) is None:
                break
            _, action, batch = step.split()
            reasons = {
                _words(each.reason, "PROCESSING_ERROR_REASON_"): each.record_count
                for each in verdict.error_info.error_counts
            }
            is_final = action == "add" and reasons and not reasons.keys() & _PASSING_REASONS
            if verdict.request_status == _Status.SUCCESS or is_final:
                upload.steps[step] = _DONE
                upload.refused |= {batch: reasons} if action == "add" else {}
                if (
                    rate
                    := verdict.audience_members_ingestion_status.user_data_ingestion_status.upload_match_rate_range
                ):
                    upload.match_rate = _words(rate, "MATCH_RATE_RANGE_")
            else:
                del upload.steps[step]
                upload.failures[step] = upload.failures.get(step, 0) + 1
                upload.message = ", ".join(reasons) or "no reason given"
            listing.save()
            last_removals = upload.batches("second" if upload.may_cross else "first", "remove")
            if step in last_removals and upload.has_done(last_removals):
                listing.forget_leavers()

    def begin(self, listing: Listing[GoogleUpload]) -> GoogleUpload:
        self._collect(listing)
        last = listing.upload
        earlier = [*last.earlier, *last.pending.values()]
        # A record with no steps is of an upload that was replaced before it sent anything.
        is_unsure = _NO_RECEIPT in last.steps.values() or (last.may_cross and not last.steps)
        return GoogleUpload(earlier=earlier, last_sent=last.last_sent, may_cross=bool(earlier) or is_unsure)

    def send(self, listing: Listing[GoogleUpload]) -> tuple[State, str]:
        upload = listing.upload
        if not upload.began:
            contacts, is_linked = _to_remove(listing)
            upload.began, upload.removals = time.time(), len(contacts)
            upload.may_cross |= is_linked
        self._collect(listing)
        if max(upload.failures.values(), default=0) >= MOST_TRIES:
            return "failed", f"Google failed {MOST_TRIES} times to process a request: {upload.message}."
        for position, stage in enumerate(upload.stages()):
            if position and upload.earlier:
                return "waiting", "sent, while Google is still processing an earlier upload."
            if unsent := [step for step in stage if upload.steps.get(step, _NO_RECEIPT) == _NO_RECEIPT]:
                self._send_steps(listing, unsent)
            if not upload.has_done(stage):
                doing = "clearing out earlier members" if "sweep" in stage[0] else "processing the changes"
                return "waiting", f"{upload.lines:,} lines sent; Google is {doing}."
        return self._result(listing)

    def _send_steps(self, listing: Listing[GoogleUpload], steps: list[str]) -> None:
        lines = {"remove": _to_remove(listing)[0], "add": listing.lines.members, "sweep": pd.DataFrame()}
        for step in steps:
            _, action, batch = step.split()
            listing.upload.steps[step], listing.upload.last_sent = _NO_RECEIPT, time.time()
            listing.save()
            listing.upload.steps[step] = self._request(
                listing, action, lines[action][int(batch) * BATCH :][:BATCH]
            )
            listing.save()
            self.accepted += 1

    def _result(self, listing: Listing[GoogleUpload]) -> tuple[State, str]:
        upload = listing.upload
        listing.forget_leavers()
        sent, refused = upload.lines, sum(map(Counter, upload.refused.values()), Counter[str]())
        if not sent:
            return "delivered", "emptied."
        if not refused:
            return "delivered", f"{sent:,} lines processed; match rate {upload.match_rate or 'not given'}."
        reasons = ", ".join(f"{count:,} for {reason}" for reason, count in refused.most_common())
        advice = " See ad_user_data and ad_personalization." if "consent" in reasons else ""
        state: State = "partial" if refused.total() < sent else "failed"
        return state, f"of {sent:,} lines, Google refused {reasons}.{advice}"
