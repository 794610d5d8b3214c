"""The maximum of a density whose group effects are integrated out by Laplace's method."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.inference.hessian import Hessian
from choicec.inference.hessian_sparsity import HessianSparsity
from choicec.inference.marginal_objective import (
    FORWARD_STEP,
    OUTER_STEP,
    Evaluation,
    MarginalObjective,
)
from choicec.inference.optimizer import (
    MAX_NONLINEAR_STEP,
    OptimizeResult,
    compute_difference_steps,
    maximize_objective,
    maximize_with_restarts,
)

_TOLERANCE, _NEWTON_TOLERANCE, _ROUGH_TOLERANCE = 1e-6, 2e-4, 0.3
"""Of the squared Newton decrement."""
_MIN_REFRESH_DECREMENT = 0.01
_MAX_ITERATIONS, _MAX_NEWTON_ITERATIONS, _MAX_POLISHING_STEPS = 30, 40, 3
_PRECISION_TOLERANCE = {False: 0.02, True: 0.05}
"""The relative error allowed in a precision, or twice that in an sd, without and with priors."""
_MAX_NEWTON_COORDINATES = 60
_MAX_DIFFERENCED_COORDINATES = 300
_INITIAL_CORRECTION = 4.0
"""A first guess at the precision that the determinant adds to a scale with few levels."""
_DAMPING_VALUES = (0.0, *2.0 ** np.arange(-4, 40))
_MIN_DIFFERENCED_SD = 0.01
"""As a fraction of its starting value. Nearer 0, rounding error dominates finite differences."""


def maximize_marginal(density: LogPosterior, integrated: Ints, scales: Ints) -> OptimizeResult:
    """Maximise `density` with the `integrated` coordinates marginalised out.

    The returned point and Hessian include them. `scales` indexes their scale parameters.

    Each marginal gradient costs several Hessians. The marginal Hessian differs from the joint one
    mostly along `scales`, so the rest is computed only if a random probe exceeds the tolerance.
    """
    marginal = MarginalObjective(density, integrated, scales)
    is_linear = density.coordinates.is_linear
    tolerance = _PRECISION_TOLERANCE[density.coordinates.priors]
    start, hessian = np.zeros(len(is_linear)), None
    if approached := _run_newton(marginal, is_linear, _NEWTON_TOLERANCE):
        evaluation, start = approached[0], approached[0].mode.x
        hessian = marginal.approximate_hessian(start, None, False, FORWARD_STEP)
        decrement = evaluation.gradient @ hessian.compute_newton_step(evaluation.gradient)
        optimum = OptimizeResult(start, evaluation.value, hessian, hessian.is_negative_definite)
        if (
            optimum.converged
            and decrement < 10 * _NEWTON_TOLERANCE
            and marginal.estimate_hessian_error(optimum, central=False) < tolerance
        ):
            return _polish_optimum(marginal, evaluation, hessian, scales)
    optimum = maximize_with_restarts(
        marginal,
        start,
        marginal.approximate_hessian,
        is_linear,
        _TOLERANCE,
        _MAX_ITERATIONS,
        hessian,
    )
    is_accurate = optimum.converged and (
        (marginal.chain_rule and len(marginal.outer) > _MAX_DIFFERENCED_COORDINATES)
        or marginal.estimate_hessian_error(optimum) < tolerance
    )
    if not is_accurate:
        sparsity = HessianSparsity.create_dense(marginal.outer)
        optimum = maximize_objective(
            marginal, optimum.x, sparsity, is_linear, _TOLERANCE, optimum.hessian, OUTER_STEP
        )
        hessian = optimum.hessian
        zero_scales = scales[np.abs(optimum.x[scales] + 1) < _MIN_DIFFERENCED_SD]
        if len(zero_scales) and not density.coordinates.priors:
            point = optimum.x.copy()
            point[zero_scales] = _MIN_DIFFERENCED_SD - 1
            steps = compute_difference_steps(len(point), None, OUTER_STEP)
            hessian = Hessian(marginal, point, sparsity, steps)
        axes: Floats = hessian.compute_axes()[:, marginal.outer]
        precision = np.linalg.inv(axes.T @ axes)
        mode = marginal.find_conditional_mode(optimum.x)
        optimum = replace(
            optimum, hessian=marginal.compute_joint_hessian(mode, lambda _: precision)
        )
    return replace(optimum, x=marginal.find_conditional_mode(optimum.x).x)


def approximate_marginal_mode(
    density: LogPosterior, integrated: Ints, scales: Ints
) -> OptimizeResult | None:
    """As `maximize_marginal`, to within a fraction of an sd, which is enough to precondition a
    sampler. Return None if the Hessian of the `integrated` coordinates needs finite differences.
    """
    marginal = MarginalObjective(density, integrated, scales)
    if approached := _run_newton(marginal, density.coordinates.is_linear, _ROUGH_TOLERANCE):
        evaluation, correction = approached
        hessian = marginal.compute_joint_hessian(evaluation.mode, partial(np.add, correction))
        mode = evaluation.mode.x + hessian.compute_newton_step(evaluation.gradient)
        return OptimizeResult(mode, evaluation.value, hessian, hessian.is_negative_definite)
    return None


def _polish_optimum(
    marginal: MarginalObjective, evaluation: Evaluation, hessian: Hessian, scales: Ints
) -> OptimizeResult:
    """Take Newton steps from `evaluation` that are too short to change `hessian`.

    One is enough, unless an sd approaches 0, where its coordinate is -1 under `mle`.
    """
    for _ in range(_MAX_POLISHING_STEPS):
        step = hessian.compute_newton_step(evaluation.gradient)
        x, value = evaluation.mode.x + step, evaluation.value + evaluation.gradient @ step / 2
        is_near_bound = (np.abs(x[scales] + 1) < np.abs(step[scales])).any()
        if not (is_near_bound and (polished := marginal.evaluate(x))):
            break
        evaluation = polished
    return OptimizeResult(x, float(value), hessian, True)


def _run_newton(
    marginal: MarginalObjective, is_linear: Bools, tolerance: float
) -> tuple[Evaluation, Floats] | None:
    """Approach the maximum from the origin, and return it with the precision that the determinant
    adds there. Return None if the method does not suit `marginal`.

    The joint Hessian is cheap once the effects' block is factored, so each step uses the exact one.
    Only the determinant's Hessian is estimated, by symmetric rank-one updates.
    """
    outer = marginal.outer
    is_suited = marginal.chain_rule and 0 < len(outer) <= _MAX_NEWTON_COORDINATES
    current = marginal.evaluate(np.zeros(len(is_linear))) if is_suited else None
    if current is None:
        return None
    is_nonlinear, radius = ~is_linear[outer], MAX_NONLINEAR_STEP / 2
    correction = np.diag(np.where(is_nonlinear, _INITIAL_CORRECTION, 0.0))
    joint_precision, extend_step = marginal.compute_profile(current.mode)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        gradient = current.gradient[outer]
        step = _solve_trust_region(joint_precision + correction, gradient, is_nonlinear, radius)
        if not gradient @ step > tolerance:
            break
        trial = marginal.evaluate(current.mode.x + extend_step(step))
        if trial:
            change = (current.determinant_gradient - trial.determinant_gradient)[outer]
            residual = change - correction @ step
            if abs(residual @ step) > 0.01 * (np.abs(residual) @ np.abs(step)):
                correction += np.outer(residual, residual) / (residual @ step)
        if trial and trial.value > current.value:
            current, radius = trial, min(2 * radius, MAX_NONLINEAR_STEP)
            if gradient @ step > _MIN_REFRESH_DECREMENT:
                joint_precision, extend_step = marginal.compute_profile(current.mode)
        else:
            radius = np.abs(step[is_nonlinear]).max(initial=0) / 3
    return current, correction


def _solve_trust_region(
    precision: Floats, gradient: Floats, is_bounded: Bools, radius: float
) -> Floats:
    """Return the Newton step, damped until no `is_bounded` coordinate moves beyond `radius`.

    Return zeros if no damping of those coordinates makes `precision` positive definite.
    """
    for damping in _DAMPING_VALUES:
        step, failure = lapack.dposv(precision + damping * np.diag(is_bounded), gradient)[1:]
        if not failure and np.abs(step[is_bounded]).max(initial=0) <= radius:
            return np.asarray(step)
    return np.zeros(len(gradient))
