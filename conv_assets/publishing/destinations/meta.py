"""Meta custom audiences, through the Marketing API.

Every change is a replacement of the whole audience, sent as one session of numbered batches. Unlike removing
and adding, that also clears what the store does not know of. Meta runs one session at a time on an audience,
and ends one that is left open after 90 minutes.
"""

import json
import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Literal

import requests
from facebook_business.adobjects.customaudience import CustomAudience
from facebook_business.api import FacebookAdsApi
from facebook_business.exceptions import FacebookRequestError
from facebook_business.session import FacebookSession

from conv_assets.project.basics.errors import InputError
from conv_assets.publishing.destinations.base import State, TransientError
from conv_assets.publishing.destinations.listing import BATCH_LINES, ListSync, UploadRecord
from conv_assets.publishing.destinations.platform import DESCRIPTION, MAX_ATTEMPTS, Platform, RemoteList
from conv_assets.publishing.destinations.settings import Endpoint, PlatformSettings

_TIMEOUT_SECONDS = 120
_SCHEMA = {"email": "EMAIL", "phone": "PHONE", "madid": "MADID"}
_PLACEHOLDER_ROWS = [["5e" * 32, "", ""]]
"""A replacement needs a line, so an audience is emptied with a digest that is of nobody's address."""
_TRANSIENT_CODES = {1, 2, 4, 17, 32, 613, *range(80000, 80015)}
"""Faults of the service, and its rate limits."""
# Error subcodes
_IN_PROGRESS = 1870145
_FIRST_BATCH_UNSEEN = 1870147
_NOT_FULLY_UPDATED = 1870148
_SESSION_ENDED = (1870158, 1870159)
_BROKEN_SESSION = (_FIRST_BATCH_UNSEEN, _NOT_FULLY_UPDATED, *_SESSION_ENDED)
# Codes of an audience's `operation_status`
_NO_VERDICT = (0, 300, 414)
_NO_UPLOAD = 410
_REPLACEMENT_FAILED = 415
_UNUSABLE = (471, 500)
# Values of an ad's `effective_status`
_GONE = {"ARCHIVED", "DELETED"}
_PAUSED = {"PAUSED", "ADSET_PAUSED", "CAMPAIGN_PAUSED"}
_DAYS_KEPT_FOR_PAUSED_ADS = 90


class MetaSettings(PlatformSettings):
    """The table `[destinations.meta]`. Only the user can state where the contacts came from, so that has no default."""

    customer_file_source: Literal[
        "USER_PROVIDED_ONLY", "PARTNER_PROVIDED_ONLY", "BOTH_USER_AND_PARTNER_PROVIDED"
    ]
    endpoint: Endpoint = "https://graph.facebook.com"


class MetaUpload(UploadRecord):
    """The progress of an upload to Meta."""

    session: int = 0
    """The id of the session, from just before its first batch is sent."""
    batches: int = 0
    """How many of its batches Meta has answered."""
    is_sent: bool = False
    """Whether Meta has received all batches of the session."""
    invalid: int = 0
    sessions: int = 0
    """How many sessions this upload has used."""
    abandoned: tuple[int, int] | None = None
    """The id and the next batch of a session that was left open."""
    unwanted_since: float = 0
    """The Unix time at which the audience was first found empty and without a campaign."""
    is_deleted: bool = False


class _RefusedError(InputError):
    """Meta refused a request, and an unchanged retry will not help."""

    def __init__(self, message: str, subcode: int | None) -> None:
        super().__init__(message)
        self.subcode = subcode


def _retry_after_seconds(headers: Any) -> float:
    """Return the seconds until a rate limit ends, or 0 if Meta's usage header does not say."""
    with suppress(ValueError, AttributeError, TypeError):
        usage = json.loads(headers.get("X-Business-Use-Case-Usage"))
        return 60 * max(
            limit.get("estimated_time_to_regain_access", 0) for limits in usage.values() for limit in limits
        )
    return 0


