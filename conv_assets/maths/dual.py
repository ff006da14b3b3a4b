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
_COST, _PULL, _INTERCEPT, _BALANCE, _GAP = range(5)
"""The rows of the solver's state, each with a value per lane: C, the squared value of the constant feature that stands
for the intercept, the intercept, Σ a·y, and the duality gap."""


@kernel
def _logistic_miss(margin: Any) -> Any:
    """Approximate 1 / (1 + exp(margin)) in every lane, from a Taylor series of exp(margin / 64) squared six times."""
    x = smaller(larger(margin, -30.0), 30.0) * (1 / 64)
    power = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(6):
        power = power * power
    return 1.0 / (1.0 + power)


@kernel
def _coordinate(loss: int, margin: Any, dual: Any, stiffness: Any) -> tuple[Any, Any]:
    """Return the change in one row's dual variable, and that row's part of the duality gap before the change.

    `stiffness` is C·‖x‖², with the intercept's feature included: how far the margin moves per unit of the variable.
    """
    if loss == LOGISTIC:
        miss = _logistic_miss(margin)
        nearest = smaller(larger(0.5, smaller(dual, miss)), larger(dual, miss))
        curvature = nearest * (1.0 - nearest)  # the largest between a and its target, so the step is safe
        return (miss - dual) / (1.0 + stiffness * curvature), (miss - dual) * (miss - dual) / (
            2.0 * curvature + 1e-12
        )
    slack = 1.0 - margin
    shortfall = larger(slack, 0.0)
    if loss == SQUARED_HINGE:
        change = larger((slack - 0.5 * dual) / (stiffness + 0.5), 0.0 - dual)
        return change, shortfall * shortfall - dual * slack + 0.25 * dual * dual
    return smaller(larger(dual + slack / stiffness, 0.0), 1.0) - dual, shortfall - dual * slack


@kernel
def _epoch(
    loss: int,
    matrix: tuple[Array, ...],
    sign: Array,
    order: Array,
    weights: Array,
    duals: Array,
    state: Array,
) -> None:
    """Update the dual variable of each row in `order` once, and with it `weights` and `state`, all in place."""
    indptr, indices, values, norms = matrix
    cost = load(state, _COST)
    pull = load(state, _PULL)
    intercept = load(state, _INTERCEPT)
    balance = load(state, _BALANCE)
    gap = spread(0.0)
    one, two = np.uint64(1), np.uint64(2)
    for i in order:
        t, end, score, odd_terms = indptr[i], indptr[i + 1], intercept, spread(0.0)
        while t + two <= end:
            score = score + values[t] * load(weights, indices[t])
            odd_terms = odd_terms + values[t + one] * load(weights, indices[t + one])
            t += two
        if t < end:
            score = score + values[t] * load(weights, indices[t])
        dual = load(duals, i)
        change, row_gap = _coordinate(loss, sign[i] * (score + odd_terms), dual, cost * (norms[i] + pull))
        store(duals, i, dual + change)
        gap = gap + row_gap
        balance = balance + sign[i] * change
        push = sign[i] * change * cost
        intercept = intercept + push * pull
        for t in range(indptr[i], end):
            store(weights, indices[t], load(weights, indices[t]) + values[t] * push)
    store(state, _INTERCEPT, intercept)
    store(state, _BALANCE, balance)
    store(state, _GAP, gap)


def _aligned_zeros(rows: int) -> Array:
    """Allocate float32 zeros, (rows, LANES), such that no row straddles two cache lines."""
    raw = np.zeros((rows + 1) * LANES, np.float32)
    skip = -raw.ctypes.data % (4 * LANES) // 4
    return raw[skip : skip + rows * LANES].reshape(rows, LANES)


def fit_dual(
    matrix: sparse.csr_array, labels: Array, rows: Array, loss: int, costs: Array, tolerance: float = 1e-3
) -> tuple[Array, Array]:
    """Fit one L2-penalised linear model for each of eight values of C.

    Args:
        matrix: (examples, features).
        labels: (examples,) booleans.
        rows: The positions of the examples to learn from, which must hold both classes.
        loss: One of the values of `losses.LOSSES`.
        costs: (8,). The values of C.
        tolerance: It stops when every duality gap is below this share of the loss of a constant model.

    Returns:
        The weights, (features, 8), and the intercepts, (8,).
    """
    (indptr, indices, values) = cells(matrix)
    norms = squared_norms(matrix)
    sign = np.where(labels, 1, -1).astype(np.float32)
    rate = labels[rows].mean()
    if loss == LOGISTIC:
        intercept = np.log(rate / (1 - rate))
        curvature = rate * (1 - rate)
        constant_loss = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    elif loss == SQUARED_HINGE:
        intercept = 2 * rate - 1
        curvature = 2.0
        constant_loss = 4 * rate * (1 - rate)
    else:
        intercept = np.sign(rate - 0.5)
        curvature = 2.0
        constant_loss = 2 * min(rate, 1 - rate)
    state = np.zeros((5, LANES), np.float32)
    state[_COST] = costs
    state[_INTERCEPT] = intercept
    state[_PULL] = np.maximum(0.02 * norms[rows].mean(), 10 / (costs * len(rows) * curvature))
    weights = _aligned_zeros(matrix.shape[1])
    duals = _aligned_zeros(len(labels))
    random = np.random.default_rng(0)
    for _ in range(_MOST_EPOCHS):
        _epoch(loss, (indptr, indices, values, norms), sign, random.permutation(rows), weights, duals, state)
        shift = state[_COST] * state[_PULL] * state[_BALANCE]
        if (state[_GAP] + np.abs(state[_BALANCE] * shift)).max() <= tolerance * constant_loss * len(rows):
            break
        state[_INTERCEPT] += shift
    else:
        warn_unfinished("The local L2 solver", _MOST_EPOCHS)
    return weights, state[_INTERCEPT].copy()
