"""Measures how much users are like those who had converted on a campaign by some day. It reads no files.

An example's likeness comes from the converters before its own cut-off day, never from later ones. Each column is
standardised against a reference sample of all users on that day, so it means the same on every cut-off and on the
as-of day.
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
"""The columns of likeness, by the names that explanations give them. The last two are the same for all users."""
CO_PURCHASE, OF_CONVERTERS = 0, 7
"""The column that ranks as the co-purchase rule does, and how many columns, from the first, compare with converters."""
_VECTORS = {"items": slice(1), "recent_items": slice(1, 2), "short": slice(2, 4), "long": slice(4, 8)}
"""The columns of `Likeness.vectors` that go with each matrix of `Memories`."""
_SUM, _WEIGHTED_SUM, _HOLDERS = range(3)
"""The rows that `_add_rows` fills."""
_HALF_LIFE_DAYS = 14
_FEATURES_KEPT = 3000
_HALF_TRUST = 10
"""With this many converters, likeness to them counts half."""


def trust_of(columns: np.ndarray) -> np.ndarray:
    """Recover `Likeness.trust` from rows of `Likeness.columns`, each as it was on that row's day."""
    converters = np.expm1(columns[:, -2])
    return converters / (converters + _HALF_TRUST)


def _strongest(vector: Array) -> Array:
    """Return the vector with all but its largest values set to zero, so that it is small to store."""
    if np.count_nonzero(vector) <= _FEATURES_KEPT:
        return vector
    sizes = np.abs(vector)
    return vector * (sizes >= np.partition(sizes[sizes > 0], -_FEATURES_KEPT)[-_FEATURES_KEPT])


@kernel
def _mark(indptr: Array, indices: Array, rows: Array, marked: Array) -> None:
    """Set `marked` for every feature that occurs in these rows of a CSR matrix."""
    for row in rows:
        for cell in range(indptr[row], indptr[row + 1]):
            marked[indices[cell]] = True


@kernel
def _add_rows(
    indptr: Array, indices: Array, values: Array, rows: Array, weights: Array, places: Array, out: Array
) -> None:
    """Add these rows of a CSR matrix to `out`: their sum, their weighted sum, and their number of positive values."""
    for position in range(len(rows)):
        for cell in range(indptr[rows[position]], indptr[rows[position] + 1]):
            place = places[indices[cell]]
            out[_SUM, place] += values[cell]
            out[_WEIGHTED_SUM, place] += weights[position] * values[cell]
            out[_HOLDERS, place] += values[cell] > 0


def _sums(users: Memories, rows: Array, weights: Array, features: Array) -> Array:
    """Sum these rows of the users' items, short memory and long memory.

    `features` must include all that the rows have.

    Returns:
        An array of 3 matrices × 3 sums × `features`. The sums are those of `_add_rows`.
    """
    places, sums = np.empty(users.long.shape[1], np.uint32), np.zeros((3, 3, len(features)), np.float32)
    places[features] = np.arange(len(features))
    for matrix, out in zip((users.items, users.short, users.long), sums, strict=True):
        _add_rows(*cells(matrix), rows, weights, places, out)
    return sums


@dataclass(frozen=True)
class ReferenceSample:
    """A uniform sample of the users known on one day, with the statistics of it that all campaigns share."""

    users: Memories
    rows: Array
    """The sample's rows in `users`, which may have other users too."""
    means: Array
    """An array of 2 × features: the sample's mean short memory and mean long memory."""
    strongest: Array
    """The `means` with only their largest values."""
    common: Array
    """A mask of the features that are not zero in `strongest`."""
    holders: Array
    """For each feature of activity, the number of all users who have it. It is 0 for other features."""
    all_holders: float
    """The sum of `holders`."""

    @staticmethod
    def of(users: Memories, rows: Array, holders: Array) -> "ReferenceSample":
        """Compute the statistics of the sample at these `rows` of `users`."""
        share = np.full(len(rows), 1 / max(len(rows), 1), np.float32)
        means = _sums(users, rows, share, np.arange(len(holders)))[1:, _WEIGHTED_SUM]
        strongest = np.array([_strongest(mean) for mean in means])
        common = np.abs(strongest).sum(axis=0) > 0
        return ReferenceSample(
            users, rows, means, strongest, common, holders.astype(np.float32), holders.sum()
        )


