"""How the pooled models see a user: the weighted profile, and a few dense columns in front of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from conv_assets.features.snapshot import SUMMARY, Snapshot
from conv_assets.models.design import Rows
from conv_assets.settings.models import ModelSettings
from conv_assets.training.weighting import Weighting

TIME, MATCH, SUMMARIES, MAJOR, MINOR, ACTIVITY, DEMOGRAPHIC, HISTORY = range(8)
"""The groups of columns, each with prior scales of its own. `MAJOR` and `MINOR` are latent directions."""
MATCHES = 3
PAIR_COLUMNS = 1 + MATCHES
"""The first columns depend on the campaign too; `campaigns.CampaignView` fills them."""
_RANK, _MAJOR_RANK = 48, 12
_LATENT_FEATURES = 30_000


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=-1, keepdims=True), 1e-12)


SUMMARY_NAMES = (
    "number of events",
    "number of active days",
    "number of events in the last week",
    "days since last active",
    "days since first seen",
    "number of ads seen",
    "number of ad clicks",
    "number of conversions",
    "number of campaigns seen",
    "days since the last conversion",
    "having any recent activity",
    "having clicked an ad",
    "having converted on a campaign",
)
"""What explanations call each of `_summary_columns`."""


def _summary_columns(snapshot: Snapshot) -> np.ndarray:
    summary = snapshot.summary
    flags = summary[:, [SUMMARY.index(name) for name in ("events", "ad_clicks", "conversions")]] > 0
    return np.hstack([np.log1p(summary), flags], dtype=np.float32)


def _projection(matrix: sparse.csr_array, weighting: Weighting) -> np.ndarray:
    """The leading directions of the profiles, as a map (features, rank) from their weighted values.

    They are learned from presence alone, so that fuller profiles say more. As in correspondence analysis,
    features count by the inverse root of their holders, in place of the weighting's own scale, so that the
    directions follow what is done together and not what is merely common.
    """
    holders = np.bincount(matrix.indices, minlength=matrix.shape[1]) * weighting.activity
    columns = np.sort(np.argsort(-holders, kind="stable")[: min(_LATENT_FEATURES, (holders >= 3).sum())])
    rank = min(_RANK, len(columns) // 4, matrix.shape[0] // 20)
    projection = np.zeros((matrix.shape[1], rank), np.float32)
    if rank:
        part, weight = matrix[:, columns], 1 / np.sqrt(holders[columns] + np.median(holders[columns]))
        part.data[:] = weight[part.indices]
        directions = randomized_svd(part, rank, n_iter=4, random_state=0)[2]
        projection[columns] = directions.T * (weight / weighting.scale[columns])[:, None]
    return projection


@dataclass(frozen=True)
class Encoder:
    """Learned from profiles alone, never from labels."""

    weighting: Weighting
    sparse_groups: np.ndarray
    projection: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    """The reciprocal scale of each summary and latent column; 0 switches it off."""

    @staticmethod
    def learn(features: pd.DataFrame, sample: Snapshot, settings: ModelSettings) -> "Encoder":
        weighting = Weighting.of(features, settings)
        matrix = weighting.matrix(sample)
        projection = _projection(matrix if "latent" in settings.extras else matrix[:0], weighting)
        summaries, latent = _summary_columns(sample), _unit_rows(matrix @ projection)
        columns = (
            np.hstack([summaries, latent]) if len(latent) else np.zeros((1, summaries.shape[1]), np.float32)
        )
        deviations = columns.std(axis=0)
        wanted = np.full(summaries.shape[1], "summary" in settings.extras)
        if "history" not in settings.extras:
            wanted[SUMMARY.index("ad_views") : len(SUMMARY)] = wanted[-2:] = False
        size = max(float(np.linalg.norm(deviations[len(wanted) :])), 1e-3)
        spread = np.concatenate(
            [wanted / np.maximum(deviations[: len(wanted)], 0.5), np.full(latent.shape[1], 1 / size)]
        )
        groups = features["source"].map({"history": HISTORY, "demographic": DEMOGRAPHIC}).fillna(ACTIVITY)
        return Encoder(
            weighting, groups.to_numpy(np.int64), projection, columns.mean(axis=0), spread.astype(np.float32)
        )

    @property
    def dense(self) -> int:
        return PAIR_COLUMNS + len(self.centre)

    @property
    def latent(self) -> slice:
        return slice(self.dense - self.projection.shape[1], self.dense)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each column's group."""
        latent = np.where(np.arange(self.projection.shape[1]) < _MAJOR_RANK, MAJOR, MINOR)
        summaries = np.full(self.latent.start - PAIR_COLUMNS, SUMMARIES)
        return np.concatenate([[TIME], np.full(MATCHES, MATCH), summaries, latent, self.sparse_groups])

    def embed(self, matrix: sparse.csr_array | np.ndarray) -> np.ndarray:
        return _unit_rows(matrix @ self.projection)

    def encode(self, snapshot: Snapshot) -> Rows:
        """Unlabelled rows, with the pair columns at zero."""
        matrix = self.weighting.matrix(snapshot)
        dense = np.zeros((matrix.shape[0], self.dense), np.float32)
        dense[:, PAIR_COLUMNS:] = (
            np.hstack([_summary_columns(snapshot), self.embed(matrix)]) - self.centre
        ) * self.spread
        return Rows(matrix, dense, np.zeros(len(dense), bool))

    def to_arrays(self) -> dict[str, np.ndarray]:
        fields = {**vars(self.weighting), **vars(self)}
        names = "method", "scale", "activity", "sparse_groups", "projection", "centre", "spread"
        return {name: np.asarray(fields[name]) for name in names}

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> "Encoder":
        weighting = Weighting(str(arrays["method"]), arrays["scale"], arrays["activity"])
        return Encoder(
            weighting, *(arrays[name] for name in ("sparse_groups", "projection", "centre", "spread"))
        )
