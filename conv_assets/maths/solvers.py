"""Minimisers of a pooled objective under the L2 penalty ½‖θ‖² and the L1 penalty ‖θ‖₁."""

import numpy as np

from conv_assets.maths.convergence import warn_unfinished
from conv_assets.maths.jit import kernel
from conv_assets.maths.objective import Objective, Point, dot

Array = np.ndarray
TOLERANCE = 1e-8
_ROUNDING = 1e-7
"""The relative error of a loss from single-precision scores, which the line searches allow for."""
_MOST_NEWTON_STEPS = 100
_MOST_PROXIMAL_STEPS = 5000


@kernel
def _advance(solution: Array, residual: Array, direction: Array, product: Array, norm: float) -> float:
    """Take one step of conjugate gradients, in place. Returns the new squared norm of the residual."""
    length = np.float32(norm / dot(direction, product))
    for i in range(len(solution)):
        solution[i] += length * direction[i]
        residual[i] -= length * product[i]
    new_norm = dot(residual, residual)
    momentum = np.float32(new_norm / norm)
    for i in range(len(solution)):
        direction[i] = residual[i] + momentum * direction[i]
    return new_norm


def _conjugate_gradients(point: Point, residual: Array, target_norm: float) -> Array:
    """Solve H·step = gradient until the residual's squared norm is at most `target_norm`.

    `residual` starts as `point.scale(gradient)`, and is overwritten. The step is returned in θ.
    """
    solution = np.zeros_like(residual)
    direction = residual.copy()
    norm = dot(residual, residual)
    for _ in range(250):
        if norm <= target_norm:
            break
        norm = _advance(solution, residual, direction, point.product(direction), norm)
    return point.unscale(solution)


def inverse_hessian(point: Point, vector: Array, accuracy: float) -> Array:
    """Return H⁻¹·vector, H being the L2-penalised objective's Hessian in θ, to a relative residual of `accuracy`."""
    scaled = point.scale(vector)
    return _conjugate_gradients(point, scaled, accuracy**2 * dot(scaled, scaled))


def l2_value(point: Point) -> float:
    """Return loss + ½‖θ‖²."""
    return point.loss + 0.5 * dot(point.theta, point.theta)


def l1_value(point: Point) -> float:
    """Return loss + ‖θ‖₁."""
    return point.loss + float(np.abs(point.theta).sum(dtype=np.float64))


def fit_l2(objective: Objective, start: Array | None = None, tolerance: float = TOLERANCE) -> Point:
    """Minimise loss + ½‖θ‖² by Newton's method, with preconditioned conjugate gradients and a line search.

    Args:
        objective: The loss.
        start: (objective.size,) float32. The θ to start from. None is zero.
        tolerance: It stops once the estimated gap to the optimum is below this share of the value.
    """
    point = Point(objective, np.zeros(objective.size, np.float32) if start is None else start)
    for _ in range(_MOST_NEWTON_STEPS):
        value = l2_value(point)
        gradient = point.gradient + point.theta
        scaled = point.scale(gradient)
        norm = dot(scaled, scaled)
        target_norm = 2 * tolerance * value
        if norm <= target_norm:
            break
        # Far from the optimum the quadratic model is poor, and not worth solving closely.
        forcing = min(0.1, np.sqrt(norm / value) / 4)
        step = _conjugate_gradients(point, scaled, max(forcing * norm, target_norm / 4))
        slope = dot(gradient, step)
        length = 1.0
        while True:
            trial = Point(objective, point.theta - np.float32(length) * step)
            gain = value - l2_value(trial)
            if gain >= 1e-4 * length * slope - _ROUNDING * value or length < 1e-6:
                break
            length *= max(0.1, 0.5 * length * slope / (length * slope - gain))
        point = trial
        if gain <= 0.01 * tolerance * value:
            break
    else:
        warn_unfinished("The pooled L2 solver", _MOST_NEWTON_STEPS)
    return point


def fit_l1(objective: Objective, start: Array | None = None, tolerance: float = TOLERANCE) -> Point:
    """Minimise loss + ‖θ‖₁ by accelerated proximal gradients (FISTA), restarted when they overshoot.

    Steps are scaled by the diagonal of the Hessian at the start.

    Args:
        objective: The loss.
        start: (objective.size,) float32. The θ to start from. None is zero.
        tolerance: It stops once the last ten values differ by less than this share.
    """
    point = extrapolated = Point(objective, np.zeros(objective.size, np.float32) if start is None else start)
    metric = point.diagonal() + np.float32(1e-6)
    lipschitz = 1.0
    steps_since_restart = 0
    values = [l1_value(point)]
    for _ in range(_MOST_PROXIMAL_STEPS):
        while True:
            step_sizes = 1 / (np.float32(lipschitz) * metric)
            target = extrapolated.theta - step_sizes * extrapolated.gradient
            trial = Point(objective, np.sign(target) * np.maximum(np.abs(target) - step_sizes, 0))
            step = trial.theta - extrapolated.theta
            bound = extrapolated.loss + dot(extrapolated.gradient, step) + 0.5 * dot(step, step / step_sizes)
            if trial.loss <= bound + _ROUNDING * extrapolated.loss:
                break
            lipschitz *= 2
        lipschitz *= 0.9
        if l1_value(trial) > values[-1]:
            steps_since_restart, extrapolated = 0, point
        else:
            steps_since_restart += 1
            extrapolated = Point(
                objective,
                trial.theta
                + np.float32(steps_since_restart / (steps_since_restart + 3)) * (trial.theta - point.theta),
            )
            point = trial
        values.append(l1_value(point))
        if len(values) > 10 and values[-10] - values[-1] <= tolerance * values[-1]:
            break
    else:
        warn_unfinished("The pooled L1 solver", _MOST_PROXIMAL_STEPS)
    return point
