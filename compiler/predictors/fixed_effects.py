"""Makes several `pool TERM by GROUP: none` lines additive, as in two-way fixed effects.

The group with the most levels gives the term its own coefficients. Each other group becomes the
term `TERM:C(GROUP)`, coded against its first level.
"""

from dataclasses import replace

from choicec.compiler.data.values import find_label
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.design_matrix import build_level_coding
from choicec.compiler.predictors.grouping_factors import PoolingRequest
from choicec.compiler.predictors.pooling import is_product_grouping
from choicec.compiler.predictors.terms import PlannedTerm, get_coding_version
from choicec.dsl.ir.expressions import Call
from choicec.dsl.ir.formulas import Term


def separate_fixed_effects(
    scope: ExpressionEvaluator, planned: list[PlannedTerm], requests: list[PoolingRequest]
) -> tuple[list[PlannedTerm], list[PoolingRequest]]:
    """Return `planned` and `requests`, with each term's further `none` groups as new terms."""
    if get_coding_version(scope) == 1:
        return planned, requests
    terms = []
    requests = [replace(request, terms=list(request.terms)) for request in requests]
    for term in planned:
        terms.append(term)
        unpooled = [r for r in requests if r.mode == "none" and term in r.terms]
        by_product = [request for request in unpooled if is_product_grouping(term, request)]
        by_other = [request for request in unpooled if request not in by_product]
        for competing in (by_product, by_other):
            for request in _sort_by_level_count(scope, competing)[1:]:
                request.terms.remove(term)
                contrasts = _plan_contrasts(scope, term, request)
                terms.append(contrasts)
                if competing is by_other:  # The contrasts are spread over the same products.
                    for product_request in _sort_by_level_count(scope, by_product)[:1]:
                        product_request.terms.append(contrasts)
    return terms, requests


def _sort_by_level_count(
    scope: ExpressionEvaluator, requests: list[PoolingRequest]
) -> list[PoolingRequest]:
    def get_sort_key(request: PoolingRequest) -> tuple[int, str]:
        group = request.hierarchy[-1]
        count = scope.state.get_or_set(f"level count of {group.name}", len(group.labels.levels))
        return -count, group.name

    return sorted(requests, key=get_sort_key) if len(requests) > 1 else requests


def _plan_contrasts(
    scope: ExpressionEvaluator, term: PlannedTerm, request: PoolingRequest
) -> PlannedTerm:
    group = request.hierarchy[-1]
    reference = scope.state.get_or_set(f"first level of {group.name}", group.labels.levels[0])
    factors = (
        Call(function="C", arguments=(column,), span=column.span) for column in request.columns
    )
    return replace(
        term,
        term=Term((*term.term.factors, *factors)),
        coding=term.coding.multiply_columns(
            build_level_coding(group.labels, find_label(reference, group.labels.levels))
        ),
        coefficient_kind="shared" if is_product_grouping(term, request) else term.coefficient_kind,
        node=request.node,
        origin="pool",
    )
