"""Minimises the GMM objective. Linear coordinates are concentrated out, and the others are
searched by a trust-region Gauss-Newton method.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares, lsq_linear

from choicec.compiler.arrays import Bools, Floats
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.inference.gmm.moment_system import MomentSystem

MIN_LAMBDA = 1e-3
_LAMBDA_START = 0.7
_SCALE_STARTS = (0.1, 0.5, 1.5)
"""In each parameter's `units`."""
_MIN_SQUARE = 1e-10
"""An even parameter's square is evaluated no nearer to 0, where its derivative is 0 / 0."""
_MAX_EVALUATIONS = 400
_MAX_REMAINING_STEP = 2e-3
"""In standard errors."""
_MIN_SINGULAR_VALUE = 1e-9


@dataclass(frozen=True)
class Minimum:
    """Vectors are by dense coordinate, or by row."""

    coordinates: Floats
    objective: float
    weighting: Floats
    """By [moment, row]. The objective is the sum of squares of `weighting @ errors`."""
    errors: Floats
    """Before absorption."""
    jacobian: Floats
    """Of minus `errors`."""
    bounds: tuple[Floats, Floats]
    is_on_bound: Bools


class _Search:
    """A point holds each searched coordinate in its own unit, and squared if it is even."""

    def __init__(self, system: MomentSystem, weighting: Floats) -> None:
        self._system, self._weighting, design = system, weighting, system.design
        positions = system.positions[system.linear_count :]
        self._is_lambda = np.isin(positions, design.tree.lambdas if design.tree else [])
        self._units, self._is_even = np.ones(len(positions)), np.zeros(len(positions), dtype=bool)
        self._is_scale = self._is_even.copy()
        is_bounded = self._is_lambda & bool(design.tree and not design.tree.unbounded)
        self._lower = np.where(self._is_lambda, MIN_LAMBDA, -np.inf)
        self._upper = np.where(is_bounded, 1.0, np.inf)
        if system.equation.nonlinear:
            nonlinear_parameters = system.equation.nonlinear.parameters
            _, index, source = np.intersect1d(
                positions, nonlinear_parameters.positions, return_indices=True
            )
            self._units[index], self._is_scale[index] = (
                nonlinear_parameters.units[source],
                nonlinear_parameters.is_scale[source],
            )
            self._is_even[index] = nonlinear_parameters.is_even[source]
            self._lower[index[nonlinear_parameters.is_nonnegative[source]]] = 0.0
        self._linear_moments = weighting @ system.columns[:, : system.linear_count]
        self._norms = np.maximum(np.linalg.norm(self._linear_moments, axis=0), 1e-300)
        self._basis = np.linalg.qr(self._linear_moments / self._norms)[0]
        self._evaluate = lru_cache(maxsize=1)(self._evaluate_point)

    def list_starts(self) -> list[Floats]:
        scales = _SCALE_STARTS if self._is_scale.any() else _SCALE_STARTS[:1]
        base = _LAMBDA_START * self._is_lambda
        return [base + self._is_scale * scale ** (1 + self._is_even) for scale in scales]

    def convert_to_point(self, coordinates: Floats) -> Floats:
        searched = coordinates[self._system.linear_count :]
        return np.asarray((searched / self._units) ** (1 + self._is_even))

    def _convert_to_coordinates(self, point: Floats) -> Floats:
        searched = self._units * np.where(self._is_even, np.sqrt(np.abs(point)), point)
        return np.append(np.zeros(self._system.linear_count), searched)

    def _evaluate_point(self, values: tuple[float, ...]) -> tuple[Floats, Floats]:
        """Return the concentrated moments and their Jacobian; infinite if undefined."""
        point = np.where(self._is_even, np.maximum(values, _MIN_SQUARE), values)
        result = self._system.compute_errors(self._convert_to_coordinates(point))
        if result is None:
            return np.full(len(self._weighting), np.inf), np.empty(0)
        slopes = self._units / np.where(self._is_even, 2 * np.sqrt(np.abs(point)), 1.0)
        jacobian = -result[1][:, self._system.linear_count :] * slopes
        moments = self._weighting @ np.column_stack([result[0], jacobian])
        moments -= self._basis @ (self._basis.T @ moments)
        return moments[:, 0], moments[:, 1:]

    def minimize(self, start: Floats) -> Minimum | None:
        """Return the local minimum that `start` leads to, or None if the search fails."""
        if not len(start):
            return self._complete_point(start, np.zeros(0, dtype=bool))
        if not np.isfinite(self._evaluate(tuple(start))[0]).all():
            return None
        point = least_squares(
            lambda x: self._evaluate(tuple(x))[0],
            start,
            lambda x: self._evaluate(tuple(x))[1],
            (self._lower, self._upper),
            ftol=1e-12,
            xtol=1e-10,
            gtol=1e-12,
            max_nfev=_MAX_EVALUATIONS,
        ).x
        moments, jacobian = self._evaluate(tuple(point))
        step = lsq_linear(jacobian, -moments, (self._lower - point, self._upper - point), "bvls")
        bounds = np.where(step.active_mask < 0, self._lower, self._upper)
        is_on_bound = step.active_mask != 0
        minimum = self._complete_point(np.where(is_on_bound, bounds, point), is_on_bound)
        if minimum is None:
            return None
        residuals = self._system.absorbed.solve(minimum.errors[:, None])[1]
        moment_sd = np.sqrt(np.mean((self._weighting * residuals.T) ** 2) * len(residuals))
        is_converged = np.linalg.norm(jacobian @ step.x) <= _MAX_REMAINING_STEP * moment_sd
        return minimum if is_converged else None

    def _complete_point(self, point: Floats, is_on_bound: Bools) -> Minimum | None:
        coordinates, count = self._convert_to_coordinates(point), self._system.linear_count
        result = self._system.compute_errors(coordinates)
        if result is None:
            return None
        errors, jacobian = result
        scaled = np.linalg.lstsq(self._linear_moments / self._norms, self._weighting @ errors)[0]
        coordinates[:count] = scaled / self._norms
        errors = errors - jacobian[:, :count] @ coordinates[:count]
        unbounded = np.full(count, np.inf)
        return Minimum(
            coordinates=coordinates,
            objective=float(np.sum((self._weighting @ errors) ** 2)),
            weighting=self._weighting,
            errors=errors,
            jacobian=jacobian,
            bounds=(np.append(-unbounded, self._lower), np.append(unbounded, self._upper)),
            is_on_bound=np.append(np.zeros(count, dtype=bool), is_on_bound),
        )


