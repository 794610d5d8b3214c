"""Validation of scenario actions, `within` lines and elasticity columns against the model."""

from collections.abc import Collection
from contextlib import suppress

from choicec.analysis.dependencies import (
    expand_name,
    find_demand_inputs,
    find_inputs,
    find_role_inputs,
)
from choicec.analysis.scenarios.quantities import find_price_proxies, get_outcome_name
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools
from choicec.compiler.data import cell_parsers
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import Labels, find_label, parse_float
from choicec.compiler.predictors.price_terms import resolve_definition
from choicec.compiler.predictors.term_coding import is_factor
from choicec.dsl.diagnostics import SpecError, create_error, format_list, suggest_name
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression


def validate_target(
    data: ScenarioData, column: ex.Name, row_mask: Bools, actions: Collection[Node] = ()
) -> None:
    """Raise unless a change of `column` in `row_mask` reaches the model's answers.

    `actions` are the scenario's actions, which may read the column or assign a price proxy.
    """
    spec = data.spec
    data.scope.evaluate_expression(column)
    _validate_not_structural(data, column)
    names = {normalize_name(column.name)}
    if column.name not in spec.lets:
        names = set(map(normalize_name, data.find_table_columns(column, row_mask))) or names
    demand_inputs = find_demand_inputs(spec)
    if names & demand_inputs or not (row_mask & data.inside).any():
        return
    assignments = [n for action in actions for n in action.walk() if isinstance(n, st.Assign)]
    if names & find_role_inputs(spec, "price"):
        proxies = find_price_proxies(data.fitted)
        for assignment in assignments:
            target = normalize_name(assignment.column.name)
            reads_price = bool(names & find_inputs(spec, [assignment.value]))
            if target in proxies or (reads_price and target in demand_inputs):
                return
        message = f"`{column.name}` sets the price, and the formula does not read it"
        hint = f"Put `{column.name}` in the formula, or derive its terms from it with `let`."
        raise create_error("bad-scenario", column, f"{message}, so units would not respond", hint)
    readers = [
        expression
        for action in actions
        for node in action.walk()
        if isinstance(node, st.Remove)
        or (isinstance(node, st.Assign) and node.column is not column)
        for expression in (node.where, node.value if isinstance(node, st.Assign) else None)
        if expression is not None
    ]
    if not names & (find_role_inputs(spec, "cost", "owner", "volume") | find_inputs(spec, readers)):
        message = (
            f"neither the model nor `roles` reads `{column.name}`, so changing it has no effect"
        )
        raise create_error("bad-scenario", column, message, _suggest_inputs(data))


def _validate_not_structural(data: ScenarioData, column: ex.Name) -> None:
    """Raise if `column` is the outcome, the weights or a column that identifies the rows."""
    spec, layout = data.spec, data.spec.layout
    reserved: list[tuple[Node | None, str]] = [
        (ex.Name(name=get_outcome_name(data.fitted)), "is the outcome, which the model predicts"),
        (layout.alternative if layout else None, "identifies the alternatives"),
        (spec.weights.value if spec.weights else None, "holds the weights of the fit"),
        *((c, "selects the `split by` group") for s in spec.find_all(st.Split) for c in s.columns),
    ]
    for node, reason in reserved:
        if isinstance(node, ex.Name) and normalize_name(node.name) == normalize_name(column.name):
            message = f"`{column.name}` {reason}, so a scenario cannot change it"
            hint = "Change a predictor, or pass an edited table as new data."
            raise create_error("bad-scenario", column, message, hint)


def validate_assignable(data: ScenarioData, column: ex.Name, row_mask: Bools) -> None:
    """Raise if a `let` defines the wide attribute `column` for an alternative in `row_mask`."""
    if data.rows.pattern is None:
        return
    for code, name in enumerate(expand_name(data.spec, column.name)[1:]):
        if name in data.spec.lets and (row_mask & (data.rows.alternatives.codes == code)).any():
            message = f"`{name}` is defined by `let`, and a scenario changes the data's columns"
            inputs = format_list(data.spec.find_source_columns(ex.Name(name=name))) or "nothing"
            hint = f"List the other alternatives after `for`. `{name}` is derived from: {inputs}."
            raise create_error("bad-scenario", column, message, hint)


