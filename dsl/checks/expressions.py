"""Checks that each expression is valid in its context."""

from collections.abc import Iterator
from typing import assert_never

from choicec.dsl import limits
from choicec.dsl.checks.queries import iter_data_expressions
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    create_diagnostic,
    create_error,
    suggest_name,
)
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formulas import Formula, expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.regular_price import MAX_WINDOW
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.distributions import parse_prior
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments

_INTEGER_MINIMUMS = {"degree": 1, "df": 3, "order": 1}
_LITERAL_ARGUMENTS = ("ref", "coding", "period", "n", *_INTEGER_MINIMUMS)


def check_expressions(spec: Spec) -> Iterator[Diagnostic]:
    checker = _ExpressionChecker(spec)
    for statement in spec.statements:
        try:
            checker.check_statement(statement)
        except SpecError as error:
            checker.diagnostics.extend(error.diagnostics)
    yield from checker.diagnostics


def check_definitions(spec: Spec) -> Iterator[Diagnostic]:
    """Reject a `let` or `param` in `spec` that depends on itself, or whose chain of dependencies
    exceeds the nesting limit.
    """
    definitions: dict[str, Node] = dict(spec.lets)
    definitions |= {name: param.distribution for name, param in spec.params.items()}
    depths: dict[str, int] = {}

    def compute_depth(node: Node, path: tuple[str, ...], parent_depth: int) -> int:
        if parent_depth > 3 * limits.MAX_NESTING or len(path) > limits.MAX_NESTING:
            message = f"`{path[0]}` rests on definitions nested more than {limits.MAX_NESTING} deep"
            raise create_error("limit", definitions[path[0]], message, "Use fewer steps.")
        if not isinstance(node, ex.Name) or node.name not in definitions:
            return 1 + max(
                (compute_depth(c, path, parent_depth + 1) for c in node.iter_children()), default=0
            )
        if node.name in path:
            cycle = " -> ".join([*path[path.index(node.name) :], node.name])
            hint = "Give the derived column a name of its own."
            raise create_error("cycle", node, f"`{node.name}` is defined by itself: {cycle}", hint)
        if node.name not in depths or parent_depth + depths[node.name] > 3 * limits.MAX_NESTING:
            depths[node.name] = 1 + compute_depth(
                definitions[node.name], (*path, node.name), parent_depth + 1
            )
        return depths[node.name]

    for name in definitions:
        compute_depth(ex.Name(name=name), (), 0)
    yield from ()


