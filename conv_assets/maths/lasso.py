"""L1-penalised local logistic regression: ‖w‖₁ + C·Σ loss, along a path of growing C.

Proximal Newton steps by coordinate descent, on the few features that are or want to be non-zero.
"""

import numpy as np
from scipy import sparse

from conv_assets.maths.convergence import warn_unfinished
from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC, best_intercept, loss_slopes, loss_value

Array = np.ndarray
_MOST_STEPS = 100


@kernel
def _value(scores: Array, sign: Array, weights: Array, penalty: float) -> float:
    total = penalty * np.abs(weights).sum()
    for i in range(len(scores)):
        total += loss_value(LOGISTIC, sign[i] * scores[i])
    return total


@kernel
def _newton_step(
    columns: tuple[Array, ...], slope: Array, curvature: Array, weights: Array, penalty: float, enough: float
) -> tuple[Array, Array]:
    """The minimiser of the quadratic model, with the intercept eliminated, and the change in x·w."""
    indptr, indices, values = columns
    target, moved = weights.copy(), np.zeros(len(slope), np.float32)
    gradient, mean, diagonal = np.zeros(len(weights)), np.zeros(len(weights)), np.zeros(len(weights))
    mass, shift, first_gain = curvature.sum() + 1e-12, 0.0, 0.0
    pressed = np.empty(len(values), np.float32)
    for j in range(len(weights)):
        g, m, h = 0.0, 0.0, 0.0
        for t in range(indptr[j], indptr[j + 1]):
            pressed[t] = curvature[indices[t]] * values[t]
            g, m, h = g + slope[indices[t]] * values[t], m + pressed[t], h + pressed[t] * values[t]
        gradient[j], mean[j], diagonal[j] = g, m, max(h - m * m / mass, 1e-6 * h) + 1e-12
    for sweep in range(200):
        gain = 0.0
        for j in np.random.permutation(len(weights)):
            if sweep and target[j] == 0 and sweep % 4:
                continue
            pull = np.float32(0)
            for t in range(indptr[j], indptr[j + 1]):
                pull += pressed[t] * moved[indices[t]]
            free = target[j] - (gradient[j] + pull - mean[j] * shift) / diagonal[j]
            change = np.sign(free) * max(abs(free) - penalty / diagonal[j], 0.0) - target[j]
            if change != 0:
                target[j] += change
                shift += change * mean[j] / mass
                gain += 0.5 * diagonal[j] * change * change
                for t in range(indptr[j], indptr[j + 1]):
                    moved[indices[t]] += np.float32(change) * values[t]
        first_gain = max(first_gain, gain)
        if gain <= max(0.01 * first_gain, 0.1 * enough):
            break
    return target, moved - np.float32(shift)


@kernel
def _descend(
    columns: tuple[Array, ...],
    sign: Array,
    scores: Array,
    weights: Array,
    penalty: float,
    tolerance: float,
    steps: int,
) -> tuple[Array, bool]:
    """Solve on these columns. Updates `scores`, which include the intercept, and `weights`.

    Returns the rows' slopes, and whether it converged within so many steps.
    """
    np.random.seed(0)
    slope, curvature = np.empty_like(sign), np.empty_like(sign)
    value, gain = _value(scores, sign, weights, penalty), np.inf
    for _ in range(steps):
        scores += best_intercept(LOGISTIC, scores, sign, np.ones_like(sign), 0.0)
        for i in range(len(sign)):
            first, curvature[i] = loss_slopes(LOGISTIC, sign[i] * scores[i])
            slope[i] = sign[i] * first
        if gain <= tolerance * value:
            return slope, True
        target, moved = _newton_step(columns, slope, curvature, weights, penalty, tolerance * value)
        length, gain = 1.0, 0.0
        while length > 1e-3:
            trial = _value(scores + length * moved, sign, weights + length * (target - weights), penalty)
            if trial < value:
                scores += length * moved
                weights += length * (target - weights)
                value, gain = trial, value - trial
                break
            length /= 2
    return slope, False


def smallest_cost(matrix: sparse.csr_array, labels: Array) -> float:
    """The C up to which every weight is zero."""
    steepest = np.abs((labels - labels.mean()).astype(np.float32) @ matrix).max(initial=0)
    return 1 / max(float(steepest), 1e-9)


def fit_lasso(
    matrix: sparse.csr_array, labels: Array, costs: Array, tolerance: float = 1e-3
) -> tuple[Array, Array]:
    """Weights (features, costs) and intercepts (costs,). `costs` ascend, and both classes must be present."""
    by_column = matrix.astype(np.float32, copy=False).tocsc()
    sign = np.where(labels, 1, -1).astype(np.float32)
    weights, scores = np.zeros(matrix.shape[1]), np.full(len(labels), np.log(labels.sum() / (~labels).sum()))
    steepness = np.abs((labels - labels.mean()).astype(np.float32) @ by_column)
    path, intercepts = np.zeros((len(weights), len(costs)), np.float32), np.zeros(len(costs))
    for step, cost in enumerate(costs):
        working = weights != 0
        excess = np.where(working, 0, steepness * cost - 1)
        while True:
            working |= excess > 0
            part, some = by_column[:, np.flatnonzero(working)], weights[working]
            columns = part.indptr.astype(np.uint64), part.indices.astype(np.uint32), part.data
            slope, converged = _descend(columns, sign, scores, some, 1 / cost, tolerance, _MOST_STEPS)
            if not converged:
                warn_unfinished("The local L1 solver", _MOST_STEPS)
            weights[working] = some
            steepness = np.abs(slope @ by_column)
            excess = np.where(working, 0, steepness * cost - 1)
            if excess.max(initial=0) <= np.sqrt(tolerance):
                break
        path[:, step], intercepts[step] = weights, (scores[:1] - matrix[:1] @ weights)[0]
    return path, intercepts
