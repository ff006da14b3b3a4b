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
from conv_assets.response.sample import LabelledRows

Array = np.ndarray
_INTERCEPT = 2**32 - 1
"""Its column: after all others, so every search in a model's columns lands inside them."""
_INTERCEPT_VARIANCE = 1.0
_PER_WEIGHT = ("columns", "owner", "mean", "variance")
_TOLERANCE = 3e-6


def observed_logit(scores: Array, rows: LabelledRows) -> tuple[Array, Array]:
    """Return the logit that a sampled row is positive by now, and its derivative in the true logit `scores`.

    Sampling negatives at rate r adds −log r. A response of probability p has been seen with probability pF, where F
    is the maturity: this is the delayed-feedback likelihood, for any curve of delays.
    """
    if (rows.maturity == 1).all():
        return scores - np.log(rows.rate), np.ones(len(rows))
    slope = 1 / (1 + np.exp(scores) * (1 - rows.maturity))
    return scores + np.log(rows.maturity * slope / rows.rate), slope


def derivatives(scores: Array, rows: LabelledRows) -> tuple[Array, Array]:
    """Return each row's slope of the log-likelihood in the true logit, and its expected curvature."""
    logits, slope = observed_logit(scores, rows)
    probability = expit(logits)
    return (rows.label - probability) * slope, probability * (1 - probability) * slope**2


@dataclass(frozen=True)
class HashedModel:
    """The posterior of a logistic regression on hashed features. Its methods return new models.

    Only the columns that some row has used are kept. The others are still at their prior.

    Attributes:
        features: The fields and conjunctions that it reads.
        feature_variance: (features,). The prior variance, 1/λ, of each feature's weights.
        bits: Features are hashed into 2**bits columns.
        columns: (weights,). The columns in use, ascending. The intercept's is last.
        owner: (weights,). The position of the feature that first used each column. The intercept's follows the last.
        mean: (weights,). The posterior means.
        variance: (weights,). The posterior variances.
    """

    features: Sequence[Feature]
    feature_variance: Array
    bits: int
    columns: Array
    owner: Array
    mean: Array
    variance: Array

    @staticmethod
    def fit(rows: LabelledRows, variances: Mapping[Feature, float], bits: int) -> "HashedModel":
        """Fit an L2 logistic regression, as the first update of a model that knows only the base rate.

        `variances` names the features, each with the prior variance of its weights.
        """
        base_logit = np.log((rows.label.sum() + 0.5) / ((rows.weight * rows.maturity) @ ~rows.label + 0.5))
        prior = HashedModel(
            features=list(variances),
            feature_variance=np.array(list(variances.values())),
            bits=bits,
            columns=np.array([_INTERCEPT], np.uint32),
            owner=np.array([len(variances)], np.int16),
            mean=np.array([base_logit]),
            variance=np.array([_INTERCEPT_VARIANCE]),
        )
        return prior.updated(rows)

    def _look_up(self, fields: Mapping[str, Array]) -> tuple[Array, "HashedModel"]:
        """Return the (features, rows) positions of these rows' weights in a subset of the model, and that subset."""
        hashed = feature_columns(fields, self.features, self.bits)
        slots, used = pd.factorize(hashed.ravel())
        slots = slots.reshape(hashed.shape)
        used = np.append(used, self.columns[-1])
        # Columns are numbered as they first appear, so each feature brings the next run of numbers.
        last = np.maximum.accumulate(slots.max(axis=1, initial=-1))
        owner = np.searchsorted(last, np.arange(len(used))).astype(np.int16)
        positions = np.searchsorted(self.columns, used)
        is_known = self.columns[positions] == used
        subset = replace(
            self,
            columns=used,
            owner=np.where(is_known, self.owner[positions], owner),
            mean=np.where(is_known, self.mean[positions], np.zeros(1)),
            variance=np.where(is_known, self.variance[positions], self._prior_variance(owner)),
        )
        return slots, subset

    def _prior_variance(self, owner: Array) -> Array:
        return np.append(self.feature_variance, _INTERCEPT_VARIANCE)[owner]

    def scores(self, fields: Mapping[str, Array], noise: Array | None = None) -> Array:
        """Return each row's true logit: that of the whole log, with every response counted.

        Args:
            fields: The rows' hashed values, by field.
            noise: (rows,). A normal draw for each row. With it, each row is scored by weights of its own from the
                posterior, which is Thompson sampling.
        """
        slots, subset = self._look_up(fields)
        scores = _totals(subset.mean, slots)
        return scores if noise is None else scores + noise * np.sqrt(_totals(subset.variance, slots))

    def likely_variances(self, rows: LabelledRows, guess: float) -> dict[Feature, float]:
        """Re-estimate each feature's prior variance by a step of MacKay's evidence method, on the rows of this fit.

        That is Σ mean² over the number of weights that the rows determine. `guess` counts as one more weight.
        """
        variances = {}
        for feature, columns in zip(
            self.features, feature_columns(rows.fields, self.features, self.bits), strict=True
        ):
            positions = np.searchsorted(self.columns, pd.unique(columns))
            determined = (1 - self.variance[positions] / self._prior_variance(self.owner[positions])).sum()
            variances[feature] = float((np.square(self.mean[positions]).sum() + guess) / (determined + 1))
        return variances

    def aged(self, drift: Array) -> "HashedModel":
        """Return the model a day later: each weight has taken a random step, whose variance is its owner's `drift`."""
        loosened = self.variance + drift[self.owner]
        return replace(self, variance=np.minimum(loosened, self._prior_variance(self.owner)))

    def updated(self, rows: LabelledRows) -> "HashedModel":
        """Return the posterior after these rows, by the Laplace approximation.

        It minimises ½Σ(w − mean)²/variance + loss, and then adds the loss's curvature to each precision.
        """
        if not len(rows):
            return self
        slots, subset = self._look_up(rows.fields)
        step, scores = _posterior_step(slots, subset.variance, _totals(subset.mean, slots), rows)
        _, curvature = derivatives(scores, rows)
        added_precision = np.append(
            np.bincount(slots.ravel(), np.tile(curvature, len(slots))), curvature.sum()
        )
        subset = replace(
            subset, mean=subset.mean + step, variance=1 / (1 / subset.variance + added_precision)
        )
        _, first = np.unique(np.concatenate([subset.columns, self.columns]), return_index=True)
        merged = {
            name: np.concatenate([getattr(subset, name), getattr(self, name)])[first] for name in _PER_WEIGHT
        }
        return HashedModel(self.features, self.feature_variance, self.bits, **merged)


