"""The losses of a margin m = y·score, y = ±1, and the intercept that minimises them.

Newton's method needs curvature, so here the hinge's corner is rounded: it is quadratic where m falls short of 1 by less
than `ROUNDED`. `hinge.fit_hinge` reaches the plain hinge's optimum through a series of such problems.
"""

import math

import numpy as np

from conv_assets.maths.jit import kernel

LOGISTIC, SQUARED_HINGE, HINGE = range(3)
LOSSES = {"logistic": LOGISTIC, "squared_hinge": SQUARED_HINGE, "hinge": HINGE}
ROUNDED = 0.5
VARIANCE_FACTOR = {"logistic": 1.0, "squared_hinge": 0.02, "hinge": 0.04}
"""The prior variances that suit each loss, over those that suit log-odds."""


@kernel
def loss_value(loss: int, margin: float) -> float:
    """Return the loss at a margin m. With the slack s = max(1 − m, 0):

    LOGISTIC        log(1 + exp(−m))
    SQUARED_HINGE   s²
    HINGE           s² / (2·ROUNDED) up to s = ROUNDED, and s − ROUNDED / 2 beyond
    """
    if loss == LOGISTIC:
        return max(-margin, 0.0) + math.log(1.0 + math.exp(-abs(margin)))
    slack = max(1.0 - margin, 0.0)
    if loss == SQUARED_HINGE:
        return slack * slack
    return slack - 0.5 * ROUNDED if slack > ROUNDED else 0.5 * slack * slack / ROUNDED


@kernel
def loss_slopes(loss: int, margin: float) -> tuple[float, float]:
    """Return the first and the second derivative of `loss_value` in the margin."""
    if loss == LOGISTIC:
        miss_probability = 1.0 / (1.0 + math.exp(margin))
        return -miss_probability, miss_probability * (1.0 - miss_probability)
    slack = 1.0 - margin
    if slack <= 0.0:
        return 0.0, 0.0
    if loss == SQUARED_HINGE:
        return -2.0 * slack, 2.0
    return (-1.0, 0.0) if slack > ROUNDED else (-slack / ROUNDED, 1.0 / ROUNDED)


@kernel
def best_intercept(
    loss: int, scores: np.ndarray, sign: np.ndarray, weight: np.ndarray, start: float
) -> float:
    """Find the b that minimises Σ weight · loss(sign · (scores + b)), by Newton's method inside a bracket.

    Args:
        loss: One of the values of `LOSSES`.
        scores: (rows,). The scores without an intercept.
        sign: (rows,). 1 for a converter, else −1.
        weight: (rows,). Both classes must have some weight.
        start: The first guess at b.
    """
    intercept, low, high, max_step = start, -np.inf, np.inf, 2.0
    for _ in range(100):
        slope, curvature = 0.0, 1e-12
        for i in range(len(scores)):
            if weight[i] > 0:
                first, second = loss_slopes(loss, sign[i] * (scores[i] + intercept))
                slope += weight[i] * sign[i] * first
                curvature += weight[i] * second
        low, high = (low, intercept) if slope > 0 else (intercept, high)
        step = min(max(-slope / curvature, -max_step), max_step)
        intercept += step
        if abs(step) < (1e-3 if loss == LOGISTIC else 1e-7):  # what is left is about step²
            break
        if not low < intercept < high:
            intercept = 0.5 * (low + high)
        max_step *= 1.5
    return intercept
