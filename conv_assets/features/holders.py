"""An inverted index of a snapshot: for a few features, who has them, how often and how recently."""

from dataclasses import dataclass

import numpy as np

from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.jit import kernel
from conv_assets.maths.products import cells

Array = np.ndarray


@dataclass(frozen=True)
class Holders:
    """The cells of some features, grouped by feature. Reading them costs nothing for the users who lack them.

    Attributes:
        snapshot: The profiles.
        features: The features that are covered, in ascending order.
        starts: Where each feature's entries begin in `rows` and `positions`, and last where they end.
        rows: Each entry's row of the snapshot.
        positions: Each entry's position among the snapshot's cells.
    """

    snapshot: Snapshot
    features: Array
    starts: Array
    rows: Array
    positions: Array

    @staticmethod
    def of(snapshot: Snapshot, features: Array) -> "Holders":
        """Index these features, in one pass over the profiles. They may repeat."""
        features = np.unique(features)
        places = np.full(snapshot.counts.shape[1], -1, np.int32)
        places[features] = np.arange(len(features))
        indptr, indices, _ = cells(snapshot.counts)
        scanned = indptr if len(features) else indptr[:1]
        return Holders(snapshot, features, *_invert(scanned, indices, places, len(features)))

    def totals(
        self, features: Array, groups: Array, group_count: int, known_from: Array, days: Array
    ) -> Array:
        """Add up groups of features for each user.

        Args:
            features: Some of the indexed features. One may be listed once for each group that it is in.
            groups: The group of each.
            group_count: The number of groups.
            known_from: For each, the first cut-off day on which it counts.
            days: The cut-off day of each row of the snapshot.

        Returns:
            An array of 2 × groups × users: the number of events, and the days since the last. Both are 0 for none.
        """
        totals = np.zeros((2, group_count, len(self.snapshot)), np.float32)
        _add_up(
            self.starts,
            self.rows,
            self.positions,
            cells(self.snapshot.counts)[2],
            self.snapshot.ages.astype(np.float32, copy=False),
            np.array([np.searchsorted(self.features, features), groups, known_from], np.int64),
            days.astype(np.int64, copy=False),
            totals,
        )
        return totals


@kernel
def _invert(indptr: Array, indices: Array, places: Array, count: int) -> tuple[Array, Array, Array]:
    """Return the `starts`, `rows` and `positions` of the features whose place is not -1, by a counting sort."""
    found = np.empty(np.int64(indptr[-1]) + 1, np.int64)
    row_ends = np.zeros(len(indptr), np.int64)
    size = np.uint64(0)
    for row in range(len(indptr) - 1):
        for cell in range(indptr[row], indptr[row + 1]):
            found[size] = cell
            size += np.uint64(places[indices[cell]] >= 0)
        row_ends[row + 1] = size

    starts = np.zeros(count + 1, np.int64)
    for position in found[: row_ends[-1]]:
        starts[places[indices[position]] + 1] += 1
    starts = np.cumsum(starts)
    next_free = starts.copy()
    rows, positions = np.empty(row_ends[-1], np.int32), np.empty(row_ends[-1], np.int64)
    for row in range(len(indptr) - 1):
        for position in found[row_ends[row] : row_ends[row + 1]]:
            place = places[indices[position]]
            rows[next_free[place]], positions[next_free[place]] = row, position
            next_free[place] += 1
    return starts, rows, positions


@kernel
def _add_up(
    starts: Array,
    rows: Array,
    positions: Array,
    counts: Array,
    ages: Array,
    wanted: Array,
    days: Array,
    totals: Array,
) -> None:
    """Fill `totals`. Each column of `wanted` has a feature's place in the index, its group and its first day."""
    for column in range(wanted.shape[1]):
        place, group, known_from = wanted[0, column], wanted[1, column], wanted[2, column]
        group_counts, group_ages = totals[0, group], totals[1, group]
        for entry in range(starts[place], starts[place + 1]):
            row, age = rows[entry], ages[positions[entry]]
            if days[row] >= known_from:
                group_ages[row] = min(group_ages[row], age) if group_counts[row] else age
                group_counts[row] += counts[positions[entry]]
