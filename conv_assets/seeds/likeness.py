"""How much a user is like those who had converted on a campaign by some day. Arrays in, arrays out.

An example's likeness comes from the converters before its own cut-off day, never from later ones. Each column is
measured against a sample of all users on that day, so it means the same on every cut-off and on the as-of day.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from conv_assets.features.memory import Memories
from conv_assets.maths.jit import kernel
from conv_assets.maths.precision import rounded
from conv_assets.maths.products import Probe, Products, cells, times
from conv_assets.project.basics.lazy import lazy

Array = np.ndarray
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
_VECTORS = {"items": slice(1), "recent_items": slice(1, 2), "short": slice(2, 4), "long": slice(4, 8)}
"""The columns of `Likeness.vectors` that go with each matrix of `Memories`."""
_HALF_LIFE_DAYS = 14
_FEATURES_KEPT = 3000
_HALF_TRUST = 10
"""With this many converters, likeness to them counts half."""


def trust_of(columns: np.ndarray) -> np.ndarray:
    """`Likeness.trust` on the day of each of these rows of `Likeness.columns`."""
    converters = np.expm1(columns[:, -2])
    return converters / (converters + _HALF_TRUST)


def _strongest(vector: Array) -> Array:
    """With only its largest values, so that a campaign's likeness is small to store."""
    if np.count_nonzero(vector) <= _FEATURES_KEPT:
        return vector
    sizes = np.abs(vector)
    return vector * (sizes >= np.partition(sizes[sizes > 0], -_FEATURES_KEPT)[-_FEATURES_KEPT])


@kernel
def _mark(indptr: Array, indices: Array, rows: Array, marked: Array) -> None:
    for row in rows:
        for t in range(indptr[row], indptr[row + 1]):
            marked[indices[t]] = True


@kernel
def _add_rows(
    indptr: Array, indices: Array, values: Array, rows: Array, weights: Array, places: Array, out: Array
) -> None:
    for k in range(len(rows)):
        for t in range(indptr[rows[k]], indptr[rows[k] + 1]):
            place = places[indices[t]]
            out[0, place] += values[t]
            out[1, place] += weights[k] * values[t]
            out[2, place] += values[t] > 0


def _sums(users: Memories, rows: Array, weights: Array, features: Array) -> Array:
    """(items, short and long memory; 3; features): these rows' sum, their weighted sum, and the holders among them.

    `features` must include all that the rows hold.
    """
    places, sums = np.empty(users.long.shape[1], np.uint32), np.zeros((3, 3, len(features)), np.float32)
    places[features] = np.arange(len(features))
    for matrix, out in zip((users.items, users.short, users.long), sums, strict=True):
        _add_rows(*cells(matrix), rows, weights, places, out)
    return sums


@dataclass(frozen=True)
class Crowd:
    """A sample of the users known on a day, and what all campaigns need of it."""

    users: Memories
    rows: Array
    """The sample's places in `users`, which may hold others too."""
    means: Array
    """(2, features): of the short and of the long memory."""
    strongest: Array
    common: Array
    """Marks the features of `strongest`."""
    holders: Array
    """Of each feature of activity, among all users; 0 for other features."""
    all_holders: float

    @staticmethod
    def of(users: Memories, rows: Array, holders: Array) -> "Crowd":
        share = np.full(len(rows), 1 / max(len(rows), 1), np.float32)
        means = _sums(users, rows, share, np.arange(len(holders)))[1:, 1]
        strongest = np.array(list(map(_strongest, means)))
        return Crowd(
            users,
            rows,
            means,
            strongest,
            np.abs(strongest).sum(axis=0) > 0,
            holders.astype(np.float32),
            holders.sum(),
        )


