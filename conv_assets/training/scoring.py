"""A campaign's stored model, ready to score users."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from conv_assets.basics.errors import InputError
from conv_assets.maths.bayes import presence
from conv_assets.maths.folds import FINAL
from conv_assets.maths.trees import Trees
from conv_assets.project import Scope
from conv_assets.seeds.likeness import Likeness
from conv_assets.training import format_1
from conv_assets.training.campaign_models import FILE, LIKENESS_FILE, PAIRING_FILE, LocalFacts, model_artifact
from conv_assets.training.encoder import PAIRS, Users
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pairing import Pairing
from conv_assets.training.pooled import Pooled, require_built_from
from conv_assets.training.tree_columns import tree_columns

BLEND = "blend"
_BLENDED = ("global_local", "trees")


@dataclass(frozen=True)
class Boosted:
    """The trees' part in a model."""

    trees: Trees
    likeness: Likeness
    weight: float = 1.0

    def columns(self, users: Users, pairs: np.ndarray) -> np.ndarray:
        dense = users.dense[:, : users.encoder.latent.start].copy()
        dense[:, PAIRS] = pairs
        return tree_columns(dense, self.likeness.columns(users.memories))


@dataclass(frozen=True)
class Model:
    """Scores the `Users` that `Pooled.space.encoder.encode` makes of a snapshot."""

    weights: np.ndarray
    """Over the dense and then the sparse columns; a local model has only the sparse ones."""
    intercept: float = 0.0
    reads_presence: bool = False
    pairing: Pairing | None = None
    """None if no pair column has a weight."""
    boosted: Boosted | None = None

    @staticmethod
    def raw(scope: Scope, pooled: Pooled, key: str, model: str) -> "Model":
        """As it was fitted: its scores rank, but are no probabilities."""
        if model == BLEND:
            linear, trees = (Model.raw(scope, pooled, key, each) for each in _BLENDED)
            assert trees.boosted
            share = pooled.facts.tree_shares[FINAL] * trees.boosted.likeness.trust
            return replace(linear.times(1 - share), boosted=trees.times(share).boosted)
        artifact = model_artifact(scope, model, key)
        weights = artifact.folder.read_arrays(FILE, ["weights"])["weights"]
        if model == "local":
            return Model(weights, reads_presence=LocalFacts.of(artifact).reads_presence)
        if not pooled.is_current_format:
            return Model(format_1.weights(weights))
        linear = Model(weights, pairing=Pairing(**artifact.folder.read_arrays(PAIRING_FILE)))
        if model != "trees":
            return linear
        likeness = Likeness.from_arrays(artifact.folder.read_arrays(LIKENESS_FILE))
        return replace(linear, boosted=Boosted(pooled.trees[FINAL], likeness))

    @staticmethod
    def calibrated(scope: Scope, pooled: Pooled, key: str, model: str | None = None) -> "Model":
        """The named model, or the served one, giving the probability of converting within `horizon_days`."""
        evaluation = scope.store.get(f"evaluation/{key}")
        facts = EvaluationFacts.of(evaluation)
        model = model or facts.served
        if model not in facts.calibration:
            raise InputError(
                f"The stored models are of an earlier release, which had no {model}. Do `conv-assets run`."
            )
        require_built_from(evaluation, pooled.artifact)
        for source in _BLENDED if model == BLEND else [model]:
            require_built_from(evaluation, model_artifact(scope, source, key))
        slope, intercept = facts.calibration[model]
        return replace(Model.raw(scope, pooled, key, model).times(slope), intercept=intercept)

    def times(self, factor: float) -> "Model":
        boosted = self.boosted and replace(self.boosted, weight=self.boosted.weight * factor)
        return replace(self, weights=self.weights * np.float32(factor), boosted=boosted)

    def logits(self, users: Users) -> np.ndarray:
        dense = len(self.weights) - users.sparse.shape[1]
        matrix = presence(users.sparse) if self.reads_presence else users.sparse
        # Not BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        front = np.einsum("ij,j->i", users.dense[:, :dense], self.weights[:dense])
        logits = (front + matrix @ self.weights[dense:]).astype(float) + self.intercept
        if self.pairing:
            pairs = self.pairing.columns(users)
            logits += np.einsum("ij,j->i", pairs, self.weights[PAIRS])
            if self.boosted and self.boosted.weight:
                logits += self.boosted.weight * self.boosted.trees.scores(self.boosted.columns(users, pairs))
        return logits

    def probabilities(self, users: Users) -> np.ndarray:
        return expit(self.logits(users))
