"""The weighted loss of all campaigns as a function of θ, with its gradient and Hessian.

The intercepts are not part of θ: each evaluation solves for them, unpenalised. x ⊗ z is never built.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from conv_assets.maths import pooled_kernels
from conv_assets.maths.design import Design, Piece
from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import LOGISTIC
from conv_assets.maths.prior import GlobalPart, Prior

Array = np.ndarray


@dataclass(frozen=True)
class _Setup:
    """What is fixed for one piece during a fit."""

    piece: Piece
    prior: Prior
    weight: Array
    offset: Array
    sd: Array

    def weights(self, flat: Array, own: Array) -> Array:
        weights = self.prior.expand(self.piece, flat)
        if len(own):
            weights += self.sd * own
        return weights


def _setup(prior: Prior, piece: Piece, weight: Array, offset: Array) -> _Setup:
    return _Setup(piece, prior, weight, offset, prior.own_sd(piece))


def _scores(flat: Array, setup: _Setup, own: Array) -> Array:
    everyone = np.ones_like(setup.weight)
    return pooled_kernels.row_scores(setup.piece.matrix, setup.weights(flat, own), everyone) + setup.offset


@dataclass(frozen=True)
class _State:
    """One piece at one θ. Only `result` leaves the engine."""

    setup: _Setup
    curvature: Array
    mean: Array
    diagonal: Array
    result: tuple[float, Array, Array, Array]

    @cached_property
    def shrink(self) -> Array:
        """k: how much of a move in the global weight is left once the own weight has adjusted to it."""
        return 1 / (1 + self.setup.sd**2 * self.diagonal)


def _evaluate(loss: int, flat: Array, setup: _Setup, own: Array) -> _State:
    piece = setup.piece
    scores = setup.offset.copy()
    if flat.any() or own.any():
        scores += pooled_kernels.row_scores(piece.matrix, setup.weights(flat, own), setup.weight)
    value, intercepts, slope, curvature = pooled_kernels.row_losses(
        loss, piece.row_start, scores, piece.sign, setup.weight
    )
    gradient, mean, diagonal = pooled_kernels.slot_moments(piece.matrix, slope, curvature)
    own_gradient = setup.sd * gradient if len(own) else own
    result = value, intercepts, setup.prior.collapse(piece, gradient), own_gradient
    return _State(setup, curvature, mean, diagonal, result)


def _result(state: _State) -> tuple[float, Array, Array, Array]:
    return state.result


def _diagonal(state: _State) -> tuple[Array, Array]:
    setup = state.setup
    own = setup.sd**2 * state.diagonal if setup.prior.has_own else setup.sd[:0]
    return setup.prior.collapse(setup.piece, state.diagonal, power=2), own


def _schur_diagonal(state: _State) -> Array:
    return state.setup.prior.collapse(state.setup.piece, state.diagonal * state.shrink, power=2)


def _to_scaled(state: _State, own: Array) -> tuple[Array, Array]:
    setup = state.setup
    passed_on = setup.prior.collapse(setup.piece, setup.sd * state.diagonal * state.shrink * own)
    return passed_on, np.sqrt(state.shrink) * own


def _from_scaled(flat: Array, state: _State, own: Array) -> Array:
    setup = state.setup
    moved = setup.prior.expand(setup.piece, flat)
    return np.sqrt(state.shrink) * own - setup.sd * state.diagonal * state.shrink * moved


def _product(flat: Array, state: _State, own: Array) -> tuple[Array, Array]:
    setup = state.setup
    moved = setup.prior.expand(setup.piece, flat)
    back, own = pooled_kernels.hessian_product(
        setup.piece.matrix, state.curvature, state.mean, state.diagonal, setup.sd, moved, own
    )
    return setup.prior.collapse(setup.piece, back), own


@kernel
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


class Objective:
    """Σ weight · loss(y · (offset + b_c + x·w_c)). Rows of weight 0 cost nothing, which is how folds are cut."""

    def __init__(
        self, design: Design, prior: Prior, weight: Array, loss: int = LOGISTIC, offset: Array | None = None
    ) -> None:
        self.design, self.prior, self.loss = design, prior, loss
        self.global_size = len(prior.global_sd)
        self.size = self.global_size + (len(design.columns) if prior.has_own else 0)
        self.weight = weight.astype(np.float32)
        self.offset = np.zeros_like(self.weight) if offset is None else offset.astype(np.float32)
        per_row = map(design.split_rows, (self.weight, self.offset))
        self.setups = design.engine.persist(partial(_setup, prior), design.pieces, *per_row)

    def flat_global(self, theta: Array) -> Array:
        return theta[: self.global_size] * self.prior.global_sd

    def own_parts(self, theta: Array) -> list[Array]:
        return self.design.split_slots(theta[self.global_size :])

    def global_part(self, theta: Array) -> GlobalPart:
        return self.prior.unflatten(self.flat_global(theta))

    def own_matrix(self, theta: Array) -> sparse.csr_array:
        """Every campaign's β_c, as (campaigns, features)."""
        design, prior = self.design, self.prior
        scale = prior.own[design.columns] * np.repeat(prior.campaign, np.diff(design.slot_start))
        values = scale * theta[self.global_size :] if prior.has_own else scale
        return sparse.csr_array(
            (values, design.columns, design.slot_start), (design.campaigns, design.features)
        )

    def scores(self, theta: Array) -> Array:
        """offset + x·w_c for every row, whatever its weight."""
        score = partial(_scores, self.flat_global(theta))
        return np.concatenate(list(self.design.engine.map(score, self.setups, self.own_parts(theta))))


