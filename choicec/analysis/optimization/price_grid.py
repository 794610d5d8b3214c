"""The search over the prices that `ends in` allows."""

from itertools import product
from math import prod

import numpy as np

from choicec.analysis.optimization.problem import Problem
from choicec.analysis.optimization.rules import FEASIBILITY_TOLERANCE
from choicec.analysis.optimization.separable_model import SeparableModel, list_levels
from choicec.compiler.arrays import Floats

WORK_BUDGET = 100_000_000
"""For one enumeration, in the units of `TrialSums.cost`."""
_MAX_LISTED_POINTS = 300_000
_MAX_ROUNDS = 6
_FINALIST_COUNT = 3
_WINDOWS = (2, 5, 60)


def search_grid(fast: Problem, exact: Problem, start: Floats) -> tuple[Floats, bool]:
    """Return the best grid point found from the continuous optimum `start`, and whether every
    point was compared. `fast` proposes points, and `exact` decides between them.
    """
    grids, best, best_score = fast.variables.grids, start, -np.inf
    is_discrete = np.isin(np.arange(len(start)), list(grids))
    model = fast.correct(exact, start)
    whole_grid = (
        _list_points(model, [grids[x] for x in sorted(grids)]) if is_discrete.all() else None
    )
    for _ in range(_MAX_ROUNDS):
        finalists = _propose_points(model, best) if whole_grid is None else _rank(model, whole_grid)
        previous = best
        for point in finalists:
            polished = fast.maximize_locally(point, exact, is_discrete)
            if (score := exact.compute_score(polished)) > best_score or best is start:
                best, best_score = polished, score
        if best is previous:
            break
        model = fast.correct(exact, best)
    return best, whole_grid is not None


def _rank(model: Problem, points: Floats) -> Floats:
    return points[np.argsort(-model.compute_scores(points), kind="stable")[:_FINALIST_COUNT]]


def _list_points(model: Problem, levels: list[Floats]) -> Floats | None:
    """Return the combinations of `levels` that the linear rules allow, unless they are too many."""
    if prod(map(len, levels)) > _MAX_LISTED_POINTS // len(levels):
        return None
    points = np.array(list(product(*levels)))
    margins = model.linear.compute_margins(points)[:, model.is_active[model.linear.indexes]]
    is_allowed = (margins >= -FEASIBILITY_TOLERANCE).all(axis=1)
    if is_allowed.sum() * model.sums.cost > WORK_BUDGET:
        return None
    return points[is_allowed] if is_allowed.any() else points[:1]


def _propose_points(model: Problem, centre: Floats) -> Floats:
    """Return the best of the integer programs' solutions, and of the grid points around it."""
    variables, proposals = model.variables, []
    for width in _WINDOWS:
        if proposals := _solve_separable_model(model, centre, width):
            break
    nearest = centre.copy()
    for index, grid in variables.grids.items():
        nearest[index] = grid[np.abs(grid - centre[index]).argmin()]
    points = _rank(model, np.unique([nearest, *proposals], axis=0))
    for width in (2, 1):
        levels = list_levels(model, points[0], width)
        levels = [
            x if index in variables.grids else points[0, [index]] for index, x in enumerate(levels)
        ]
        if (neighbours := _list_points(model, levels)) is not None:
            return _rank(model, np.unique(np.vstack([points, neighbours]), axis=0))
    return points


def _solve_separable_model(model: Problem, centre: Floats, width: int) -> list[Floats]:
    """Since prices interact, programs that limit the number of moves give further proposals."""
    separable, proposals, limit = SeparableModel(model, centre, width), [], np.inf
    while limit >= 1 and (solution := separable.solve(max_moves=limit)):
        proposals.append(solution[0])
        limit = solution[1] // 3
    grids = model.variables.grids.items()
    is_on_grid = all(np.isin(separable.best_move[x], grid) for x, grid in grids)
    return proposals + [separable.best_move] * (is_on_grid and bool(proposals))
