"""A campaign's stored model, ready to score users."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conv_assets.models.bayes import presence
from conv_assets.models.design import Rows
from conv_assets.project import Project
from conv_assets.training.campaign_models import FILE, model_artifact
from conv_assets.training.pooled_fit import Pooled, require_built_from


@dataclass(frozen=True)
class LinearModel:
    """Scores the rows that `Pooled.space.encoder.encode` makes of a snapshot."""

    weights: np.ndarray
    """Over the dense and then the sparse columns; a local model has only the sparse ones."""
    intercept: float = 0.0
    reads_presence: bool = False

    @staticmethod
    def raw(project: Project, model: str, key: str) -> "LinearModel":
        artifact = model_artifact(project, model, key)
        weights = artifact.folder.read_arrays(FILE, ["weights"])["weights"]
        return LinearModel(weights, reads_presence=artifact.meta.get("reads_presence", False))

    @staticmethod
    def calibrated(project: Project, pooled: Pooled, key: str, model: str | None = None) -> "LinearModel":
        """The named model, or the served one, giving the probability of converting once exposed."""
        evaluation = project.store.get(f"evaluation/{key}")
        model = model or evaluation.meta["served"]
        require_built_from(evaluation, pooled.artifact)
        require_built_from(evaluation, model_artifact(project, model, key))
        raw, (slope, intercept) = LinearModel.raw(project, model, key), evaluation.meta["calibration"][model]
        return LinearModel(raw.weights * np.float32(slope), intercept, raw.reads_presence)

    def logits(self, users: Rows) -> np.ndarray:
        dense = len(self.weights) - users.sparse.shape[1]
        matrix = presence(users.sparse) if self.reads_presence else users.sparse
        # Not BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        front = np.einsum("ij,j->i", users.dense[:, :dense], self.weights[:dense])
        return (front + matrix @ self.weights[dense:]).astype(float) + self.intercept

    def probabilities(self, users: Rows) -> np.ndarray:
        return expit(self.logits(users))
