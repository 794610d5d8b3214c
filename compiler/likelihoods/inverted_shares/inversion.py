"""`family log_share`: inverted shares as a normal regression.

With an outside good, `log(s / s0) = utility + sum((1 - lambda) * log(share in nest)) + error`.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.values import Labels, combine_labels
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.nested_logit.inversion import (
    compute_outside_log_units,
    compute_within_nest_shares,
)
from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood
from choicec.compiler.parameters.constraints import Constraints
from choicec.compiler.predictors.design_matrix import ONE_COLUMN, IndexedColumn, build_level_coding
from choicec.compiler.predictors.endogeneity import EndogenousVariable
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters
from choicec.compiler.predictors.pooling import PoolingBuilder
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir.formulas import Term

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def build_log_share_equation(
    scope: ExpressionEvaluator, parameters: Parameters, shares: NestedLogitLikelihood
) -> RegressionLikelihood:
    rows, predictor, response = scope.rows, shares.predictor, np.log(shares.counts)
    if rows.inside is not None:
        response = response - compute_outside_log_units(shares)[rows.case]
    elif scope.state.learning:
        predictor = _add_market_intercepts(scope, PoolingBuilder(scope, parameters, []), predictor)
    within_nest_shares = compute_within_nest_shares(shares)
    offsets = [IndexedColumn(values, ONE) for values, _ in within_nest_shares] + [
        IndexedColumn(-v, lambda_positions) for v, lambda_positions in within_nest_shares
    ]
    ones = np.ones(len(rows))
    equation = RegressionLikelihood(
        "log_share",
        "normal",
        "identity",
        response,
        ones,
        scope.weights,
        predictor.with_offsets(offsets),
        shares.dispersion,
        pooled_dispersion=shares.pooled_dispersion,
    )
    is_held_out = rows.inside is None and not scope.state.learning
    return _center_within_markets(equation, parameters, rows.case) if is_held_out else equation


def _center_within_markets(
    equation: RegressionLikelihood, parameters: Parameters, market: Ints
) -> RegressionLikelihood:
    """Return `equation` in deviations from market means: a held-out market has no intercept.

    The deviations are rescaled so that each has variance sigma squared again.
    """
    sizes, predictor = np.bincount(market), equation.predictor
    row_count, row_sizes = len(market), sizes[market]
    scale = np.sqrt(row_sizes / np.maximum(row_sizes - 1, 1))
    pieces = [IndexedColumn(None, ZERO), *predictor.pieces]
    means = parameters.sum_coefficients(
        np.tile(market, len(pieces)),
        np.concatenate([piece.get_indexes(row_count) for piece in pieces]),
        len(sizes),
        np.concatenate([piece.get_values(row_count) / row_sizes for piece in pieces]),
    )

    def rescale(unscaled: list[IndexedColumn]) -> list[IndexedColumn]:
        return [
            IndexedColumn(piece.get_values(row_count) * scale, piece.index) for piece in unscaled
        ]

    offsets = rescale(
        [*predictor.offsets, IndexedColumn(None, parameters.add_derived(-means)[market])]
    )
    effects = {
        effect: rescale(effect_pieces) for effect, effect_pieces in predictor.effects.items()
    }
    response = equation.response - (np.bincount(market, equation.response) / sizes)[market]
    return replace(
        equation,
        response=response * scale,
        weights=equation.weights * (row_sizes > 1),
        predictor=Predictor(predictor.terms, rescale(predictor.common), offsets, effects),
    )


def _add_market_intercepts(
    scope: ExpressionEvaluator, pooling_builder: PoolingBuilder, predictor: Predictor
) -> Predictor:
    """Return `predictor` with a free intercept for each market, as needed without an outside
    good.
    """
    keys = [Labels(key.codes[scope.rows.source], key.levels) for key in scope.rows.keys.values()]
    markets = build_level_coding(combine_labels(keys)) if keys else ONE_COLUMN
    term = PlannedTerm(Term(), markets, prefix="market", node=scope.spec.layout)
    pooling_builder.add_term(term)
    return replace(predictor, terms=[*predictor.terms, term], common=predictor.common + term.pieces)


def build_endogenous_shares(
    parameters: Parameters, shares: NestedLogitLikelihood, constraints: Constraints
) -> list[EndogenousVariable]:
    """Return one endogenous log within-nest share for each free lambda.

    Tied nests have one in common.
    """
    within_nest_shares = compute_within_nest_shares(shares)
    representatives = constraints.get_representatives(parameters.size)
    free = {
        int(lambda_index)
        for _, positions in within_nest_shares
        for lambda_index in np.unique(representatives[positions])
    }
    return [
        EndogenousVariable(
            parameters.get_name(position).replace("lambda[", "within(")[:-1] + ")",
            np.sum(
                [
                    values * (representatives[lambda_index] == position)
                    for values, lambda_index in within_nest_shares
                ],
                axis=0,
            ),
        )
        for position in sorted(free - {ONE} - constraints.fixed.keys())
    ]
