"""Minimisers of a pooled objective under the L2 penalty ½‖θ‖² and the L1 penalty ‖θ‖₁."""

import numpy as np

from conv_assets.maths.convergence import warn_unfinished
from conv_assets.maths.jit import kernel
from conv_assets.maths.objective import Objective, Point, dot

Array = np.ndarray
TOLERANCE = 1e-8
_ROUNDING = 1e-7
_MOST_NEWTON_STEPS, _MOST_PROXIMAL_STEPS = 100, 5000


@kernel
def _advance(solution: Array, residual: Array, direction: Array, product: Array, norm: float) -> float:
    """One step of conjugate gradients, in place. Returns the new squared norm of the residual."""
    length = np.float32(norm / dot(direction, product))
    for i in range(len(solution)):
        solution[i] += length * direction[i]
        residual[i] -= length * product[i]
    left = dot(residual, residual)
    kept = np.float32(left / norm)
    for i in range(len(solution)):
        direction[i] = residual[i] + kept * direction[i]
    return left


def _conjugate_gradients(point: Point, residual: Array, enough: float) -> Array:
    solution, direction, norm = np.zeros_like(residual), residual.copy(), dot(residual, residual)
    for _ in range(250):
        if norm <= enough:
            break
        norm = _advance(solution, residual, direction, point.product(direction), norm)
    return point.unscale(solution)


def inverse_hessian(point: Point, vector: Array, accuracy: float) -> Array:
    """H⁻¹·vector for the L2-penalised objective, to a relative residual of `accuracy`."""
    scaled = point.scale(vector)
    return _conjugate_gradients(point, scaled, accuracy**2 * dot(scaled, scaled))


def l2_value(point: Point) -> float:
    return point.loss + 0.5 * dot(point.theta, point.theta)


def l1_value(point: Point) -> float:
    return point.loss + float(np.abs(point.theta).sum(dtype=np.float64))


def fit_l2(objective: Objective, start: Array | None = None, tolerance: float = TOLERANCE) -> Point:
    """Newton's method with conjugate gradients, until the estimated relative gap is below `tolerance`."""
    point = Point(objective, np.zeros(objective.size, np.float32) if start is None else start)
    for _ in range(_MOST_NEWTON_STEPS):
        value, gradient = l2_value(point), point.gradient + point.theta
        scaled = point.scale(gradient)
        norm, enough = dot(scaled, scaled), 2 * tolerance * value
        if norm <= enough:
            break
        # Far from the optimum the quadratic model is poor, and not worth solving closely.
        forcing = min(0.1, np.sqrt(norm / value) / 4)
        step = _conjugate_gradients(point, scaled, max(forcing * norm, enough / 4))
        slope, length = dot(gradient, step), 1.0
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
    """Accelerated proximal gradients in the metric of the Hessian's diagonal, restarted when they overshoot."""
    point = ahead = Point(objective, np.zeros(objective.size, np.float32) if start is None else start)
    metric = point.diagonal() + np.float32(1e-6)
    stiffness, run, values = 1.0, 0, [l1_value(point)]
    for _ in range(_MOST_PROXIMAL_STEPS):
        while True:
            reach = 1 / (np.float32(stiffness) * metric)
            target = ahead.theta - reach * ahead.gradient
            trial = Point(objective, np.sign(target) * np.maximum(np.abs(target) - reach, 0))
            step = trial.theta - ahead.theta
            bound = ahead.loss + dot(ahead.gradient, step) + 0.5 * dot(step, step / reach)
            if trial.loss <= bound + _ROUNDING * ahead.loss:
                break
            stiffness *= 2
        stiffness *= 0.9
        if l1_value(trial) > values[-1]:
            run, ahead = 0, point
        else:
            run += 1
            ahead = Point(objective, trial.theta + np.float32(run / (run + 3)) * (trial.theta - point.theta))
            point = trial
        values.append(l1_value(point))
        if len(values) > 10 and values[-10] - values[-1] <= tolerance * values[-1]:
            break
    else:
        warn_unfinished("The pooled L1 solver", _MOST_PROXIMAL_STEPS)
    return point
