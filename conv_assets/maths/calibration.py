"""Platt scaling: turning scores into probabilities, σ(slope·score + intercept), that hold for unseen users."""

import numpy as np
from scipy.special import expit, log_expit, logit


def standardiser(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column, which put different fits' scores on one scale.

    `scores` is (rows,) or (rows, fits). A deviation is never 0, so it is safe to divide by.
    """
    return scores.mean(axis=0), np.maximum(scores.std(axis=0), 1e-9)


def fit_slope(scores: np.ndarray, labels: np.ndarray, expected: float) -> float:
    """Fit Platt's slope by logistic regression of the labels on the scores.

    A Gaussian prior draws it toward `expected` while converters are few, and it is kept positive so that the ranking
    stands. Sampling negatives moves only the intercept, so the rows need no weights.

    Args:
        scores: (rows,). Held-out, standardised scores.
        labels: (rows,) booleans.
        expected: The prior's mean, which is also the result if a class is missing.
    """
    if not 0 < labels.sum() < len(labels):
        return expected
    columns = np.array([scores, np.ones(len(scores))])
    precision = np.diag([max(0.4 * expected, 0.1) ** -2, 1e-9])
    sign = np.where(labels, 1, -1)
    prior_mean = np.array([expected, logit(labels.mean())])

    def cost(coefficients: np.ndarray) -> float:
        return -log_expit(sign * (coefficients @ columns)).sum() + 0.5 * (
            coefficients - prior_mean
        ) @ precision @ (coefficients - prior_mean)

    coefficients = np.array([0.0, prior_mean[1]])
    value = cost(coefficients)
    for _ in range(50):  # Newton's method, with its steps halved until they gain
        probabilities = expit(coefficients @ columns)
        gradient = columns @ (probabilities - labels) + precision @ (coefficients - prior_mean)
        step = np.linalg.solve(
            (columns * (probabilities * (1 - probabilities))) @ columns.T + precision, gradient
        )
        while (new_value := cost(coefficients - step)) > value and np.abs(step).max() > 1e-6:
            step /= 2
        coefficients = coefficients - step
        value = new_value
        if np.abs(step).max() < 1e-3:
            break
    return float(np.clip(coefficients[0], 0.02, 3 * expected + 3))


def fit_intercept(logits: np.ndarray, weights: np.ndarray, rate: float) -> float:
    """Find the b at which the weighted mean of σ(logits + b) equals `rate`.

    Args:
        logits: (rows,). Scores times the slope.
        weights: (rows,). How many users each row stands for.
        rate: The wanted mean probability, strictly between 0 and 1.
    """
    from scipy.optimize import brentq  # slow to import, and scoring does without it

    half_width = float(np.abs(logits).max()) + 1
    shares = weights / weights.sum()

    def excess(shift: float) -> float:
        return float(np.log(max(expit(logits + shift) @ shares, 1e-300) / rate))

    return brentq(excess, logit(rate) - half_width, logit(rate) + half_width, xtol=1e-9)
