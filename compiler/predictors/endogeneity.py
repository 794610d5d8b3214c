"""Splits a model into what its `instrument` statements make endogenous, and what is exogenous.

An expression is endogenous if it reads every variable of an instrumented expression. So under
`instrument log(price / cpi)`, `log(income / cpi)` is exogenous, and under `instrument price`,
`log(price)` is endogenous. `lag(price)` and `cross(price)` read other rows, so are other variables.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data.table import normalize_name
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.term_coding import is_factor
from choicec.compiler.predictors.terms import PlannedTerm, get_coding_version
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Chain, Expression, Keyword, Name, Unary, find_names
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression, format_term_name
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import FUNCTIONS, UNFILTERED_FUNCTIONS, bind_arguments


@dataclass(frozen=True)
class EndogenousVariable:
    """The response of one first stage."""

    name: str
    values: Floats
    alias: str = ""
    """The left side of the `instrument` statement, which names the stage's parameters."""


def get_variables(spec: Spec, node: Expression) -> set[str]:
    """Return the columns that `node` reads in its own row, and its calls that read other rows."""

    def is_variable(inner: Node) -> bool:
        return isinstance(inner, Call) and inner.function in UNFILTERED_FUNCTIONS

    def is_leaf(inner: Node) -> bool:
        is_option = isinstance(inner, Keyword) and inner.name in ("by", "ref", "coding")
        return is_option or is_variable(inner)

    lets, variables = spec.lets, set()
    for inner in spec.walk_definitions(node, is_leaf):
        if isinstance(inner, Name) and inner.name not in lets:
            variables.add(normalize_name(inner.name))
        elif isinstance(inner, Call) and is_variable(inner):
            variables.add(format_expression(inner))
    return variables


def is_endogenous(scope: ExpressionEvaluator, factors: tuple[Expression, ...]) -> bool:
    """Whether the product of `factors` depends on the left side of an `instrument` statement."""
    spec = scope.spec
    targets = [instrument.target for instrument in spec.find_all(st.Instrument)]
    if get_coding_version(scope) == 1:
        columns = {
            normalize_name(name) for factor in factors for name in spec.find_source_columns(factor)
        }
        return any(
            normalize_name(name) in columns for x in targets for name in spec.find_source_columns(x)
        )
    variables = set().union(*(get_variables(spec, factor) for factor in factors))
    return any(set() < get_variables(spec, target) <= variables for target in targets)


def get_offset_regressors(spec: Spec) -> list[Expression]:
    """Return the largest data-only subexpressions of the offsets that use a `param`."""
    params = spec.params

    def has_param(node: Expression) -> bool:
        return any(name.name in params for name in find_names(node))

    def split_expression(node: Expression) -> Iterator[Expression]:
        if not has_param(node):
            yield from [node] if find_names(node) else []
        elif isinstance(node, Call | Chain | Unary):
            operands = (
                bind_arguments(node).values() if isinstance(node, Call) else _get_operands(node)
            )
            for operand in operands:
                yield from split_expression(operand)

    return [
        part
        for offset in _get_offsets(spec)
        if has_param(offset)
        for part in split_expression(offset)
    ]


def _get_operands(node: Chain | Unary) -> tuple[Expression, ...]:
    return node.operands if isinstance(node, Chain) else (node.operand,)


def _get_offsets(spec: Spec) -> list[Expression]:
    return [offset for part in expand_formula_parts(spec) for offset in part.formula.offsets]


def find_endogenous_forms(
    scope: ExpressionEvaluator, terms: list[PlannedTerm]
) -> list[EndogenousVariable]:
    """Return each `instrument` statement's response, in the form in which the model uses it.

    That is its left side if the model holds it as written, and otherwise the first of the model's
    expressions that depends on it.
    """
    spec, responses = scope.spec, dict[str, EndogenousVariable]()
    for instrument in spec.find_all(st.Instrument):
        written = _evaluate_endogenous_variable(scope, instrument.target)
        forms = [
            _evaluate_endogenous_variable(scope, form)
            for form in _find_forms(scope, terms, instrument.target)
        ]
        if not forms or any(np.array_equal(form.values, written.values) for form in forms):
            forms = [written]
        response = written if get_coding_version(scope) == 1 else forms[0]
        response = replace(response, alias=written.name)
        if responses.setdefault(response.name, response) is not response:
            message = f"two `instrument` statements give a first stage for `{response.name}`"
            raise create_error(
                "bad-instrument", instrument, message, "List all instruments in one."
            )
    return list(responses.values())


