"""The inner loops of the pooled solvers. Each goes once over the rows or the slots of one `design.DesignPiece`.

`matrix` is `DesignPiece.matrix`, and the other arrays are named as in `DesignPiece`. In the loops, c is a
campaign, i a row, j a dense column or a slot, and t a stored value.
"""

import math

import numpy as np

from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC, best_intercept, loss_slopes, loss_value

Array = np.ndarray
_ZERO = np.float32(0)
_ONE = np.float32(1)


@kernel
def expand(slot_start: Array, columns: Array, position: Array, shared: Array, by_campaign: Array) -> Array:
    """Compute each slot's global weight, β + D z_c.

    Args:
        slot_start: (campaigns + 1,). Where each campaign's slots begin.
        columns: (slots,). The feature of each slot.
        position: (features,). Each feature's column in `by_campaign`.
        shared: (features,). β.
        by_campaign: (campaigns, filtered features + 1). D z_c, and a last column of zeros for all other features.
    """
    out = np.empty(len(columns), np.float32)
    for c in range(len(slot_start) - 1):
        interaction = by_campaign[c]
        for slot in range(np.uint64(slot_start[c]), np.uint64(slot_start[c + 1])):
            out[slot] = shared[columns[slot]] + interaction[position[columns[slot]]]
    return out


@kernel
def collapse(
    slot_start: Array, columns: Array, position: Array, width: int, vector: Array
) -> tuple[Array, Array]:
    """Apply the transpose of `expand` to `vector`, (slots,).

    Returns (features,) and (campaigns, width), shaped like `shared` and `by_campaign` there. The last column of the
    second has no meaning.
    """
    shared = np.zeros(len(position), np.float32)
    by_campaign = np.zeros((len(slot_start) - 1, width), np.float32)
    for c in range(len(slot_start) - 1):
        interaction = by_campaign[c]
        for slot in range(np.uint64(slot_start[c]), np.uint64(slot_start[c + 1])):
            shared[columns[slot]] += vector[slot]
            interaction[position[columns[slot]]] = vector[slot]
    return shared, by_campaign


@kernel
def _row_dot(
    i: int, indptr: Array, indices: Array, values: Array, dense: Array, weights: Array
) -> np.float32:
    """Return x·w for row i, with `weights` over the slots of its campaign."""
    total = _ZERO
    for j in range(dense.shape[1]):
        total += dense[i, j] * weights[j]
    # Four sums by hand: left to itself the compiler gathers with vector instructions, which is slower.
    t, end, second_total = indptr[i], indptr[i + 1], _ZERO
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while t + four <= end:
        total += values[t] * weights[indices[t]] + values[t + one] * weights[indices[t + one]]
        second_total += (
            values[t + two] * weights[indices[t + two]] + values[t + three] * weights[indices[t + three]]
        )
        t += four
    while t < end:
        total += values[t] * weights[indices[t]]
        t += one
    return total + second_total


@kernel
def row_scores(matrix: tuple[Array, ...], weights: Array, wanted: Array) -> Array:
    """Return x·w for the rows where `wanted`, (rows,), is positive, and 0 for the others. `weights` is (slots,)."""
    row_start, slot_start, indptr, indices, values, dense = matrix
    scores = np.zeros(len(wanted), np.float32)
    for c in range(len(row_start) - 1):
        campaign_weights = weights[slot_start[c] : slot_start[c + 1]]
        for i in range(row_start[c], row_start[c + 1]):
            if wanted[i] > 0:
                scores[i] = _row_dot(i, indptr, indices, values, dense, campaign_weights)
    return scores


