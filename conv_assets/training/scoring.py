"""A campaign's stored model, ready to score users."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from conv_assets.features.holders import Holders
from conv_assets.maths.design import Rows
from conv_assets.maths.products import Probe, Products, multiply
from conv_assets.maths.simd import LANES
from conv_assets.maths.trees import Trees
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store.lineage import require_built_from
from conv_assets.seeds.likeness import Likeness
from conv_assets.training.columns import PAIR_NAMES
from conv_assets.training.encoder import Users
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pairing import Pairing
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels, kind_of


@dataclass(frozen=True)
class LearnerTerm:
    """A `Learner`'s term in a model's logit: `weight` times a score of which nothing else is known."""

    score: Callable[[Rows], np.ndarray]
    weight: float = 1.0


@dataclass(frozen=True)
class TreeTerm:
    """The trees' term in a model's logit. `likeness` compares users with the campaign's converters."""

    trees: Trees
    likeness: Likeness
    weight: float = 1.0

    def columns(self, users: Users, pairs: np.ndarray, products: Products | None = None) -> np.ndarray:
        """Return the trees' input, (users, `TREE_NAMES`), laid out column by column as the trees read it.

        Args:
            users: The encoded users.
            pairs: Their `Pairing.columns`.
            products: Their products with `likeness.probes`, if those have been computed.
        """
        likeness = self.likeness.columns(users.memories, products=products)
        first, goal = np.split(pairs.T, [len(PAIR_NAMES)])
        return np.vstack([first, users.summaries.T, likeness.T, goal]).T


@dataclass(frozen=True)
class Model:
    """One campaign's model. It scores the users that `Pooled.space.encoder.encode` makes of a snapshot.

    The logit is the sum of the intercept, a linear term, and the terms of the trees and of a learner if it has them.

    Attributes:
        weights: The linear term's, over the dense and then the sparse columns. A local model has only the sparse ones.
        intercept: It is 0 until the model is calibrated.
        reads_presence: Whether the sparse weights apply to the mere presence of a feature.
        pairing: Fills the pair columns. It is None if the model reads none.
        boosted: The trees' term.
        learned: A learner's term.
    """

    weights: np.ndarray
    intercept: float = 0.0
    reads_presence: bool = False
    pairing: Pairing | None = None
    boosted: TreeTerm | None = None
    learned: LearnerTerm | None = None

    @staticmethod
    def calibrated(scope: Scope, pooled: Pooled, key: str, model: str | None = None) -> "Model":
        """Load a campaign's model, calibrated to give the probability of converting within `horizon_days`.

        Args:
            scope: Its store holds the campaign's models and evaluation.
            pooled: The pooled fit that they were built from.
            key: The campaign's key.
            model: The name of a model. By default it is the one that serves the campaign.
        """
        evaluation = scope.store.get(f"evaluation/{key}")
        facts = EvaluationFacts.of(evaluation)
        model = model or facts.served
        if model not in facts.calibration:
            raise InputError(
                f"The stored models are of an earlier release, which had no {model}. Do `conv-assets run`."
            )
        kind = kind_of(model)
        stored = StoredModels(scope, pooled, key)
        for source in (pooled.artifact, *map(stored.artifact, kind.sources)):
            require_built_from(evaluation, source)
        slope, intercept = facts.calibration[model]
        return replace(kind.model(stored).times(slope), intercept=intercept)

    def times(self, factor: float) -> "Model":
        """Return the model with every term but the intercept multiplied by `factor`."""
        boosted = replace(self.boosted, weight=self.boosted.weight * factor) if self.boosted else None
        learned = replace(self.learned, weight=self.learned.weight * factor) if self.learned else None
        return replace(self, weights=self.weights * np.float32(factor), boosted=boosted, learned=learned)

    def _dense_count(self, users: Users) -> int:
        return len(self.weights) - users.sparse.shape[1]

    def _probes(self, users: Users) -> list[Probe]:
        """Return the sparse products that the logits need. That with the model's own weights comes first."""
        matrix = "presence" if self.reads_presence else "sparse"
        probes = [Probe(matrix, slice(None), self.weights[self._dense_count(users) :, None])]
        if self.pairing:
            probes += self.pairing.probes
        if self.boosted:
            probes += self.boosted.likeness.probes
        return probes

    def _logits(self, users: Users, weights_probe: Probe, products: Products, holders: Holders) -> np.ndarray:
        dense = min(self._dense_count(users), users.encoder.goal.start)
        # This avoids BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        dense_term = np.einsum("ij,j->i", users.dense[:, :dense], self.weights[:dense])
        logits = (dense_term + products[weights_probe][0]).astype(float) + self.intercept
        if self.pairing is None:
            return logits
        pairs = self.pairing.columns(users, products, holders)
        pair_weights = users.encoder.pair_weights(self.weights)
        logits += sum(column * weight for column, weight in zip(pairs.T, pair_weights, strict=True) if weight)
        if self.boosted and self.boosted.weight:
            columns = self.boosted.columns(users, pairs, products)
            logits += self.boosted.weight * self.boosted.trees.scores(columns)
        if self.learned:
            rows = self.pairing.rows(users, np.zeros(len(users), bool))
            logits += self.learned.weight * self.learned.score(rows)
        return logits

    def logits(self, users: Users) -> np.ndarray:
        """Return each user's score. For a calibrated model it is the log-odds of converting."""
        return next(logits_of([self], users))

    def probabilities(self, users: Users) -> np.ndarray:
        """Return each user's probability of converting. The model must be calibrated."""
        return expit(self.logits(users))


def logits_of(models: Sequence[Model], users: Users) -> Iterator[np.ndarray]:
    """Yield exactly each model's `logits`, but faster than one by one: a batch shares its passes over the profiles."""
    tracked = [model.pairing.tracked[0] for model in models if model.pairing]
    holders = Holders.of(users.snapshot, np.concatenate([np.zeros(0, int), *tracked]))
    for first in range(0, len(models), LANES):
        batch = [(model, model._probes(users)) for model in models[first : first + LANES]]
        products = multiply(users.matrix, [probe for _, probes in batch for probe in probes])
        for model, probes in batch:
            yield model._logits(users, probes[0], products, holders)
