"""From assignments to experiments: who takes part, in which group, and for how long.

A user takes part once, from the first list that had them or would have had them, and stays in that group whatever
later lists do. Nothing that the ads cause can thus decide who is compared with whom. Users are known by a digest here.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from conv_assets.maths.experiment import Effect

ENTRY = np.dtype(
    [
        ("user", "i8"),
        ("day", "i4"),
        ("held", "?"),
        ("score", "f4"),
        ("share", "f8"),
        ("draw", "f8"),
        ("rank", "i4"),
    ]
)
CONVERSION = np.dtype([("user", "i8"), ("instant", "i8"), ("day", "i4"), ("count", "f8"), ("value", "f8")])


def positions(sought: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Where each is among these ascending users, or -1."""
    places = np.searchsorted(users, sought)
    return np.where(np.append(users, -1)[places] == sought, places, -1)


def as_conversions(rows: pd.DataFrame) -> np.ndarray:
    found = np.zeros(len(rows), CONVERSION)
    found["user"], found["instant"], found["day"] = (
        rows["user"],
        rows["timestamp"].astype("int64"),
        rows["day"],
    )
    found["count"], found["value"] = rows["orders"], np.nan_to_num(rows["value"].to_numpy(float))
    return found


def entries(assignments: pd.DataFrame, users: np.ndarray, group: str) -> np.ndarray:
    """Each user's first assignment in the experiment of this group, in order of user."""
    share = assignments[f"{group}_share"].to_numpy()
    rows = np.flatnonzero(share)
    rows = rows[np.unique(users[rows], return_index=True)[1]]
    day, score, draw = (assignments[name].to_numpy() for name in ("as_of", "score", "draw"))
    columns = (
        users,
        day,
        (assignments["group"] == group).to_numpy(),
        score,
        share,
        draw,
        assignments["rank"].to_numpy(),
    )
    return np.rec.fromarrays([column[rows] for column in columns], ENTRY).view(np.ndarray)


def earliest(entered: np.ndarray) -> np.ndarray:
    """One entry for each user, out of several campaigns', with the sum of their scores on that first day."""
    entered = entered[np.lexsort([entered["rank"], entered["day"], entered["user"]])]
    _, starts, user = np.unique(entered["user"], return_index=True, return_inverse=True)
    first = entered[starts]
    first["score"] = np.bincount(user, entered["score"] * (entered["day"] == first["day"][user]))
    return first


@dataclass(frozen=True)
class Trial:
    """One value for each of the `users`, who ascend. Their conversions count from the day `first` to before `end`."""

    users: np.ndarray
    first: np.ndarray
    end: np.ndarray
    held: np.ndarray
    odds: np.ndarray
    """How many users who were assigned to the ads one control user stands for."""
    scores: np.ndarray

    @staticmethod
    def of(entered: np.ndarray, shares: dict[int, float], end: int) -> "Trial | None":
        """Those who have `entries`, given the share held back on each as-of day. None unless it has both groups.

        A user is held back while their fixed draw is below the share. A higher share therefore leaves the control group
        as it was. A lower one releases a random part of it, for whom the rest then stand in. A share of 0 releases all,
        and ends the experiment for those who had entered it.
        """
        days, cohort = np.unique(entered["day"], return_inverse=True)
        ends, lowest = np.full(len(days), end), np.ones(len(days))
        for k, first in enumerate(days):
            ends[k] = min([end, *(day for day, share in shares.items() if day >= first and not share)])
            lowest[k] = min([1, *(share for day, share in shares.items() if first <= day < ends[k])])
        held, held_share = entered["held"], np.minimum(entered["share"], lowest[cohort])
        stays, odds = ~(held & (entered["draw"] >= held_share)), (1 - entered["share"]) / held_share
        columns = entered["user"], entered["day"], ends[cohort], held, odds, entered["score"]
        return Trial(*(column[stays] for column in columns)) if 0 < held[stays].sum() < stays.sum() else None

    def within(self, first: int, end: int) -> "Trial":
        return replace(self, first=np.maximum(self.first, first), end=np.minimum(self.end, end))

    @cached_property
    def days(self) -> np.ndarray:
        return np.maximum(self.end - self.first, 0)

    def counted(self, conversions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the conversions that count, and the position of each one's user."""
        places, days = positions(conversions["user"], self.users), conversions["day"]
        inside = (places >= 0) & (self.first[places] <= days) & (days < self.end[places])
        return conversions[inside], places[inside]

    def outcomes(self, conversions: np.ndarray, field: str) -> np.ndarray:
        """By user, the sum of this field over the conversions that count."""
        counted, places = self.counted(conversions)
        return np.bincount(places, counted[field], len(self.users)).astype(float)

    def effect(self, outcomes: np.ndarray) -> tuple[Effect, np.ndarray]:
        """See `Effect.estimate`. Users are expected to convert by their score, and by how long they were followed."""
        covariates = np.column_stack([self.days, self.scores, self.scores * self.days])
        return Effect.estimate(outcomes, self.held, self.odds, covariates)
