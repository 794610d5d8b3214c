"""Which of share, units, revenue and profit are defined for a model's outcome."""

import numpy as np

from choicec.analysis.dependencies import find_demand_inputs, find_inputs, find_role_inputs
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.compiler.data.table import normalize_name
from choicec.compiler.design import Design
from choicec.compiler.predictors.price_terms import (
    get_role_column,
    is_money_name,
    is_transformed_name,
    is_units_name,
)
from choicec.dsl.checks.planning import get_volume_role, remove_factor
from choicec.dsl.diagnostics import SpecError, create_error, format_list
from choicec.dsl.ir.expressions import Expression, Name
from choicec.dsl.ir.nodes import Node

_MIN_PROXY_CORRELATION = 0.999


def get_outcome_name(design: Design) -> str:
    """Return the name of the quantity that `design` predicts."""
    return design.build_response_model().transform.name


def has_units_outcome(design: Design) -> bool:
    """Return whether the outcome counts units, according to `roles` or else to its name."""
    spec, outcome = design.spec, get_outcome_name(design)
    role = get_role_column(spec, "units")
    if spec.kind == "choice" or (role and normalize_name(role) == normalize_name(outcome)):
        return True
    return not is_money_name(outcome) if spec.layout else not role and is_units_name(outcome)


def get_units_label(design: Design) -> str:
    """Return the label of the summed outcome: `units`, unless it is known to be something else."""
    outcome = get_outcome_name(design)
    is_score = design.build_response_model().is_score
    is_other = is_score or is_money_name(outcome) or is_transformed_name(outcome)
    return outcome if is_other and not has_units_outcome(design) else "units"


def find_price_proxies(design: Design) -> set[str]:
    """Return the predictor columns, such as `log_price`, that duplicate an unread price column."""
    spec, scope, price = design.spec, design.scope, get_role_column(design.spec, "price")
    demand_inputs = find_demand_inputs(spec)
    if not (price and scope.has_variable(price)) or normalize_name(price) in demand_inputs:
        return set()
    if find_role_inputs(spec, "price") & demand_inputs:
        return set()
    prices, proxies = scope.evaluate_numbers(Name(name=price)), set()
    for name in spec.column_names:
        if normalize_name(name) not in demand_inputs or not scope.rows.has_column(name):
            continue
        values = scope.evaluate_expression(Name(name=name))
        if not isinstance(values, np.ndarray):
            continue
        row_mask = np.isfinite(values) & (prices > 0)
        if row_mask.sum() < 2:
            continue
        with np.errstate(all="ignore"):
            series = [values[row_mask], prices[row_mask], np.log(prices[row_mask])]
            if np.abs(np.corrcoef(series)[0, 1:]).max() > _MIN_PROXY_CORRELATION:
                proxies |= find_inputs(spec, [Name(name=name)])
    return proxies


def list_quantities(data: ScenarioData) -> list[str]:
    """Return the quantities of the scenario table for `data`, in the table's order."""
    quantities = ["share"] if data.spec.layout else []
    if data.base.volumes is None:
        return quantities
    quantities.append("units")
    if get_volume_role(data.spec) and all(map(data.scope.has_variable, _list_size_columns(data))):
        quantities.append("volume")
    if data.get_role_column("price") and _find_revenue_error(data, None) is None:
        quantities += (
            ["revenue", "profit"] if data.get_role_column("cost") or data.pricing else ["revenue"]
        )
    return quantities


def compute_unit_volumes(data: ScenarioData, node: Node | None) -> Floats:
    """Return the `volume` of one unit in each row of `data.index`; NaN for an unsized product."""
    size, required_rows = _get_size_expression(data, node), data.row_mask & data.inside
    sizes = data.scope.require_numbers(
        size, required_rows & (data.selection.availability != 0) & (data.origins >= 0)
    )
    return np.where(data.inside, sizes, 0.0)[data.index]


def _list_size_columns(data: ScenarioData) -> list[str]:
    return data.spec.find_source_columns(_get_size_expression(data, None))


def _get_size_expression(data: ScenarioData, node: Node | None) -> Expression:
    """Return the `volume` role without its factor of units, or raise at `node`."""
    role, outcome = get_volume_role(data.spec), get_outcome_name(data.fitted)
    hint = f"Write `roles {{ volume: {outcome} * size }}`, with your column of pack sizes."
    if role is None:
        raise create_error("unknown-column", node, "the spec has no `volume` role", hint)
    if (size := remove_factor(data.spec, role, outcome)) is None:
        message = f"the `volume` role must be `{outcome}` times a size"
        raise create_error("bad-option", role, message, hint)
    return size


def describe_omitted_revenue(data: ScenarioData) -> list[str]:
    """Return a note that says why the table for `data` lacks revenue, if it has a price."""
    failure = _find_revenue_error(data, None) if data.get_role_column("price") else None
    diagnostics = failure.diagnostics if failure else []
    return [f"{x.message[0].upper()}{x.message[1:]}. {x.hint}" for x in diagnostics]


def validate_quantity(data: ScenarioData, quantity: str, node: Node | None) -> None:
    """Raise at `node` if `quantity` is revenue or profit, and is undefined in `data`."""
    if quantity in ("revenue", "profit") and (failure := _find_revenue_error(data, node)):
        raise failure


def _find_revenue_error(data: ScenarioData, node: Node | None) -> SpecError | None:
    if not has_units_outcome(data.fitted):
        outcome = get_outcome_name(data.fitted)
        message = f"revenue and profit need an outcome in units, and the outcome is `{outcome}`"
        hint = (
            f"If it counts units sold, add `roles {{ units: {outcome} }}`. "
            "Otherwise model the column of units, with any transform written in the formula."
        )
        return create_error("bad-outcome", node, message, hint)
    if not data.assigned or find_role_inputs(data.spec, "price") & data.assigned.keys():
        return None
    if proxies := sorted(find_price_proxies(data.fitted) & data.assigned.keys()):
        price = get_role_column(data.spec, "price")
        message = (
            f"revenue and profit need `{price}` to change together with {format_list(proxies)}"
        )
        return create_error("bad-scenario", node, message, f"Derive it from `{price}` with `let`.")
    return None
