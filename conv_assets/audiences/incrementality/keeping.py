"""Writing the record. The caller holds the service lock.

`LISTS` is the last to name new users and the first to settle a list, and rows that it does not name count for nothing.
So whatever a kill interrupts, the next call finishes.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from conv_assets.audiences.incrementality.conversions import CONVERSIONS, by_person, without_opt_outs
from conv_assets.audiences.incrementality.promises import kept_promises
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
_WEEK = ["campaign_id", "as_of"]
_OUTCOME = ["users", "promised", "delivered"]


@dataclass(frozen=True)
class Served:
    """A list that has been in service. The fields but the last are columns of `LISTS`."""

    audience: str
    campaign_id: str
    as_of: int
    horizon_days: int
    is_forecast: bool
    control_share: float
    holdout_share: float
    example: str
    users: Callable[[], pd.DataFrame]
    """Gives `user, group, score, draw`."""


def _lasting(record: Record, campaign_id: str) -> pd.DataFrame:
    """The campaign's ledger, less the rows of settled lists that start nothing."""
    rows, lists = record.assignments(campaign_id), record.lists_of(campaign_id)
    is_open = np.isin(rows["list"].to_numpy(), lists["list"].to_numpy()[lists["delivered"].isna().to_numpy()])
    if is_open.all():
        return rows
    starts = rows[["control_share", "holdout_share"]].gt(0).assign(user=rows["user"].array)
    return rows[~starts.duplicated().to_numpy() | is_open]


def record_lists(scope: Scope, new: Sequence[Served], serving: Collection[str], opt_outs: np.ndarray) -> None:
    """Add these lists, oldest first, and erase the users whose digests are in `opt_outs`.

    `serving` has the ids of the audiences in service.
    """
    before, mark = LISTS.rows(scope), str(pd.util.hash_array(opt_outs).sum())
    numbered = dict(enumerate(new, int(before["list"].to_numpy().max(initial=0)) + 1))
    added = [
        vars(each) | {"list": number, "is_final": True, "users": None} for number, each in numbered.items()
    ]
    lists = pd.concat([before, pd.DataFrame(added)], ignore_index=True).astype(before.dtypes)
    latest = lists.assign(serving=lists["audience"].isin(serving)).sort_values(
        ["serving", "is_final", "list"]
    )
    lists["is_final"] = ~latest.duplicated(_WEEK, keep="last")

    def read(campaign_id: str) -> pd.DataFrame:
        ledger = assignments_ledger(campaign_id)
        own = [each.users().assign(list=k) for k, each in numbered.items() if each.campaign_id == campaign_id]
        if (stored := ledger.read(scope)) is not None:  # rows with a new list's number are what a kill left
            own.insert(0, stored[~stored["list"].isin(numbered)])
        rows = pd.concat(own or [ledger.empty()])
        return rows[~rows["user"].isin(opt_outs)]

    def write(campaign_id: str) -> None:
        assignments_ledger(campaign_id).write(scope, _lasting(record, campaign_id))

    record, unscreened = Record(lists, read), sorted(set(lists.loc[lists["screened"] != mark, "campaign_id"]))
    list(
        tracked(
            scope.engine.local.map_in_processes(write, unscreened),
            len(unscreened),
            "Recording who was listed",
        )
    )
    if (before["screened"] != mark).any() and (conversions := CONVERSIONS.read(scope)) is not None:
        CONVERSIONS.write(scope, conversions[~conversions["user"].isin(opt_outs)])
    if len(lists):
        LISTS.write(scope, lists.assign(screened=mark))


def record_outcomes(scope: Scope, run: int, sure_day: int, campaign_ids: Collection[str]) -> None:
    """As a run is published: remember the stored log's conversions, settle old lists, and mend the ledgers.

    The ledger of converters must be up to date already, since this records the files that both now rest on.

    Args:
        scope: Its store holds the run's `ad_events`.
        run: Its number.
        sure_day: An as-of day that no rollback can go behind.
        campaign_ids: All that the run knows. The lists of an example that its input has replaced are dropped.
    """
    lists = of_this_input(LISTS.rows(scope), scope.example(), campaign_ids).copy()
    is_open, is_randomised = lists["delivered"].isna(), lists["control_share"] + lists["holdout_share"] > 0
    since = lists.loc[is_open | is_randomised, "as_of"].to_numpy().min(initial=sure_day)
    conversions = without_opt_outs(scope, reconcile(scope, CONVERSIONS.rows(scope), since, to_store=True))
    CONVERSIONS.write(scope, for_ledger(conversions, run))
    record_origins(scope, followed=set(lists.loc[is_open, "campaign_id"]))

    linked_ids = People.open(scope).ids_by_digest(DigestKey.read(scope))
    conversions = by_person(conversions, linked_ids)
    due = lists[is_open & (lists["as_of"] + lists["horizon_days"] + _LATE_DAYS <= sure_day)]
    record = Record(due, partial(read_assignments, scope, np.zeros(0, np.int64), linked_ids))
    for campaign_id in record.campaign_ids:
        own = conversions[conversions["campaign_id"] == campaign_id]
        settled = kept_promises(record.lists_of(campaign_id), record.read(campaign_id), own, sure_day)
        # Without a mark, the campaign's ledger is written again, and so loses what it no longer needs.
        lists.loc[settled.index, [*_OUTCOME, "screened"]] = settled[_OUTCOME].assign(screened="")
    LISTS.write(scope, lists)
    home, keys = scope.store.ledger_root / HOME, {campaign_key(each): each for each in lists["campaign_id"]}
    for file in (file for file in home.children() if file.partition(".")[0] not in keys):
        (home / file).remove()
    for campaign_id in keys.values():
        assignments_ledger(campaign_id).mend(scope)


def forget_outcomes(scope: Scope, after_run: int) -> None:
    """Strike the conversions that only later runs saw: a run may have been rolled back for its false ones."""
    if (rows := CONVERSIONS.read(scope)) is not None:
        CONVERSIONS.write(scope, rows[rows["run"] <= after_run])
