"""Writes the record of assignments and outcomes. The caller holds the service lock.

`LISTS` is the last to name new users and the first to settle a list, and rows that it does not name count for nothing.
So whatever a kill interrupts, the next call finishes.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from conv_assets.audiences.incrementality.conversions import CONVERSIONS, by_person, without_opt_outs
from conv_assets.audiences.incrementality.promises import promised_and_delivered
from conv_assets.audiences.incrementality.reconciling import for_ledger, reconcile, record_origins
from conv_assets.audiences.incrementality.record import (
    HOME,
    LISTS,
    Record,
    assignments_ledger,
    of_this_input,
    read_assignments,
)
from conv_assets.people import People
from conv_assets.project import Scope
from conv_assets.project.basics.keys import campaign_key
from conv_assets.project.basics.progress import tracked
from conv_assets.project.digests import DigestKey

_LATE_DAYS = 14
"""How long after its horizon a list waits for conversions that reach the log late."""
_LIST_KEY = ["campaign_id", "as_of"]
_OUTCOME = ["users", "promised", "delivered"]


@dataclass(frozen=True)
class ServedList:
    """A list that has been in service. All fields but the last are columns of `LISTS`."""

    audience: str
    campaign_id: str
    as_of: int
    horizon_days: int
    is_forecast: bool
    control_share: float
    holdout_share: float
    example: str
    users: Callable[[], pd.DataFrame]
    """Returns the list's `user, group, score, draw`."""


def _compacted_assignments(record: Record, campaign_id: str) -> pd.DataFrame:
    """Return the campaign's ledger. Only a list whose promise is still open keeps all its rows.

    Of a settled or a refreshed list, those stay with which a user enters the campaign, a group or an experiment.
    """
    rows, lists = record.assignments(campaign_id), record.lists_of(campaign_id)
    has_open_promise = (lists["delivered"].isna() & lists["is_forecast"]).to_numpy()
    is_open = np.isin(rows["list"].to_numpy(), lists["list"].to_numpy()[has_open_promise])
    if is_open.all():
        return rows
    starts = (
        rows[["control_share", "holdout_share"]]
        .gt(0)
        .assign(user=rows["user"].array, group=rows["group"].array)
    )
    return rows[~starts.duplicated().to_numpy() | is_open]


def record_lists(
    scope: Scope, new_lists: Sequence[ServedList], ids_in_service: Collection[str], opt_outs: np.ndarray
) -> None:
    """Add lists to the record, and erase the opt-outs from it.

    Args:
        scope: Its store holds the ledgers.
        new_lists: The lists to add, oldest first.
        ids_in_service: The artifact ids of the audiences in service.
        opt_outs: The digests of the users to erase.
    """
    old_lists = LISTS.rows(scope)
    opt_outs_hash = str(pd.util.hash_array(opt_outs).sum())
    numbered = dict(enumerate(new_lists, int(old_lists["list"].to_numpy().max(initial=0)) + 1))
    added = [
        vars(served) | {"list": number, "is_final": True, "users": None}
        for number, served in numbered.items()
    ]
    lists = pd.concat([old_lists, pd.DataFrame(added)], ignore_index=True).astype(old_lists.dtypes)
    # A refresh makes no promise of its own, but takes over that of a weekly list which it replaces on the same day.
    lists["is_forecast"] |= lists.groupby(_LIST_KEY)["is_forecast"].cummax()
    final_last = lists.assign(in_service=lists["audience"].isin(ids_in_service)).sort_values(
        ["in_service", "is_final", "list"]
    )
    lists["is_final"] = ~final_last.duplicated(_LIST_KEY, keep="last")

    def read(campaign_id: str) -> pd.DataFrame:
        ledger = assignments_ledger(campaign_id)
        parts = [
            served.users().assign(list=number)
            for number, served in numbered.items()
            if served.campaign_id == campaign_id
        ]
        if (
            stored := ledger.read(scope)
        ) is not None:  # Rows with a new list's number were left by a killed process.
            parts.insert(0, stored[~stored["list"].isin(numbered)])
        rows = pd.concat(parts or [ledger.empty()])
        return rows[~rows["user"].isin(opt_outs)]

    record = Record(lists, read)

    def write(campaign_id: str) -> None:
        assignments_ledger(campaign_id).write(scope, _compacted_assignments(record, campaign_id))

    stale = sorted(set(lists.loc[lists["screened"] != opt_outs_hash, "campaign_id"]))
    list(tracked(scope.engine.local.map_in_processes(write, stale), len(stale), "Recording who was listed"))
    if (old_lists["screened"] != opt_outs_hash).any() and (
        conversions := CONVERSIONS.read(scope)
    ) is not None:
        CONVERSIONS.write(scope, conversions[~conversions["user"].isin(opt_outs)])
    if len(lists):
        LISTS.write(scope, lists.assign(screened=opt_outs_hash))


def record_outcomes(scope: Scope, run: int, final_day: int, campaign_ids: Collection[str]) -> None:
    """As a run is published: remember the stored log's conversions, settle old lists, and repair the ledgers.

    The ledger of converters must be up to date already, since this records the files that both now rest on.

    Args:
        scope: Its store holds the run's `ad_events`.
        run: Its number.
        final_day: An as-of day that no rollback can go behind.
        campaign_ids: All that the run knows. The lists of an example that its input has replaced are dropped.
    """
    lists = of_this_input(LISTS.rows(scope), scope.example(), campaign_ids).copy()
    is_open = lists["delivered"].isna()
    is_randomised = lists["control_share"] + lists["holdout_share"] > 0
    since = lists.loc[is_open | is_randomised, "as_of"].to_numpy().min(initial=final_day)
    conversions = without_opt_outs(scope, reconcile(scope, CONVERSIONS.rows(scope), since, to_store=True))
    CONVERSIONS.write(scope, for_ledger(conversions, run))
    record_origins(scope, followed=set(lists.loc[is_open, "campaign_id"]))

    linked_ids = People.open(scope).ids_by_digest(DigestKey.read(scope))
    conversions = by_person(conversions, linked_ids)
    due = lists[is_open & (lists["as_of"] + lists["horizon_days"] + _LATE_DAYS <= final_day)]
    record = Record(due, partial(read_assignments, scope, np.zeros(0, np.int64), linked_ids))
    for campaign_id in record.campaign_ids:
        campaign_conversions = conversions[conversions["campaign_id"] == campaign_id]
        settled = promised_and_delivered(
            record.lists_of(campaign_id), record.read(campaign_id), campaign_conversions, final_day
        )
        # Clearing `screened` makes `record_lists` write the campaign's ledger again, which compacts it.
        lists.loc[settled.index, [*_OUTCOME, "screened"]] = settled[_OUTCOME].assign(screened="")
    LISTS.write(scope, lists)
    home = scope.store.ledger_root / HOME
    keys = {campaign_key(campaign_id): campaign_id for campaign_id in lists["campaign_id"]}
    for file in home.children():
        if file.partition(".")[0] not in keys:
            (home / file).remove()
    for campaign_id in keys.values():
        assignments_ledger(campaign_id).mend(scope)


def forget_outcomes(scope: Scope, after_run: int) -> None:
    """Delete the conversions that only later runs saw, since a run may have been rolled back for false ones."""
    if (rows := CONVERSIONS.read(scope)) is not None:
        CONVERSIONS.write(scope, rows[rows["run"] <= after_run])
