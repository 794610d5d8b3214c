"""Stretches draws about their centre, in unconstrained coordinates: an open-faced sandwich."""

from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Floats, split_draws, split_rows
from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.expressions.symbolic import lookup_parameters
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.mle_laplace import build_wald_table
from choicec.inference.results import Method, Run
from choicec.inference.uncertainty.bounded_coordinates import BoundedCoordinates
from choicec.inference.uncertainty.directions import Directions
from choicec.inference.uncertainty.levels import TargetDraws, limit_fixed_levels, widen_effects

_MAX_INVERSION_STEPS = 60


@dataclass(frozen=True)
class Stretch:
    directions: Directions
    covariance: Floats
    """Of the targets after widening, in the directions' basis."""
    shift: Floats
    """Of their centre, likewise."""
    nuisance: float
    """The factor for what the targets do not explain of the group effects and fixed levels."""
    slopes: Floats
    """[direction, reported parameter]."""

    def apply(self, run: Run, method: Method, interval: float) -> Run:
        """Return `run` with widened draws and their table. R-hat and ESS stay the sampler's.

        `run.points` is overwritten, since a copy would be as large as the draws.
        """
        density, shape = run.preconditioner.density, (*run.draws.shape[:2], -1)
        design, original = density.design, run.draws.reshape(-1, run.draws.shape[2])
        points = _recover_points(run, self.directions) if run.points is None else run.points
        targets = self._stretch_points(density, points)
        is_effect = np.array(
            [b.role == "effect" for b in design.parameters.blocks for _ in b.labels]
        )
        draws, common = (
            np.empty_like(original),
            lookup_parameters(design.parameters.reported[~is_effect]),
        )
        for chunk in split_draws(*points.shape):
            draws[chunk, ~is_effect] = PointEvaluator(density.coordinates, points[chunk])(common)
        widen_effects(design, targets, self.nuisance, original, draws)
        if self.nuisance > 1:
            limit_fixed_levels(design, original, draws)
        auxiliaries = {
            n: x.reshape(shape) for n, x in density.compute_auxiliaries(points, draws).items()
        }
        run = replace(run, draws=draws.reshape(shape), auxiliaries=auxiliaries, points=None)
        if method == "mle":
            sd = self._stretch_errors(density, run.table["sd"])
            if self.nuisance > 1:
                sd[is_effect] = draws[:, is_effect].std(axis=0)
            return replace(run, table=build_wald_table(run, run.table["estimate"], sd, interval))
        return replace(run, table=run.table | summarize_draws(run.draws, interval, chains=False))

    def _stretch_points(self, density: LogPosterior, points: Floats) -> TargetDraws:
        """Stretch `points` in place, except the group effects, and return the targets' offsets."""
        directions = self.directions
        is_moved = ~directions.is_held
        for variable, index in density.coordinates.index.items():
            is_moved[index] &= variable.block.role != "effect"
        bounds = BoundedCoordinates(density, directions)
        bounds.linearize(points)
        target_values = points @ directions.targets.T
        target_values -= target_values.mean(axis=0)
        offsets = points.compress(is_moved, axis=1)
        centre = offsets.mean(axis=0)
        offsets -= centre
        values, vectors = np.linalg.eigh(self.covariance)
        root = (vectors * np.sqrt(values)) @ vectors.T
        original = np.linalg.solve(directions.factor, target_values.T).T
        widened = original @ root + self.shift
        moves, basis = widened - self.nuisance * original, directions.basis[:, is_moved]
        for chunk in split_rows(len(points), len(centre)):
            points[chunk, is_moved] = centre + self.nuisance * offsets[chunk] + moves[chunk] @ basis
        widened += bounds.restore(points, self.covariance)
        return TargetDraws(original, widened, self.slopes)

    def _stretch_errors(self, density: LogPosterior, sd: Floats) -> Floats:
        blocks = density.design.parameters.blocks
        is_held = [
            b.role in ("dispersion", "sd", "cor") and b.upper > 1 for b in blocks for _ in b.labels
        ]
        unexplained = np.maximum(sd**2 - (self.slopes**2).sum(axis=0), 0)
        explained = (self.slopes * (self.covariance @ self.slopes)).sum(axis=0)
        return np.asarray(np.sqrt(explained + unexplained * np.where(is_held, 1, self.nuisance**2)))


def _recover_points(run: Run, directions: Directions) -> Floats:
    """Return the coordinates of draws that were sampled in others, or relabelled afterwards.

    Group effects that are not targets keep the mode's coordinates.

    Each random variable is monotone in its own coordinate, given the variables that it depends
    on, so Newton's method on the Jacobian's diagonal converges.
    """
    density, draws = run.preconditioner.density, run.draws.reshape(-1, run.draws.shape[2])
    coordinates, reported = density.coordinates, density.design.parameters.reported
    points = np.tile(run.preconditioner.x, (len(draws), 1))
    for _ in range(_MAX_INVERSION_STEPS):
        largest_step = 0.0
        for variable, index in coordinates.index.items():
            if variable.block.role == "effect" and not directions.targets[:, index].any():
                continue
            if variable.positions is None:
                expected = run.auxiliaries[variable.name].reshape(len(draws), -1)
            else:
                expected = draws[:, np.searchsorted(reported, variable.positions)]
            actual = np.array(PointEvaluator(coordinates, points)(variable))
            points[:, index] += 1e-6
            slope = (PointEvaluator(coordinates, points)(variable) - actual) / 1e-6
            limit = np.where(coordinates.is_linear[index], np.inf, 1.0)
            residual = (
                expected * (1 if variable.positions is None else variable.prior.sign) - actual
            )
            step = np.clip(np.nan_to_num(residual / slope), -limit, limit)
            points[:, index] += step - 1e-6
            largest_step = max(largest_step, float(np.abs(step).max()))
        if largest_step < 1e-6:
            break
    return points
