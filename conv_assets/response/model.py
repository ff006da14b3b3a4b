"""Bayesian logistic regression on hashed features: an independent Gaussian for each weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from conv_assets.maths.design import Design, Rows
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import Prior
from conv_assets.maths.solvers import fit_l2
from conv_assets.response.hashing import Feature, feature_columns
from conv_assets.response.sample import Sample

Array = np.ndarray
_INTERCEPT = 2**32 - 1
"""Its column: after all others, so every search in a model's columns lands inside them."""
_INTERCEPT_VARIANCE = 1.0
_PER_WEIGHT = ("columns", "owner", "mean", "variance")
_TOLERANCE = 3e-6


def observed_logit(scores: Array, rows: Sample) -> tuple[Array, Array]:
    """The logit that a kept row is positive by now, and its derivative in the true logit.

    Sampling negatives at rate r adds −log r. A response of probability p has been seen with probability
    pF, where F is the maturity: this is the delayed-feedback likelihood, for any curve of delays.
    """
    if (rows.maturity == 1).all():
        return scores - np.log(rows.rate), np.ones(len(rows))
    slope = 1 / (1 + np.exp(scores) * (1 - rows.maturity))
    return scores + np.log(rows.maturity * slope / rows.rate), slope


def derivatives(scores: Array, rows: Sample) -> tuple[Array, Array]:
    """Each row's slope of the log-likelihood in the true logit, and its expected curvature."""
    seen, slope = observed_logit(scores, rows)
    chance = expit(seen)
    return (rows.label - chance) * slope, chance * (1 - chance) * slope**2


@dataclass(frozen=True)
class Model:
    """Only the columns that some row has used are kept, in order. The others are still at their prior."""

    features: Sequence[Feature]
    feature_variance: Array
    """The prior variance, 1/λ, of each feature's weights."""
    bits: int
    columns: Array
    owner: Array
    """The position of the feature that first used each column. The intercept's follows the last."""
    mean: Array
    variance: Array

    @staticmethod
    def fit(rows: Sample, variances: Mapping[Feature, float], bits: int) -> "Model":
        """L2 logistic regression, which is the first update of a model that knows only the base rate."""
        base = np.log((rows.label.sum() + 0.5) / ((rows.weight * rows.maturity) @ ~rows.label + 0.5))
        columns, owner = np.array([_INTERCEPT], np.uint32), np.array([len(variances)], np.int16)
        intercept = columns, owner, np.array([base]), np.array([_INTERCEPT_VARIANCE])
        spread = np.array(list(variances.values()))
        return Model(list(variances), spread, bits, *intercept).updated(rows)

    def _look_up(self, fields: Mapping[str, Array]) -> tuple[Array, "Model"]:
        """The subset of the model that these rows use, and their (features, rows) positions in it."""
        hashed = feature_columns(fields, self.features, self.bits)
        slots, used = pd.factorize(hashed.ravel())
        slots, used = slots.reshape(hashed.shape), np.append(used, self.columns[-1])
        # Columns are numbered as they first appear, so each feature brings the next run of numbers.
        last = np.maximum.accumulate(slots.max(axis=1, initial=-1))
        owner = np.searchsorted(last, np.arange(len(used))).astype(np.int16)
        at = np.searchsorted(self.columns, used)
        fresh: dict[str, Array] = {
            "owner": owner,
            "mean": np.zeros(1),
            "variance": self._prior_variance(owner),
        }
        known = {n: np.where(self.columns[at] == used, getattr(self, n)[at], new) for n, new in fresh.items()}
        return slots, Model(self.features, self.feature_variance, self.bits, used, **known)

    def _prior_variance(self, owner: Array) -> Array:
        return np.append(self.feature_variance, _INTERCEPT_VARIANCE)[owner]

    def scores(self, fields: Mapping[str, Array], noise: Array | None = None) -> Array:
        """True logits. With a normal draw per row, each row has weights of its own from the posterior."""
        slots, subset = self._look_up(fields)
        scores = _totals(subset.mean, slots)
        return scores if noise is None else scores + noise * np.sqrt(_totals(subset.variance, slots))

    def likely_variances(self, rows: Sample, guess: float) -> dict[Feature, float]:
        """A step of MacKay's evidence method for each feature's prior variance, on the rows of this fit.

        That is Σ mean² over the number of weights that the rows determine. The guess counts as one more.
        """
        variances = {}
        for feature, columns in zip(
            self.features, feature_columns(rows.fields, self.features, self.bits), strict=True
        ):
            at = np.searchsorted(self.columns, pd.unique(columns))
            determined = (1 - self.variance[at] / self._prior_variance(self.owner[at])).sum()
            variances[feature] = float((np.square(self.mean[at]).sum() + guess) / (determined + 1))
        return variances

    def aged(self, drift: Array) -> "Model":
        """A day later: each weight has taken a random step, whose variance is its owner's `drift`."""
        loosened = self.variance + drift[self.owner]
        return replace(self, variance=np.minimum(loosened, self._prior_variance(self.owner)))

    def updated(self, rows: Sample) -> "Model":
        """Minimise ½Σ(w − mean)²/variance + loss, then add the loss's curvature to each precision."""
        if not len(rows):
            return self
        slots, subset = self._look_up(rows.fields)
        step, scores = _posterior_step(slots, subset.variance, _totals(subset.mean, slots), rows)
        _, curvature = derivatives(scores, rows)
        gained = np.append(np.bincount(slots.ravel(), np.tile(curvature, len(slots))), curvature.sum())
        subset = replace(subset, mean=subset.mean + step, variance=1 / (1 / subset.variance + gained))
        _, first = np.unique(np.concatenate([subset.columns, self.columns]), return_index=True)
        merged = {
            name: np.concatenate([getattr(subset, name), getattr(self, name)])[first] for name in _PER_WEIGHT
        }
        return Model(self.features, self.feature_variance, self.bits, **merged)


def _totals(values: Array, slots: Array) -> Array:
    """Each row's sum over its features and the intercept."""
    return values[-1] + values[slots].sum(axis=0)


def _posterior_step(slots: Array, variance: Array, before: Array, rows: Sample) -> tuple[Array, Array]:
    """The most probable change of each weight and of the intercept, which comes last; and the new scores.

    The shared solver leaves its intercept free, so two rows without features, one of each class, hold it
    to its prior. Labels that may still change make the link non-linear: it is then linearised in rounds,
    whose fixed point is the maximum of the delayed-feedback posterior.
    """
    width, count = slots.shape
    starts = np.minimum(np.arange(count + 3), count) * width
    entries = np.ones(slots.size, np.float32), slots.T.astype(np.int32, order="C").ravel(), starts
    matrix = sparse.csr_array(entries, shape=(count + 2, len(variance) - 1))
    design = Design.of([Rows.of(matrix, np.append(rows.label, [False, True]))])
    prior = Prior.of(len(variance) - 1, np.zeros((1, 0)), shared=variance[:-1])
    scores, theta = before, None
    for _ in range(30):
        seen, slope = observed_logit(scores, rows)
        weight, offset = np.append(slope, [2 / variance[-1]] * 2), np.append(seen - scores + before, [0, 0])
        objective = Objective(design, prior, weight, offset=offset)
        point = fit_l2(objective, theta, _TOLERANCE)
        theta = point.theta
        step = np.append(objective.global_part(theta).shared, point.intercepts[0])
        earlier, scores = scores, before + step[-1] + (matrix @ step[:-1])[:count]
        if np.abs((scores - earlier) * (1 - slope)).max() < 0.01:
            break
    return step, scores