@dataclass(frozen=True)
class Likeness:
    """One campaign's converters as of one day."""

    features: Array
    vectors: Array
    """(`features`, 8): two columns over items, two over the short memory and four over the long one."""
    centre: Array
    scale: Array
    counts: Array
    """The converters ever, in the last 28 days, and in the last 7."""

    @staticmethod
    def of(converters: Array, days_since: Array, crowd: Crowd) -> "Likeness":
        """`converters` are places in `crowd.users`: the first of those whose days since converting are given, the
        latest first."""
        users, count, marked = crowd.users, max(len(converters), 1), crowd.common.copy()
        _mark(*cells(users.long)[:2], converters, marked)
        features = np.flatnonzero(marked)  # no other can be among the strongest
        recent = np.exp2((days_since[:1] - days_since[: len(converters)]) / _HALF_LIFE_DAYS).astype(
            np.float32
        )
        total, holders = max(float(recent.sum()), 1), crowd.holders[features]
        items, short, long = _sums(users, converters, recent, features)
        usual_short, usual_long = crowd.means.take(features, axis=1)
        rarity, expected = (
            1 / np.sqrt(holders.clip(1)),
            holders * float(long[2].sum() / max(crowd.all_holders, 1)),
        )
        own = [
            items[0] * rarity / count**0.5,
            items[1] * rarity / total**0.5,
            short[1] / total - usual_short,
            long[0] / count - usual_long,
            long[1] / total - usual_long,
            np.log(np.maximum((long[2] + 1) / (expected + 1), 1)),
        ]
        own, usual = list(map(_strongest, own)), crowd.strongest.take(features, axis=1)
        vectors = np.array([*own[:3], usual[0], *own[3:], usual[1]])
        kept = np.flatnonzero(vectors.any(axis=0))
        counts = np.array([len(days_since), (days_since <= 28).sum(), (days_since <= 7).sum()])
        unscaled = Likeness(
            features[kept].astype(np.int32),
            rounded(vectors.T.take(kept, axis=0)),
            np.zeros(0),
            np.zeros(0),
            counts,
        )
        typical = unscaled._raw(users, crowd.rows).T if len(crowd.rows) else np.zeros((1, len(LIKENESS) - 2))
        spread = typical.std(axis=0, dtype=float)
        scale = 1 / np.where(spread > 1e-6, spread, np.inf)
        scale[:OF_CONVERTERS] *= unscaled.trust
        return replace(unscaled, centre=typical.mean(axis=0, dtype=float), scale=scale)

    @property
    def trust(self) -> float:
        """From 0 without converters towards 1 with many."""
        return float(self.counts[0] / (self.counts[0] + _HALF_TRUST))

    @lazy
    def probes(self) -> list[Probe]:
        """Of the matrices of `Memories`."""
        return [Probe(name, self.features, self.vectors[:, place]) for name, place in _VECTORS.items()]

    def _products(self, users: Memories, rows: Array) -> Products:
        """What `multiply` would give, from one table for all four matrices."""
        table = np.zeros((users.long.shape[1], self.vectors.shape[1]), np.float32)
        table[self.features] = self.vectors
        return {
            probe: times(getattr(users, probe.matrix), table, rows).T[_VECTORS[probe.matrix]]
            for probe in self.probes
        }

    def _raw(self, users: Memories, rows: Array, found: Products | None = None) -> Array:
        """(`LIKENESS` but for the last two, rows)"""
        found = found or self._products(users, rows)
        (together,), (lately,), (short, trendy), (long, recent, telling, typical) = map(
            found.__getitem__, self.probes
        )
        items = (users.items.indptr[rows + 1] - users.items.indptr[rows]).astype(np.float32)
        common = np.sqrt([together, together / (items + 1), lately])
        return np.array([*common, long, recent, short, np.sqrt(telling), typical, trendy])

    def columns(self, users: Memories, rows: Array | None = None, found: Products | None = None) -> Array:
        """(rows, `LIKENESS`), of all the users or of some. The last two columns are the same for all.

        `found` has the products with `probes`, if they are known.
        """
        rows = np.arange(len(users)) if rows is None else rows
        (ever, month, week), columns = self.counts, np.empty((len(LIKENESS), len(rows)), np.float32)
        columns[:-2] = (self._raw(users, rows, found) - self.centre[:, None]) * self.scale[:, None]
        columns[-2], columns[-1] = np.log1p(ever), np.log1p(week) - np.log1p(month / 4)
        return columns.T

    def to_arrays(self) -> dict[str, Array]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @staticmethod
    def from_arrays(arrays: dict[str, Array]) -> "Likeness":
        return Likeness(*(arrays[each.name] for each in fields(Likeness)))