class Meta(Platform[MetaUpload]):
    """Keeps a custom audience in a Meta ad account for each campaign."""

    Settings = MetaSettings
    Record = MetaUpload
    COLUMNS: ClassVar[list[str]] = list(_SCHEMA)
    RELEASE_PLAN = "Once it is empty, it is deleted unless ads use it."
    settings: MetaSettings

    @property
    def statements(self) -> str:
        """The source of the contacts, as it is declared to Meta."""
        return f"Source {self.settings.customer_file_source}."

    @cached_property
    def _api(self) -> FacebookAdsApi:
        """The API client. `FacebookAdsApi.init` is avoided, because its crash reporter sends tracebacks to Meta."""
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
        """Make one request. The package's errors quote the request, contacts included, so only parts are passed on."""
        try:
            reply = self._api.call(method, path, params).json()
        except requests.RequestException as error:
            raise TransientError(f"Meta could not be reached ({type(error).__name__}).") from None
        except FacebookRequestError as error:
            details = error.body().get("error", {}) if isinstance(error.body(), dict) else {}
            code, subcode, status = error.api_error_code(), error.api_error_subcode(), error.http_status()
            reason = details.get("error_user_msg") or details.get("message") or "no reason given."
            message = f"Meta answered {status}, code {code}/{subcode}: {reason}"
            is_transient = (
                code in _TRANSIENT_CODES or error.api_transient_error() or status == 429 or status >= 500
            )
            if is_transient and subcode not in (_IN_PROGRESS, *_BROKEN_SESSION):
                raise TransientError(message, _retry_after_seconds(error.http_headers())) from None
            raise _RefusedError(message, subcode) from None
        if not isinstance(reply, dict):
            raise TransientError("Meta's answer was not JSON.")
        return reply

    def _all(self, node: str, edge: str, fields: str) -> Iterator[dict[str, Any]]:
        """Yield the objects on all pages of an edge."""
        params = {"fields": fields, "limit": 500}
        while True:
            page = self._call("GET", node, edge, **params)
            yield from page["data"]
            if "next" not in page.get("paging", {}):
                return
            params["after"] = page["paging"]["cursors"]["after"]

    def lists(self, account: str) -> Iterator[RemoteList]:
        """Yield the account's custom audiences."""
        for audience in self._all(f"act_{account}", "customaudiences", "id,name,description"):
            yield RemoteList(audience["id"], audience["name"], audience.get("description", ""))

    def release(self, sync: ListSync[MetaUpload]) -> str:
        """Delete an emptied audience, since an account holds only 500.

        Deleting cannot be undone and stops the ads that use the audience. So it waits for those that can run, and
        for a while for those that are paused.
        """
        upload = sync.upload
        if upload.is_deleted:
            return "It has been deleted."
        if not upload.unwanted_since:
            upload.unwanted_since = time.time()
            sync.save()
        if self.list_id(sync.account, sync.key, upload.list_id, create=False) == upload.list_id:
            is_recent = time.time() - upload.unwanted_since < _DAYS_KEPT_FOR_PAUSED_ADS * 86_400
            ignored = _GONE if is_recent else _GONE | _PAUSED
            try:
                ads = self._all(upload.list_id, "ads", "effective_status")
                if any(ad["effective_status"] not in ignored for ad in ads):
                    return "It is kept while ads use it."
                self.forget_lists(sync.account)
                self._call("DELETE", upload.list_id)
            except _RefusedError as refusal:  # A lookalike audience may be built on it.
                return f"It could not be deleted. {refusal}"
        upload.is_deleted = True
        sync.save()
        return "It has been deleted."

    def create(self, account: str, name: str) -> str:
        """Create an empty custom audience, and return its id."""
        source = self.settings.customer_file_source
        params = {
            "name": name,
            "description": DESCRIPTION,
            "subtype": "CUSTOM",
            "customer_file_source": source,
        }
        return self._call("POST", f"act_{account}", "customaudiences", **params)["id"]

    def _post(self, list_id: str, rows: list[list[str]], session: int, batch: int, is_last: bool) -> dict:
        session_info = {"session_id": session, "batch_seq": batch, "last_batch_flag": is_last}
        schema = list(_SCHEMA.values())
        params = CustomAudience.format_params(
            schema, rows, is_raw=True, pre_hashed=True, session=session_info
        )
        reply = self._call("POST", list_id, "usersreplace", **params)
        self.accepted += 1
        return reply

    def begin(self, sync: ListSync[MetaUpload]) -> MetaUpload:
        """Return the record of a new upload, which remembers a session that the previous one left open."""
        last = sync.upload
        is_open = last.session and not last.is_sent
        return MetaUpload(abandoned=(last.session, last.batches + 1) if is_open else last.abandoned)

    def _close_abandoned(self, upload: MetaUpload) -> None:
        """End a session that was left open. If Meta refuses, the session expires by itself."""
        if upload.abandoned:
            session, batch = upload.abandoned
            # The number 1 would open a session instead of closing one.
            with suppress(_RefusedError):
                self._post(upload.list_id, _PLACEHOLDER_ROWS, session, max(batch, 2), is_last=True)
            upload.abandoned = None

    def _post_batch(self, sync: ListSync[MetaUpload], is_last: bool, may_have_arrived: bool) -> dict:
        """Send the session's next batch.

        Any batch may be sent twice, except that the number 1 opens the session. So a first batch whose answer was
        lost goes under the number 2, and Meta says whether it has seen the first.
        """
        upload = sync.upload
        start = upload.batches * BATCH_LINES
        rows = sync.lines.members[start : start + BATCH_LINES].to_numpy().tolist() or _PLACEHOLDER_ROWS
        if may_have_arrived and not upload.batches:
            try:
                return self._post(upload.list_id, rows, upload.session, 2, is_last)
            except _RefusedError as refusal:
                if refusal.subcode != _FIRST_BATCH_UNSEEN:
                    raise
        return self._post(upload.list_id, rows, upload.session, upload.batches + 1, is_last)

    def _send_batches(self, sync: ListSync[MetaUpload]) -> None:
        """Send the rest of the session, or drop it if it cannot be completed."""
        upload = sync.upload
        count = max(math.ceil(upload.lines / BATCH_LINES), 1)
        is_resumed = bool(upload.session)
        if not is_resumed:
            upload.session = secrets.randbelow(2**53) + 1
            upload.batches = 0
            sync.save()
        while upload.batches < count:
            is_last = upload.batches + 1 == count
            try:
                reply = self._post_batch(sync, is_last, is_resumed)
            except _RefusedError as refusal:
                if refusal.subcode not in _BROKEN_SESSION:
                    raise
                if refusal.subcode == _NOT_FULLY_UPDATED:
                    upload.abandoned = (upload.session, upload.batches + 1)
                break
            upload.batches += 1
            upload.invalid = int(reply.get("num_invalid_entries", upload.invalid))
            upload.is_sent = is_last and int(reply.get("num_received", upload.lines)) >= upload.lines
            sync.save()
        upload.sessions += 1
        if not upload.is_sent:
            upload.session = 0
            sync.save()

    def send(self, sync: ListSync[MetaUpload]) -> tuple[State, str]:
        """Send the replacement, or ask for its status if it has been sent, and return the state of the upload."""
        upload = sync.upload
        if upload.is_sent:
            status = self._call("GET", upload.list_id, fields="operation_status")["operation_status"]
            is_lost = status["code"] == _REPLACEMENT_FAILED or (status["code"] == _NO_UPLOAD and upload.lines)
            if not is_lost:
                return self._result(sync, status["code"], status.get("description", ""))
            upload.session, upload.is_sent = 0, False
        while not upload.is_sent:
            self._close_abandoned(upload)
            if upload.sessions >= MAX_ATTEMPTS:
                return "failed", f"Meta did not complete the replacement in {MAX_ATTEMPTS} tries."
            try:
                self._send_batches(sync)
            except _RefusedError as refusal:
                if refusal.subcode != _IN_PROGRESS:
                    raise
                return "waiting", "not sent yet, since Meta is still busy with an earlier replacement."
        # Asked at once, Meta might still give the status from before.
        return "waiting", f"{upload.lines:,} lines sent."

    def _result(self, sync: ListSync[MetaUpload], code: int, description: str) -> tuple[State, str]:
        upload = sync.upload
        verdict = f"Meta says {code}: {description}"
        if code in _NO_VERDICT:
            return "waiting", f"{upload.lines:,} lines sent. {verdict}"
        if code in _UNUSABLE:
            return "failed", verdict
        sync.clear_removals()
        if not upload.lines:
            return "delivered", f"emptied. {verdict}"
        if upload.invalid:
            state: State = "partial" if upload.invalid < upload.lines else "failed"
            return state, f"of {upload.lines:,} lines, {upload.invalid:,} were invalid. {verdict}"
        return "delivered", f"{upload.lines:,} lines processed. {verdict}"