def find_endogenous_columns(
    scope: ExpressionEvaluator, terms: list[PlannedTerm]
) -> Iterator[EndogenousVariable]:
    """Yield every column of the endogenous terms, as two-stage least squares would take them."""
    row_count = len(scope.rows)
    for term in terms:
        if term.block and is_endogenous(scope, term.term.factors):
            for name, position in zip(term.block.names, term.block.positions, strict=True):
                values = (p.get_values(row_count) * (p.index == position) for p in term.pieces)
                yield EndogenousVariable(name, sum(values, np.zeros(row_count)), name)


def validate_targets(scope: ExpressionEvaluator, terms: list[PlannedTerm]) -> None:
    """Raise if the left side of an `instrument` statement is in no term or offset."""
    spec = scope.spec
    products = [term.term.factors for term in terms] + [(x,) for x in _get_offsets(spec)]
    variables = [set().union(*(get_variables(spec, x) for x in product)) for product in products]
    for target in (instrument.target for instrument in spec.find_all(st.Instrument)):
        if not any(set() < get_variables(spec, target) <= names for names in variables):
            name = format_term_name(target)
            message = f"`{name}` is in no term of the model, so there is nothing to instrument"
            raise create_error(
                "bad-instrument", target, message, "Name the endogenous column or term."
            )


def validate_control_function(
    scope: ExpressionEvaluator,
    terms: list[PlannedTerm],
    responses: list[EndogenousVariable],
    regressors: set[str],
) -> None:
    """Raise if an endogenous expression with no first stage hides an exogenous variable.

    `regressors` are the variables on the right side of the first stages. One that is absent there
    would bias the residuals of `responses`.
    """
    spec = scope.spec
    forms = [
        form
        for instrument in spec.find_all(st.Instrument)
        for form in _find_forms(scope, terms, instrument.target)
    ]
    has_stage = [
        any(
            np.array_equal(_evaluate_endogenous_variable(scope, form).values, x.values)
            for x in responses
        )
        for form in forms
    ]
    covered = regressors.union(
        *(get_variables(spec, form) for form, ok in zip(forms, has_stage, strict=True) if ok)
    )
    for form in forms:
        if missing := get_variables(spec, form) - covered:
            message = (
                f"`{format_expression(form)}` is endogenous and has no first stage, and it reads "
                f"{format_list(f'`{name}`' for name in sorted(missing))}, which no first stage "
                "includes"
            )
            hint = (
                "Make those variables separate terms, or add `instrument "
                f"{format_expression(form)} ~ ...`."
            )
            raise create_error("bad-instrument", form, message, hint)


def _find_forms(
    scope: ExpressionEvaluator, terms: list[PlannedTerm], target: Expression
) -> list[Expression]:
    """Return the model's numeric expressions that depend on `target`, simplest first."""
    spec = scope.spec
    factors = [factor for term in terms for factor in term.term.factors]
    forms = []
    for factor in factors + get_offset_regressors(spec):
        if not set() < get_variables(spec, target) <= get_variables(spec, factor):
            continue
        if isinstance(factor, Call) and FUNCTIONS[factor.function].kind == "columns":
            forms += [] if factor.function == "cross" else [bind_arguments(factor)["x"]]
        elif not is_factor(scope, factor):
            forms.append(factor)
    return sorted(forms, key=lambda form: sum(1 for _ in spec.walk_definitions(form)))


def _evaluate_endogenous_variable(
    scope: ExpressionEvaluator, node: Expression
) -> EndogenousVariable:
    inside = scope.rows.inside
    values = scope.require_numbers(node, inside)
    return EndogenousVariable(
        format_term_name(node), values if inside is None else np.where(inside, values, 0.0)
    )