def minimize_objective(
    system: MomentSystem, weighting: Floats, start: Floats | None = None
) -> Minimum:
    """Return the lowest converged minimum from the coordinates `start`, or from several defaults.

    Raises `SpecError` if none converges, or if the moments do not identify it.
    """
    search, spec = _Search(system, weighting), system.design.spec
    starts = search.list_starts() if start is None else [search.convert_to_point(start)]
    minima = [minimum for point in starts if (minimum := search.minimize(point))]
    if not minima:
        message = "the search for the minimum of the GMM objective did not converge"
        hint = "Remove or `fix` some consumer parameters, or add stronger instruments."
        raise create_error("unidentified", spec.equations[0], message, hint)
    minimum = min(minima, key=lambda candidate: candidate.objective)
    _validate_rank(system, minimum)
    is_collapsed = minimum.is_on_bound & (minimum.coordinates == MIN_LAMBDA)
    if is_collapsed.any():
        message = f"the GMM estimate of {format_list(system.get_names(is_collapsed))} is 0 or less"
        hint = "Add instruments for the within-nest shares, or `fix` it."
        raise create_error("unidentified", spec.find_first(st.Nests), message, hint)
    return minimum


def _validate_rank(system: MomentSystem, minimum: Minimum) -> None:
    is_free = ~minimum.is_on_bound
    jacobian = minimum.jacobian[:, is_free]
    norms = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
    _, values, vectors = np.linalg.svd(system.instruments.T @ jacobian / norms)
    if values.min(initial=1) < _MIN_SINGULAR_VALUE:
        is_free[is_free] = np.abs(vectors[-1]) > 0.01
        message = f"the instruments do not identify {format_list(system.get_names(is_free))}"
        node = system.design.spec.find_first(st.Instrument)
        raise create_error("bad-instrument", node, message, "Add instruments, or remove a term.")
