"""The lasting record of who was assigned to what. It lies in `store/ledgers/`, and outlives the kept runs.

A *list* is one campaign's audience as it was once put in service, with its control group and those whom the holdout
kept from it. `LISTS` has a row for each, and each campaign has a ledger of its own with their users. Any list may have
been uploaded, so neither a rerun nor a rollback takes one back.

Once a list's horizon has passed it is *settled*: its outcome is noted in its row, and of its users only those stay who
were new to the campaign or to an experiment. So the record grows with the people reached, and not with the years.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.keys import campaign_key, fingerprint
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger
from conv_assets.roster import read_roster

AUDIENCE, CONTROL, HOLDOUT = "audience", "control", "holdout"
LOSS = "what the ads added is measured anew from the runs that are kept"
LISTS = Ledger(
    "lists",
    pa.schema(
        {
            "list": pa.int64(),  # in the order in which they were first served
            "audience": pa.string(),  # the artifact's id
            "campaign_id": pa.string(),
            "as_of": pa.int64(),
            "horizon_days": pa.int64(),
            "is_forecast": pa.bool_(),  # the scores of format version 1 are not for any horizon
            "control_share": pa.float64(),
            "holdout_share": pa.float64(),
            "is_final": pa.bool_(),  # of the campaign's lists for this day, it was the last in service
            "example": pa.string(),  # the label of the example that it was made from, or ""
            "screened": pa.string(),  # stands for the opt-outs who have been erased from its users
            **dict.fromkeys(["users", "promised", "delivered"], pa.float64()),  # null until it is settled
        }
    ),
    LOSS,
)
HOME = "assignments"
_ASSIGNMENTS = pa.schema(
    {
        "list": pa.int64(),
        "user": pa.int64(),  # the digest of the id under which the user was listed
        "group": pa.string(),
        "score": pa.float32(),
        "draw": pa.float64(),  # of a user who was held back, for being below the share; rounded
    }
)


def assignments_ledger(campaign_id: str) -> Ledger:
    """Return the ledger that holds the users of all of one campaign's lists."""
    return Ledger(f"{HOME}/{campaign_key(campaign_id)}", _ASSIGNMENTS, LOSS)


def opt_out_digests(scope: Scope) -> np.ndarray:
    """Return the digests of the stored `opt_outs`. Those who have left the input are in no ledger of the record."""
    return DigestKey.read(scope).digests(tables.read_small_table(scope, "opt_outs", ["user_id"])["user_id"])


def person_digests(users: pd.Series, linked_ids: pd.DataFrame) -> np.ndarray:
    """Return the digest of each user's person, given the result of `People.ids_by_digest`."""
    rows = linked_ids.index.get_indexer(users)
    return np.where(rows >= 0, np.append(linked_ids["person"].to_numpy(), 0)[rows], users)


def read_assignments(
    scope: Scope, opt_outs: np.ndarray, linked_ids: pd.DataFrame, campaign_id: str
) -> pd.DataFrame:
    """Return the campaign's ledger by person, without the digests in `opt_outs`.

    `user` is the person's digest and `listed_as` that of the id in the list. Where one list has several ids of a
    person, the one that decides their side comes first, by its `rank`.
    """
    rows = assignments_ledger(campaign_id).rows(scope)
    rows = rows[~rows["user"].isin(opt_outs)]
    ranks = linked_ids["rank"].reindex(rows["user"], fill_value=0).to_numpy()
    rows = rows.assign(listed_as=rows["user"], user=person_digests(rows["user"], linked_ids), rank=ranks)
    return rows.sort_values("rank", kind="stable")


def of_this_input(lists: pd.DataFrame, example: str | None, campaign_ids: Collection[str]) -> pd.DataFrame:
    """Return the lists without an example's, if another example or the user's own campaigns have replaced it."""
    if example:
        return lists[lists["example"].isin(["", example])]
    return lists[(lists["example"] == "") | lists["campaign_id"].isin(campaign_ids)]


