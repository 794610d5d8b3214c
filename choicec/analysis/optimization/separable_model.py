"""An integer program that approximates a `Problem` as if the effects of its prices added up."""

import numpy as np
from scipy import sparse

from choicec.analysis.optimization.problem import Problem, compute_penalized_scores
from choicec.analysis.optimization.rules import FEASIBILITY_TOLERANCE
from choicec.compiler.arrays import Bools, Floats

_CONTINUOUS_STEPS = np.outer([-1, 1], [0, 0.005, 0.015, 0.04, 0.1, 0.25, 1]).ravel()
"""As fractions of the distance between a variable's bounds."""


def list_levels(problem: Problem, centre: Floats, width: int) -> list[Floats]:
    """Return each variable's grid within `width` steps of `centre`, or else some of its values."""
    variables, levels = problem.variables, []
    for index, (x, lower, upper) in enumerate(
        zip(centre, variables.lower, variables.upper, strict=True)
    ):
        if (grid := variables.grids.get(index)) is None:
            levels.append(np.unique(np.clip(x + _CONTINUOUS_STEPS * (upper - lower), lower, upper)))
        else:
            below, above = np.searchsorted(grid, [x - 1e-9, x + 1e-9])
            levels.append(grid[max(below - width, 0) : above + width])
    return levels


class SeparableModel:
    """Chooses one level for each variable, or a mixture of levels if it has no grid.

    Each level's effects are measured with the others at `centre`, so linear rules are exact.
    """

    def __init__(self, problem: Problem, centre: Floats, width: int) -> None:
        levels = list_levels(problem, centre, width)
        owner = np.repeat(np.arange(len(levels)), list(map(len, levels)))
        self._values, choices = np.concatenate(levels), np.arange(len(owner))
        points = np.tile(centre, (len(owner), 1))
        points[choices, owner] = self._values
        table = problem.evaluate(np.vstack([centre, points]))
        self.best_move = points[compute_penalized_scores(table[1:]).argmax()]
        """The best point that differs from `centre` in one variable."""
        effects, self._margins = np.nan_to_num(table[1:] - table[0]), table[0, 1:]
        self._gains, effects = effects[:, 0], np.where(np.abs(effects) < 1e-9, 0.0, effects)[:, 1:]
        worst = np.minimum.reduceat(effects, np.searchsorted(owner, np.arange(len(levels))))
        self._can_bind = self._margins + worst.sum(axis=0) < 0
        self.is_blocking: Bools = (
            self._margins + effects[self._gains > 0] < -FEASIBILITY_TOLERANCE
        ).any(axis=0)
        """By rule, whether it forbids a move that gains."""
        self._effects = sparse.csr_array(effects.T)
        self._membership = sparse.csr_array((np.ones(len(owner)), (owner, choices)))
        self._is_discrete = np.isin(owner, list(problem.variables.grids))
        self._is_move = self._is_discrete & (np.abs(self._values - centre[owner]) > 1e-9)

    def solve(
        self, is_active: Bools | bool = True, max_moves: float = np.inf
    ) -> tuple[Floats, int] | None:
        """Return the best point under the rules `is_active`, and how many grid prices it moves."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        constraints = [
            LinearConstraint(self._membership, 1, 1),
            LinearConstraint(1.0 * self._is_move, ub=max_moves),
        ]
        if len(rows := np.flatnonzero(self._can_bind & is_active)):
            minimum = -self._margins[rows] - FEASIBILITY_TOLERANCE / 2
            constraints.append(LinearConstraint(self._effects[rows], minimum))
        result = milp(
            -self._gains / (np.abs(self._gains).max() or 1.0),
            integrality=self._is_discrete,
            bounds=Bounds(0, 1),
            constraints=constraints,
            options={"node_limit": 200, "mip_rel_gap": 1e-3},
        )
        if result.x is None:
            return None
        weights = np.where(self._is_discrete, result.x.round(), result.x)
        return self._membership @ (weights * self._values), int(weights[self._is_move].sum())
