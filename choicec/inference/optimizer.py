"""Maximises a log density by preconditioned L-BFGS, restarted from finite-difference Hessians."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.backends.tape.recorder import Program
from choicec.dsl.diagnostics import create_error
from choicec.inference.hessian import MAX_CENTRAL_DIFFERENCE_DIRECTIONS, Hessian, Objective
from choicec.inference.hessian_sparsity import HessianSparsity

_MAX_RESTARTS = 40
_HISTORY_LENGTH = 20
MAX_NONLINEAR_STEP = 1.5
_SUBSAMPLE_TOLERANCE = 1e-4
_MAX_SUBSAMPLE_DECREMENT = 3000
"""For each coordinate. On a random subsample of one case in n, it averages n - 1."""


@dataclass(frozen=True)
class OptimizeResult:
    x: Floats
    value: float
    hessian: Hessian
    converged: bool


def compute_difference_steps(size: int, hessian: Hessian | None, fraction: float = 1e-4) -> Floats:
    """Return finite-difference steps: `fraction` of each coordinate's conditional standard
    deviation under `hessian`.
    """
    if hessian is None:
        return np.full(size, fraction / 100)
    return fraction / np.sqrt(np.maximum(np.abs(hessian.diagonal), 1.0))


def maximize_objective(
    objective: Objective,
    initial_point: Floats,
    sparsity: HessianSparsity,
    is_linear: Bools,
    tolerance: float = 1e-10,
    initial_hessian: Hessian | None = None,
    step_fraction: float = 1e-4,
) -> OptimizeResult:
    """Maximise `objective` over the coordinates in `sparsity` until the squared Newton decrement
    is below `tolerance`.
    """
    start = None
    if initial_hessian is None:
        start = _maximize_subsample(objective, initial_point, sparsity, is_linear)
    if start is not None:
        initial_point, initial_hessian = start.x, start.hessian

    def compute_hessian(point: Floats, previous_hessian: Hessian | None, is_final: bool) -> Hessian:
        # Large data are nearly quadratic over a step, so forward differences are accurate.
        central = (
            is_final
            and start is None
            and (sparsity.direction_count <= MAX_CENTRAL_DIFFERENCE_DIRECTIONS or tolerance < 1e-6)
        )
        return Hessian(
            objective,
            point,
            sparsity,
            compute_difference_steps(len(point), previous_hessian, step_fraction),
            central,
        )

    max_iterations = max(10, min(sparsity.direction_count, 200))
    return maximize_with_restarts(
        objective,
        initial_point,
        compute_hessian,
        is_linear,
        tolerance,
        max_iterations,
        initial_hessian,
    )


def _maximize_subsample(
    objective: Objective, x: Floats, sparsity: HessianSparsity, is_linear: Bools
) -> OptimizeResult | None:
    """Return the maximum on a subsample of large data, if it is near that of `objective`."""
    if not isinstance(objective, Program) or len(sparsity.local.coordinates):
        return None
    if (subsample := objective.build_subsample()) is None:
        return None
    optimum = maximize_objective(subsample, x, sparsity, is_linear, _SUBSAMPLE_TOLERANCE)
    if not optimum.converged:
        return None
    # A rare level can be separated in the subsample alone, which leaves it no curvature.
    value, gradient = objective(optimum.x)
    step = optimum.hessian.compute_newton_step(gradient)
    is_near = gradient @ step < _MAX_SUBSAMPLE_DECREMENT * len(x)
    return optimum if np.isfinite(value) and is_near else None


def maximize_with_restarts(
    objective: Objective,
    x: Floats,
    compute_hessian: Callable[[Floats, Hessian | None, bool], Hessian],
    is_linear: Bools,
    tolerance: float,
    max_iterations: int,
    hessian: Hessian | None = None,
) -> OptimizeResult:
    """Run L-BFGS for at most `max_iterations`, recompute the preconditioner, and restart until the
    squared Newton decrement is below `tolerance`.

    `compute_hessian` receives the point, the previous Hessian, and whether this is the final
    evaluation, which must be accurate.
    """
    value, gradient = objective(x)
    if not np.isfinite(value):
        hint = "Look for an `offset` or a `fix` that is far too large, or that divides by zero."
        raise create_error(
            "fit-failed", None, "the likelihood is not finite at the starting values", hint
        )
    for restart in range(_MAX_RESTARTS):
        previous_value, is_final = value, False
        if hessian is not None:
            x, value, gradient = run_lbfgs(
                objective,
                x,
                hessian.compute_newton_step,
                is_linear,
                min(tolerance, 1e-3) / 10,
                max_iterations,
                (value, gradient),
            )
            remaining_gain = min(
                float(gradient @ hessian.compute_newton_step(gradient)), value - previous_value
            )
            is_final = remaining_gain < max(100 * tolerance, 1e-5) or restart == _MAX_RESTARTS - 1
        had_hessian, hessian = hessian is not None, compute_hessian(x, hessian, is_final)
        newton_decrement = float(gradient @ hessian.compute_newton_step(gradient))
        has_stalled = restart > 0 and value - previous_value < tolerance
        if (newton_decrement < tolerance or has_stalled) and (is_final or not had_hessian):
            break
    assert hessian is not None
    return OptimizeResult(
        x, value, hessian, hessian.is_negative_definite and newton_decrement < max(1e-4, tolerance)
    )


def run_lbfgs(
    objective: Objective,
    x: Floats,
    precondition: Callable[[Floats], Floats],
    is_linear: Bools,
    tolerance: float,
    max_iterations: int,
    initial_evaluation: tuple[float, Floats] | None = None,
) -> tuple[Floats, float, Floats]:
    """Maximise `objective` from `x` by L-BFGS. `initial_evaluation` is `objective(x)`, if known.

    SciPy's implementation accepts no preconditioner, and stops at the first overflow.
    """
    value, gradient = initial_evaluation or objective(x)
    history: list[tuple[Floats, Floats, float]] = []
    for _ in range(max_iterations):
        direction, factors = gradient, []
        for step, gradient_change, inverse in reversed(history):
            factors.append(inverse * (step @ direction))
            direction = direction - factors[-1] * gradient_change
        direction = precondition(direction)
        for (step, gradient_change, inverse), factor in zip(
            history, reversed(factors), strict=True
        ):
            direction = direction + (factor - inverse * (gradient_change @ direction)) * step
        slope = gradient @ direction
        if not slope > tolerance:
            break
        step_length = min(1.0, MAX_NONLINEAR_STEP / np.abs(direction[~is_linear]).max(initial=1e-9))
        for _ in range(60 if slope > 1e-6 else 8):
            new_value, new_gradient = objective(x + step_length * direction)
            # Near the maximum the gain is below rounding error, so also accept a smaller slope.
            is_nondecreasing = new_value >= value - (1e-13 * abs(value) + 1e-6 * (slope < 1e-6))
            has_smaller_slope = abs(new_gradient @ direction) < slope / 2
            if (
                is_nondecreasing and has_smaller_slope
            ) or new_value > value + 1e-4 * step_length * slope:
                break
            step_length *= 0.3
        else:
            break
        step, gradient_change = step_length * direction, gradient - new_gradient
        if step @ gradient_change > 1e-10 * step_length * slope:
            history = [
                *history[1 - _HISTORY_LENGTH :],
                (step, gradient_change, 1 / float(step @ gradient_change)),
            ]
        x, value, gradient = x + step, new_value, new_gradient
    return x, value, gradient
