"""Applies `scale` and `wtp_space` to a bound logit, or to each of its latent classes."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.data.values import select_group_values
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.compiler.likelihoods.scaled_logit.scaling import UtilityScaling, get_case_positions
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ZERO
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.parameter_references import create_key

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def scale_utilities(
    context: BindingContext, shares: NestedLogitLikelihood
) -> NestedLogitLikelihood:
    if context.predictors.scale and context.scope.state.learning:
        _validate_scale(context.scope, context.predictors.scale)
    components = [_scale_component(context, component) for component in shares.components]
    if shares.classes is None:
        return components[0]
    return replace(shares, classes=replace(shares.classes, components=components))


def _scale_component(
    context: BindingContext, shares: NestedLogitLikelihood
) -> NestedLogitLikelihood:
    offsets, rows = context.predictors.main.offsets, shares.rows
    utility = replace(shares.predictor, offsets=offsets)
    scaling = UtilityScaling(
        utility=utility,
        availability=shares.predictor.offsets[len(offsets) :],
        log_scale=context.predictors.scale or Predictor([], [], []),
        price_term=_find_price_term(context.scope, utility),
    )
    columns = scaling.build_columns(rows).add_products(context.parameters, len(rows))
    predictor = Predictor(utility.terms, [], columns + scaling.availability)
    return replace(shares, predictor=predictor, scaling=scaling)


def _validate_scale(scope: ExpressionEvaluator, log_scale: Predictor) -> None:
    rows = scope.rows
    inside = np.arange(len(rows)) if rows.inside is None else np.flatnonzero(rows.inside)
    for column in log_scale.pieces:
        is_offset = column in log_scale.offsets  # A derived offset has a position for each row.
        for keys in (column.get_values(len(rows)), column.get_indexes(len(rows)))[: 2 - is_offset]:
            differs = select_group_values(keys[inside], rows.case[inside], rows.case_count)[1]
            if differs.any():
                cases = rows.describe_cases(np.unique(rows.case[inside][differs]))
                hint = "Use what describes the chooser or the task, or `market_mean(x)`."
                message = f"a term of `scale` varies within {cases}"
                raise create_error("varies-within-case", scope.spec.scale, message, hint)


def _find_price_term(scope: ExpressionEvaluator, utility: Predictor) -> PlannedTerm | None:
    """Return the term that `wtp_space` names, which must have one coefficient in each case."""
    if (statement := scope.spec.find_first(st.WtpSpace)) is None:
        return None
    name, rows = statement.price.name, scope.rows
    terms = [term for term in utility.terms if create_key(name) in term.keys]
    columns = utility.select_terms(lambda term: term in terms)
    is_numeric = len(terms) == len(columns.common) == 1 and columns.common[0].values is not None
    if not is_numeric or terms[0].coefficient_kind != "shared":
        message = f"`wtp_space` needs `{name}` to be one numeric term with a generic coefficient"
        hint = f"Write `utility ~ {name} + ...`, with `{name}` before any `|`."
        raise create_error("bad-formula", statement, message, hint)
    for column in replace(columns, offsets=[]).pieces:
        indexes = column.get_indexes(len(rows))
        differs = (indexes != ZERO) & (indexes != get_case_positions(column, rows)[rows.case])
        if differs.any():
            cases = rows.describe_cases(np.unique(rows.case[differs]))
            message = f"the coefficient of `{name}` varies within {cases}"
            hint = f"Under `wtp_space`, pool `{name}` only by what describes the chooser."
            raise create_error("varies-within-case", statement, message, hint)
    is_unpriced = get_case_positions(columns.common[0], rows) == ZERO
    if len(unpriced := np.flatnonzero(is_unpriced & (np.bincount(rows.case) > 1))):
        message = f"`{name}` applies to no alternative of {rows.describe_cases(unpriced)}"
        raise create_error("bad-formula", statement, message, "Put it in `utility ~ ...`.")
    return terms[0]
