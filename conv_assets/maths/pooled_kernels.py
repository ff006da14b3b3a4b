"""The hot loops of the pooled solvers. Each goes once over one piece's rows or slots."""

import math

import numpy as np

from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC, best_intercept, loss_slopes, loss_value

Array = np.ndarray
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def expand(slot_start: Array, columns: Array, position: Array, shared: Array, by_campaign: Array) -> Array:
    """Each slot's global weight: its feature's shared weight plus its campaign's interaction weight."""
    out = np.empty(len(columns), np.float32)
    for c in range(len(slot_start) - 1):
        mine = by_campaign[c]
        for slot in range(np.uint64(slot_start[c]), np.uint64(slot_start[c + 1])):
            out[slot] = shared[columns[slot]] + mine[position[columns[slot]]]
    return out


@kernel
def collapse(
    slot_start: Array, columns: Array, position: Array, width: int, vector: Array
) -> tuple[Array, Array]:
    """The transpose of `expand`."""
    shared = np.zeros(len(position), np.float32)
    by_campaign = np.zeros((len(slot_start) - 1, width), np.float32)
    for c in range(len(slot_start) - 1):
        mine = by_campaign[c]
        for slot in range(np.uint64(slot_start[c]), np.uint64(slot_start[c + 1])):
            shared[columns[slot]] += vector[slot]
            mine[position[columns[slot]]] = vector[slot]
    return shared, by_campaign


@kernel
def _row_dot(
    i: int, indptr: Array, indices: Array, values: Array, dense: Array, weights: Array
) -> np.float32:
    total = _ZERO
    for j in range(dense.shape[1]):
        total += dense[i, j] * weights[j]
    # Four sums by hand: left to itself the compiler gathers with vector instructions, which is slower.
    t, end, other = indptr[i], indptr[i + 1], _ZERO
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while t + four <= end:
        total += values[t] * weights[indices[t]] + values[t + one] * weights[indices[t + one]]
        other += values[t + two] * weights[indices[t + two]] + values[t + three] * weights[indices[t + three]]
        t += four
    while t < end:
        total += values[t] * weights[indices[t]]
        t += one
    return total + other


@kernel
def row_scores(matrix: tuple[Array, ...], weights: Array, wanted: Array) -> Array:
    """x·w for the rows where `wanted` is positive, else 0."""
    row_start, slot_start, indptr, indices, values, dense = matrix
    scores = np.zeros(len(wanted), np.float32)
    for c in range(len(row_start) - 1):
        mine = weights[slot_start[c] : slot_start[c + 1]]
        for i in range(row_start[c], row_start[c + 1]):
            if wanted[i] > 0:
                scores[i] = _row_dot(i, indptr, indices, values, dense, mine)
    return scores


@kernel
def row_losses(
    loss: int, row_start: Array, scores: Array, sign: Array, weight: Array
) -> tuple[float, Array, Array, Array]:
    """With each campaign's intercept at its best: the loss, the intercepts, and each row's two derivatives."""
    total = 0.0
    intercepts = np.zeros(len(row_start) - 1)
    slope, curvature = np.zeros_like(scores), np.zeros_like(scores)
    for c in range(len(intercepts)):
        rows = slice(row_start[c], row_start[c + 1])
        positive, negative = 0.0, 0.0
        for i in range(row_start[c], row_start[c + 1]):
            if sign[i] > 0:
                positive += weight[i]
            elif weight[i] > 0:
                negative += weight[i] * (math.exp(min(scores[i], 30.0)) if loss == LOGISTIC else 1.0)
        if positive == 0 or negative == 0:  # the intercept alone explains a single class
            continue
        guess = math.log(positive / negative) if loss == LOGISTIC else 0.0
        intercepts[c] = best_intercept(loss, scores[rows], sign[rows], weight[rows], guess)
        for i in range(row_start[c], row_start[c + 1]):
            if weight[i] > 0:
                margin = sign[i] * (scores[i] + intercepts[c])
                first, second = loss_slopes(loss, margin)
                total += weight[i] * loss_value(loss, margin)
                slope[i], curvature[i] = weight[i] * sign[i] * first, weight[i] * second
    return total, intercepts, slope, curvature


