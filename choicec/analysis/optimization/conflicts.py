"""Finds the rules of an `optimize` block that cannot hold together."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, islice

import numpy as np
from scipy import sparse

from choicec.analysis.optimization.problem import Problem
from choicec.analysis.optimization.rules import FEASIBILITY_TOLERANCE
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir.printing import format_expression

type Feasibility = Callable[[frozenset[int]], bool]
"""Whether some prices satisfy the rules with these indexes."""

_MAX_LINEAR_TESTS = 1000
_MAX_SUBSETS = 300
_MAX_LISTED_RULES = 12


def find_linear_conflict(problem: Problem) -> SpecError | None:
    """Return an error if the rules that are linear in the prices contradict each other."""
    indexes = problem.linear.indexes.tolist()
    for use_grids in (False, True)[: 1 + bool(problem.variables.grids)] if indexes else ():
        is_feasible = partial(_is_linear_feasible, problem, use_grids)
        if not is_feasible(frozenset(indexes)):
            return create_conflict_error(
                problem, indexes, is_feasible, use_grids, _MAX_LINEAR_TESTS
            )
    return None


def _is_linear_feasible(problem: Problem, use_grids: bool, subset: frozenset[int]) -> bool:
    from scipy.optimize import Bounds, LinearConstraint, milp

    variables, linear = problem.variables, problem.linear
    rows = np.isin(linear.indexes, list(subset))
    matrix, minimum = linear.matrix[rows], -linear.constants[rows] - FEASIBILITY_TOLERANCE / 2
    if not matrix.any():
        return bool((minimum <= 0).all())
    # Each variable is a mixture of its levels: its grid, with integer weights, or its bounds.
    grids = {x: grid for x, grid in variables.grids.items() if use_grids and matrix[:, x].any()}
    levels = [grids.get(x, [variables.lower[x], variables.upper[x]]) for x in range(len(variables))]
    owner, values = (
        np.repeat(np.arange(len(levels)), list(map(len, levels))),
        np.concatenate(levels),
    )
    membership = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
    by_level = sparse.csr_array(matrix) @ (membership * values)
    constraints = [LinearConstraint(membership, 1, 1), LinearConstraint(by_level, minimum)]
    result = milp(
        values * 0,
        integrality=np.isin(owner, list(grids)),
        bounds=Bounds(0, 1),
        constraints=constraints,
        options={"node_limit": 1000},
    )
    return bool(result.status != 2)


def create_conflict_error(
    problem: Problem,
    indexes: list[int],
    is_feasible: Feasibility,
    use_grids: bool,
    budget: int,
) -> SpecError:
    """Name a smallest infeasible subset of the infeasible rules `indexes`.

    No rule can be dropped from it, unless that takes over `budget` tests. Smaller subsets are all
    tried while they are few.
    """
    results: dict[frozenset[int], bool] = {}

    def may_be_feasible(subset: frozenset[int]) -> bool:
        if subset not in results and len(results) < budget:
            results[subset] = is_feasible(subset)
        return results.get(subset, True)

    conflict = _reduce_conflict(frozenset(), indexes, may_be_feasible)
    subsets = (x for size in range(1, len(conflict)) for x in combinations(indexes, size))
    smaller = (x for x in islice(subsets, _MAX_SUBSETS) if not may_be_feasible(frozenset(x)))
    conflict = list(next(smaller, conflict))
    conditions = [problem.rules.rules[index].condition for index in conflict]
    *others, last = dict.fromkeys(f"`{format_expression(x)}`" for x in conditions)
    if len(others) >= _MAX_LISTED_RULES:
        others, last = others[:_MAX_LISTED_RULES], f"{len(others) + 1 - _MAX_LISTED_RULES} more"
    subject = "prices" + " with these endings" * use_grids + " within the bounds"
    if problem.rules.space.assortment.names:
        subject = f"assortments and {subject}" if len(problem.variables) else "assortments"
    message = f"no {subject} satisfy " + (
        f"{', '.join(others)} and {last} together" if others else last
    )
    hint = (
        f"Loosen {'one of these constraints' if others else 'the constraint'}, or widen the bounds."
    )
    return create_error("infeasible", conditions[0], message, hint)


def _reduce_conflict(
    required: frozenset[int], rest: list[int], is_feasible: Feasibility
) -> list[int]:
    """Return an irreducible part of `rest` that is infeasible with `kept`, by bisection."""
    if required and not is_feasible(required):
        return []
    if len(rest) == 1:
        return rest
    first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    needed = _reduce_conflict(required.union(first), second, is_feasible)
    return _reduce_conflict(required.union(needed), first, is_feasible) + needed
