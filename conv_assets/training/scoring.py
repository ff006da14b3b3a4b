"""A campaign's stored model, ready to score users."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from conv_assets.maths.design import Rows
from conv_assets.maths.products import Probe, Products, multiply
from conv_assets.maths.simd import LANES
from conv_assets.maths.trees import Trees
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store.lineage import require_built_from
from conv_assets.seeds.likeness import Likeness
from conv_assets.training.columns import PAIRS
from conv_assets.training.encoder import Users
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pairing import Pairing
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import Stored, kind_of


@dataclass(frozen=True)
class Learned:
    """A `Learner`'s term in a model. Nothing is known of its form."""

    score: Callable[[Rows], np.ndarray]
    weight: float = 1.0


@dataclass(frozen=True)
class Boosted:
    """The trees' term in a model."""

    trees: Trees
    likeness: Likeness
    weight: float = 1.0

    def columns(self, users: Users, pairs: np.ndarray, found: Products | None = None) -> np.ndarray:
        """(users, `TREE_NAMES`), laid out column by column, as the trees read them."""
        likeness = self.likeness.columns(users.memories, found=found)
        return np.vstack([pairs.T, users.summaries.T, likeness.T]).T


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
    learned: Learned | None = None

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
        kind, stored = kind_of(model), Stored(scope, pooled, key)
        for source in (pooled.artifact, *map(stored.artifact, kind.sources)):
            require_built_from(evaluation, source)
        slope, intercept = facts.calibration[model]
        return replace(kind.model(stored).times(slope), intercept=intercept)

    def times(self, factor: float) -> "Model":
        boosted = self.boosted and replace(self.boosted, weight=self.boosted.weight * factor)
        learned = self.learned and replace(self.learned, weight=self.learned.weight * factor)
        return replace(self, weights=self.weights * np.float32(factor), boosted=boosted, learned=learned)

    def _probes(self, users: Users) -> list[Probe]:
        """That of its own weights comes first."""
        weights = self.weights[len(self.weights) - users.sparse.shape[1] :, None]
        return [
            Probe("presence" if self.reads_presence else "sparse", slice(None), weights),
            *(self.pairing.probes if self.pairing else ()),
            *(self.boosted.likeness.probes if self.boosted else ()),
        ]

    def _logits(self, users: Users, own: Probe, found: Products) -> np.ndarray:
        dense = len(self.weights) - users.sparse.shape[1]
        # Not BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        front = np.einsum("ij,j->i", users.dense[:, :dense], self.weights[:dense])
        logits = (front + found[own][0]).astype(float) + self.intercept
        if self.pairing:
            pairs = self.pairing.columns(users, found)
            logits += sum(
                column * weight for column, weight in zip(pairs.T, self.weights[PAIRS], strict=True)
            )
            if self.boosted and self.boosted.weight:
                columns = self.boosted.columns(users, pairs, found)
                logits += self.boosted.weight * self.boosted.trees.scores(columns)
            if self.learned:
                rows = self.pairing.rows(users, np.zeros(len(users), bool))
                logits += self.learned.weight * self.learned.score(rows)
        return logits

    def logits(self, users: Users) -> np.ndarray:
        return next(logits_of([self], users))

    def probabilities(self, users: Users) -> np.ndarray:
        return expit(self.logits(users))


def logits_of(models: Sequence[Model], users: Users) -> Iterator[np.ndarray]:
    """Each model's `logits`, exactly, but quicker than one by one: several share each pass over the profiles."""
    for first in range(0, len(models), LANES):
        some = [(model, model._probes(users)) for model in models[first : first + LANES]]
        found = multiply(users.matrix, [probe for _, probes in some for probe in probes])
        yield from (model._logits(users, probes[0], found) for model, probes in some)
