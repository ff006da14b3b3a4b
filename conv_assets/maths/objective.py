"""The weighted loss of all campaigns as a function of θ, with its gradient and Hessian.

θ holds β, then D, then every campaign's β_c by slot, each divided by its prior deviation: see `prior`. The
intercepts are not part of θ: each evaluation solves for them, unpenalised. The products x ⊗ z are never built.

The private functions each work on one piece of the design, wherever the engine holds it.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from conv_assets.maths import pooled_kernels
from conv_assets.maths.design import Design, DesignPiece
from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC
from conv_assets.maths.prior import GlobalPart, Prior

Array = np.ndarray


@dataclass(frozen=True)
class _PieceSetup:
    """What is fixed for one piece during a fit. `weight` and `offset` are by row, and `sd`, of β_c, is by slot."""

    piece: DesignPiece
    prior: Prior
    weight: Array
    offset: Array
    sd: Array

    def weights(self, global_weights: Array, own_theta: Array) -> Array:
        """Return w_c = β + D z_c + β_c on the piece's slots."""
        weights = self.prior.expand(self.piece, global_weights)
        if len(own_theta):
            weights += self.sd * own_theta
        return weights


def _setup(prior: Prior, piece: DesignPiece, weight: Array, offset: Array) -> _PieceSetup:
    return _PieceSetup(piece, prior, weight, offset, prior.own_sd(piece))


def _scores(global_weights: Array, setup: _PieceSetup, own_theta: Array) -> Array:
    all_rows = np.ones_like(setup.weight)
    return (
        pooled_kernels.row_scores(setup.piece.matrix, setup.weights(global_weights, own_theta), all_rows)
        + setup.offset
    )


@dataclass(frozen=True)
class _PieceState:
    """One piece at one θ. Only `result` leaves the engine.

    Attributes:
        setup: What does not depend on θ.
        curvature: (rows,). The weighted second derivative of each row's loss.
        mean: (slots,). m of `pooled_kernels.slot_moments`.
        diagonal: (slots,). h of `pooled_kernels.slot_moments`.
        result: The loss, the intercepts, and the gradients in the global weights and in the own part of θ.
    """

    setup: _PieceSetup
    curvature: Array
    mean: Array
    diagonal: Array
    result: tuple[float, Array, Array, Array]

    @cached_property
    def shrink(self) -> Array:
        """k = 1 / (1 + sd²·h): how much of a move in a global weight is left once the own weight has adjusted."""
        return 1 / (1 + self.setup.sd**2 * self.diagonal)


def _evaluate(loss: int, global_weights: Array, setup: _PieceSetup, own_theta: Array) -> _PieceState:
    piece = setup.piece
    scores = setup.offset.copy()
    if global_weights.any() or own_theta.any():
        scores += pooled_kernels.row_scores(
            piece.matrix, setup.weights(global_weights, own_theta), setup.weight
        )
    value, intercepts, slope, curvature = pooled_kernels.row_losses(
        loss, piece.row_start, scores, piece.sign, setup.weight
    )
    gradient, mean, diagonal = pooled_kernels.slot_moments(piece.matrix, slope, curvature)
    own_gradient = setup.sd * gradient if len(own_theta) else own_theta
    result = value, intercepts, setup.prior.collapse(piece, gradient), own_gradient
    return _PieceState(setup, curvature, mean, diagonal, result)


def _result(state: _PieceState) -> tuple[float, Array, Array, Array]:
    return state.result


def _diagonal(state: _PieceState) -> tuple[Array, Array]:
    setup = state.setup
    own_diagonal = setup.sd**2 * state.diagonal if setup.prior.has_own else setup.sd[:0]
    return setup.prior.collapse(setup.piece, state.diagonal, power=2), own_diagonal


def _schur_diagonal(state: _PieceState) -> Array:
    """Return the piece's term in the global weights' curvature, once the own weights are eliminated."""
    return state.setup.prior.collapse(state.setup.piece, state.diagonal * state.shrink, power=2)


def _to_scaled(state: _PieceState, own_gradient: Array) -> tuple[Array, Array]:
    setup = state.setup
    passed_on = setup.prior.collapse(setup.piece, setup.sd * state.diagonal * state.shrink * own_gradient)
    return passed_on, np.sqrt(state.shrink) * own_gradient


def _from_scaled(global_weights: Array, state: _PieceState, own_step: Array) -> Array:
    setup = state.setup
    slot_step = setup.prior.expand(setup.piece, global_weights)
    return np.sqrt(state.shrink) * own_step - setup.sd * state.diagonal * state.shrink * slot_step


def _product(global_weights: Array, state: _PieceState, own_step: Array) -> tuple[Array, Array]:
    setup = state.setup
    slot_step = setup.prior.expand(setup.piece, global_weights)
    slot_product, own_product = pooled_kernels.hessian_product(
        setup.piece.matrix, state.curvature, state.mean, state.diagonal, setup.sd, slot_step, own_step
    )
    return setup.prior.collapse(setup.piece, slot_product), own_product


