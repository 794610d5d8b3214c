"""The pilot run that fits a Student-t to a posterior, or finds that none is close enough.

All points are in whitened coordinates, in which the Laplace approximation is a standard normal.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.inference.optimizer import run_lbfgs

MIN_ACCEPTANCE_RATE = 0.55
"""Below this, NUTS gives about as many effective draws for each evaluation."""
_MIN_GRADIENT_PAIRS = 32
_PILOT_DRAWS = 128
_DEGREES_OF_FREEDOM = (200.0, 50.0, 15.0)
_PROBE_DISTANCES = (4.0, 6.0, 12.0, 32.0)
"""In posterior sds."""
_CLIMBS_PER_DISTANCE = 2
_NEGLIGIBLE_LOG_DENSITY = -12.0
"""Relative to the centre. A normal density falls this far at 4.9 sds."""
_MAX_LOG_WEIGHT = float(np.log(20))
"""A chain stays at a point for about as many iterations as its relative importance weight."""
_MIN_MODE_DISTANCE = 3.0


class WhitenedDensity(Protocol):
    size: int

    def __call__(self, z: Floats, /) -> tuple[float, Floats]:
        """Return the log density and its gradient at `z`."""

    def compute_value(self, z: Floats, /) -> float:
        """Return the log density at `z`, or -inf where it is not finite."""


@dataclass(frozen=True)
class StudentProposal:
    """z = mean + factor y, where y has a standard multivariate Student-t distribution."""

    mean: Floats
    factor: Floats
    degrees_of_freedom: float

    def transform_points(self, y: Floats) -> Floats:
        return np.asarray(self.mean + y @ self.factor.T)

    def compute_log_density[T: (float, Floats)](self, squared_norm: T) -> T:
        """Return the unnormalised log density of a y with `squared_norm`."""
        exponent = -(self.degrees_of_freedom + len(self.mean)) / 2
        log_density: T = exponent * np.log1p(squared_norm / self.degrees_of_freedom)
        return log_density

    def sample_standard_points(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` draws of y."""
        precisions = rng.chisquare(self.degrees_of_freedom, (count, 1)) / self.degrees_of_freedom
        return np.asarray(rng.standard_normal((count, len(self.mean))) / np.sqrt(precisions))


def fit_proposal(density: WhitenedDensity, axes: Floats) -> tuple[StudentProposal, float] | None:
    """Return a proposal for `density` and its expected acceptance rate, or None if `density` is
    skewed, heavy-tailed or multimodal.

    Each row of `axes` is the gradient of one model coordinate with respect to z. The generator has
    a fixed seed, so that the result depends only on the model and the data.
    """
    rng = np.random.default_rng(0)
    moments = _fit_normal(density, rng)
    if moments is None:
        return None
    proposals = [StudentProposal(*moments, degrees) for degrees in _DEGREES_OF_FREEDOM]
    acceptance_rate = _estimate_acceptance_rate(density, proposals[0], rng)
    if acceptance_rate < MIN_ACCEPTANCE_RATE:
        return None
    probes = _TailProbes(density, proposals[0], axes, rng)
    proposal = next(filter(probes.are_covered_by, proposals), None)
    if proposal is None or probes.lead_to_second_mode():
        return None
    if proposal is not proposals[0]:
        acceptance_rate = _estimate_acceptance_rate(density, proposal, rng)
    return (proposal, acceptance_rate) if acceptance_rate >= MIN_ACCEPTANCE_RATE else None


