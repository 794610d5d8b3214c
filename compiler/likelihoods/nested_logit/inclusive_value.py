"""Refuses a model in which the utility's group effects would bias `total:inclusive_value`.

Shares identify only differences between products. The mean of the effects `(1 | sku:week)` in one
week is therefore free to fit that week's total through the inclusive value, which inflates its
coefficient, unless `total` has intercepts of its own by week.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Ints
from choicec.compiler.data.values import compact_codes, is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.grouping_factors import GroupingFactor
from choicec.compiler.predictors.pooling import RandomEffectGroup
from choicec.compiler.predictors.terms import get_coding_version
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.printing import quote_name

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def validate_inclusive_value(
    scope: ExpressionEvaluator, shares: NestedLogitLikelihood, groupings: list[RandomEffectGroup]
) -> None:
    if not (shares.total and shares.inclusive_value) or get_coding_version(scope) == 1:
        return
    pieces, case_count = shares.total.predictor.pieces, shares.rows.case_count
    intercepts = [compact_codes(p.get_indexes(case_count))[0] for p in pieces if p.values is None]
    for grouping in groupings:
        effects = [e for e in grouping.effects if e in shares.predictor.effects]
        effects = [effect for effect in effects if effect.term.is_intercept]
        if not effects or grouping.group.granularity == "products":
            continue
        cluster = _cluster_markets(shares, grouping.group)
        # The dispersion of `total` already stands for a shock to a single market.
        if cluster.max() + 1 in (1, case_count):
            continue
        if any(
            is_constant_within_groups(level, int(level.max()) + 1, cluster) for level in intercepts
        ):
            continue
        layout = scope.spec.layout
        keys = (
            [key.name for key in layout.per if key.name in grouping.group.columns] if layout else []
        )
        name = ":".join(map(quote_name, keys)) or "GROUP"
        message = (
            f"the intercepts by `{grouping.group.name}` would absorb shocks to the total through "
            "`inclusive_value`, and bias its coefficient"
        )
        hint = f"Add `(1 | {name})` to `total`, for the markets that share those intercepts."
        raise create_error("unidentified", effects[0].sd.node, message, hint)


def _cluster_markets(shares: NestedLogitLikelihood, group: GroupingFactor) -> Ints:
    """Return each market's connected component, where a shared level of `group` is an edge."""
    from scipy.sparse.csgraph import connected_components

    case_count, is_used = shares.rows.case_count, group.labels.codes >= 0
    edges = shares.rows.case[is_used], case_count + group.labels.codes[is_used]
    size = case_count + len(group.labels.levels)
    graph = sparse.coo_array((np.ones(len(edges[0])), edges), shape=(size, size))
    return compact_codes(
        connected_components(graph, directed=False)[1][:case_count].astype(np.int64)
    )[0]
