"""What each rule of an `optimize` block costs: the objective that dropping it would gain."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from choicec.analysis.optimization.problem import Problem
from choicec.analysis.optimization.separable_model import SeparableModel
from choicec.compiler.arrays import Bools, Floats
from choicec.dsl.ir.printing import format_expression

_WIDTH = 3
_TOLERANCE = 1e-9


def tabulate_rules(
    scan: Problem,
    approximate: Problem,
    exact: Problem,
    x: Floats,
    search: Callable[[Bools], float],
    budget: int,
) -> pd.DataFrame:
    """Return each rule's slack, shadow price and cost at the optimum `x` of `exact`.

    `search` maps the active rules to the best objective. If over `budget` rules may bind, their
    costs are estimated from one separable model instead.
    """
    rules, space = exact.rules.rules, exact.rules.space
    slack, shadow_prices, costs = np.zeros((3, len(rules)))
    if rules:
        scales = np.ones(len(rules))
        scales[exact.linear.indexes] = exact.linear.scales
        objective, *margins = exact.evaluate(x[None])[0]
        slack = np.maximum(margins, 0).round(7) / scales
        shadow_prices = approximate.correct(exact, x).solve_program(x)[1] * scales * exact.size
        # Among discrete choices, a rule can bind with room to spare.
        may_bind = (shadow_prices > 0) | bool(space.variables.grids or space.assortment.names)
        others = np.array([[a.condition is not b.condition for a in rules] for b in rules])
        if may_bind.sum() <= budget or not len(x):
            costs[may_bind] = [search(is_active) - objective for is_active in others[may_bind]]
        else:
            costs = _estimate_gains(scan.correct(exact, x), x, others, shadow_prices > 0)
    is_binding = costs > _TOLERANCE
    table = pd.DataFrame(
        {
            "rule": pd.array([format_expression(rule.condition) for rule in rules], object),
            "binding": is_binding,
            "slack": slack,
            "shadow_price": np.where(is_binding, shadow_prices, 0.0),
            "cost": np.where(is_binding, costs * exact.size, 0.0),
        }
    )
    summary = {"binding": "any", "slack": "min", "shadow_price": "max", "cost": "max"}
    return table.groupby("rule", sort=False, as_index=False).agg(summary)


def _estimate_gains(model: Problem, x: Floats, others: Bools, has_multiplier: Bools) -> Floats:
    separable, gains = SeparableModel(model, x, _WIDTH), np.zeros(len(others))

    def compute_objective(is_active: Bools | bool) -> float:
        point, _ = separable.solve(is_active) or (x, 0)
        return float(model.evaluate(point[None])[0, 0])

    objective = compute_objective(True)
    for index in np.flatnonzero(separable.is_blocking | has_multiplier):
        gains[index] = compute_objective(others[index]) - objective
    return gains