@kernel
def slot_moments(matrix: tuple[Array, ...], slope: Array, curvature: Array) -> tuple[Array, Array, Array]:
    """The gradient Xᵀr, and m and h such that XᵀDX − mmᵀ, with diagonal h, is the Hessian.

    Subtracting mmᵀ, m = Xᵀd / √Σd, accounts for the intercept moving with the weights.
    """
    row_start, slot_start, indptr, indices, values, dense = matrix
    out = np.zeros((3, slot_start[-1]), np.float32)
    for c in range(len(row_start) - 1):
        slots = slice(slot_start[c], slot_start[c + 1])
        gradient, mean, diagonal = out[0, slots], out[1, slots], out[2, slots]
        sums = np.zeros((len(gradient), 3), np.float32)
        mass = 1e-20
        for i in range(row_start[c], row_start[c + 1]):
            r, d = slope[i], curvature[i]
            if r == 0 and d == 0:
                continue
            mass += d
            for j in range(dense.shape[1]):
                x = dense[i, j]
                gradient[j] += r * x
                mean[j] += d * x
                diagonal[j] += d * x * x
            for t in range(indptr[i], indptr[i + 1]):
                slot, x = indices[t], values[t]
                sums[slot, 0] += r * x
                sums[slot, 1] += d * x
                sums[slot, 2] += d * x * x
        scale = np.float32(1.0 / math.sqrt(mass))
        for slot in range(len(gradient)):
            gradient[slot] += sums[slot, 0]
            mean[slot] = (mean[slot] + sums[slot, 1]) * scale
            diagonal[slot] = max(diagonal[slot] + sums[slot, 2] - mean[slot] ** 2, _ZERO)
    return out[0], out[1], out[2]


@kernel
def hessian_product(
    matrix: tuple[Array, ...], curvature: Array, mean: Array, diagonal: Array, sd: Array, a: Array, u: Array
) -> tuple[Array, Array]:
    """One product with the preconditioned Hessian; see `objective.Point`. `a` is overwritten.

    With k = 1/(1 + sd²·h) and e = sd·√k, the weights move by w = k·a + e·u. If R is the off-diagonal part of
    the loss's Hessian times w, the results are k·(R + h·a) for the global part and u + e·R for the own part.
    """
    row_start, slot_start, indptr, indices, values, dense = matrix
    out = np.empty_like(u)
    for c in range(len(row_start) - 1):
        slots = slice(slot_start[c], slot_start[c + 1])
        m, h, s, a_c, u_c, out_c = mean[slots], diagonal[slots], sd[slots], a[slots], u[slots], out[slots]
        w, rest, root = np.empty_like(m), np.empty_like(m), np.empty_like(m)
        along = _ZERO
        for j in range(len(w)):
            root[j] = _ONE / np.sqrt(_ONE + s[j] * s[j] * h[j])
            w[j] = root[j] * root[j] * a_c[j]
        for j in range(len(u_c)):
            w[j] += s[j] * root[j] * u_c[j]
        for j in range(len(w)):
            along += m[j] * w[j]
        for j in range(len(w)):
            rest[j] = -along * m[j] - h[j] * w[j]
        for i in range(row_start[c], row_start[c + 1]):
            if curvature[i] > 0:
                push = curvature[i] * _row_dot(i, indptr, indices, values, dense, w)
                for j in range(dense.shape[1]):
                    rest[j] += push * dense[i, j]
                for t in range(indptr[i], indptr[i + 1]):
                    rest[indices[t]] += push * values[t]
        for j in range(len(w)):
            a_c[j] = root[j] * root[j] * (rest[j] + h[j] * a_c[j])
        for j in range(len(u_c)):
            out_c[j] = u_c[j] + s[j] * root[j] * rest[j]
    return a, out


@kernel
def slot_counts(matrix: tuple[Array, ...], sign: Array, weight: Array) -> tuple[Array, Array]:
    """For each sparse slot, how many weighted rows hold it, and how many of those are positive."""
    row_start, slot_start, indptr, indices, _, _ = matrix
    counts = np.zeros((2, slot_start[-1]), np.float32)
    for c in range(len(row_start) - 1):
        for i in range(row_start[c], row_start[c + 1]):
            if weight[i] > 0:
                mine = counts[int(sign[i] > 0), slot_start[c] :]
                for t in range(indptr[i], indptr[i + 1]):
                    mine[indices[t]] += _ONE
    return counts[0] + counts[1], counts[1]
