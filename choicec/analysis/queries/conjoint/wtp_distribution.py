"""The distribution of willingness to pay across people."""

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.queries.conjoint.segments import SegmentCoefficients, list_coefficient_names
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.elasticities import resolve_price_column
from choicec.compiler.design import Design
from choicec.compiler.expressions.expression_evaluator import get_source_columns
from choicec.compiler.predictors.parameter_vector import ZERO
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.formula_parts import expand_formula_parts

PERCENTILES = (10, 25, 50, 75, 90)
_MAX_WRONG_SIGN_FRACTION = 0.025


def evaluate_wtp_distribution(context: AnalysisContext, price_column: str | None) -> DrawTable:
    """Return percentiles across people of each term's coefficient over that of the price.

    Each draw has a percentile of its own, so the spread is not shrunk as that of `people` is.
    """
    design, posterior = context.baseline.fitted, context.posterior
    segments = SegmentCoefficients(design, posterior.names)
    if segments.count == 1:
        message = "this model gives everyone the same willingness to pay"
        hint = "Use `willingness_to_pay`, or add `pool ... by id: partial` or `classes`."
        raise create_error("misplaced-statement", None, message, hint)
    price = resolve_price_column(context.baseline, price_column)
    price_term, price_factor = _find_linear_price_term(design, segments.terms, price)
    if not (terms := [term for term in segments.terms if term is not price_term]):
        message = f"the utility has no term besides `{price.name}`"
        raise create_error("misplaced-statement", None, message, "Add an attribute.")
    indexes = np.hstack([segments.find_term_indexes(term) for term in terms])
    price_indexes = segments.find_term_indexes(price_term)
    money_indexes = segments.money_term and segments.find_term_indexes(segments.money_term)
    draws = np.empty((len(posterior), indexes.shape[1], len(PERCENTILES)))
    wrong_sign_fraction = 0.0
    for percentiles, draw in zip(draws, posterior.values, strict=True):
        weights, money = segments.get_weights(draw), -price_factor * draw[price_indexes]
        wrong_sign_fraction += float(weights @ (money[:, 0] <= 0)) / len(posterior)
        coefficients = draw[indexes]
        if money_indexes is not None:
            coefficients = coefficients * -draw[money_indexes]
        percentiles[:] = np.percentile(
            coefficients / money, PERCENTILES, axis=0, weights=weights, method="inverted_cdf"
        ).T
    notes = []
    if wrong_sign_fraction > _MAX_WRONG_SIGN_FRACTION:
        notes.append(
            f"A higher `{price.name}` raises utility for {wrong_sign_fraction:.0%} of people, "
            "whose ratios have the opposite sign. Pool it with `partial(negative)`."
        )
    names = [name for term in terms for name in list_coefficient_names(term)]
    labels = pd.MultiIndex.from_product([names, PERCENTILES], names=["term", "percentile"])
    flat_draws = draws.reshape(len(posterior), -1)
    return DrawTable(labels.to_frame(index=False), flat_draws, posterior, notes, use_median=True)


def _find_linear_price_term(
    design: Design, terms: list[PlannedTerm], price: Name
) -> tuple[PlannedTerm, float]:
    """Return the only term that reads `price`, and its column as a multiple of `price`."""
    spec, row_count = design.spec, len(design.index)
    columns = get_source_columns(spec, price)
    matches = [
        term
        for term in terms
        if any(get_source_columns(spec, factor) & columns for factor in term.term.factors)
    ]
    offsets = (offset for part in expand_formula_parts(spec) for offset in part.formula.offsets)
    is_in_offset = any(get_source_columns(spec, offset) & columns for offset in offsets)
    if len(matches) == 1 and len(matches[0].column_labels) == 1 and not is_in_offset:
        piece, prices = matches[0].pieces[0], design.scope.evaluate_numbers(price)
        is_priced = (piece.get_indexes(row_count) != ZERO) & (prices != 0)
        factors = piece.get_values(row_count)[is_priced] / prices[is_priced]
        if len(factors) and np.allclose(factors, factors[0]):
            return matches[0], float(factors[0])
    message = f"a person's willingness to pay needs one linear coefficient on `{price.name}`"
    hint = "Use `willingness_to_pay`, which averages the marginal utility over purchases."
    raise create_error("not-supported", price, message, hint)