@dataclass(frozen=True)
class Record:
    """Reads the record, one campaign at a time.

    Attributes:
        lists: The rows of `LISTS` that count.
        read: Returns the rows of a campaign's ledger, given its id.
    """

    lists: pd.DataFrame
    read: Callable[[str], pd.DataFrame]

    @staticmethod
    def open(scope: Scope) -> "Record":
        """Open the lists from before the as-of day, without opt-outs. Those of the day itself have no outcome yet."""
        roster = read_roster(scope)
        linked_ids = People.open(scope).ids_by_digest(DigestKey.read(scope))
        lists = of_this_input(
            LISTS.rows(scope), scope.example(), [campaign.id for campaign in roster.campaigns.values()]
        )
        return Record(
            lists[lists["as_of"] < roster.as_of],
            partial(read_assignments, scope, opt_out_digests(scope), linked_ids),
        )

    @property
    def version(self) -> str:
        """A fingerprint for cache keys. Publishing the results that rest on this record does not change it."""
        return fingerprint(self.lists[["audience", "is_final"]].to_numpy().tolist())

    @property
    def first_day(self) -> int | None:
        """The as-of day of the earliest list, if there is one."""
        return int(self.lists["as_of"].min()) if len(self.lists) else None

    @property
    def is_randomised(self) -> bool:
        """Whether any list held users back."""
        return bool(self.lists[["control_share", "holdout_share"]].to_numpy().any())

    @cached_property
    def _by_campaign(self) -> dict[str, pd.DataFrame]:
        return dict(list(self.lists.sort_values(["as_of", "list"]).groupby("campaign_id")))

    @property
    def campaign_ids(self) -> list[str]:
        """The ids of the campaigns that have a list, in alphabetical order."""
        return list(self._by_campaign)

    def lists_of(self, campaign_id: str) -> pd.DataFrame:
        """Return the campaign's rows of `lists`, oldest first."""
        return self._by_campaign[campaign_id]

    @cached_property
    def control_shares(self) -> dict[str, dict[int, float]]:
        """By campaign and as-of day, the share that was held back in the end."""
        return {
            campaign_id: _final_shares(lists, "control_share")
            for campaign_id, lists in self._by_campaign.items()
        }

    @cached_property
    def holdout_shares(self) -> dict[int, float]:
        """By as-of day, the share that was kept from all campaigns in the end."""
        return _final_shares(self.lists, "holdout_share")

    def assignments(self, campaign_id: str) -> pd.DataFrame:
        """Return the campaign's ledger, oldest first, each row with its list's `as_of` and the two shares.

        A share is 0 where the row is no part of that experiment. Users in the holdout take no part in a campaign's own,
        and a share counts for nothing if a rerun for the same day held nobody back.
        """
        lists = self.lists_of(campaign_id)
        days = lists["as_of"].to_numpy()
        rows = self.read(campaign_id)
        list_positions = pd.Index(lists["list"]).get_indexer(rows["list"])
        # Rows of lists that do not count have the position -1, so they sort first and are cut off.
        oldest_first = np.argsort(list_positions, kind="stable")[np.count_nonzero(list_positions < 0) :]
        rows, list_positions = rows.take(oldest_first), list_positions[oldest_first]

        def shares(column: str, final_shares: dict[int, float]) -> np.ndarray:
            return np.where([final_shares[day] > 0 for day in days], lists[column].to_numpy(), 0.0)[
                list_positions
            ]

        control = shares("control_share", self.control_shares[campaign_id])
        holdout = shares("holdout_share", self.holdout_shares)
        control[(rows["group"] == HOLDOUT).to_numpy()] = 0
        return rows.assign(as_of=days[list_positions], control_share=control, holdout_share=holdout)


def _final_shares(lists: pd.DataFrame, column: str) -> dict[int, float]:
    days, shares, is_final = (lists[name].to_numpy() for name in ("as_of", column, "is_final"))
    # A later entry replaces an earlier one, so each day ends up with its lowest share.
    days, shares = days[is_final], shares[is_final]
    lowest_last = np.lexsort([-shares, days])
    return dict(zip(days[lowest_last].tolist(), shares[lowest_last].tolist(), strict=True))
