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

import pandas as pd
from pydantic import Field

from conv_assets.publishing.destinations.base import State
from conv_assets.publishing.destinations.google_api import FIELDS, Client, GoogleSettings, Verdict
from conv_assets.publishing.destinations.listing import BATCH, Listing, Upload
from conv_assets.publishing.destinations.platform import MOST_TRIES, Platform, RemoteList

_CLOCK_ERROR_SECONDS = 600
_OVERDUE_SECONDS = 48 * 3600
"""Twice as long as Google may take over a verdict."""
_NO_RECEIPT, _DONE = "", "done"
_PASSING_REASONS = {"internal error", "unspecified"}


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


def _to_remove(listing: Listing[GoogleUpload]) -> tuple[pd.DataFrame, bool]:
    """The leavers' contacts that no member has, and whether one of them goes with a contact that stays."""
    members, leavers = listing.lines.members, listing.lines.leavers
    stays = leavers.apply(lambda cells: cells.isin(members[cells.name]) & (cells != "")).astype(bool)
    contacts = leavers.mask(stays, "")
    goes = (contacts != "").any(axis=1)
    return contacts[goes], bool((goes & stays.any(axis=1)).any())


class Google(Platform[GoogleUpload]):
    """Keeps a Customer Match list in Google Ads for each campaign."""

    Settings, Record, COLUMNS = GoogleSettings, GoogleUpload, list(FIELDS)
    settings: GoogleSettings

    @cached_property
    def _client(self) -> Client:
        return Client(self)

    @property
    def statements(self) -> str:
        consent = ", ".join(
            f"{name} {given or 'not stated'}" for name, given in self.settings.consent.items()
        )
        return f"Terms accepted; {consent}."

    def lists(self, account: str) -> Iterator[RemoteList]:
        return self._client.lists(account)

    def create(self, account: str, name: str) -> str:
        return self._client.create(account, name)

    def _request(self, listing: Listing[GoogleUpload], action: str, lines: pd.DataFrame) -> str:
        """Send one step, and return the id of its request."""
        upload, client = listing.upload, self._client
        if action == "sweep":
            # If our clock were ahead of Google's, the exact time would remove members that were just added.
            before = upload.began - _CLOCK_ERROR_SECONDS if upload.lines else None
            return client.sweep(listing.account, upload.list_id, before)
        return (client.add if action == "add" else client.remove)(listing.account, upload.list_id, lines)

    def _verdict(self, upload: GoogleUpload, receipt: str) -> Verdict | None:
        """How a request ended, or None if it may still be processed. One that is overdue has failed."""
        verdict = self._client.verdict(receipt)
        is_overdue = time.time() - upload.last_sent > _OVERDUE_SECONDS
        return verdict or (Verdict(succeeded=False) if is_overdue else None)

    def _collect(self, listing: Listing[GoogleUpload]) -> None:
        """Note the verdicts that have come. A step that failed for a passing reason is to be sent again."""
        upload = listing.upload
        while upload.earlier and self._verdict(upload, upload.earlier[0]) is not None:
            upload.earlier.pop(0)
        for step, receipt in upload.pending.items():
            if (verdict := self._verdict(upload, receipt)) is None:
                break
            _, action, batch = step.split()
            reasons = verdict.reasons
            is_final = action == "add" and reasons and not reasons.keys() & _PASSING_REASONS
            if verdict.succeeded or is_final:
                upload.steps[step] = _DONE
                upload.refused |= {batch: reasons} if action == "add" else {}
                upload.match_rate = verdict.match_rate or upload.match_rate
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
