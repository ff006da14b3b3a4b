"""Compares an audience's members with everyone else: in their habits, and in what they have done or are."""

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import sparse

from conv_assets.features.snapshot import Snapshot
from conv_assets.features.stop_words import STOP_WORDS
from conv_assets.features.text import readable
from conv_assets.maths.products import times

_HABITS = {
    "days_since_active": "Days since last active",
    "active_days": "Active days in the last {days} days",
    "events": "Events in the last {days} days",
    "spend_last_quarter": "Money spent in the last 91 days",
}
"""The label of each column of a profile's summary that is compared."""
_MOST_TRAITS = 6
_LEAST_RATIO, _LEAST_Z = 1.25, 4.0
"""A trait is named if members hold it this many times as often, by this many standard errors. All are tried."""
_CONSIDERED, _SAME_HOLDERS = 60, 0.8
"""Among the strongest traits, one is left out if its holders overlap this much with those of a stronger one."""
_STOP_WORDS = frozenset(STOP_WORDS)


def is_phrase(term: str) -> bool:
    """Return whether a word or a pair of words means something alone, which "the", "set of" and "of 72" do not."""
    return not any(word in _STOP_WORDS or word.isdigit() for word in term.split())


class Habit(BaseModel):
    """The median of a number, among members and among the others. The label gives its unit."""

    label: str
    members: float
    others: float


class Trait(BaseModel):
    """The shares of members and of the others who hold a feature."""

    label: str
    members: float
    others: float
    campaign_id: str | None = None
    """The campaign that the label names, if any."""


def compare_habits(
    profiles: Snapshot, members: np.ndarray, others: np.ndarray, profile_days: int
) -> list[Habit]:
    """Compare the medians of the rows `members` and `others` of the profiles.

    A habit that is zero on both sides, as spend is where the logs have none, is left out.
    """
    habits = (
        Habit(
            label=label.format(days=profile_days),
            members=float(np.median(profiles.column(name)[members])),
            others=float(np.median(profiles.column(name)[others])),
        )
        for name, label in _HABITS.items()
    )
    return [habit for habit in habits if habit.members or habit.others]


class Traits:
    """Groups features into traits. All uses of one word (searched for, in a URL, and so on) are one trait."""

    def __init__(self, features: pd.DataFrame) -> None:
        names = ("word " + features["term"]).where(features["term"] != "", features["feature"])
        self._trait, distinct = pd.factorize(names)
        self._features, self._count = features, len(distinct)
        self._terms = np.empty(self._count, object)
        self._terms[self._trait] = features["term"].to_numpy()
        self._is_fragment = np.array([not is_phrase(term) for term in self._terms], bool)

    def held(self, profiles: Snapshot) -> sparse.csc_array:
        """Return a matrix of users × traits, with 1 where the user has the trait."""
        counts = profiles.counts
        cells = np.ones(len(counts.data), np.float32), self._trait[counts.indices], counts.indptr
        held = sparse.csr_array(cells, shape=(len(profiles), self._count)).tocsc()
        held.sum_duplicates()
        held.data[:] = 1
        return held

    def _named(self, trait: int, members: float, others: float) -> Trait:
        uses = np.flatnonzero(self._trait == trait)
        label, term, campaign_id = (
            self._features[name].iat[uses[0]] for name in ("label", "term", "campaign_id")
        )
        return Trait(
            label=label if len(uses) == 1 else f'had "{readable(term)}" in their activity',
            members=members,
            others=others,
            campaign_id=None if pd.isna(campaign_id) else campaign_id,
        )

    def compare(
        self, held: sparse.csc_array, members: np.ndarray, others: np.ndarray, min_users: int
    ) -> list[Trait]:
        """Return the traits that most set the members apart, strongest first.

        A trait's strength is p log(p / q), for a share p of members and q of the others. So neither what nearly all
        active users do comes first, nor what a handful of members do. Fragments of text are passed over, and no
        word is named twice.

        Args:
            held: The result of `held`.
            members: The members' rows in it.
            others: The rows to compare them with.
            min_users: A trait is named only if at least this many members have it.
        """
        groups = np.zeros((held.shape[0], 2), np.float32)
        groups[members, 0] = groups[others, 1] = 1
        among_members, among_others = times(held.T, groups).T.astype(float)
        p = among_members / len(members)
        q = (among_others + 0.5) / (len(others) + 1)
        pooled = (among_members + among_others) / (len(members) + len(others))
        error = np.sqrt(pooled * (1 - pooled) * (1 / len(members) + 1 / len(others)))
        is_clear = (among_members >= min_users) & (p >= _LEAST_RATIO * q) & (p - q >= _LEAST_Z * error)
        clear = np.flatnonzero(is_clear & ~self._is_fragment)
        strength = p[clear] * np.log(p[clear] / q[clear])
        best = clear[np.argsort(-strength, kind="stable")[:_CONSIDERED]]

        holders = held[:, best].toarray()[groups.any(axis=1)]
        intersection = holders.T @ holders
        union = np.add.outer(intersection.diagonal(), intersection.diagonal()) - intersection
        is_duplicate = intersection >= _SAME_HOLDERS * union
        kept: list[int] = []
        words_named: set[str] = set()
        for place, trait in enumerate(best):
            words = set(self._terms[trait].split())
            if not is_duplicate[place, kept].any() and not words & words_named:
                kept.append(place)
                words_named |= words
        return [
            self._named(trait, p[trait], among_others[trait] / len(others))
            for trait in best[kept[:_MOST_TRAITS]]
        ]