def _fit_normal(density: WhitenedDensity, rng: np.random.Generator) -> tuple[Floats, Floats] | None:
    """Return the mean and covariance factor from a regression of the gradient on standard normal
    draws, or None if its slope is not negative definite.

    This is one Newton step of Gaussian variational inference. Antithetic pairs keep skewness out
    of the slope, so it needs far fewer draws than importance-weighted moments do.
    """
    noise = rng.standard_normal((max(_MIN_GRADIENT_PAIRS, 2 * density.size), density.size))
    points = np.vstack([noise, -noise])
    gradients = np.empty(points.shape)

    def fill_gradient(index: int) -> None:
        value, gradient = density(points[index])
        gradients[index] = gradient if np.isfinite(value) else np.nan

    run_parallel_tasks(fill_gradient, range(len(points)))
    if not np.isfinite(gradients).all():
        return None
    slope = np.linalg.solve(points.T @ points, points.T @ gradients)
    precisions, directions = np.linalg.eigh(-(slope + slope.T) / 2)
    if precisions[0] <= 0:
        return None
    factor = directions / np.sqrt(precisions) @ directions.T
    return factor @ factor @ gradients.mean(axis=0), factor


def _compute_values(density: WhitenedDensity, points: Floats) -> Floats:
    values = np.empty(len(points))

    def fill_value(index: int) -> None:
        values[index] = density.compute_value(points[index])

    run_parallel_tasks(fill_value, range(len(points)))
    return values


def _estimate_acceptance_rate(
    density: WhitenedDensity, proposal: StudentProposal, rng: np.random.Generator
) -> float:
    """Return E min(w, w') / E w for importance weights w and w' of distinct draws of `proposal`,
    which is the stationary acceptance rate of independence Metropolis.
    """
    y = proposal.sample_standard_points(_PILOT_DRAWS, rng)
    log_weights = _compute_values(density, proposal.transform_points(y))
    log_weights -= proposal.compute_log_density((y**2).sum(axis=1))
    weights = np.exp(log_weights - log_weights.max())
    pair_minimums = np.minimum.outer(weights, weights)[np.triu_indices(len(weights), 1)]
    return float(np.nan_to_num(pair_minimums.mean() / weights.mean()))


class _TailProbes:
    """The density far along both directions of each axis, where pilot draws would never fall.

    The other coordinates of a probe are a random draw and not zero, since a multivariate
    Student-t's tail along one axis depends on them.
    """

    def __init__(
        self,
        density: WhitenedDensity,
        proposal: StudentProposal,
        axes: Floats,
        rng: np.random.Generator,
    ) -> None:
        directions = axes @ proposal.factor
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        bases: Floats = 2.0 * rng.integers(2, size=directions.shape) - 1
        bases = bases - directions * (bases * directions).sum(axis=1, keepdims=True)
        distances = np.array([0.0, *_PROBE_DISTANCES, *np.negative(_PROBE_DISTANCES)])
        y = bases + distances[:, None, None] * directions
        self._density, self._mean = density, proposal.mean
        self._distances, self._points = np.abs(distances), proposal.transform_points(y)
        self._squared_norms = (y**2).sum(axis=2)
        values = _compute_values(density, self._points.reshape(-1, density.size))
        self._values = values.reshape(self._squared_norms.shape)
        """By [distance, axis], as `_squared_norms` is. The first distance is 0."""

    def are_covered_by(self, proposal: StudentProposal) -> bool:
        """Return whether every probe has a negligible density or a moderate importance weight."""
        log_weights = self._values - proposal.compute_log_density(self._squared_norms)
        is_negligible = self._values - self._values[0] < _NEGLIGIBLE_LOG_DENSITY
        return bool((is_negligible | (log_weights - log_weights[0] < _MAX_LOG_WEIGHT)).all())

    def lead_to_second_mode(self) -> bool:
        """Return whether maximising from the highest distant probes ends far from the centre, at a
        density that is not negligible.
        """
        density = self._density
        min_value = density.compute_value(self._mean) + _NEGLIGIBLE_LOG_DENSITY
        for distance in _PROBE_DISTANCES[-2:]:
            is_selected = (self._distances[:, None] == distance) & np.isfinite(self._values)
            highest = np.argsort(-self._values[is_selected])[:_CLIMBS_PER_DISTANCE]
            for start in self._points[is_selected][highest]:
                is_linear = np.ones(density.size, bool)
                z, value, _ = run_lbfgs(density, start, lambda g: g, is_linear, 0.1, 30)
                if value > min_value and np.linalg.norm(z) > _MIN_MODE_DISTANCE:
                    return True
        return False
