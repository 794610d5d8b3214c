"""`pool sigma by g`, and likewise `alpha` and `concentration`: a dispersion for each group."""

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.values import is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.design_matrix import ONE_COLUMN
from choicec.compiler.predictors.grouping_factors import (
    GroupingFactor,
    PoolingRequest,
    build_nested_groups,
)
from choicec.compiler.predictors.parameter_vector import ParameterBlock, Parameters
from choicec.compiler.predictors.pooling import PoolingBuilder, RandomEffectGroup
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.checks.dispersion import find_dispersion_pools
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.formulas import Term
from choicec.dsl.registry.families import FAMILIES


def add_pooled_dispersion(
    scope: ExpressionEvaluator,
    parameters: Parameters,
    groupings: list[RandomEffectGroup],
    block: ParameterBlock,
) -> Ints | None:
    """Add `block`, the family's first parameter, pooled as the spec asks.

    Return its position by observation, or None if it is common to all. `partial` adds lognormal
    effects to `groupings`.
    """
    pool = next(
        (p for p in find_dispersion_pools(scope.spec) if p.mode.function != "complete"), None
    )
    if pool is None:
        parameters.add_block(block)
        return None
    hierarchy = build_nested_groups(scope, pool.hierarchy)
    labels = hierarchy[-1].labels
    if pool.mode.function == "none":
        block.labels = labels.levels
        positions = parameters.add_block(block).positions
    else:
        term = PlannedTerm(Term((Name(name=block.name),)), ONE_COLUMN, is_param=True, node=pool)
        term.columns, term.block = ONE_COLUMN, parameters.add_block(block)
        request = PoolingRequest([term], hierarchy, "partial", pool, sign=1)
        PoolingBuilder(scope, parameters, [request], groupings).add_random_effects()
        positions = groupings[-1].effects[0].block.positions
    # An outside good has no level, and no error of its own.
    by_row = positions[np.maximum(labels.codes, 0)]
    if scope.spec.layout is None or FAMILIES[scope.spec.family.function].inverts_shares:
        return by_row
    return positions[_get_market_levels(scope, pool, hierarchy[-1])]


def _get_market_levels(scope: ExpressionEvaluator, pool: st.Pool, group: GroupingFactor) -> Ints:
    rows, codes = scope.rows, group.labels.codes
    if not is_constant_within_groups(rows.case[codes >= 0], rows.case_count, codes[codes >= 0]):
        message = f"a market has one `concentration`, and `{group.name}` varies within markets"
        hint = (
            "Pool it by a column of the market, such as its store. Predictive intervals already "
            "allow for each product's own variance."
        )
        raise create_error("varies-within-case", pool, message, hint)
    return np.maximum(np.maximum.reduceat(codes, rows.case_starts), 0)
