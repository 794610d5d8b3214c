"""Finds the factors of a model that read a lag of its outcome, and their coefficients by row."""

from dataclasses import dataclass, fields

import numpy as np

from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Ints
from choicec.compiler.design import Design
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.expressions.window_functions import (
    find_lag_calls,
    get_lag_steps,
    is_outcome_lag,
)
from choicec.compiler.likelihoods.predictor_evaluation import ColumnTranslator, LinearPredictor
from choicec.compiler.pipeline import build_structure
from choicec.compiler.predictors.term_coding import is_factor
from choicec.compiler.selection.row_selection import RowSelection
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments


@dataclass(frozen=True)
class LaggedFactor:
    expression: Expression
    main: LinearPredictor
    """The derivative of each row's predictor in the factor."""
    total: LinearPredictor | None
    """The same for the `total` equation, by row."""


@dataclass(frozen=True)
class _OverriddenSelection(RowSelection):
    """A selection whose designs see constants in place of some factors."""

    constants: tuple[tuple[Expression, float], ...] = ()

    def create_subset_evaluator(self, index: Ints, state: LearnedState) -> ExpressionEvaluator:
        scope = super().create_subset_evaluator(index, state)
        for factor, constant in self.constants:
            scope.override(factor, np.full(len(index), constant))
        return scope


def find_outcome_lags(spec: Spec, *roots: Expression) -> list[Call]:
    """Return the lags of the outcome that `roots` read; by default, those of every equation."""
    parts = roots or [
        x for equation in spec.find_all(st.Equation) for x in (equation.left, *equation.parts)
    ]
    return [call for call in find_lag_calls(spec, parts) if is_outcome_lag(spec, call)]


def build_lagged_factors(data: ScenarioData) -> list[LaggedFactor]:
    """The predictor is linear in each factor, so setting one to 1 and to 0 gives its slope."""
    expressions, design = _find_factors(data.design), data.design

    def build_design(active: Expression | None) -> Design:
        attributes = {x.name: getattr(data.selection, x.name) for x in fields(RowSelection)}
        constants = tuple((factor, float(factor is active)) for factor in expressions)
        selection = _OverriddenSelection(**attributes, constants=constants)
        return build_structure(selection, data.index, design.scope.state, None, observed=False)

    zeroed_design, row_count, result = build_design(None), len(data.index), []
    for expression in expressions:
        active = build_design(expression)
        translator, slopes = ColumnTranslator(zeroed_design, active), []
        for name in ("main", "total"):
            high, low = (getattr(side.predictors, name) for side in (active, zeroed_design))
            pieces = high and translator.subtract_predictors(high.pieces, low.pieces, row_count)
            slopes.append(high and LinearPredictor(pieces, design.parameters, row_count))
        if len(translator.inputs) or active.parameters.size != design.parameters.size:
            raise _create_unsupported_lag_error(
                expression, "is combined with a nonlinear parameter"
            )
        result.append(LaggedFactor(expression, *slopes))
    return result


def _find_factors(design: Design) -> list[Expression]:
    spec = design.spec
    if spec.layout is None and (on_left := find_outcome_lags(spec, spec.equations[0].left)):
        raise _create_unsupported_lag_error(
            on_left[0], "is on the left side; add it to the right, in `offset(...)`"
        )
    formulas = [part.formula for part in expand_formula_parts(spec)]
    formulas += [expand_formula(spec.total.parts[0])] if spec.total else []
    formulas += [group.formula for formula in formulas for group in formula.groups]
    products = [term.factors for formula in formulas for term in formula.terms]
    products += [(offset,) for formula in formulas for offset in formula.offsets]
    factors: dict[str, Expression] = {}
    for product in products:
        lagged = [factor for factor in product if find_outcome_lags(spec, factor)]
        if len(lagged) > 1:
            raise _create_unsupported_lag_error(
                lagged[0], f"interacts with `{format_expression(lagged[1])}`"
            )
        factors |= {format_expression(factor): factor for factor in lagged}
    for factor in factors.values():
        is_basis = isinstance(factor, Call) and FUNCTIONS[factor.function].kind == "columns"
        if is_basis or set(spec.find_source_columns(factor)) & set(spec.params):
            raise _create_unsupported_lag_error(factor, "is not a single column of numbers")
        if is_factor(design.scope, factor):
            raise _create_unsupported_lag_error(factor, "is categorical")
    calls = find_outcome_lags(spec)
    for call in calls:
        arguments = bind_arguments(call)
        if get_lag_steps(call) < 1 or find_outcome_lags(spec, arguments["x"]):
            raise _create_unsupported_lag_error(call, "is not a plain lag of one or more periods")
        if format_expression(arguments["along"]) != format_expression(
            bind_arguments(calls[0])["along"]
        ):
            raise _create_unsupported_lag_error(
                call, f"runs along another column than `{format_expression(calls[0])}`"
            )
    shares = design.shares
    if shares and shares.tree.overlaps:
        raise _create_unsupported_lag_error(calls[0], "is in a model with overlapping nests")
    return list(factors.values())


def _create_unsupported_lag_error(node: Expression, reason: str) -> SpecError:
    message = (
        f"the outcome cannot be simulated forwards, since `{format_expression(node)}` {reason}"
    )
    hint = "Enter the lagged outcome as a numeric term, such as `lag(log(units), along = week)`."
    return create_error("not-supported", node, message, hint)