@kernel
def row_losses(
    loss: int, row_start: Array, scores: Array, sign: Array, weight: Array
) -> tuple[float, Array, Array, Array]:
    """Solve for each campaign's intercept, and evaluate the loss there. `scores` and `weight` are (rows,).

    Returns:
        The weighted loss; the intercepts, (campaigns,); and the loss's first and second derivatives in the scores,
        each (rows,). A campaign that lacks a class adds nothing.
    """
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
    """Sum the rows' first derivatives r (`slope`) and second derivatives d (`curvature`) into slots.

    A campaign's Hessian is Xᵀ diag(d) X − mmᵀ, with m = Xᵀd / √Σd. Subtracting mmᵀ accounts for the intercept moving
    with the weights.

    Returns:
        The gradient Xᵀr, m, and the Hessian's diagonal h, each (slots,).
    """
    row_start, slot_start, indptr, indices, values, dense = matrix
    out = np.zeros((3, slot_start[-1]), np.float32)
    for c in range(len(row_start) - 1):
        slots = slice(slot_start[c], slot_start[c + 1])
        gradient, mean, diagonal = out[0, slots], out[1, slots], out[2, slots]
        sums = np.zeros((len(gradient), 3), np.float32)
        total_curvature = 1e-20
        for i in range(row_start[c], row_start[c + 1]):
            r, d = slope[i], curvature[i]
            if r == 0 and d == 0:
                continue
            total_curvature += d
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
        scale = np.float32(1.0 / math.sqrt(total_curvature))
        for slot in range(len(gradient)):
            gradient[slot] += sums[slot, 0]
            mean[slot] = (mean[slot] + sums[slot, 1]) * scale
            diagonal[slot] = max(diagonal[slot] + sums[slot, 2] - mean[slot] ** 2, _ZERO)
    return out[0], out[1], out[2]


@kernel
def hessian_product(
    matrix: tuple[Array, ...], curvature: Array, mean: Array, diagonal: Array, sd: Array, a: Array, u: Array
) -> tuple[Array, Array]:
    """Compute one product with the preconditioned Hessian: see `objective.Point`.

    With k = 1/(1 + sd²·h) and e = sd·√k, the weights move by w = k·a + e·u. Let R be the off-diagonal part of the
    loss's Hessian times w.

    Args:
        matrix: The piece's rows.
        curvature: (rows,). The second derivatives from `row_losses`.
        mean: (slots,). m from `slot_moments`.
        diagonal: (slots,). h from `slot_moments`.
        sd: (slots,). The prior deviation of each own weight.
        a: (slots,). The step in the global weights. It is overwritten.
        u: (slots,). The preconditioned step in the own weights; empty in a model without them.

    Returns:
        k·(R + h·a) for the global part, and u + e·R for the own part.
    """
    row_start, slot_start, indptr, indices, values, dense = matrix
    out = np.empty_like(u)
    for c in range(len(row_start) - 1):
        slots = slice(slot_start[c], slot_start[c + 1])
        m, h, s, a_c, u_c, out_c = mean[slots], diagonal[slots], sd[slots], a[slots], u[slots], out[slots]
        w, off_diagonal, root_k = np.empty_like(m), np.empty_like(m), np.empty_like(m)
        mean_dot_w = _ZERO
        for j in range(len(w)):
            root_k[j] = _ONE / np.sqrt(_ONE + s[j] * s[j] * h[j])
            w[j] = root_k[j] * root_k[j] * a_c[j]
        for j in range(len(u_c)):
            w[j] += s[j] * root_k[j] * u_c[j]
        for j in range(len(w)):
            mean_dot_w += m[j] * w[j]
        for j in range(len(w)):
            off_diagonal[j] = -mean_dot_w * m[j] - h[j] * w[j]
        for i in range(row_start[c], row_start[c + 1]):
            if curvature[i] > 0:
                push = curvature[i] * _row_dot(i, indptr, indices, values, dense, w)
                for j in range(dense.shape[1]):
                    off_diagonal[j] += push * dense[i, j]
                for t in range(indptr[i], indptr[i + 1]):
                    off_diagonal[indices[t]] += push * values[t]
        for j in range(len(w)):
            a_c[j] = root_k[j] * root_k[j] * (off_diagonal[j] + h[j] * a_c[j])
        for j in range(len(u_c)):
            out_c[j] = u_c[j] + s[j] * root_k[j] * off_diagonal[j]
    return a, out


@kernel
def slot_counts(matrix: tuple[Array, ...], sign: Array, weight: Array) -> tuple[Array, Array]:
    """Count the rows of positive weight that hold each sparse slot, and the converters among them, each (slots,)."""
    row_start, slot_start, indptr, indices, _, _ = matrix
    counts = np.zeros((2, slot_start[-1]), np.float32)
    for c in range(len(row_start) - 1):
        for i in range(row_start[c], row_start[c + 1]):
            if weight[i] > 0:
                class_counts = counts[int(sign[i] > 0), slot_start[c] :]
                for t in range(indptr[i], indptr[i + 1]):
                    class_counts[indices[t]] += _ONE
    return counts[0] + counts[1], counts[1]
