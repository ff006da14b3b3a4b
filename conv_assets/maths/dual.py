"""L2-penalised local models by dual coordinate ascent, eight values of C in one pass.

Each lane minimises ½‖w‖² + C·Σ loss(y·(b + x·w)), with w = C·Σ a·y·x for dual variables a ≥ 0. The intercept b
is unpenalised, which in the dual is the constraint Σ a·y = 0; the method of multipliers enforces it.
"""

from typing import Any

import numpy as np
from scipy import sparse

from conv_assets.maths.convergence import warn_unfinished
from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC, SQUARED_HINGE
from conv_assets.maths.products import cells, squared_norms
from conv_assets.maths.simd import LANES, larger, load, smaller, spread, store

Array = np.ndarray
_MOST_EPOCHS = 2000


@kernel
def _logistic_miss(margin: Any) -> Any:
    """1 / (1 + exp(margin)), from a Taylor series of exp(margin / 64) squared six times."""
    x = smaller(larger(margin, -30.0), 30.0) * (1 / 64)
    power = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(6):
        power = power * power
    return 1.0 / (1.0 + power)


@kernel
def _coordinate(loss: int, margin: Any, a: Any, stiffness: Any) -> tuple[Any, Any]:
    """The change in one row's dual variable, and that row's part of the duality gap before it."""
    if loss == LOGISTIC:
        miss = _logistic_miss(margin)
        nearest = smaller(larger(0.5, smaller(a, miss)), larger(a, miss))
        curvature = nearest * (1.0 - nearest)  # the largest between a and its target, so the step is safe
        return (miss - a) / (1.0 + stiffness * curvature), (miss - a) * (miss - a) / (2.0 * curvature + 1e-12)
    slack = 1.0 - margin
    shortfall = larger(slack, 0.0)
    if loss == SQUARED_HINGE:
        change = larger((slack - 0.5 * a) / (stiffness + 0.5), 0.0 - a)
        return change, shortfall * shortfall - a * slack + 0.25 * a * a
    return smaller(larger(a + slack / stiffness, 0.0), 1.0) - a, shortfall - a * slack


@kernel
def _epoch(
    loss: int,
    matrix: tuple[Array, ...],
    sign: Array,
    order: Array,
    weights: Array,
    duals: Array,
    lanes: Array,
) -> None:
    """`lanes` holds, by row: C, the intercept's squared feature value, the intercept, Σ a·y and the gap."""
    indptr, indices, values, norms = matrix
    cost, pull, intercept, balance = load(lanes, 0), load(lanes, 1), load(lanes, 2), load(lanes, 3)
    gap = spread(0.0)
    one, two = np.uint64(1), np.uint64(2)
    for i in order:
        t, end, score, other = indptr[i], indptr[i + 1], intercept, spread(0.0)
        while t + two <= end:
            score = score + values[t] * load(weights, indices[t])
            other = other + values[t + one] * load(weights, indices[t + one])
            t += two
        if t < end:
            score = score + values[t] * load(weights, indices[t])
        a = load(duals, i)
        change, row_gap = _coordinate(loss, sign[i] * (score + other), a, cost * (norms[i] + pull))
        store(duals, i, a + change)
        gap, balance, push = gap + row_gap, balance + sign[i] * change, sign[i] * change * cost
        intercept = intercept + push * pull
        for t in range(indptr[i], end):
            store(weights, indices[t], load(weights, indices[t]) + values[t] * push)
    store(lanes, 2, intercept)
    store(lanes, 3, balance)
    store(lanes, 4, gap)


def _aligned_zeros(rows: int) -> Array:
    """No row straddles two cache lines."""
    raw = np.zeros((rows + 1) * LANES, np.float32)
    skip = -raw.ctypes.data % (4 * LANES) // 4
    return raw[skip : skip + rows * LANES].reshape(rows, LANES)


def fit_dual(
    matrix: sparse.csr_array, labels: Array, rows: Array, loss: int, costs: Array, tolerance: float = 1e-3
) -> tuple[Array, Array]:
    """Weights (features, 8) and intercepts (8,) from the given rows, which must hold both classes.

    Stops when every lane's duality gap is below `tolerance` times the loss of a constant model.
    """
    (indptr, indices, values), norms = cells(matrix), squared_norms(matrix)
    sign = np.where(labels, 1, -1).astype(np.float32)
    rate = labels[rows].mean()
    if loss == LOGISTIC:
        intercept, curvature = np.log(rate / (1 - rate)), rate * (1 - rate)
        constant = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    elif loss == SQUARED_HINGE:
        intercept, curvature, constant = 2 * rate - 1, 2.0, 4 * rate * (1 - rate)
    else:
        intercept, curvature, constant = np.sign(rate - 0.5), 2.0, 2 * min(rate, 1 - rate)
    lanes = np.zeros((5, LANES), np.float32)
    lanes[0], lanes[2] = costs, intercept
    lanes[1] = np.maximum(0.02 * norms[rows].mean(), 10 / (costs * len(rows) * curvature))
    weights, duals = _aligned_zeros(matrix.shape[1]), _aligned_zeros(len(labels))
    random = np.random.default_rng(0)
    for _ in range(_MOST_EPOCHS):
        _epoch(loss, (indptr, indices, values, norms), sign, random.permutation(rows), weights, duals, lanes)
        shift = lanes[0] * lanes[1] * lanes[3]
        if (lanes[4] + np.abs(lanes[3] * shift)).max() <= tolerance * constant * len(rows):
            break
        lanes[2] += shift
    else:
        warn_unfinished("The local L2 solver", _MOST_EPOCHS)
    return weights, lanes[2].copy()