def _converter_vectors(
    converters: Array, days_since: Array, reference: ReferenceSample
) -> tuple[Array, Array]:
    """Return `Likeness.features` and `Likeness.vectors`. For the arguments, see `Likeness.of`."""
    marked = reference.common.copy()
    _mark(*cells(reference.users.long)[:2], converters, marked)
    features = np.flatnonzero(marked)  # no other can be among the strongest
    recency = np.exp2((days_since[:1] - days_since[: len(converters)]) / _HALF_LIFE_DAYS).astype(np.float32)
    count = max(len(converters), 1)
    recent_count = max(float(recency.sum()), 1)
    items, short, long = _sums(reference.users, converters, recency, features)

    holders = reference.holders[features]
    rarity = 1 / np.sqrt(holders.clip(1))
    expected_holders = holders * float(long[_HOLDERS].sum() / max(reference.all_holders, 1))
    mean_short, mean_long = reference.means.take(features, axis=1)
    strongest_short, strongest_long = reference.strongest.take(features, axis=1)
    vectors = np.array(
        [
            _strongest(items[_SUM] * rarity / count**0.5),
            _strongest(items[_WEIGHTED_SUM] * rarity / recent_count**0.5),
            _strongest(short[_WEIGHTED_SUM] / recent_count - mean_short),
            strongest_short,
            _strongest(long[_SUM] / count - mean_long),
            _strongest(long[_WEIGHTED_SUM] / recent_count - mean_long),
            _strongest(np.log(np.maximum((long[_HOLDERS] + 1) / (expected_holders + 1), 1))),
            strongest_long,
        ]
    )
    kept = np.flatnonzero(vectors.any(axis=0))
    return features[kept].astype(np.int32), rounded(vectors.T.take(kept, axis=0))


@dataclass(frozen=True)
class Likeness:
    """A summary of one campaign's converters as of one day, from which any user's `LIKENESS` is computed."""

    features: Array
    """The features for which some vector is not zero."""
    vectors: Array
    """An array of `features` × 8: two vectors over items, two over the short memory and four over the long one."""
    centre: Array
    scale: Array
    """With `centre`, it standardises the raw columns against the reference sample."""
    counts: Array
    """The number of converters ever, in the last 28 days, and in the last 7."""

    @staticmethod
    def of(converters: Array, days_since: Array, reference: ReferenceSample) -> "Likeness":
        """Summarise a campaign's converters.

        Args:
            converters: The rows in `reference.users` of the latest converters, latest first.
            days_since: The days since every converter last converted, latest first. It may be the longer list.
            reference: The sample of all users on the same day.
        """
        features, vectors = _converter_vectors(converters, days_since, reference)
        counts = np.array([len(days_since), (days_since <= 28).sum(), (days_since <= 7).sum()])
        unscaled = Likeness(features, vectors, centre=np.zeros(0), scale=np.zeros(0), counts=counts)
        if len(reference.rows):
            typical = unscaled._raw(reference.users, reference.rows).T
        else:
            typical = np.zeros((1, len(LIKENESS) - 2))
        spread = typical.std(axis=0, dtype=float)
        scale = 1 / np.where(spread > 1e-6, spread, np.inf)
        scale[:OF_CONVERTERS] *= unscaled.trust
        return replace(unscaled, centre=typical.mean(axis=0, dtype=float), scale=scale)

    @property
    def trust(self) -> float:
        """How much likeness to the converters counts: 0 without converters, and near 1 with many."""
        return float(self.counts[0] / (self.counts[0] + _HALF_TRUST))

    @lazy
    def probes(self) -> list[Probe]:
        """The `vectors`, grouped by the matrix of `Memories` that each is multiplied with."""
        return [Probe(name, self.features, self.vectors[:, place]) for name, place in _VECTORS.items()]

    def _products(self, users: Memories, rows: Array) -> Products:
        """Multiply these rows of the users' four matrices with the `probes`, as `multiply` would."""
        table = np.zeros((users.long.shape[1], self.vectors.shape[1]), np.float32)
        table[self.features] = self.vectors
        return {
            probe: times(getattr(users, probe.matrix), table, rows).T[_VECTORS[probe.matrix]]
            for probe in self.probes
        }

    def _raw(self, users: Memories, rows: Array, products: Products | None = None) -> Array:
        """Return all but the last two columns before they are standardised, as an array of columns × rows."""
        products = products or self._products(users, rows)
        by_items, by_recent_items, by_short, by_long = (products[probe] for probe in self.probes)
        (shared_items,), (recent_shared_items,) = by_items, by_recent_items
        short_to_recent, short_to_average = by_short
        long_to_all, long_to_recent, distinctive, long_to_average = by_long
        items = (users.items.indptr[rows + 1] - users.items.indptr[rows]).astype(np.float32)
        return np.array(
            [
                *np.sqrt([shared_items, shared_items / (items + 1), recent_shared_items]),
                long_to_all,
                long_to_recent,
                short_to_recent,
                np.sqrt(distinctive),
                long_to_average,
                short_to_average,
            ]
        )

    def columns(self, users: Memories, rows: Array | None = None, products: Products | None = None) -> Array:
        """Return an array of rows × `LIKENESS`, for all the users or for these rows.

        Pass `products`, the users' products with the `probes`, if they have been computed already.
        """
        rows = np.arange(len(users)) if rows is None else rows
        ever, month, week = self.counts
        columns = np.empty((len(LIKENESS), len(rows)), np.float32)
        columns[:-2] = (self._raw(users, rows, products) - self.centre[:, None]) * self.scale[:, None]
        columns[-2], columns[-1] = np.log1p(ever), np.log1p(week) - np.log1p(month / 4)
        return columns.T

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields as plain arrays by name, for `Folder.write_arrays`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_arrays(arrays: dict[str, Array]) -> "Likeness":
        """Rebuild a likeness from the result of `to_arrays`. Other keys are ignored."""
        return Likeness(*(arrays[field.name] for field in fields(Likeness)))
