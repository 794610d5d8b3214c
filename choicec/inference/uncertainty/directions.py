"""The directions in which a fit's covariance is compared with a sandwich covariance.

The targets are the common parameters, and the slopes of groupings with few levels. Each of their
directions also moves the other group effects and fixed levels as the posterior's regression on
the targets does, and holds variances fixed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.parameters.graph import RandomVariable
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.inference.hessian_sparsity import get_random_effect_coordinates, get_scale_coordinates
from choicec.inference.optimizer import run_lbfgs
from choicec.inference.preconditioning import Preconditioner

_MAX_TARGET_COUNT = 300
_MIN_TARGET_BUDGET = 32
_MAX_SCORE_CELLS = 16_000_000
MAX_LEVEL_COUNT = 24
"""A term with more intercepts than this is a set of nuisance levels: only its mean is a target."""
PROBE_COUNT = 10
_STEP = 1e-5
_MAX_COORDINATE_STEP = 1e-3

Solver = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Directions:
    centre: Floats
    """The mode, given the variances."""
    targets: Floats
    """[target, coordinate]: each selects one coordinate, or averages those of a large term."""
    basis: Floats
    """[direction, coordinate]: orthonormal under the posterior's precision."""
    probes: Floats
    """[probe, coordinate]: draws of the posterior, given the targets and the variances."""
    is_held: Bools
    """By coordinate, whether it is a variance, a correlation or another scale."""
    variables: list[RandomVariable]
    """The common random variables whose every member is a target."""
    terms: Ints
    """By target, the number of its term. Intercepts and factors come last, and are one term."""
    slope_count: int

    @property
    def factor(self) -> Floats:
        """The lower Cholesky factor of the targets' posterior covariance."""
        return np.tril(self.targets @ self.basis.T)

    def build_subspaces(self) -> list[Floats]:
        """Return orthonormal rows in the basis for each slope term, and for the levels given those.

        Unlike an intercept itself, these depend on no column's origin and on no reference level.
        """
        rows = self.factor
        rows[self.slope_count :, : self.slope_count] = 0
        return [np.linalg.qr(rows[self.terms == term].T)[0].T for term in np.unique(self.terms)]


def get_step_lengths(directions: Floats) -> Floats:
    """Return a finite-difference step for each row of `directions`, in standard deviations."""
    largest = np.abs(directions).max(axis=-1, initial=_MAX_COORDINATE_STEP)
    return np.asarray(np.minimum(_STEP, _MAX_COORDINATE_STEP / largest))


def build_directions(geometry: Preconditioner, unit_count: int) -> Directions | None:
    """Return None if no coordinate is a target, or the targets' covariance is singular."""
    density, size = geometry.density, len(geometry.x)
    is_held = np.zeros(size, dtype=bool)
    is_held[get_scale_coordinates(density.coordinates)] = True
    held_roles = ("dispersion",) if density.lowered.simulator else ("dispersion", "sd", "cor")
    for draw, index in density.coordinates.index.items():
        # A family's probability enters the mean, so it is widened as a coefficient is.
        is_held[index] = (is_held[index] | (draw.block.role in held_roles)) & (draw.block.upper > 1)
    level_blocks = _find_level_blocks(density)
    selected = _select_targets(density, level_blocks, is_held, unit_count)
    if not selected:
        return None
    members = [
        (d, index) for d, is_whole in selected for index in _split_members(density, d, is_whole)
    ]
    targets = np.zeros((len(members), size))
    for row, (_, index) in zip(targets, members, strict=True):
        row[index] = 1 / len(index)
    held_columns = _compute_covariance_rows(geometry.hessian.compute_newton_step, is_held)
    regression = np.linalg.solve(held_columns[:, is_held], held_columns)
    centre = geometry.x
    solve = _condition_solver(geometry.hessian.compute_newton_step, is_held, regression)
    rng = np.random.default_rng(0)
    probe_count = PROBE_COUNT * (len(targets) + is_held.sum() < size)
    probes = geometry.hessian.unwhiten_draws(
        rng.choice(np.array([-1.0, 1.0]), (probe_count, geometry.hessian.dimension))
    )
    if len(get_random_effect_coordinates(density.coordinates)):
        centre = run_lbfgs(
            density.program, centre, solve, density.coordinates.is_linear, 1e-8, 200
        )[0]
        solve = _refine_solver(density, centre, solve)
    columns = np.array([solve(target) for target in targets])
    covariance = (columns @ targets.T + targets @ columns.T) / 2
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return None
    basis = solve_triangular(factor, columns, lower=True, check_finite=False)
    probes -= probes[:, is_held] @ regression
    probes -= solve_triangular(factor, targets @ probes.T, lower=True, check_finite=False).T @ basis
    blocks = list(dict.fromkeys(draw.block for draw, _ in selected))
    return Directions(
        centre,
        targets,
        basis,
        probes,
        is_held,
        variables=[draw for draw, is_whole in selected if is_whole and draw.block.role != "effect"],
        terms=np.array(
            [len(blocks) if d.block in level_blocks else blocks.index(d.block) for d, _ in members]
        ),
        slope_count=sum(draw.block not in level_blocks for draw, _ in members),
    )


