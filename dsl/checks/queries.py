"""Checks on `scenario`, `ask`, `expect` and `optimize`."""

from collections.abc import Iterator
from typing import assert_never

from choicec.dsl.checks.optimize_directives import check_directives
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    create_diagnostic,
    create_error,
    format_list,
    suggest_name,
)
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec, get_options
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments, match_arguments

QUANTITIES = ("share", "units", "volume", "revenue", "profit")
_MAX_ASK_DEPTH = 21
_SIGNATURES = {
    "coef": (("name",), 1),
    "elasticity": (("column", "of", "wrt"), 0),
    "diversion": (("removed", "gaining"), 2),
    "change": (("quantity", "scenario", "for", "where"), 2),
    "price": (("for",), 1),
    "margin": (("for",), 0),
    "P": (("condition",), 1),
    "mean": (("x",), 1),
    "sd": (("x",), 1),
}
_ARITHMETIC = [
    name for name, function in FUNCTIONS.items() if function.kind == "row" and function.takes_params
]


def bind_query_arguments(call: ex.Call) -> dict[str, ex.Expression]:
    names, required_count = _SIGNATURES[call.function]
    return match_arguments(call, names, names[:required_count])


def is_query(node: object) -> bool:
    return isinstance(node, ex.Call) and node.function in _SIGNATURES


def iter_data_expressions(statement: st.Statement) -> Iterator[ex.Expression]:
    """Yield the expressions in the scenario or query `statement` that are evaluated on data
    rows.
    """
    for node in statement.walk():
        if isinstance(node, st.Assign | st.Clause) and node.value is not None:
            yield node.value
        if isinstance(node, st.Assign | st.Remove | st.Objective) and node.where is not None:
            yield node.where
        if isinstance(node, ex.Keyword) and node.name == "where":
            yield node.value


def check_queries(spec: Spec) -> Iterator[Diagnostic]:
    if spec.kind == "comparables":
        return
    asks = {ask.name.name: ask.value for ask in spec.find_all(st.Ask)}
    for statement in spec.statements:
        try:
            match statement:
                case st.Promotion():
                    yield from _check_scenario(spec, statement)
                case st.Scenario():
                    yield from _check_scenario(spec, statement)
                    yield from _check_equilibrium(spec, statement)
                case st.Optimize():
                    yield from _check_optimize(spec, statement)
                case st.Ask(name=name):
                    _check_quantity(spec, statement.value)
                    _check_ask_dependencies(asks, name.name)
                case st.Expect(value=value):
                    _check_quantity(spec, value)
                    _require_condition(value)
        except SpecError as error:
            yield from error.diagnostics


def _check_scenario(spec: Spec, scenario: st.Scenario | st.Promotion) -> Iterator[Diagnostic]:
    for action in scenario.walk():
        if isinstance(action, st.Assign) and action.column.name in (*spec.lets, *spec.params):
            name = action.column.name
            message = (
                f"`{name}` is worked out by the spec, and a scenario changes the data's columns"
            )
            source_columns = spec.find_source_columns(action.column)
            columns = format_list(
                c for c in source_columns if c not in (*spec.params, "alternative")
            )
            hint = f"Change what it comes from: {columns or 'nothing'}."
            yield create_diagnostic("bad-scenario", action.column, message, hint)
        elif isinstance(action, st.Remove | st.Add | st.Market) and spec.layout is None:
            message = (
                f"`{action.kind}` changes what is on offer, and a regression has no alternatives"
            )
            yield create_diagnostic("bad-scenario", action, message, "Change a column instead.")
        elif isinstance(action, st.Remove) and not action.alternatives and action.where is None:
            hint = 'Write `remove a, b` or `remove where brand == "x"`.'
            yield create_diagnostic(
                "bad-scenario", action, "`remove` needs to know what to remove", hint
            )


def _check_equilibrium(spec: Spec, scenario: st.Scenario) -> Iterator[Diagnostic]:
    roles = spec.find_first(st.Roles)
    has_cost = "cost" in get_options(roles.options if roles else None)
    for action in (x for x in scenario.actions if isinstance(x, st.Equilibrium)):
        if spec.layout is None:
            message = "`equilibrium` needs competing alternatives, and a regression has none"
            yield create_diagnostic("bad-scenario", action, message, "Use a `sales` model.")
        elif action is not scenario.actions[-1]:
            message = "`equilibrium` must be the scenario's last action"
            yield create_diagnostic("bad-scenario", action, message, "Move it to the end.")
        elif not has_cost and any(isinstance(x, st.Market) for x in scenario.actions):
            message = "the products of a `market` table have no observed prices to imply costs"
            hint = "Add `roles { cost: column }`, and give the table that column."
            yield create_diagnostic("bad-scenario", action, message, hint)


def _check_optimize(spec: Spec, optimize: st.Optimize) -> Iterator[Diagnostic]:
    if any(scenario.name.text == optimize.name.text for scenario in spec.find_all(st.Scenario)):
        message = f"a scenario is also called `{optimize.name.text}`"
        yield create_diagnostic(
            "duplicate-statement", optimize.name, message, "Rename one of them."
        )
    yield from check_directives(spec, optimize)
    for constraint in optimize.find_all(st.Constraint):
        _check_quantity(spec, constraint.condition)
        for part in split_conjuncts(constraint.condition):
            if not (_is_inequality(part) or _is_price_equality(part)):
                message = (
                    f"`{format_expression(part)}` is not a constraint that prices can be searched "
                    "under"
                )
                hint = "Compare two quantities with `<` or `>`, or write `P(a > b) > 0.9`."
                yield create_diagnostic("bad-scenario", part, message, hint)
        for node in constraint.walk():
            if isinstance(node, ex.Call) and node.function == "change":
                scenario_name = ex.get_literal_label(bind_query_arguments(node)["scenario"])
                if scenario_name != optimize.name.text and any(
                    o.name.text == scenario_name for o in spec.find_all(st.Optimize)
                ):
                    message = "a constraint cannot depend on another `optimize`"
                    yield create_diagnostic(
                        "bad-scenario", node, message, "Write that result as a scenario."
                    )


