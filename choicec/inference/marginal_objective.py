"""A log density whose group effects are integrated out by Laplace's method, and its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.backends.tape.prior_logpdfs import HALF_LOG_TAU
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.inference.hessian import Hessian
from choicec.inference.hessian_sparsity import find_hessian_sparsity
from choicec.inference.optimizer import OptimizeResult, compute_difference_steps, maximize_objective

OUTER_STEP, FORWARD_STEP = 0.1, 0.003
"""Of central and of forward differences of the marginal gradient, in sds."""
_STEP = 0.02
_NEGLIGIBLE_SLOPE = 1e-7
_MAX_GRADIENT_EVALUATIONS = 60_000
_MODE_TOLERANCE, _CHAIN_RULE_MODE_TOLERANCE = 1e-14, 1e-9


@dataclass(frozen=True)
class Evaluation:
    """The marginal density at one value of the outer coordinates."""

    point: Floats
    mode: OptimizeResult
    """Of the effects, given those."""
    value: float
    gradient: Floats
    determinant_gradient: Floats
    """The part of `gradient` that comes from the determinant."""


class MarginalObjective:
    """The marginal log density as a function of the full vector, whose effect coordinates serve
    only as a warm start.
    """

    def __init__(self, density: LogPosterior, integrated: Ints, scales: Ints) -> None:
        self._program, self._is_linear = density.program, density.coordinates.is_linear
        self._integrated = integrated
        self._sparsity = find_hessian_sparsity(density, integrated, prefer_local=True)
        self.chain_rule = self._sparsity.chain_rule
        self.outer = np.setdiff1d(np.arange(density.coordinates.size), integrated)
        self._scales = np.flatnonzero(np.isin(self.outer, scales))
        directions = self._sparsity.direction_count
        is_too_costly = directions * len(self.outer) > _MAX_GRADIENT_EVALUATIONS
        if not self._sparsity.is_exact or (is_too_costly and not self.chain_rule):
            message = f"{len(integrated):,} entangled group effects are too many to integrate out"
            raise create_error("limit", None, message, "Use the `nuts` method, which samples them.")
        self._best: Evaluation | None = None

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        evaluation = self.evaluate(x)
        return (evaluation.value, evaluation.gradient) if evaluation else (-np.inf, 0 * x)

    def evaluate(self, x: Floats, is_probe: bool = False) -> Evaluation | None:
        """Return None where the density or its gradient is not finite.

        The best evaluation that is not `is_probe` is kept, as the warm start of later ones.
        """
        if best := self._find_cached(x):
            return best
        try:
            mode = self.find_conditional_mode(x)
        except SpecError:
            return None
        hessian, joint_gradient = mode.hessian, self._program(mode.x)[1]
        direct_gradient = -self._differentiate_log_determinant(mode, joint_gradient) / 2
        # The determinant also depends on the other coordinates through the effects' mode.
        total_gradient = direct_gradient + joint_gradient
        mode_shift = hessian.compute_newton_step(total_gradient)
        step_size = _STEP / 10 / np.sqrt(max(float(total_gradient @ mode_shift), 1e-18))
        gradient_change = (
            self._program(mode.x + step_size * mode_shift)[1]
            - self._program(mode.x - step_size * mode_shift)[1]
        )
        gradient = total_gradient + gradient_change / (2 * step_size)
        gradient[self._integrated] = 0
        if not (np.isfinite(gradient).all() and hessian.is_negative_definite):
            return None
        value = mode.value - hessian.log_determinant / 2 + len(self._integrated) * HALF_LOG_TAU
        value += float(joint_gradient @ mode_shift)  # To first order, the mode's remaining error.
        evaluation = Evaluation(x, mode, value, gradient, gradient - joint_gradient)
        if not is_probe and (self._best is None or value > self._best.value):
            self._best = evaluation
        return evaluation

    def find_conditional_mode(self, x: Floats) -> OptimizeResult:
        """Return the mode of the effects given the other coordinates of `x`, warm-started from
        the best point so far.
        """
        if best := self._find_cached(x):
            return best.mode
        if self.chain_rule and self.chain_rule.is_quadratic:
            return self._solve_quadratic(x)
        start, initial_hessian = x, None
        if self._best:
            best_mode = self._best.mode
            unshifted_start, initial_hessian = x.copy(), best_mode.hessian
            unshifted_start[self._integrated] = best_mode.x[self._integrated]
            shifted_start = best_mode.x + (x - self._best.point)
            start = max(unshifted_start, shifted_start, x, key=lambda p: self._program(p)[0])
        tolerance = _CHAIN_RULE_MODE_TOLERANCE if self.chain_rule else _MODE_TOLERANCE
        return maximize_objective(
            self._program, start, self._sparsity, self._is_linear, tolerance, initial_hessian, 1e-3
        )

    def compute_profile(self, mode: OptimizeResult) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Return the outer coordinates' precision without the determinant's part, and a map from
        their step to the full step, in which the effects follow their mode.
        """
        precision = np.empty((len(self.outer),) * 2)

        def store_precision(schur_complement: Floats) -> Floats:
            precision[:] = schur_complement
            return np.eye(len(precision))

        hessian = self.compute_joint_hessian(mode, store_precision, central=False)
        axes = hessian.compute_shared_axes()
        return precision, lambda step: step @ axes

    def compute_joint_hessian(
        self,
        mode: OptimizeResult,
        outer_precision: Callable[[Floats], Floats],
        central: bool = True,
    ) -> Hessian:
        sparsity = self._sparsity.prepend_shared(self.outer)
        steps = compute_difference_steps(len(mode.x), mode.hessian, 1e-4 if central else 1e-6)
        return Hessian(
            self._program, mode.x, sparsity, steps, central, len(self.outer), outer_precision
        )

    def approximate_hessian(
        self, x: Floats, _: Hessian | None, central: bool, step_length: float = OUTER_STEP
    ) -> Hessian:
        """Return the joint Hessian at `x`, with differences of the marginal gradient, in steps of
        `step_length` sds, for the scales.
        """

        def update_scale_precision(precision: Floats) -> Floats:
            for column in self._scales:
                length = step_length / np.sqrt(max(abs(precision[column, column]), 1.0))
                step = length * (np.arange(len(x)) == self.outer[column])
                change = self._compute_gradient_change(x, step, central)
                precision[column] = precision[:, column] = change[self.outer] / length
            return precision

        return self.compute_joint_hessian(self.find_conditional_mode(x), update_scale_precision)

    def estimate_hessian_error(self, optimum: OptimizeResult, central: bool = True) -> float:
        """Return the largest error in the gradient change that the Hessian of `optimum` predicts
        along a random direction.
        """
        count, z = len(self.outer), np.zeros(optimum.hessian.dimension)
        if self.chain_rule and self.chain_rule.is_quadratic and self._best:
            # The Hessian is exact if the determinant depends on nothing but the scales.
            others = np.delete(self.outer, self._scales)
            slopes = self._best.determinant_gradient[others]
            if (slopes**2 < _NEGLIGIBLE_SLOPE**2 * optimum.hessian.diagonal[others]).all():
                return 0.0
        z[:count] = np.random.default_rng(0).choice([-1, 1], count)
        length = (OUTER_STEP if central else FORWARD_STEP) / np.sqrt(count)
        step = length * optimum.hessian.unwhiten_draws(z[None])[0]
        change = self._compute_gradient_change(optimum.x, step, central)
        return float(np.abs(optimum.hessian.whiten_gradient(change) / length - z)[:count].max())

    def _find_cached(self, x: Floats) -> Evaluation | None:
        best = self._best
        return best if best and np.array_equal(x[self.outer], best.mode.x[self.outer]) else None

    def _solve_quadratic(self, x: Floats) -> OptimizeResult:
        """Return the conditional mode from one Newton step."""
        hessian = Hessian(self._program, x, self._sparsity, np.empty(0))
        value, gradient = self._program(x)
        step = hessian.compute_newton_step(gradient)
        return OptimizeResult(x + step, value + float(gradient @ step) / 2, hessian, True)

    def _compute_gradient_change(self, x: Floats, step: Floats, central: bool) -> Floats:
        """Return minus the marginal Hessian at `x` times `step`."""

        def compute_gradient(point: Floats) -> Floats:
            evaluation = self.evaluate(point, is_probe=True)
            return evaluation.gradient if evaluation else np.zeros(len(x))

        return (compute_gradient(x - central * step) - compute_gradient(x + step)) / (1 + central)

    def _differentiate_log_determinant(self, mode: OptimizeResult, gradient: Floats) -> Floats:
        """Return the gradient of the log determinant at `mode`, where the joint has `gradient`."""
        if self.chain_rule:
            return self.chain_rule.differentiate_log_determinant(mode.x, mode.hessian.local_factor)
        # It is minus the third derivatives, summed along whitened axes.
        total = np.zeros(len(gradient))
        for axis in mode.hessian.compute_axes() * _STEP:
            total += 2 * gradient - self._program(mode.x + axis)[1]
            total -= self._program(mode.x - axis)[1]
        return total / _STEP**2
