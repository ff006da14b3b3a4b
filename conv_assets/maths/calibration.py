"""From a model's scores to probabilities that hold for users it has not seen."""

import numpy as np
from scipy.special import expit, log_expit, logit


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
    columns, pull = np.array([scores, np.ones(len(scores))]), np.diag([max(0.4 * expected, 0.1) ** -2, 1e-9])
    sign, centre = np.where(labels, 1, -1), np.array([expected, logit(labels.mean())])

    def cost(line: np.ndarray) -> float:
        return -log_expit(sign * (line @ columns)).sum() + 0.5 * (line - centre) @ pull @ (line - centre)

    line = centre * [0, 1]
    value = cost(line)
    for _ in range(50):  # Newton's method, with its steps halved until they gain
        chance = expit(line @ columns)
        gradient = columns @ (chance - labels) + pull @ (line - centre)
        step = np.linalg.solve((columns * (chance * (1 - chance))) @ columns.T + pull, gradient)
        while (reached := cost(line - step)) > value and np.abs(step).max() > 1e-6:
            step /= 2
        line, value = line - step, reached
        if np.abs(step).max() < 1e-3:
            break
    return float(np.clip(line[0], 0.02, 3 * expected + 3))


def fit_intercept(logits: np.ndarray, weights: np.ndarray, rate: float) -> float:
    """The shift that makes the weighted mean probability equal `rate`."""
    from scipy.optimize import brentq  # slow to import, and scoring does without it

    reach, shares = float(np.abs(logits).max()) + 1, weights / weights.sum()

    def excess(shift: float) -> float:
        return float(np.log(max(expit(logits + shift) @ shares, 1e-300) / rate))

    return brentq(excess, logit(rate) - reach, logit(rate) + reach, xtol=1e-9)