class _ExpressionChecker:
    def __init__(self, spec: Spec) -> None:
        self._is_regression = spec.layout is None
        self._params = spec.params
        self.diagnostics: list[Diagnostic] = []

    def check_statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Let() | st.Keep() | st.Holdout() | st.Weights() | st.Available():
                self._check_value(statement.value)
            case st.SamplingWeights() | st.MarketSize() | st.Fix():
                self._check_value(statement.value)
            case st.Family(call=call):
                for argument in (*call.arguments, *(keyword.value for keyword in call.keywords)):
                    for item in ex.get_series_items(argument):
                        self._check_value(item)
            case st.Equation(left=left, parts=parts):
                if self._is_regression:
                    self._check_value(left)
                for part in parts:
                    self._check_formula(expand_formula(part))
            case st.Instrument(target=target, formula=formula):
                self._check_value(target)
                self._check_formula(expand_formula(formula))
            case st.Prior(distribution=distribution) | st.Param(distribution=distribution):
                for argument in parse_prior(distribution).arguments.values():
                    self._check_value(argument, params=True)
            case st.Classes(formula=membership) if membership is not None:
                self._check_formula(expand_formula(membership))
            case st.Roles(options=options):
                for entry in (x for x in options.entries if x.key.text == "volume"):
                    self._check_value(entry.value)
            case st.Scenario() | st.Optimize() | st.Ask() | st.Expect() | st.PlanningBlock():
                for expression in iter_data_expressions(statement):
                    self._check_value(expression)
            case st.Data() | st.Extends() | st.Drop() | st.Columns() | st.Sample() | st.Allow():
                pass  # These hold only literals.
            case st.WtpSpace(price=price):
                self._check_value(price)
            case st.Consumers():
                pass  # It holds a path and literals.
            case st.Choice() | st.Sales() | st.Outside() | st.Reference() | st.Roles():
                pass  # These hold only names and labels.
            case st.Rank() | st.BestWorst():
                pass  # These hold only names.
            case st.Cluster() | st.Split() | st.Causes() | st.Effect() | st.Classes():
                pass  # These hold only names, and `classes` its count.
            case st.Pool() | st.Tie() | st.Nests() | st.Comparables():
                pass  # Their own checks validate their expressions.
            case _:
                assert_never(statement)

    def _check_formula(self, formula: Formula) -> None:
        for factor in {
            format_expression(f): f for term in formula.terms for f in term.factors
        }.values():
            self._check_value(factor, is_factor=True)
        for offset in formula.offsets:
            self._check_value(offset, params=True, is_factor=True)
        for group in formula.groups:
            self._check_formula(group.formula)
            for column in group.hierarchy[-1]:
                self._check_value(column)

    def _check_value(
        self, node: ex.Expression, params: bool = False, is_factor: bool = False
    ) -> None:
        try:
            for inner, takes_params in self._check_node(node, params, is_factor):
                self._check_value(inner, takes_params)
        except SpecError as error:
            self.diagnostics.extend(error.diagnostics)

    def _check_node(
        self, node: ex.Expression, params: bool, is_factor: bool
    ) -> list[tuple[ex.Expression, bool]]:
        """Validate `node`, and return each of its operands with whether it may contain a
        `param`.
        """
        match node:
            case ex.Name(name=name) if name in self._params and not params:
                message = f"the param `{name}` cannot stand here"
                hint = "Params go in arithmetic inside `offset(...)`, or in a prior's arguments."
                raise create_error("bad-expression", node, message, hint)
            case ex.Call():
                return self._check_call(node, params, is_factor)
            case ex.Map(entries=entries):
                if self._is_regression:
                    message = "a map gives a value for each alternative, and a regression has none"
                    raise create_error(
                        "bad-expression", node, message, "Use `if(condition, a, b)`."
                    )
                return [(entry.value, False) for entry in entries]
            case ex.Unary(operator=operator, operand=operand):
                return [(operand, params and operator == "-")]
            case ex.Chain(operators=("in",), operands=(left, right)):
                return [(item, False) for item in (left, *ex.get_series_items(right))]
            case ex.Chain(operators=(first, *_), operands=operands) if first != ":":
                return [(operand, params and first in "+-*/^") for operand in operands]
            case ex.Name() | ex.Number() | ex.Text():
                return []
            case ex.Chain() | ex.Series() | ex.Subscript() | ex.Bar():
                message = f"`{format_expression(node)}` has no value here"
                hint = "`:` and `|` belong to formulas, `[...]` to parameters, "
                hint += "and `(a, b)` follows `in`."
                raise create_error("bad-expression", node, message, hint)
            case _:
                assert_never(node)

    def _check_call(
        self, call: ex.Call, params: bool, is_factor: bool
    ) -> list[tuple[ex.Expression, bool]]:
        name = call.function
        if name not in FUNCTIONS:
            message = f"there is no function `{name}`"
            hint = _suggest_trials(call) if name == "cbind" else suggest_name(name, FUNCTIONS)
            raise create_error("unknown-function", call, message, hint)
        function = FUNCTIONS[name]
        if (function.kind == "columns" or name == "offset") and not is_factor:
            message = f"`{name}` can only be a term of a formula"
            raise create_error(
                "bad-expression", call, message, "Write it directly after `~` or `+`."
            )
        if name.startswith("market_") and self._is_regression:
            message = f"`{name}` needs choices or markets, and a regression has none"
            raise create_error("bad-expression", call, message, "Use `mean(x, by = group)`.")
        if name == "rival_mean" and not self._is_regression:
            message = "`rival_mean` is for regressions, and this model has markets of its own"
            raise create_error("bad-expression", call, message, "Use `market_mean(x)`.")
        operands: list[tuple[ex.Expression, bool]] = []
        arguments = bind_arguments(call)
        if name == "lag" and "along" not in arguments:
            message = "`lag` needs `along`, the column that orders the rows"
            raise create_error(
                "bad-argument", call, message, "Write `lag(x, along = week, by = store)`."
            )
        window = arguments.get("n") if name == "regular_price" else None
        if window and ex.get_literal_number(window) not in range(1, MAX_WINDOW + 1):
            message = f"`n` cannot be {format_expression(window)}"
            raise create_error("bad-argument", window, message, f"Give 1 to {MAX_WINDOW} periods.")
        for argument, value in arguments.items():
            if argument in _LITERAL_ARGUMENTS:
                _check_literal(argument, value)
            elif argument in ("by", "per"):
                operands.extend((item, False) for item in ex.get_series_items(value))
            else:
                operands.append(
                    (value, params and function.takes_params and argument != "condition")
                )
        return operands


def _suggest_trials(call: ex.Call) -> str:
    """Translate R's binomial response `cbind(successes, failures)`."""
    has_two = len(call.arguments) == 2
    successes, failures = (
        map(format_expression, call.arguments) if has_two else ("successes", "failures")
    )
    return f"Write `{successes} ~ ...` and `family binomial(trials = {successes} + {failures})`."


def _check_literal(argument: str, value: ex.Expression) -> None:
    number = ex.get_literal_number(value)
    is_integer = number is not None and number.is_integer()
    if argument in _INTEGER_MINIMUMS:
        minimum = _INTEGER_MINIMUMS[argument]
        maximum = limits.MAX_BASIS_COLUMNS // 2 if argument == "order" else limits.MAX_BASIS_COLUMNS
        is_valid = is_integer and minimum <= (number or 0) <= maximum
        expected = f"a whole number from {minimum} to {maximum}"
    elif argument == "n":
        is_valid, expected = is_integer and abs(number or 0) < 1e9, "a whole number"
    elif argument == "period":
        is_valid, expected = (number or 0) > 0, "a positive number"
    elif argument == "coding":
        is_valid, expected = (
            ex.get_literal_label(value) in ("treatment", "sum"),
            '"treatment" or "sum"',
        )
    elif argument == "ref":
        is_valid, expected = ex.get_literal_label(value) is not None or is_integer, "a level"
    else:
        raise ValueError(f"no rule validates the literal argument `{argument}`")
    if not is_valid:
        message = f"`{argument}` cannot be {format_expression(value)}"
        raise SpecError([create_diagnostic("bad-argument", value, message, f"Give {expected}.")])
