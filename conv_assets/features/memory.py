"""A profile's long and short memory: the forms in which users are compared with campaigns and with converters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.snapshot import Snapshot
from conv_assets.features.weighting import Weighting, row_lengths
from conv_assets.settings.models import ModelSettings

_SHORT_HALF_LIFE, _ITEM_HALF_LIFE = 7, 14
_SHORT_DAYS = 42


@dataclass(frozen=True)
class Memory:
    """Which features are remembered, and how much each counts. It does not depend on any model's settings."""

    weighting: Weighting
    is_item: np.ndarray

    @staticmethod
    def of(features: pd.DataFrame) -> "Memory":
        weighting = Weighting.of(features, ModelSettings(weighting="frequency"))
        return Memory(weighting, (features["source"] == "item").to_numpy())

    def short(self, snapshot: Snapshot) -> sparse.csr_array:
        """See `Memories.short`."""
        counts = snapshot.counts
        cells = np.flatnonzero((snapshot.ages <= _SHORT_DAYS) & self.weighting.activity[counts.indices])
        values = self.weighting.scale[counts.indices[cells]] * np.exp2(
            -snapshot.ages[cells] / _SHORT_HALF_LIFE
        )
        short = _subset(counts, cells, values * np.sqrt(1 + np.log(counts.data[cells])))
        short.data /= np.repeat(np.sqrt(row_lengths(short, short.data)), np.diff(short.indptr))
        return short

    def item_counts(self, snapshot: Snapshot) -> np.ndarray:
        return np.diff(
            np.searchsorted(np.flatnonzero(self.is_item[snapshot.counts.indices]), snapshot.counts.indptr)
        )

    def recall(self, snapshot: Snapshot) -> "Memories":
        counts, long = snapshot.counts, self.weighting.matrix(snapshot)
        long.data *= self.weighting.activity[counts.indices]
        items = np.flatnonzero(self.is_item[counts.indices])
        held, recent = np.ones(len(items), np.float32), np.exp2(-snapshot.ages[items] / _ITEM_HALF_LIFE)
        return Memories(
            long, self.short(snapshot), _subset(counts, items, held), _subset(counts, items, recent)
        )


def _subset(matrix: sparse.csr_array, cells: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """Only these of the matrix's stored cells, with other values."""
    starts = np.searchsorted(cells, matrix.indptr).astype(matrix.indptr.dtype)
    return sparse.csr_array((values, matrix.indices[cells], starts), matrix.shape)


@dataclass(frozen=True)
class Memories:
    """Four matrices of users × features, about activity alone."""

    long: sparse.csr_array
    """The whole profile, with rare features favoured. Rows have unit length."""
    short: sparse.csr_array
    """Each feature halves with every week since it was last seen, for six weeks. Rows are divided by the root of
    their length, so they say both what a user did lately and whether that was much."""
    items: sparse.csr_array
    """1 for each item held."""
    recent_items: sparse.csr_array
    """The same, halving with every two weeks."""

    def __len__(self) -> int:
        return self.long.shape[0]

    def take(self, rows: np.ndarray) -> "Memories":
        return Memories(*(matrix[rows] for matrix in vars(self).values()))
