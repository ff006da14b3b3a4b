"""From a model's scores to probabilities that hold for users it has not seen."""

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from conv_assets.maths.losses import LOGISTIC, best_intercept


def standardiser(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of each column, which put different fits' scores on one scale."""
    return scores.mean(axis=0), np.maximum(scores.std(axis=0), 1e-9)


def fit_slope(scores: np.ndarray, labels: np.ndarray, expected: float) -> float:
    """Platt's slope for held-out, standardised scores.

    It is drawn toward `expected` while converters are few, and kept positive so that the ranking stands.
    Sampling negatives moves only the intercept, so it needs no weights.
    """
    if not 0 < labels.sum() < len(labels):
        return expected
    sign, spread = np.where(labels, 1, -1).astype(np.float32), max(0.4 * expected, 0.1)
    start, ones = float(logit(labels.mean())), np.ones_like(sign)

    def cost(slope: float) -> float:
        scaled = (slope * scores).astype(np.float32)
        margins = sign * (scaled + np.float64(best_intercept(LOGISTIC, scaled, sign, ones, start)))
        return np.logaddexp(0, -margins).sum() + 0.5 * ((slope - expected) / spread) ** 2

    return float(optimize.minimize_scalar(cost, bounds=(0.02, 3 * expected + 3), options={"xatol": 1e-3}).x)


def fit_intercept(logits: np.ndarray, weights: np.ndarray, rate: float) -> float:
    """The shift that makes the weighted mean probability equal `rate`."""
    reach = float(np.abs(logits).max()) + 1

    def excess(shift: float) -> float:
        return float(np.average(expit(logits + shift), weights=weights)) - rate

    return optimize.brentq(excess, logit(rate) - reach, logit(rate) + reach)
