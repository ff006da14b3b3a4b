"""Google Customer Match, through the Data Manager API.

Google takes a request at once and processes it later, in no promised order. An upload is therefore a series
of stages, each of which starts when the one before has been processed:

1. Remove those who leave, and add all members. Both are sent at once, so that an opt-out waits for nothing.
2. Only if requests may have crossed: remove again, and then add again. That is when an earlier upload was
   still being processed, or when a leaver shares a contact with a member and so may be the same person.
3. Remove whoever was last added before the upload began. This clears what the store does not know of.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import pandas as pd
from pydantic import Field

from conv_assets.publishing.destinations.base import State
from conv_assets.publishing.destinations.google_api import (
    DAY_SECONDS,
    FIELDS,
    GoogleClient,
    GoogleSettings,
    RequestResult,
)
from conv_assets.publishing.destinations.listing import BATCH_LINES, ListSync, UploadRecord
from conv_assets.publishing.destinations.platform import MAX_ATTEMPTS, Platform, RemoteList

_CLOCK_ERROR_SECONDS = 600
_OVERDUE_SECONDS = 48 * 3600
"""Twice as long as Google may take to process a request."""
_NO_REQUEST_ID, _DONE = "", "done"
_TRANSIENT_REASONS = {"internal error", "unspecified"}


class GoogleUpload(UploadRecord):
    """The progress of an upload to Google. A step is one request, named by stage, action and batch: `first add 0`."""

    steps: dict[str, str] = Field(default_factory=dict)
    """For each step that was begun: the id of its request, `_NO_REQUEST_ID` or `_DONE`."""
    began: float = 0
    last_sent: float = 0
    removals: int = 0
    """The number of lines to remove."""
    may_cross: bool = False
    """Whether requests may be processed out of order in a way that matters, so that stage 2 is needed."""
    earlier: list[str] = Field(default_factory=list)
    """Requests of earlier uploads that were still being processed."""
    failures: dict[str, int] = Field(default_factory=dict)
    """How often each step has failed in processing."""
    refused: dict[str, dict[str, int]] = Field(default_factory=dict)
    """For each batch of members, the lines that Google will not use, by reason."""
    match_rate: str = ""

    def batches(self, stage: str, action: str) -> list[str]:
        """Return the steps that add or remove all lines in this stage."""
        lines = self.lines if action == "add" else self.removals
        return [f"{stage} {action} {batch}" for batch in range(math.ceil(lines / BATCH_LINES))]

    def stages(self) -> list[list[str]]:
        """Return the steps, grouped by stage in the order of sending."""
        again = [self.batches("second", "remove"), self.batches("second", "add")] if self.may_cross else []
        return [self.batches("first", "remove") + self.batches("first", "add"), *again, ["last sweep 0"]]

    def has_done(self, steps: list[str]) -> bool:
        """Return whether Google has processed all these steps."""
        return all(self.steps.get(step) == _DONE for step in steps)

    @property
    def pending(self) -> dict[str, str]:
        """The ids of the requests that Google is still processing, by step."""
        return {
            step: request_id
            for step, request_id in self.steps.items()
            if request_id not in (_NO_REQUEST_ID, _DONE)
        }


def _to_remove(sync: ListSync[GoogleUpload]) -> tuple[pd.DataFrame, bool]:
    """Return the contacts to remove that no member has, and whether any shares its line with one that stays."""
    members, removals = sync.lines.members, sync.lines.removals
    stays = removals.apply(lambda cells: cells.isin(members[cells.name]) & (cells != "")).astype(bool)
    contacts = removals.mask(stays, "")
    goes = (contacts != "").any(axis=1)
    return contacts[goes], bool((goes & stays.any(axis=1)).any())


class Google(Platform[GoogleUpload]):
    """Keeps a Customer Match list in Google Ads for each campaign."""

    Settings = GoogleSettings
    Record = GoogleUpload
    COLUMNS: ClassVar[list[str]] = list(FIELDS)
    settings: GoogleSettings

    @cached_property
    def _client(self) -> GoogleClient:
        return GoogleClient(self)

    @property
    def statements(self) -> str:
        """The terms and consent that are declared to Google."""
        consent = ", ".join(
            f"{name} {given or 'not stated'}" for name, given in self.settings.consent.items()
        )
        return f"Terms accepted; {consent}; members stay for {self.settings.membership_days} days."

    def is_expiring(self, upload: GoogleUpload) -> bool:
        """Return whether half of the members' time has passed. Adding them again renews it."""
        return (
            upload.lines > 0 and time.time() - upload.began > self.settings.membership_days * DAY_SECONDS / 2
        )

    def lists(self, account: str) -> Iterator[RemoteList]:
        """Return the account's user lists."""
        return self._client.lists(account)

    def create(self, account: str, name: str) -> str:
        """Create an empty Customer Match list, and return its id."""
        return self._client.create(account, name)

    def _request(self, sync: ListSync[GoogleUpload], action: str, lines: pd.DataFrame) -> str:
        """Send one step, and return the id of its request."""
        upload, client = sync.upload, self._client
        if action == "sweep":
            # If our clock were ahead of Google's, the exact time would remove members that were just added.
            before = upload.began - _CLOCK_ERROR_SECONDS if upload.lines else None
            return client.sweep(sync.account, upload.list_id, before)
        if action == "add":
            return client.add(sync.account, upload.list_id, lines)
        return client.remove(sync.account, upload.list_id, lines)

    def _request_result(self, upload: GoogleUpload, request_id: str) -> RequestResult | None:
        """Return how a request ended, or None if it may still be processed. An overdue one counts as failed."""
        result = self._client.result(request_id)
        is_overdue = time.time() - upload.last_sent > _OVERDUE_SECONDS
        return result or (RequestResult(succeeded=False) if is_overdue else None)

    def _poll_results(self, sync: ListSync[GoogleUpload]) -> None:
        """Record the results that have arrived. A step that failed for a transient reason will be sent again."""
        upload = sync.upload
        while upload.earlier and self._request_result(upload, upload.earlier[0]) is not None:
            upload.earlier.pop(0)
        for step, request_id in upload.pending.items():
            result = self._request_result(upload, request_id)
            if result is None:
                break
            _, action, batch = step.split()
            reasons = result.reasons
            is_final = action == "add" and reasons and not reasons.keys() & _TRANSIENT_REASONS
            if result.succeeded or is_final:
                upload.steps[step] = _DONE
                if action == "add":
                    upload.refused[batch] = reasons
                upload.match_rate = result.match_rate or upload.match_rate
            else:
                del upload.steps[step]
                upload.failures[step] = upload.failures.get(step, 0) + 1
                upload.message = ", ".join(reasons) or "no reason given"
            sync.save()
            last_removals = upload.batches("second" if upload.may_cross else "first", "remove")
            if step in last_removals and upload.has_done(last_removals):
                sync.clear_removals()

    def begin(self, sync: ListSync[GoogleUpload]) -> GoogleUpload:
        """Return the record of a new upload, with the requests of the previous one that are still pending."""
        self._poll_results(sync)
        last = sync.upload
        earlier = [*last.earlier, *last.pending.values()]
        # A record with no steps is of an upload that was replaced before it sent anything.
        is_unsure = _NO_REQUEST_ID in last.steps.values() or (last.may_cross and not last.steps)
        return GoogleUpload(earlier=earlier, last_sent=last.last_sent, may_cross=bool(earlier) or is_unsure)

    def send(self, sync: ListSync[GoogleUpload]) -> tuple[State, str]:
        """Send the steps of the first unfinished stage, and return the state of the upload."""
        upload = sync.upload
        if not upload.began:
            self._client.set_membership_days(sync.account, upload.list_id)
            contacts, is_linked = _to_remove(sync)
            upload.began = time.time()
            upload.removals = len(contacts)
            upload.may_cross |= is_linked
        self._poll_results(sync)
        if max(upload.failures.values(), default=0) >= MAX_ATTEMPTS:
            return "failed", f"Google failed {MAX_ATTEMPTS} times to process a request: {upload.message}."
        for position, stage in enumerate(upload.stages()):
            if position and upload.earlier:
                return "waiting", "sent, while Google is still processing an earlier upload."
            if unsent := [step for step in stage if upload.steps.get(step, _NO_REQUEST_ID) == _NO_REQUEST_ID]:
                self._send_steps(sync, unsent)
            if not upload.has_done(stage):
                doing = "clearing out earlier members" if "sweep" in stage[0] else "processing the changes"
                return "waiting", f"{upload.lines:,} lines sent; Google is {doing}."
        return self._result(sync)

    def _send_steps(self, sync: ListSync[GoogleUpload], steps: list[str]) -> None:
        lines = {"remove": _to_remove(sync)[0], "add": sync.lines.members, "sweep": pd.DataFrame()}
        for step in steps:
            _, action, batch = step.split()
            sync.upload.steps[step] = _NO_REQUEST_ID
            sync.upload.last_sent = time.time()
            sync.save()
            start = int(batch) * BATCH_LINES
            sync.upload.steps[step] = self._request(sync, action, lines[action][start : start + BATCH_LINES])
            sync.save()
            self.accepted += 1

    def _result(self, sync: ListSync[GoogleUpload]) -> tuple[State, str]:
        upload = sync.upload
        sync.clear_removals()
        sent = upload.lines
        refused = sum(map(Counter, upload.refused.values()), Counter[str]())
        if not sent:
            return "delivered", "emptied."
        if not refused:
            return "delivered", f"{sent:,} lines processed; match rate {upload.match_rate or 'not given'}."
        reasons = ", ".join(f"{count:,} for {reason}" for reason, count in refused.most_common())
        advice = " See ad_user_data and ad_personalization." if "consent" in reasons else ""
        state: State = "partial" if refused.total() < sent else "failed"
        return state, f"of {sent:,} lines, Google refused {reasons}.{advice}"
