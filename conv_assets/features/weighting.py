"""Turns a profile's counts into the sparse values that the models read."""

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
"""The value of a demographic or history feature. These are not normalised, and get about the size of one word."""


def is_activity(features: pd.DataFrame) -> np.ndarray:
    """Return a mask of the features that come from activity, and not from demographics or ad history."""
    return ~features["source"].isin(["history", "demographic"]).to_numpy()


def row_lengths(matrix: sparse.csr_array) -> np.ndarray:
    """Return the Euclidean length of each row."""
    return np.sqrt(squared_norms(matrix))


@dataclass(frozen=True)
class Weighting:
    """One of three ways to weight counts.

    `binary` is 1 for every feature that a user has, as in the paper. `intensity` is 1 + log(count). `frequency` also
    favours recent and rare features, and brings each user's activity to unit length, so that heavy users do not drown
    the others.
    """

    method: str
    scale: np.ndarray
    """A factor for each feature. It is 0 for features that the models do not read."""
    activity: np.ndarray
    """The result of `is_activity`."""

    @staticmethod
    def of(features: pd.DataFrame, settings: ModelSettings) -> "Weighting":
        """Return the weighting that the settings ask for, given the table `Profiles.features`."""
        activity, scale = is_activity(features), np.ones(len(features))
        if settings.weighting == "frequency":
            rarity = (features["users"].to_numpy(float) + 20) ** -0.35
            scale = np.where(activity, rarity, FACT_VALUE)
        if "history" not in settings.extras:
            scale[features["source"] == "history"] = 0
        return Weighting(settings.weighting, scale.astype(np.float32), activity)

    def with_zeros(self, snapshot: Snapshot, scale: np.ndarray) -> sparse.csr_array:
        """Return the weighted values, using `scale` in place of this weighting's own.

        Zeros stay stored, so that the result shares its index arrays with the snapshot.
        """
        counts = snapshot.counts
        all_counts, all_ages = snapshot.ranges
        by_count = np.ones_like(all_counts) if self.method == "binary" else 1 + np.log(all_counts.clip(1))
        by_age = (1 + all_ages / 7) ** -0.25
        fades = self.activity if self.method == "frequency" else np.zeros_like(self.activity)
        values = np.empty(counts.nnz, np.float32)
        _weigh(*cells(counts), snapshot.ages, scale, fades, by_count, by_age, values)
        return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)

    def matrix(self, snapshot: Snapshot) -> sparse.csr_array:
        """Return the weighted values as a matrix of users × features."""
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
    """Write each cell's value to `out`. Features marked in `fades` decay with age, and have unit length in each row."""
    one = np.float32(1)
    for row in range(len(indptr) - 1):
        square = np.float32(1e-30)
        for cell in range(indptr[row], indptr[row + 1]):
            value = scale[indices[cell]] * by_count[np.uint32(counts[cell])]
            if fades[indices[cell]]:
                value *= by_age[np.uint32(ages[cell])]
                square += value * value
            out[cell] = value
        factor = one / np.sqrt(square)
        for cell in range(indptr[row], indptr[row + 1]):
            out[cell] *= factor if fades[indices[cell]] else one
