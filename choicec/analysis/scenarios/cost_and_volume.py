"""Cost and market size in a scenario: they follow edits of their inputs, but not of the price."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.analysis.dependencies import find_inputs, find_price_inputs
from choicec.compiler.arrays import Bools, Floats
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.expressions import Expression, Name

if TYPE_CHECKING:
    from choicec.analysis.scenarios.scenario_data import ScenarioData


def find_assigned_rows(data: ScenarioData, expression: Expression) -> Bools:
    """Return the rows in which the scenario assigns a non-price input of `expression`."""
    spec, row_mask = data.spec, np.zeros(len(data.rows), dtype=bool)
    inputs = find_inputs(spec, [expression], excluded=find_price_inputs(spec, expression))
    for name in inputs & data.assigned.keys():
        row_mask |= data.assigned[name]
    return row_mask


def compute_scenario_costs(data: ScenarioData, cost: Expression, required_rows: Bools) -> Floats:
    """Return `cost` by row of the scenario's `data`.

    It must be finite in `required_rows`.

    Rows with an assigned input use the edited data. The others use the baseline's prices.
    """
    baseline, origins = data.base, data.origins
    price_inputs, edited = find_price_inputs(data.spec, cost), find_assigned_rows(data, cost)
    if edited.any():  # Through `lag` or `market_mean`, the edit may reach other rows.
        costs = data.scope.pin_to_baseline(price_inputs).evaluate_numbers(cost)
    else:
        costs = np.append(baseline.scope.evaluate_numbers(cost), np.nan)[origins]
    edited |= ~np.isfinite(costs)
    if price_inputs and (price := baseline.get_role_column("price")):
        # An unavailable row may have 0 as a placeholder for its price.
        is_placeholder = (baseline.scope.evaluate_numbers(price) == 0) & (
            baseline.selection.availability == 0
        )
        edited |= is_placeholder[origins]
    if (edited & required_rows).any():
        costs = np.where(edited, data.scope.evaluate_numbers(cost), costs)
        # A product from a `market` table without a cost column has no profit.
        data.scope.validate_rows(cost, np.isfinite(costs), required_rows & (origins >= 0))
    return np.where(required_rows, costs, 0.0)


def compute_market_totals(data: ScenarioData, outcome: Name) -> Floats | None:
    """Return the sum of `outcome` by case: NaN where it is missing, or None if it always is.

    In new data, the units of unavailable rows count too, as they do when a scenario removes them.
    """
    rows, units = data.rows, data.scope.evaluate_numbers(outcome)
    index = data.index if data.is_fitting_data else np.flatnonzero(data.row_mask)
    if np.isnan(units[data.index]).all():
        return None
    index = index[~np.isnan(units[index])]
    totals = np.bincount(rows.case[index], units[index], rows.case_count).astype(float)
    totals[np.setdiff1d(rows.case[data.index], rows.case[index])] = np.nan
    return totals


def require_market_totals(data: ScenarioData) -> None:
    """Raise if `data` has the total units of some markets and not of others."""
    if data.volumes is None or not np.isnan(data.volumes).any():
        return
    unknown_rows = data.index[np.isnan(data.volumes[data.rows.case[data.index]])]
    if len(unknown_rows):
        message = (
            f"the sales are missing for whole markets: {data.rows.describe_rows(unknown_rows)}"
        )
        hint = "Give those markets their units, or drop the column to get shares alone."
        raise create_error("missing-value", None, message, hint)