def _totals(values: Array, slots: Array) -> Array:
    """Sum `values`, (weights,), over each row's features and the intercept."""
    return values[-1] + values[slots].sum(axis=0)


def _posterior_step(
    slots: Array, variance: Array, prior_scores: Array, rows: LabelledRows
) -> tuple[Array, Array]:
    """Return the most probable change of each weight, with the intercept's last, and the rows' new scores.

    The shared solver leaves its intercept free, so two rows without features, one of each class, hold it to its
    prior. Labels that may still change make the link non-linear: it is then linearised in rounds, whose fixed point
    is the maximum of the delayed-feedback posterior.
    """
    width, count = slots.shape
    starts = np.minimum(np.arange(count + 3), count) * width
    entries = np.ones(slots.size, np.float32), slots.T.astype(np.int32, order="C").ravel(), starts
    matrix = sparse.csr_array(entries, shape=(count + 2, len(variance) - 1))
    design = Design.of([Rows.of(matrix, np.append(rows.label, [False, True]))])
    prior = Prior.of(len(variance) - 1, np.zeros((1, 0)), shared=variance[:-1])
    scores, theta = prior_scores, None
    for _ in range(30):
        logits, slope = observed_logit(scores, rows)
        weight = np.append(slope, [2 / variance[-1]] * 2)
        offset = np.append(logits - scores + prior_scores, [0, 0])
        objective = Objective(design, prior, weight, offset=offset)
        point = fit_l2(objective, theta, _TOLERANCE)
        theta = point.theta
        step = np.append(objective.global_part(theta).shared, point.intercepts[0])
        previous_scores = scores
        scores = prior_scores + step[-1] + (matrix @ step[:-1])[:count]
        if np.abs((scores - previous_scores) * (1 - slope)).max() < 0.01:
            break
    return step, scores
