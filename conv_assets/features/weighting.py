"""From a profile's counts to the sparse values that models read."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.jit import kernel
from conv_assets.maths.products import cells, squared_norms
from conv_assets.project.settings.models import ModelSettings

Array = np.ndarray
FACT_VALUE = 0.25
"""Demographics and ad history stay outside a row's unit length, at about the size of one of its words."""


def is_activity(features: pd.DataFrame) -> np.ndarray:
    return ~features["source"].isin(["history", "demographic"]).to_numpy()


def row_lengths(matrix: sparse.csr_array) -> np.ndarray:
    return np.sqrt(squared_norms(matrix))


@dataclass(frozen=True)
class Weighting:
    """`binary` is the paper's. `intensity` is 1 + log(count). `frequency` also favours recent and rare features,
    and brings each user's activity to unit length, so that heavy users do not drown the others."""

    method: str
    scale: np.ndarray
    activity: np.ndarray

    @staticmethod
    def of(features: pd.DataFrame, settings: ModelSettings) -> "Weighting":
        activity, scale = is_activity(features), np.ones(len(features))
        if settings.weighting == "frequency":
            rarity = (features["users"].to_numpy(float) + 20) ** -0.35
            scale = np.where(activity, rarity, FACT_VALUE)
        if "history" not in settings.extras:
            scale[features["source"] == "history"] = 0
        return Weighting(settings.weighting, scale.astype(np.float32), activity)

    def with_zeros(self, snapshot: Snapshot, scale: np.ndarray) -> sparse.csr_array:
        """With this scale for each feature. Every cell of the snapshot is kept, and shares its place with it."""
        counts, frequency = snapshot.counts, self.method == "frequency"
        by_count, by_age = snapshot.ranges
        by_count = 1 + np.log(by_count.clip(1)) * (self.method != "binary")
        by_age, values = (1 + by_age / 7) ** -0.25, np.empty(counts.nnz, np.float32)
        _weigh(*cells(counts), snapshot.ages, scale, self.activity & frequency, by_count, by_age, values)
        return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)

    def matrix(self, snapshot: Snapshot) -> sparse.csr_array:
        matrix = self.with_zeros(snapshot, self.scale)
        if not self.scale.all():
            matrix = matrix.copy()
            matrix.eliminate_zeros()
        return matrix


@kernel
def _weigh(
    indptr: Array,
    indices: Array,
    counts: Array,
    ages: Array,
    scale: Array,
    fades: Array,
    by_count: Array,
    by_age: Array,
    out: Array,
) -> None:
    """The features marked in `fades` count less with age, and are brought to unit length in each row."""
    one = np.float32(1)
    for i in range(len(indptr) - 1):
        square = np.float32(1e-30)
        for t in range(indptr[i], indptr[i + 1]):
            value = scale[indices[t]] * by_count[np.uint32(counts[t])]
            if fades[indices[t]]:
                value *= by_age[np.uint32(ages[t])]
                square += value * value
            out[t] = value
        factor = one / np.sqrt(square)
        for t in range(indptr[i], indptr[i + 1]):
            out[t] *= factor if fades[indices[t]] else one