def split_conjuncts(condition: ex.Expression) -> list[ex.Expression]:
    if isinstance(condition, ex.Chain) and condition.operators[0] == "and":
        return [part for operand in condition.operands for part in split_conjuncts(operand)]
    return [condition]


def _is_price_equality(node: ex.Expression) -> bool:
    functions = {x.function for x in node.walk() if isinstance(x, ex.Call) and is_query(x)}
    return isinstance(node, ex.Chain) and node.operators[0] == "==" and functions == {"price"}


def _is_inequality(node: ex.Expression) -> bool:
    if not (isinstance(node, ex.Chain) and node.operators[0] in ("<", "<=", ">", ">=")):
        return False
    probability_calls = [n for n in node.walk() if isinstance(n, ex.Call) and n.function == "P"]
    if not probability_calls:
        return True
    other_operands = [operand for operand in node.operands if operand is not probability_calls[0]]
    is_plain = (
        len(probability_calls) == len(other_operands) == 1
        and ex.get_literal_number(other_operands[0]) is not None
    )
    return is_plain and all(
        map(
            _is_inequality, split_conjuncts(bind_query_arguments(probability_calls[0])["condition"])
        )
    )


def _require_condition(node: ex.Expression) -> None:
    is_logic = isinstance(node, ex.Chain) and node.operators[0] not in "+-*/^"
    if not (is_logic or (isinstance(node, ex.Unary) and node.operator == "not")):
        hint = "Compare it with something: `expect P(elasticity(price) < 0) > 0.95`."
        raise create_error(
            "bad-expression", node, f"`{format_expression(node)}` is not a condition", hint
        )


def _check_ask_dependencies(asks: dict[str, ex.Expression], start: str) -> None:
    """Traverse the dependencies of the ask `start` breadth-first, and raise on a cycle or at
    `_MAX_ASK_DEPTH`.
    """
    frontier = {start: None}
    for depth in range(_MAX_ASK_DEPTH + 1):
        dependencies = [
            name
            for ask_name in frontier
            for name in ex.find_names(asks[ask_name])
            if name.name in asks
        ]
        for name in (
            name for name in dependencies if name.name == start or depth == _MAX_ASK_DEPTH
        ):
            message = f"`{name.name}` is defined by itself, or by too many others"
            raise create_error("cycle", name, message, "Write it out.")
        frontier = dict.fromkeys(name.name for name in dependencies)


def _check_quantity(spec: Spec, node: ex.Expression) -> None:
    children: tuple[ex.Expression, ...] = ()
    match node:
        case ex.Name(name=name) if any(ask.name.name == name for ask in spec.find_all(st.Ask)):
            pass
        case ex.Name(name=name):
            hint = f"For a parameter, write `coef({name})`; otherwise name an `ask`."
            raise create_error(
                "bad-expression", node, f"`{name}` is not a posterior quantity", hint
            )
        case ex.Call(function=function) if function in _SIGNATURES:
            children = _check_query(spec, node)
        case ex.Call(function=function) if function in _ARITHMETIC:
            children = tuple(bind_arguments(node).values())
        case ex.Call(function=function):
            message = f"there is no function `{function}` of the posterior"
            raise create_error(
                "unknown-function",
                node,
                message,
                suggest_name(function, [*_SIGNATURES, *_ARITHMETIC]),
            )
        case ex.Unary(operand=operand):
            children = (operand,)
        case ex.Chain(operators=(first, *_), operands=operands) if first not in (":", "in"):
            children = operands
        case ex.Number():
            pass
        case ex.Chain() | ex.Text() | ex.Map() | ex.Series() | ex.Subscript() | ex.Bar():
            raise create_error(
                "bad-expression",
                node,
                f"`{format_expression(node)}` has no value here",
                "Use numbers and questions.",
            )
        case _:
            assert_never(node)
    for child in children:
        _check_quantity(spec, child)


def _check_query(spec: Spec, call: ex.Call) -> tuple[ex.Expression, ...]:
    arguments = bind_query_arguments(call)
    if call.function in ("P", "mean", "sd"):
        if call.function == "P":
            _require_condition(arguments["condition"])
        return tuple(arguments.values())
    for name, value in arguments.items():
        if name not in ("name", "where") and any(
            ex.get_literal_label(x) is None for x in ex.get_series_items(value)
        ):
            raise create_error(
                "bad-argument", value, f"`{name}` must be a name", 'Write it bare or "in quotes".'
            )
    quantity = ex.get_literal_label(arguments["quantity"]) if call.function == "change" else None
    if spec.layout is None and (call.function == "diversion" or quantity == "share"):
        message = "a regression has no alternatives to share units between"
        raise create_error(
            "bad-argument", call, message, "Ask about `units`, or use a `sales` model."
        )
    if call.function == "change":
        names = spec.scenario_names
        for supplied_name, valid_names, argument_name in (
            (quantity, QUANTITIES, "quantity"),
            (ex.get_literal_label(arguments["scenario"]), names, "scenario"),
        ):
            if supplied_name not in valid_names:
                message = f"there is no {argument_name} `{supplied_name}`"
                raise create_error(
                    "bad-argument",
                    arguments[argument_name],
                    message,
                    suggest_name(str(supplied_name), valid_names),
                )
    return ()
