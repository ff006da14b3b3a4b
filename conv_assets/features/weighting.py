"""From a profile's counts to the sparse values that models read."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.snapshot import Snapshot
from conv_assets.settings.models import ModelSettings

FACT_VALUE = 0.25
"""Demographics and ad history stay outside a row's unit length, at about the size of one of its words."""


def is_activity(features: pd.DataFrame) -> np.ndarray:
    return ~features["source"].isin(["history", "demographic"]).to_numpy()


def row_lengths(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    squares = sparse.csr_array((values * values, matrix.indices, matrix.indptr), matrix.shape)
    return np.sqrt(squares @ np.ones(matrix.shape[1], np.float32))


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

    def matrix(self, snapshot: Snapshot) -> sparse.csr_array:
        counts = snapshot.counts
        values = self.scale[counts.indices]
        if self.method != "binary":
            values *= 1 + np.log(counts.data)
        if self.method == "frequency":
            activity = self.activity[counts.indices]
            values *= np.where(activity, 1 / np.sqrt(np.sqrt(1 + snapshot.ages / 7)), np.float32(1))
            lengths = np.repeat(row_lengths(counts, values * activity), np.diff(counts.indptr))
            np.divide(values, lengths, out=values, where=activity)
        matrix = sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
        if not self.scale.all():
            matrix = matrix.copy()
            matrix.eliminate_zeros()
        return matrix
