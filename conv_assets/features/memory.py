"""Long-term and short-term views of profiles, in which users are compared with campaigns and with converters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.arrays import truncate
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.weighting import Weighting, row_lengths
from conv_assets.maths.bayes import presence
from conv_assets.maths.jit import kernel
from conv_assets.maths.products import cells
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.settings.models import ModelSettings

Array = np.ndarray
_SHORT_HALF_LIFE, _ITEM_HALF_LIFE = 7, 14
_SHORT_DAYS = 42


@dataclass(frozen=True)
class Memory:
    """The per-feature weights and masks behind `Memories`. They do not depend on any model's settings."""

    weighting: Weighting
    is_item: np.ndarray
    is_history: np.ndarray

    @staticmethod
    def of(features: pd.DataFrame) -> "Memory":
        """Derive the weights and masks from the table `Profiles.features`."""
        return Memory(
            weighting=Weighting.of(features, ModelSettings(weighting="frequency")),
            is_item=(features["source"] == "item").to_numpy(),
            is_history=(features["source"] == "history").to_numpy(),
        )

    def item_counts(self, snapshot: Snapshot) -> np.ndarray:
        """Return the number of item features in each profile."""
        return _count_marked(*cells(snapshot.counts)[:2], self.is_item)


@kernel
def _count_marked(indptr: Array, indices: Array, marked: Array) -> Array:
    counts = np.zeros(len(indptr) - 1, np.int32)
    for row in range(len(counts)):
        for cell in range(indptr[row], indptr[row + 1]):
            counts[row] += marked[indices[cell]]
    return counts


def weighted(snapshot: Snapshot, by_feature: Array, by_count: Array, by_age: Array) -> sparse.csr_array:
    """Return the snapshot with each cell set to `by_feature[feature] * by_count[count] * by_age[age]`.

    Cells that become zero are dropped. `by_count` and `by_age` are tables over `Snapshot.ranges`.
    """
    counts = snapshot.counts
    starts, columns = np.zeros_like(counts.indptr), np.empty(counts.nnz + 1, np.int32)
    values = np.empty(len(columns), np.float32)
    _multiply(*cells(counts), snapshot.ages, by_feature, by_count, by_age, starts, columns, values)
    return sparse.csr_array(
        (truncate(values, starts[-1]), truncate(columns, starts[-1]), starts), counts.shape
    )


@kernel
def _multiply(
    indptr: Array,
    indices: Array,
    counts: Array,
    ages: Array,
    by_feature: Array,
    by_count: Array,
    by_age: Array,
    starts: Array,
    columns: Array,
    values: Array,
) -> None:
    size = np.uint64(0)
    for row in range(len(indptr) - 1):
        for cell in range(indptr[row], indptr[row + 1]):
            if by_feature[indices[cell]]:
                value = (
                    by_feature[indices[cell]]
                    * by_count[np.uint32(counts[cell])]
                    * by_age[np.uint32(ages[cell])]
                )
                columns[size], values[size] = indices[cell], value
                size += np.uint64(value != 0)  # a branch here would be mispredicted half of the time
        starts[row + 1] = size


@dataclass(frozen=True)
class Memories:
    """Four matrices of users × features, which cover activity alone. Each is computed when it is first read."""

    memory: Memory
    snapshot: Snapshot

    def __len__(self) -> int:
        return len(self.snapshot)

    @property
    def _rarity(self) -> Array:
        return self.memory.weighting.scale * self.memory.weighting.activity

    @lazy
    def long(self) -> sparse.csr_array:
        """The whole profile, with rare features favoured. Rows have unit length."""
        return self.memory.weighting.with_zeros(self.snapshot, self._rarity)

    @lazy
    def short(self) -> sparse.csr_array:
        """The last six weeks, in which a feature's value halves with every week since it was last seen.

        Rows are divided by the root of their length, so they say both what a user did lately and whether that was
        much.
        """
        counts, ages = self.snapshot.ranges
        by_age = np.exp2(-ages / _SHORT_HALF_LIFE) * (ages <= _SHORT_DAYS)
        short = weighted(self.snapshot, self._rarity, np.sqrt(1 + np.log(counts.clip(1))), by_age)
        short.data /= np.repeat(np.sqrt(row_lengths(short)), np.diff(short.indptr))
        return short

    @lazy
    def items(self) -> sparse.csr_array:
        """A 1 for each item in the profile."""
        return presence(self.recent_items)

    @lazy
    def recent_items(self) -> sparse.csr_array:
        """Like `items`, but halving with every two weeks since the item was last seen."""
        counts, ages = self.snapshot.ranges
        by_age = np.exp2(-ages / _ITEM_HALF_LIFE).clip(1e-30)
        return weighted(self.snapshot, self.memory.is_item.astype(np.float32), np.ones_like(counts), by_age)