@kernel
def dot(a: Array, b: Array) -> float:
    """Return a·b for two vectors, summed in double precision."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


class Objective:
    """The loss Σ weight · loss(y · (offset + b_c + x·w_c)) over the rows of all campaigns.

    Args:
        design: The rows.
        prior: The deviations that turn θ into weights.
        weight: (rows,). Rows of weight 0 cost nothing, which is how folds are cut.
        loss: One of the values of `losses.LOSSES`.
        offset: (rows,). A fixed part of each score. None is zero.

    Attributes:
        size: The length of θ.
        global_size: The length of θ's first part, which holds β and D.
    """

    def __init__(
        self, design: Design, prior: Prior, weight: Array, loss: int = LOGISTIC, offset: Array | None = None
    ) -> None:
        self.design = design
        self.prior = prior
        self.loss = loss
        self.global_size = len(prior.global_sd)
        self.size = self.global_size + (len(design.columns) if prior.has_own else 0)
        self.weight = weight.astype(np.float32)
        self.offset = np.zeros_like(self.weight) if offset is None else offset.astype(np.float32)
        per_row = map(design.split_rows, (self.weight, self.offset))
        self.setups = design.engine.persist(partial(_setup, prior), design.pieces, *per_row)

    def flat_global(self, theta: Array) -> Array:
        """Return β and D as one vector of weights, (global_size,)."""
        return theta[: self.global_size] * self.prior.global_sd

    def own_parts(self, theta: Array) -> list[Array]:
        """Cut the part of θ that holds β_c into one view for each piece. They are empty in a model without β_c."""
        return self.design.split_slots(theta[self.global_size :])

    def global_part(self, theta: Array) -> GlobalPart:
        """Return the weights β and D that θ stands for."""
        return self.prior.unflatten(self.flat_global(theta))

    def own_matrix(self, theta: Array) -> sparse.csr_array:
        """Return every campaign's weights β_c, (campaigns, features)."""
        design, prior = self.design, self.prior
        scale = prior.own[design.columns] * np.repeat(prior.campaign, np.diff(design.slot_start))
        values = scale * theta[self.global_size :] if prior.has_own else scale
        return sparse.csr_array(
            (values, design.columns, design.slot_start), (design.campaigns, design.features)
        )

    def scores(self, theta: Array) -> Array:
        """Return offset + x·w_c for every row, whatever its weight, without the intercepts."""
        score = partial(_scores, self.flat_global(theta))
        return np.concatenate(list(self.design.engine.map(score, self.setups, self.own_parts(theta))))


class Point:
    """The loss at one θ, without the penalty.

    `scale`, `product` and `unscale` give the Hessian H of loss + ½‖θ‖² as SᵀHS, in coordinates where it is nearly
    the identity. β and β_c act on the same feature, so a diagonal S would not do: each β_c is eliminated against its
    own diagonal curvature, and β and D are scaled by the diagonal of what remains.

    Attributes:
        theta: (objective.size,).
        loss: The value of the objective.
        intercepts: (campaigns,). The best b_c at this θ.
        gradient: (objective.size,). The loss's gradient in θ.
    """

    def __init__(self, objective: Objective, theta: Array) -> None:
        self.objective = objective
        self.theta = theta
        self._engine = objective.design.engine
        evaluate = partial(_evaluate, objective.loss, objective.flat_global(theta))
        self._states = self._engine.persist(evaluate, objective.setups, objective.own_parts(theta))
        values, intercepts, shared, own_terms = zip(*self._engine.map(_result, self._states), strict=True)
        self.loss: float = sum(values)
        self.intercepts = np.concatenate(intercepts)
        self.gradient = np.concatenate([sum(shared) * objective.prior.global_sd, *own_terms])

    def diagonal(self) -> Array:
        """Return the diagonal of the loss's Hessian in θ, (objective.size,)."""
        shared, own_terms = zip(*self._engine.map(_diagonal, self._states), strict=True)
        return np.concatenate([sum(shared) * self.objective.prior.global_sd**2, *own_terms])

    @cached_property
    def _global_scale(self) -> Array:
        remaining = sum(self._engine.map(_schur_diagonal, self._states))
        return 1 / np.sqrt(1 + remaining * self.objective.prior.global_sd**2)

    def scale(self, gradient: Array) -> Array:
        """Return Sᵀ·gradient: a gradient in θ, in the preconditioned coordinates."""
        objective = self.objective
        if not objective.prior.has_own:
            return gradient * self._global_scale
        passed_on, own_terms = zip(
            *self._engine.map(_to_scaled, self._states, objective.own_parts(gradient)), strict=True
        )
        shared = gradient[: objective.global_size] - sum(passed_on) * objective.prior.global_sd
        return np.concatenate([shared * self._global_scale, *own_terms])

    def unscale(self, step: Array) -> Array:
        """Return S·step: a step in the preconditioned coordinates, as a step in θ."""
        objective = self.objective
        shared = step[: objective.global_size] * self._global_scale
        if not objective.prior.has_own:
            return shared
        from_scaled = partial(_from_scaled, objective.flat_global(shared))
        return np.concatenate(
            [shared, *self._engine.map(from_scaled, self._states, objective.own_parts(step))]
        )

    def product(self, step: Array) -> Array:
        """Return SᵀHS·step, in one pass over the rows."""
        objective = self.objective
        shared = step[: objective.global_size] * self._global_scale
        product = partial(_product, objective.flat_global(shared))
        global_terms, own_terms = zip(
            *self._engine.map(product, self._states, objective.own_parts(step)), strict=True
        )
        return np.concatenate(
            [(shared + sum(global_terms) * objective.prior.global_sd) * self._global_scale, *own_terms]
        )
