"""The pooled models under the plain hinge loss, max(0, 1 − margin), by the method of multipliers.

Each row has a multiplier a between 0 and 1, as in the dual of a support vector machine. A round minimises the rounded
hinge with every margin lowered by `ROUNDED`·a, and then sets a to that loss's slope. The rounds end at the optimum of
the plain hinge, whatever the width of the rounding.
"""

from collections.abc import Callable

import numpy as np

from conv_assets.maths.convergence import warn_unfinished
from conv_assets.maths.losses import ROUNDED
from conv_assets.maths.objective import Objective, Point

_MOST_ROUNDS = 500
Solver = Callable[[Objective, np.ndarray | None, float], Point]


def fit_hinge(solve: Solver, objective: Objective, start: np.ndarray | None, tolerance: float) -> Point:
    """Minimise Σ weight · max(0, 1 − margin) plus a penalty.

    Args:
        solve: Minimises a smooth objective with that penalty: `solvers.fit_l2` or `solvers.fit_l1`.
        objective: The problem, with the loss `losses.HINGE`.
        start: (objective.size,). The θ to start from. None is zero.
        tolerance: Passed to `solve`. The rounds stop at a relative duality gap of its square root.

    Returns:
        The last round's solution. Its `loss` is that of the rounded problem.
    """
    design = objective.design
    gap = np.sqrt(tolerance)
    both_classes = design.class_totals(objective.weight).min(axis=1) > 0
    weight = np.where(both_classes[design.row_campaign], objective.weight, 0)
    sign = np.where(design.labels, 1.0, -1.0)
    multipliers = np.zeros(len(sign))
    for _ in range(_MOST_ROUNDS):
        offset = objective.offset - ROUNDED * sign * multipliers
        point = solve(Objective(design, objective.prior, weight, objective.loss, offset), start, tolerance)
        start = point.theta
        slack = 1 - sign * (objective.scores(start) + point.intercepts[design.row_campaign])
        multipliers = np.where(weight > 0, np.clip(multipliers + slack / ROUNDED, 0, 1), 0)
        loss = weight @ np.maximum(slack, 0)
        if loss - weight @ (multipliers * slack) <= gap * (loss + 0.5 * start @ start):
            break
    else:
        warn_unfinished("The pooled hinge solver", _MOST_ROUNDS)
    return point
