"""Binds choices or sales to the nest tree, with availability and the `total` equation."""

from dataclasses import replace

import numpy as np

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.values import select_group_values
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.compiler.likelihoods.regression.dispersion import (
    add_dispersion,
    add_outcome_dispersion,
)
from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import ParameterBlock, Parameters
from choicec.compiler.predictors.terms import is_inclusive_value
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import create_key
from choicec.dsl.ir.printing import format_term_name


def bind_nested_logit(context: BindingContext) -> NestedLogitLikelihood:
    scope, selection, index, tree = context.scope, context.selection, context.index, context.tree
    spec, rows, family = scope.spec, scope.rows, scope.spec.family.function
    assert spec.layout is not None and tree is not None
    availability = selection.select_values(selection.availability, index)
    dispersion, pooled_dispersion = add_outcome_dispersion(context, family)
    shares = NestedLogitLikelihood(
        name=format_term_name(spec.layout.outcome),
        family=family,
        rows=rows,
        counts=np.zeros(len(rows))
        if context.counts is None
        else selection.select_values(context.counts, index),
        weights=scope.weights[rows.case_starts],
        predictor=add_availability_offset(context.predictors.main, rows, tree, availability),
        tree=tree,
        dispersion=dispersion,
        pooled_dispersion=pooled_dispersion,
    )
    if scope.state.learning and spec.find_first(st.MarketSize):
        cases = selection.scope.rows.case[index[rows.case_starts]]
        shares = replace(shares, sizes=selection.market_sizes[cases])
    if context.predictors.total:
        return _add_total_equation(scope, context.parameters, shares, context.predictors.total)
    return shares


def add_availability_offset(
    predictor: Predictor, rows: Rows, tree: NestTree, availability: Floats
) -> Predictor:
    """Return `predictor` with an offset that multiplies each alternative's weight within its
    nest by `availability`.
    """
    if (availability == 1).all():
        return predictor
    if (availability[np.isin(rows.alternatives.codes, list(tree.shared))] < 1).any():
        message = "an alternative in several nests cannot be partly available"
        hint = "Write `available x > 0`, and add `offset(log(x))` to the utility."
        raise create_error(
            "bad-value", tree.allocations.node if tree.allocations else None, message, hint
        )
    lambdas = tree.lambdas[tree.nest_of[rows.alternatives.codes]]
    return predictor.with_offsets([IndexedColumn(np.log(availability), lambdas)])


def _add_total_equation(
    scope: ExpressionEvaluator,
    parameters: Parameters,
    shares: NestedLogitLikelihood,
    predictor: Predictor,
) -> NestedLogitLikelihood:
    equation, rows = scope.spec.total, scope.rows
    assert equation is not None
    for piece in predictor.pieces:
        is_row_wise = isinstance(piece.index, np.ndarray) and len(np.unique(piece.index)) == len(
            rows
        )
        for values in (
            piece.get_values(len(rows)),
            *([] if is_row_wise else [piece.get_indexes(len(rows))]),
        ):
            _require_constant_within_cases(rows, values, equation)
    position = 0
    if any(map(is_inclusive_value, expand_formula(equation.parts[0]).terms)):
        keys = (create_key("total", "inclusive_value"),)
        position = parameters.add_block(
            ParameterBlock("total:inclusive_value", "coefficient", keys, [""], equation)
        ).start
    dispersion = add_dispersion(parameters, "negative_binomial", equation, "total")
    by_case, ones = predictor.take_rows(rows.case_starts), np.ones(rows.case_count)
    total = RegressionLikelihood(
        "total",
        "negative_binomial",
        "log",
        shares.totals,
        ones,
        shares.weights,
        by_case,
        dispersion,
    )
    return replace(shares, total=total, inclusive_value=position)


def _require_constant_within_cases(rows: Rows, values: Array, equation: Node) -> None:
    differs = select_group_values(values, rows.case, rows.case_count)[1]
    if differs.any():
        case_description = rows.describe_cases(np.unique(rows.case[differs]))
        hint = "Sum it over the market first, with `market_mean(x)` or `market_sum(x)`."
        raise create_error(
            "varies-within-case",
            equation,
            f"a term of `total` varies within {case_description}",
            hint,
        )
