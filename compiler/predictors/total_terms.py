"""Adds the utility's chooser terms to `total`, so that no answer depends on `reference`.

Shares identify only differences between products. Another `reference` therefore adds a multiple of
each chooser term to every inclusive value, which `total` can absorb only if it has that term.
"""

from dataclasses import replace

from choicec.compiler.data.values import is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.design_matrix import Coding
from choicec.compiler.predictors.grouping_factors import PoolingRequest
from choicec.compiler.predictors.pooling import is_product_grouping
from choicec.compiler.predictors.terms import PlannedTerm, get_coding_version, is_inclusive_value
from choicec.dsl.ir.expressions import Call
from choicec.dsl.ir.formulas import Term, expand_formula


def plan_implicit_total_terms(
    scope: ExpressionEvaluator, planned: list[PlannedTerm], requests: list[PoolingRequest]
) -> list[PlannedTerm]:
    """Return the terms that `total` lacks. Each of `planned` must already have its columns."""
    total = scope.spec.total
    if total is None or not any(map(is_inclusive_value, expand_formula(total.parts[0]).terms)):
        return []
    if get_coding_version(scope) == 1:
        return []
    written_names = {name for term in planned for name in term.column_names}
    implicit: dict[str, PlannedTerm] = {}
    for term in planned:
        columns = term.base_columns
        if term.coefficient_kind != "chooser" or term.prefix or columns is None:
            continue
        groups = [
            request
            for request in requests
            if request.mode == "none" and term in request.terms
            if not is_product_grouping(term, request)
        ]
        factors = (
            Call(function="C", arguments=(column,), span=column.span)
            for request in groups
            for column in request.columns
        )
        copy = PlannedTerm(
            Term((*term.term.factors, *factors)), columns, prefix="total", node=term.node
        )
        copy = replace(copy, origin="implicit", columns=columns)
        is_needed = (
            written_names.isdisjoint(copy.column_names)
            and _is_constant_within_markets(scope, columns)
            and not _is_pooled_in_total(term, groups, requests)
        )
        if scope.state.get_or_set(f"{copy.name} is implicit", is_needed):
            implicit.setdefault(copy.name, copy)
    return list(implicit.values())


def _is_constant_within_markets(scope: ExpressionEvaluator, columns: Coding) -> bool:
    rows = scope.rows
    return all(
        is_constant_within_groups(rows.case, rows.case_count, values)
        for piece in columns.pieces
        for values in (piece.get_values(len(rows)), piece.get_indexes(len(rows)))
    )


def _is_pooled_in_total(
    term: PlannedTerm, groups: list[PoolingRequest], requests: list[PoolingRequest]
) -> bool:
    """Whether `total` already lets its own `term` vary by `groups`, as `(1 | store)` does."""
    group_columns = frozenset[str]().union(*(group.hierarchy[-1].columns for group in groups))
    return bool(groups) and any(
        other.prefix == "total" and other.term.key == term.term.key
        for request in requests
        if group_columns <= request.hierarchy[-1].columns
        for other in request.terms
    )
