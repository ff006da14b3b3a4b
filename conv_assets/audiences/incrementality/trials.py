"""Turns assignments into randomised trials: who takes part, in which group, and for how long.

A user takes part once, from the first list that had them or would have had them, and stays in that group whatever
later lists do. Nothing that the ads cause can thus decide who is compared with whom. Users are known by a digest here.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from conv_assets.maths.experiment import Effect

ENTRY = np.dtype(
    [
        ("user", "i8"),
        ("day", "i4"),  # the as-of day of the list
        ("held", "?"),  # whether the user was held back
        ("score", "f4"),
        ("share", "f8"),  # the share of users that the list held back
        ("draw", "f8"),
        ("rank", "i4"),  # of the user's ids, the one with the lowest rank decides their side
    ]
)
"""The assignment with which a user enters a trial."""
CONVERSION = np.dtype([("user", "i8"), ("instant", "i8"), ("day", "i4"), ("count", "f8"), ("value", "f8")])


def positions(sought: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return the position of each of the `sought` in the sorted array `users`, or -1 if it is not there."""
    indices = np.searchsorted(users, sought)
    return np.where(np.append(users, -1)[indices] == sought, indices, -1)


def conversion_records(rows: pd.DataFrame) -> np.ndarray:
    """Return the rows of `read_conversions` as a `CONVERSION` array. A missing value counts as 0."""
    records = np.zeros(len(rows), CONVERSION)
    records["user"] = rows["user"]
    records["instant"] = rows["timestamp"].astype("int64")
    records["day"] = rows["day"]
    records["count"] = rows["orders"]
    records["value"] = np.nan_to_num(rows["value"].to_numpy(float))
    return records


def first_entries(assignments: pd.DataFrame, group: str) -> np.ndarray:
    """Return each user's first `ENTRY` in the experiment of this group, `control` or `holdout`, sorted by user.

    `assignments` is the result of `Record.assignments`.
    """
    columns = {
        "user": assignments["user"].to_numpy(),
        "day": assignments["as_of"].to_numpy(),
        "held": (assignments["group"] == group).to_numpy(),
        "share": assignments[f"{group}_share"].to_numpy(),
        **{name: assignments[name].to_numpy() for name in ("score", "draw", "rank")},
    }
    in_experiment = np.flatnonzero(columns["share"])
    first_rows = in_experiment[np.unique(columns["user"][in_experiment], return_index=True)[1]]
    entries = np.zeros(len(first_rows), ENTRY)
    for name, column in columns.items():
        entries[name] = column[first_rows]
    return entries


def merge_entries(entered: np.ndarray) -> np.ndarray:
    """Reduce several campaigns' entries to each user's earliest, with the sum of their scores on that day."""
    entered = entered[np.lexsort([entered["rank"], entered["day"], entered["user"]])]
    _, starts, user = np.unique(entered["user"], return_index=True, return_inverse=True)
    first = entered[starts]
    first["score"] = np.bincount(user, entered["score"] * (entered["day"] == first["day"][user]))
    return first


@dataclass(frozen=True)
class Trial:
    """The participants of one randomised experiment. Each array has one entry for each of them.

    Attributes:
        users: Their digests, in ascending order.
        first: The first day on which their conversions count.
        end: The first day on which they no longer count.
        held: Whether they were held back from the ads.
        odds: How many users who were assigned to the ads one control user stands for.
        scores: Their probability of converting, as predicted when they entered.
    """

    users: np.ndarray
    first: np.ndarray
    end: np.ndarray
    held: np.ndarray
    odds: np.ndarray
    scores: np.ndarray

    @staticmethod
    def of(entered: np.ndarray, shares: dict[int, float], end: int) -> "Trial | None":
        """Return the trial of these `ENTRY` records, or None unless it has users in both groups.

        `shares` is the share held back on each as-of day, and `end` the first day that does not count.

        A user is held back while their fixed draw is below the share. A higher share therefore leaves the control group
        as it was. A lower one releases a random part of it, for whom the rest then stand in. A share of 0 releases all,
        and ends the experiment for those who had entered it.
        """
        days, cohort = np.unique(entered["day"], return_inverse=True)
        ends = np.full(len(days), end)
        lowest_shares = np.ones(len(days))
        for index, entry_day in enumerate(days):
            ends[index] = min(
                [end, *(day for day, share in shares.items() if day >= entry_day and not share)]
            )
            lowest_shares[index] = min(
                [1, *(share for day, share in shares.items() if entry_day <= day < ends[index])]
            )
        held = entered["held"]
        held_share = np.minimum(entered["share"], lowest_shares[cohort])
        stays = ~(held & (entered["draw"] >= held_share))
        odds = (1 - entered["share"]) / held_share
        columns = entered["user"], entered["day"], ends[cohort], held, odds, entered["score"]
        return Trial(*(column[stays] for column in columns)) if 0 < held[stays].sum() < stays.sum() else None

    @cached_property
    def days(self) -> np.ndarray:
        """The number of days for which each user was followed."""
        return np.maximum(self.end - self.first, 0)

    def counted(self, conversions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those of the conversions that count, and the position of each one's user."""
        user_positions = positions(conversions["user"], self.users)
        days = conversions["day"]
        inside = (
            (user_positions >= 0) & (self.first[user_positions] <= days) & (days < self.end[user_positions])
        )
        return conversions[inside], user_positions[inside]

    def outcomes(self, conversions: np.ndarray, field: str) -> np.ndarray:
        """Return, by user, the sum of this field over the conversions that count."""
        counted, user_positions = self.counted(conversions)
        return np.bincount(user_positions, counted[field], len(self.users)).astype(float)

    def effect(self, outcomes: np.ndarray) -> tuple[Effect, np.ndarray]:
        """See `Effect.estimate`. Users are expected to convert by their score, and by how long they were followed."""
        covariates = np.column_stack([self.days, self.scores, self.scores * self.days])
        return Effect.estimate(outcomes, self.held, self.odds, covariates)