def validate_differentiable(data: ScenarioData, column: ex.Name) -> None:
    """Raise if the formula codes `column` as a factor, which has no value between its levels."""
    spec, fitted = data.spec, data.fitted
    for term in fitted.predictors.main.terms:
        for factor in term.term.factors:
            is_coded = isinstance(factor, ex.Call) and factor.function == "C"
            inner = factor.arguments[0] if isinstance(factor, ex.Call) and is_coded else factor
            definition = resolve_definition(spec, inner)
            is_column = format_expression(definition) == format_expression(
                resolve_definition(spec, column)
            )
            if is_column and is_factor(fitted.scope, factor):
                message = (
                    f"`{format_expression(factor)}` is a factor, so it has no slope in "
                    f"`{column.name}`"
                )
                hint = (
                    f"Fit `{column.name}` as a number, as in `log({column.name})` or "
                    f"`spline({column.name})`, or set one of its levels in a scenario."
                )
                raise create_error("bad-argument", factor, message, hint)


def validate_demand_input(data: ScenarioData, column: ex.Name) -> None:
    """Raise unless predicted units have a derivative in `column`."""
    data.scope.evaluate_numbers(column)
    if not set(map(normalize_name, expand_name(data.spec, column.name))) & find_demand_inputs(
        data.spec
    ):
        message = f"the formula does not read `{column.name}`, so units do not respond to it"
        raise create_error("unknown-column", column, message, _suggest_inputs(data))
    validate_differentiable(data, column)


def validate_labels(data: ScenarioData, expression: ex.Expression) -> None:
    """Raise if `expression` compares a column with a label that is in neither `data` nor the
    fit.
    """
    for node in expression.walk():
        if not (isinstance(node, ex.Chain) and node.operators[0] in ("==", "!=", "in")):
            continue
        left, right = node.operands
        for column, texts in ((left, ex.get_series_items(right)), (right, (left,))):
            for text in texts:
                if isinstance(text, ex.Text) and not isinstance(column, ex.Text | ex.Series):
                    _validate_label(data, column, text)


def _validate_label(data: ScenarioData, column: ex.Expression, text: ex.Text) -> None:
    is_word = parse_float(text.value) is None and not cell_parsers.is_date_like(text.value)
    if not (is_word or isinstance(data.scope.evaluate_expression(column), Labels)):
        return
    levels = data.scope.evaluate_labels(column).levels
    if find_label(text.value, levels) is not None:
        return
    with suppress(SpecError):  # New data may have columns that the fitting data lack.
        fitted_levels = data.fitted.selection.scope.evaluate_labels(column).levels
        if find_label(text.value, fitted_levels) is not None:
            return
    message = f"`{format_expression(column)}` is never {format_expression(text)}"
    raise create_error("unknown-label", text, message, suggest_name(text.value, levels))


def create_unmatched_error(node: Node, subject: str) -> SpecError:
    """Return the error for `node`, described as `subject`, when it selects no row."""
    hint = (
        "Check `for` and `where`. Rows that are unavailable, or that `keep` or `holdout` "
        "excludes, do not count."
    )
    return create_error("bad-scenario", node, f"{subject} matches no row", hint)


def _suggest_inputs(data: ScenarioData) -> str:
    spec = data.spec
    names = (
        n for e in spec.find_all(st.Equation) for p in e.parts for n in spec.find_source_columns(p)
    )
    columns = [name for name in dict.fromkeys(names) if data.scope.has_variable(name)]
    return f"The formula reads: {format_list(columns, 12) or 'no column'}."