class Point:
    """The loss at one θ, without the penalty.

    `scale`, `product` and `unscale` give the Hessian of loss + ½‖θ‖² in coordinates where it is nearly the
    identity. β and β_c act on the same feature, so a diagonal scaling would not do: each β_c is eliminated
    against its own diagonal curvature, and β and D are scaled by the diagonal of what remains.
    """

    def __init__(self, objective: Objective, theta: Array) -> None:
        self.objective, self.theta = objective, theta
        self._engine = objective.design.engine
        evaluate = partial(_evaluate, objective.loss, objective.flat_global(theta))
        self._states = self._engine.persist(evaluate, objective.setups, objective.own_parts(theta))
        values, intercepts, shared, own = zip(*self._engine.map(_result, self._states), strict=True)
        self.loss: float = sum(values)
        self.intercepts = np.concatenate(intercepts)
        self.gradient = np.concatenate([sum(shared) * objective.prior.global_sd, *own])

    def diagonal(self) -> Array:
        """The diagonal of the loss's Hessian."""
        shared, own = zip(*self._engine.map(_diagonal, self._states), strict=True)
        return np.concatenate([sum(shared) * self.objective.prior.global_sd**2, *own])

    @cached_property
    def _global_scale(self) -> Array:
        remaining = sum(self._engine.map(_schur_diagonal, self._states))
        return 1 / np.sqrt(1 + remaining * self.objective.prior.global_sd**2)

    def scale(self, gradient: Array) -> Array:
        objective = self.objective
        if not objective.prior.has_own:
            return gradient * self._global_scale
        passed_on, own = zip(
            *self._engine.map(_to_scaled, self._states, objective.own_parts(gradient)), strict=True
        )
        shared = gradient[: objective.global_size] - sum(passed_on) * objective.prior.global_sd
        return np.concatenate([shared * self._global_scale, *own])

    def unscale(self, step: Array) -> Array:
        objective = self.objective
        shared = step[: objective.global_size] * self._global_scale
        if not objective.prior.has_own:
            return shared
        back = partial(_from_scaled, objective.flat_global(shared))
        return np.concatenate([shared, *self._engine.map(back, self._states, objective.own_parts(step))])

    def product(self, step: Array) -> Array:
        objective = self.objective
        shared = step[: objective.global_size] * self._global_scale
        product = partial(_product, objective.flat_global(shared))
        back, own = zip(*self._engine.map(product, self._states, objective.own_parts(step)), strict=True)
        return np.concatenate([(shared + sum(back) * objective.prior.global_sd) * self._global_scale, *own])
