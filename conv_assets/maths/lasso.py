"""L1-penalised local logistic regression, which minimises ‖w‖₁ + C·Σ loss along a path of growing C.

It takes proximal Newton steps by coordinate descent, on a working set: the few features that are non-zero, or whose
gradient exceeds the penalty.
"""

import numpy as np
from scipy import sparse

from conv_assets.maths.convergence import warn_unfinished
from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC, best_intercept, loss_slopes, loss_value

Array = np.ndarray
_MOST_STEPS = 100


@kernel
def _penalised_loss(scores: Array, sign: Array, weights: Array, penalty: float) -> float:
    total = penalty * np.abs(weights).sum()
    for i in range(len(scores)):
        total += loss_value(LOGISTIC, sign[i] * scores[i])
    return total


@kernel
def _newton_step(
    columns: tuple[Array, ...],
    slope: Array,
    curvature: Array,
    weights: Array,
    penalty: float,
    negligible_gain: float,
) -> tuple[Array, Array]:
    """Minimise the penalised quadratic model around `weights`, with the intercept eliminated.

    `columns` is (indptr, indices, values) of a CSC matrix. `slope` and `curvature`, (rows,), are the loss's
    derivatives in the scores. Returns the minimiser, (columns,), and the change that it makes to the scores,
    (rows,).
    """
    indptr, indices, values = columns
    target, score_change = weights.copy(), np.zeros(len(slope), np.float32)
    gradient, mean, diagonal = np.zeros(len(weights)), np.zeros(len(weights)), np.zeros(len(weights))
    total_curvature, shift, first_gain = curvature.sum() + 1e-12, 0.0, 0.0
    curved_values = np.empty(len(values), np.float32)
    for j in range(len(weights)):
        g, m, h = 0.0, 0.0, 0.0
        for t in range(indptr[j], indptr[j + 1]):
            curved_values[t] = curvature[indices[t]] * values[t]
            g, m, h = (
                g + slope[indices[t]] * values[t],
                m + curved_values[t],
                h + curved_values[t] * values[t],
            )
        gradient[j], mean[j], diagonal[j] = g, m, max(h - m * m / total_curvature, 1e-6 * h) + 1e-12
    for sweep in range(200):
        gain = 0.0
        for j in np.random.permutation(len(weights)):
            if target[j] == 0 and sweep % 4 != 0:  # weights at zero are revisited in every fourth sweep only
                continue
            pull = np.float32(0)
            for t in range(indptr[j], indptr[j + 1]):
                pull += curved_values[t] * score_change[indices[t]]
            unpenalised = target[j] - (gradient[j] + pull - mean[j] * shift) / diagonal[j]
            change = np.sign(unpenalised) * max(abs(unpenalised) - penalty / diagonal[j], 0.0) - target[j]
            if change != 0:
                target[j] += change
                shift += change * mean[j] / total_curvature
                gain += 0.5 * diagonal[j] * change * change
                for t in range(indptr[j], indptr[j + 1]):
                    score_change[indices[t]] += np.float32(change) * values[t]
        first_gain = max(first_gain, gain)
        if gain <= max(0.01 * first_gain, 0.1 * negligible_gain):
            break
    return target, score_change - np.float32(shift)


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
    """Solve on these columns with `penalty` = 1/C. Updates `weights`, and `scores`, which include the intercept.

    Returns the loss's derivative in each row's score, and whether it converged within `steps` Newton steps.
    """
    np.random.seed(0)
    slope, curvature = np.empty_like(sign), np.empty_like(sign)
    value, gain = _penalised_loss(scores, sign, weights, penalty), np.inf
    for _ in range(steps):
        scores += best_intercept(LOGISTIC, scores, sign, np.ones_like(sign), 0.0)
        for i in range(len(sign)):
            first, curvature[i] = loss_slopes(LOGISTIC, sign[i] * scores[i])
            slope[i] = sign[i] * first
        if gain <= tolerance * value:
            return slope, True
        target, score_change = _newton_step(columns, slope, curvature, weights, penalty, tolerance * value)
        length, gain = 1.0, 0.0
        while length > 1e-3:
            trial = _penalised_loss(
                scores + length * score_change, sign, weights + length * (target - weights), penalty
            )
            if trial < value:
                scores += length * score_change
                weights += length * (target - weights)
                value, gain = trial, value - trial
                break
            length /= 2
    return slope, False


def smallest_cost(matrix: sparse.csr_array, labels: Array) -> float:
    """Return the C up to which every weight is zero: 1 / ‖Xᵀ(y − ȳ)‖∞, for labels y of 0 and 1."""
    steepest = np.abs((labels - labels.mean()).astype(np.float32) @ matrix).max(initial=0)
    return 1 / max(float(steepest), 1e-9)


def fit_lasso(
    matrix: sparse.csr_array, labels: Array, costs: Array, tolerance: float = 1e-3
) -> tuple[Array, Array]:
    """Fit one L1-penalised logistic regression for each C, starting each from the one before.

    Args:
        matrix: (rows, features).
        labels: (rows,) booleans, with both classes present.
        costs: (costs,). The values of C, ascending.
        tolerance: A fit stops once a step lowers the objective by less than this share.

    Returns:
        The weights, (features, costs), and the intercepts, (costs,).
    """
    by_column = matrix.astype(np.float32, copy=False).tocsc()
    sign = np.where(labels, 1, -1).astype(np.float32)
    weights = np.zeros(matrix.shape[1])
    scores = np.full(len(labels), np.log(labels.sum() / (~labels).sum()))
    gradient_size = np.abs((labels - labels.mean()).astype(np.float32) @ by_column)
    path = np.zeros((len(weights), len(costs)), np.float32)
    intercepts = np.zeros(len(costs))
    for step, cost in enumerate(costs):
        working = weights != 0
        excess = np.where(working, 0, gradient_size * cost - 1)
        while True:
            working |= excess > 0
            working_columns = by_column[:, np.flatnonzero(working)]
            working_weights = weights[working]
            columns = (
                working_columns.indptr.astype(np.uint64),
                working_columns.indices.astype(np.uint32),
                working_columns.data,
            )
            slope, converged = _descend(
                columns, sign, scores, working_weights, 1 / cost, tolerance, _MOST_STEPS
            )
            if not converged:
                warn_unfinished("The local L1 solver", _MOST_STEPS)
            weights[working] = working_weights
            gradient_size = np.abs(slope @ by_column)
            excess = np.where(working, 0, gradient_size * cost - 1)
            if excess.max(initial=0) <= np.sqrt(tolerance):
                break
        path[:, step] = weights
        intercepts[step] = (scores[:1] - matrix[:1] @ weights)[0]
    return path, intercepts