def _split_members(density: LogPosterior, variable: RandomVariable, is_whole: bool) -> Ints:
    """Return a row of coordinates for each target of `variable`."""
    index = density.coordinates.index[variable]
    return index[:, None] if is_whole else index[None]


def _find_level_blocks(density: LogPosterior) -> set[ParameterBlock]:
    """Return the blocks of intercepts and of factors."""
    total = density.design.predictors.total
    terms = [term for each in density.design.likelihoods for term in each.predictor.terms]
    terms += total.terms if total else []
    factors = {
        t.block for t in terms if t.block and all(piece.values is None for piece in t.pieces)
    }
    return factors | {
        d.block for d in density.coordinates.variables if d.block.role in ("intercept", "cutpoint")
    }


def _select_targets(
    density: LogPosterior, level_blocks: set[ParameterBlock], is_held: Bools, unit_count: int
) -> list[tuple[RandomVariable, bool]]:
    """Return the target variables, slopes first, and whether each member is a target of its own."""
    coordinates = density.coordinates
    budget = np.clip(_MAX_SCORE_CELLS // unit_count, _MIN_TARGET_BUDGET, _MAX_TARGET_COUNT)
    selected = []
    for draw in sorted(coordinates.variables, key=lambda d: (d.block in level_blocks, d.size)):
        if draw.block.role == "effect" or is_held[coordinates.index[draw]].any():
            continue
        is_nuisance = draw.block in level_blocks and len(draw.block.labels) > MAX_LEVEL_COUNT
        selected.append((draw, bool(draw.size <= max(budget, 1) and not is_nuisance)))
        budget -= draw.size * selected[-1][1]
    slope_effects = _find_slope_effect_blocks(density, level_blocks)
    for draw in coordinates.variables:
        is_free = not is_held[coordinates.index[draw]].any()
        if draw.block in slope_effects and is_free and draw.size <= budget:
            selected.append((draw, True))
            budget -= draw.size
    return sorted(selected, key=lambda pair: pair[0].block in level_blocks)


def _find_slope_effect_blocks(
    density: LogPosterior, level_blocks: set[ParameterBlock]
) -> set[ParameterBlock]:
    """Return the blocks of independent random slopes with at most `MAX_LEVEL_COUNT` members."""
    return {
        effect.block
        for grouping in density.design.predictors.groupings
        for effect in grouping.effects
        if grouping.time_series is None
        and not (effect.term.is_intercept or effect.term.block in level_blocks)
        and len(effect.block.labels) <= MAX_LEVEL_COUNT
    }


def _compute_covariance_rows(solve: Solver, row_mask: Bools) -> Floats:
    rows = [solve(np.eye(1, len(row_mask), i)[0]) for i in np.flatnonzero(row_mask)]
    return np.reshape(rows, (len(rows), len(row_mask)))


def _condition_solver(solve: Solver, is_held: Bools, regression: Floats) -> Solver:
    """Return the product with the covariance given the `is_held` coordinates.

    `regression` holds the slopes of all coordinates on those.
    """

    def solve_conditional(gradient: Floats) -> Floats:
        step = solve(np.where(is_held, 0.0, gradient))
        return np.where(is_held, 0.0, step - step[is_held] @ regression)

    return solve_conditional


def _refine_solver(density: LogPosterior, centre: Floats, precondition: Solver) -> Solver:
    """Return a solver for the Hessian at `centre`, which `precondition` only approximates.

    It is the conjugate gradient method, with the tolerance in the preconditioner's norm. SciPy's
    has a Euclidean tolerance, which depends on the coordinates' scales.
    """
    gradient = density.program(centre)[1]

    def solve(right_side: Floats) -> Floats:
        solution, residual = np.zeros(len(centre)), right_side
        direction = precondition(residual)
        norm = initial_norm = residual @ direction
        for _ in range(300):
            step = get_step_lengths(direction / np.sqrt(norm)) / np.sqrt(norm)
            product = (gradient - density.program(centre + step * direction)[1]) / step
            if not (curvature := direction @ product) > 0:
                return solution if solution.any() else direction
            solution, residual = (
                solution + norm / curvature * direction,
                residual - norm / curvature * product,
            )
            preconditioned, previous_norm = precondition(residual), norm
            if (norm := residual @ preconditioned) < 1e-7 * initial_norm:
                break
            direction = preconditioned + norm / previous_norm * direction
        return solution

    return solve
