"""How much a user is like those who had converted on a campaign by some day. Arrays in, arrays out.

An example's likeness comes from the converters before its own cut-off day, never from later ones. Each column is
measured against a sample of all users on that day, so it means the same on every cut-off and on the as-of day.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from conv_assets.features.memory import Memories

LIKENESS = (
    "items in common with its converters",
    "share of items in common with its converters",
    "recent items in common with its recent converters",
    "likeness to its converters",
    "likeness to its recent converters",
    "recent likeness to its recent converters",
    "activity that sets its converters apart",
    "likeness to the average user",
    "recent likeness to the average user",
    "the campaign's number of converters",
    "the campaign's recent pace",
)
"""What explanations call each column."""
CO_PURCHASE, OF_CONVERTERS = 0, 7
"""The column that ranks as the co-purchase rule does, and how many columns, from the first, compare with converters."""
_HALF_LIFE_DAYS = 14
_FEATURES_KEPT = 3000
_HALF_TRUST = 10
"""With this many converters, likeness to them counts half."""


def trust_of(columns: np.ndarray) -> np.ndarray:
    """`Likeness.trust` on the day of each of these rows of `Likeness.columns`."""
    converters = np.expm1(columns[:, -2])
    return converters / (converters + _HALF_TRUST)


def _strongest(vector: np.ndarray) -> sparse.csr_array:
    held = np.flatnonzero(vector)
    if len(held) > _FEATURES_KEPT:
        held = np.sort(held[np.argpartition(-np.abs(vector[held]), _FEATURES_KEPT)[:_FEATURES_KEPT]])
    return sparse.csr_array((vector[held].astype(np.float32), held, [0, len(held)]), (1, len(vector)))


@dataclass(frozen=True)
class Crowd:
    """A sample of the users known on a day, and what all campaigns need of it."""

    users: Memories
    long: np.ndarray
    short: np.ndarray
    holders: np.ndarray
    """Of each feature of activity, among all users; 0 for other features."""

    @staticmethod
    def of(users: Memories, holders: np.ndarray) -> "Crowd":
        mean = np.full(len(users), 1 / max(len(users), 1), np.float32)
        return Crowd(users, mean @ users.long, mean @ users.short, holders)


@dataclass(frozen=True)
class Likeness:
    """One campaign's converters as of one day."""

    vectors: sparse.csr_array
    """(8, features): two over items, two over the short memory and four over the long one. See `_raw`."""
    centre: np.ndarray
    scale: np.ndarray
    counts: np.ndarray
    """The converters ever, in the last 28 days, and in the last 7."""

    @staticmethod
    def of(converters: Memories, days_since: np.ndarray, crowd: Crowd) -> "Likeness":
        """`converters` are the first of those whose days since converting are given, the latest first."""
        holders, count = crowd.holders.clip(1), max(len(converters), 1)
        each = np.ones(len(converters), np.float32)
        recent = np.exp2((days_since[:1] - days_since[: len(each)]) / _HALF_LIFE_DAYS).astype(np.float32)
        total = max(recent.sum(), 1)
        held = np.bincount(converters.long.indices, converters.long.data > 0, len(holders))
        expected = crowd.holders * held.sum() / max(crowd.holders.sum(), 1)
        vectors = [
            each @ converters.items / np.sqrt(holders * count),
            recent @ converters.items / np.sqrt(holders * total),
            recent @ converters.short / total - crowd.short,
            crowd.short,
            each @ converters.long / count - crowd.long,
            recent @ converters.long / total - crowd.long,
            np.log((held + 1) / (expected + 1)).clip(0),
            crowd.long,
        ]
        counts = np.array([len(days_since), (days_since <= 28).sum(), (days_since <= 7).sum()])
        unscaled = Likeness(
            sparse.vstack(list(map(_strongest, vectors)), "csr"), np.zeros(0), np.zeros(0), counts
        )
        typical = unscaled._raw(crowd.users) if len(crowd.users) else np.zeros((1, len(LIKENESS) - 2))
        spread = typical.std(axis=0, dtype=float)
        scale = 1 / np.where(spread > 1e-6, spread, np.inf)
        scale[:OF_CONVERTERS] *= unscaled.trust
        return replace(unscaled, centre=typical.mean(axis=0, dtype=float), scale=scale)

    @property
    def trust(self) -> float:
        """From 0 without converters towards 1 with many."""
        return float(self.counts[0] / (self.counts[0] + _HALF_TRUST))

    def _raw(self, users: Memories) -> np.ndarray:
        vectors, items = self.vectors.toarray(), np.diff(users.items.indptr)
        together, lately = users.items @ vectors[0], users.recent_items @ vectors[1]
        short, trendy = (users.short @ vectors[2:4].T).T
        long, recent, telling, typical = (users.long @ vectors[4:].T).T
        common = np.sqrt([together, together / (items + 1), lately])
        return np.column_stack([*common, long, recent, short, np.sqrt(telling), typical, trendy])

    def columns(self, users: Memories) -> np.ndarray:
        """(users, `LIKENESS`). The last two are the same for all users."""
        ever, month, week = self.counts
        pace = np.broadcast_to([np.log1p(ever), np.log1p(week) - np.log1p(month / 4)], (len(users), 2))
        return np.hstack([(self._raw(users) - self.centre) * self.scale, pace], dtype=np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        vectors = {
            name: np.asarray(getattr(self.vectors, name)) for name in ("data", "indices", "indptr", "shape")
        }
        return vectors | {"centre": self.centre, "scale": self.scale, "counts": self.counts}

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> "Likeness":
        vectors = sparse.csr_array(
            (arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"])
        )
        return Likeness(vectors, arrays["centre"], arrays["scale"], arrays["counts"])
