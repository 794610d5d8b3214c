"""Pooling requests, from `pool` statements and lme4-style random-effect terms, and their
grouping factors.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from choicec.compiler.data.values import Labels, combine_labels, is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.terms import PlannedTerm, plan_term, resolve_full_rank_factors
from choicec.compiler.predictors.time_series import TimeSeries, build_time_series
from choicec.dsl.checks.consumers import is_pooled_by_consumer
from choicec.dsl.checks.dispersion import is_family_parameter
from choicec.dsl.checks.mixtures import is_pooled_across_classes
from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Name, find_names, get_literal_label
from choicec.dsl.ir.formulas import GroupTerm, Term
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import parse_reference
from choicec.dsl.ir.printing import format_term_name

GroupGranularity = Literal["products", "cases", "rows"]


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """One level of a hierarchy."""

    name: str
    aliases: tuple[frozenset[str], ...]
    """The ways to name it in `sd(x | ...)`."""
    labels: Labels
    granularity: GroupGranularity
    """In a utility: whether it is the same in all of a product's rows, or in all of a case's."""

    @property
    def columns(self) -> frozenset[str]:
        return frozenset().union(*self.aliases)


@dataclass(frozen=True)
class PoolingRequest:
    terms: list[PlannedTerm]
    hierarchy: list[GroupingFactor]
    mode: str
    node: Node
    correlated: bool = False
    sign: int = 0
    columns: tuple[Expression, ...] = ()
    """For a `pool` line: the columns that name the innermost group."""
    time_series: TimeSeries | None = None
    """For `pool ... along`. `hierarchy` then holds its cells."""


def build_pooling_requests(
    scope: ExpressionEvaluator, planned: list[PlannedTerm]
) -> list[PoolingRequest]:
    requests = []
    for pool in (
        p for p in scope.spec.find_all(st.Pool) if not is_pooled_across_classes(scope.spec, p)
    ):
        if is_pooled_by_consumer(scope.spec, pool):
            continue
        targets = [target for target in pool.terms if not is_family_parameter(scope.spec, target)]
        if not targets:
            continue
        terms = [term for target in targets for term in _find_target_terms(target, planned)]
        columns = tuple(column for level in pool.hierarchy for column in level)
        if pool.along:
            cells, time_series = _build_time_cells(scope, columns, pool.along, pool.step)
            request = PoolingRequest(terms, [cells], pool.mode.function, pool, columns=columns)
            requests.append(replace(request, time_series=time_series))
            continue
        options = set(map(get_literal_label, pool.mode.arguments))
        sign = ("positive" in options) - ("negative" in options)
        hierarchy = build_nested_groups(scope, pool.hierarchy)
        mode, correlated = pool.mode.function, "correlated" in options
        requests.append(PoolingRequest(terms, hierarchy, mode, pool, correlated, sign, columns))
    for param in scope.spec.params.values():
        if param.index:
            hierarchy = build_nested_groups(scope, (param.index,))
            requests.append(
                PoolingRequest(_find_target_terms(param.name, planned), hierarchy, "none", param)
            )
    return requests


def split_class_requests(requests: list[PoolingRequest]) -> list[PoolingRequest]:
    """Return `requests` with one for each latent class, whose effects are independent."""
    result = []
    for request in requests:
        labels = dict.fromkeys(term.class_label for term in request.terms)
        if request.mode != "partial" or len(labels) < 2:
            result.append(request)
        elif request.correlated and "" in labels:
            message = "a term that the classes share cannot be correlated with a class's own"
            raise create_error("bad-pooling", request.node, message, "Pool it in its own line.")
        else:
            terms = ([term for term in request.terms if term.class_label == x] for x in labels)
            result += [replace(request, terms=class_terms) for class_terms in terms]
    return result


def _build_time_cells(
    scope: ExpressionEvaluator, columns: tuple[Expression, ...], along: Name, step: int
) -> tuple[GroupingFactor, TimeSeries]:
    """Return the series that `columns` identify, and their periods `along` time as a group."""
    names = list(map(format_term_name, (*columns, along)))
    series = _read_group_labels(scope, columns) if columns else None
    time_series = build_time_series(scope, series, frozenset(names[:-1]), along, step)
    aliases = (frozenset(names),)
    return _build_grouping_factor(scope, ":".join(names), aliases, time_series.cells), time_series


def build_random_effect_request(
    scope: ExpressionEvaluator, group: GroupTerm, planned: list[PlannedTerm], prefix: str = ""
) -> PoolingRequest:
    """Return the pooling request of the random-effect term `group`.

    A term that `planned` lacks, or codes differently, has population mean zero.
    """
    formula, terms = group.formula, []
    in_utility = scope.rows.alternative is not None and not prefix
    intercept_terms = [(Term(), set[str]())] * formula.intercept
    for term, full in intercept_terms + resolve_full_rank_factors(
        scope, formula, formula.intercept or in_utility
    ):
        identity = term.key, frozenset(full), prefix
        matching_terms = [
            p for p in planned if (p.term.key, p.full_rank_names, p.prefix) == identity
        ]
        if in_utility and not (matching_terms or formula.intercept) and len(term.factors) == 1:
            # Beside an outside good, the utility's own factor may keep every level.
            matching_terms = [p for p in planned if p.term.key == term.key and not p.prefix]
        spread: Literal["chooser", "shared"] = (
            "chooser" if in_utility and not term.factors else "shared"
        )
        terms += matching_terms or [
            plan_term(scope, term, full, scope.rows.inside, group.node, spread, prefix)
        ]
    hierarchy = []
    for depth, columns in enumerate(group.hierarchy):
        names = [format_term_name(column) for column in columns]
        outer = (
            {format_term_name(column) for column in group.hierarchy[depth - 1]} if depth else set()
        )
        aliases = (frozenset(names), frozenset(names) - outer)
        hierarchy.append(
            _build_grouping_factor(
                scope, ":".join(names), aliases, _read_group_labels(scope, columns)
            )
        )
    return PoolingRequest(terms, hierarchy, "partial", group.node, group.correlated)


def build_nested_groups(
    scope: ExpressionEvaluator, levels: tuple[tuple[Expression, ...], ...]
) -> list[GroupingFactor]:
    """`a > b`: a level of b keeps its bare label unless it occurs under several levels of a."""
    groups: list[GroupingFactor] = []
    for columns in levels:
        names, labels = (
            [format_term_name(column) for column in columns],
            _read_group_labels(scope, columns),
        )
        path = " > ".join([*(group.name for group in groups), ":".join(names)])
        aliases = [frozenset(names)]
        if groups:
            aliases.append(groups[-1].columns | aliases[0])
            nested = combine_labels([groups[-1].labels, labels], "/")
            if scope.state.get_or_set(f"{path} repeats", len(nested.levels) > len(labels.levels)):
                labels = nested
        groups.append(_build_grouping_factor(scope, ":".join(names), tuple(aliases), labels))
    return groups


def build_product_group(scope: ExpressionEvaluator) -> GroupingFactor:
    """The alternatives themselves, as the innermost level under `pool intercept by brand`."""
    layout, rows = scope.spec.layout, scope.rows
    name = layout.alternative.name if layout and layout.alternative else "alternative"
    aliases = (frozenset([name]), frozenset(["alternative"]))
    return GroupingFactor(
        name, aliases, _mask_outside_good(scope, rows.alternatives).drop_unused_levels(), "products"
    )


def _find_target_terms(target: Expression, planned: list[PlannedTerm]) -> list[PlannedTerm]:
    reference = parse_reference(target)
    matching_terms = [term for term in planned if reference.key in term.keys]
    if reference.index is not None:
        matching_terms = [
            term for term in matching_terms if term.coding.labels == ((reference.index,),)
        ]
    if not matching_terms:
        hint = suggest_name(str(reference), [term.name for term in planned])
        raise create_error(
            "unknown-parameter", target, f"there is no term `{reference}` to pool", hint
        )
    return matching_terms


def create_unseen_individual_ids(
    scope: ExpressionEvaluator, id_columns: tuple[Expression, ...]
) -> Labels | None:
    """Return one new ID per case if `id_columns` are absent from new choice data; otherwise
    None.
    """
    column_names = (name.name for column in id_columns for name in find_names(column))
    if (
        scope.state.learning
        or scope.spec.kind != "choice"
        or all(map(scope.has_variable, column_names))
    ):
        return None
    return Labels(scope.rows.case, tuple(f"(new {case})" for case in range(scope.rows.case_count)))


def _read_group_labels(scope: ExpressionEvaluator, columns: tuple[Expression, ...]) -> Labels:
    is_chooser = (
        scope.state.learned.get(_format_granularity_key(map(format_term_name, columns))) == "cases"
    )
    if is_chooser and (unseen_ids := create_unseen_individual_ids(scope, columns)):
        return _mask_outside_good(scope, unseen_ids)
    column_labels = [scope.require_labels(column, scope.rows.inside) for column in columns]
    return combine_labels([_mask_outside_good(scope, labels) for labels in column_labels])


def _mask_outside_good(scope: ExpressionEvaluator, labels: Labels) -> Labels:
    inside = scope.rows.inside
    return labels if inside is None else Labels(np.where(inside, labels.codes, -1), labels.levels)


def _build_grouping_factor(
    scope: ExpressionEvaluator, name: str, aliases: tuple[frozenset[str], ...], labels: Labels
) -> GroupingFactor:
    rows = scope.rows

    def infer_granularity() -> GroupGranularity:
        if rows.alternative is None:
            return "rows"
        used = labels.codes >= 0
        alternative, codes = rows.alternative.codes[used], labels.codes[used]
        by_case = is_constant_within_groups(rows.case[used], rows.case_count, codes)
        by_product = is_constant_within_groups(alternative, len(rows.alternative.levels), codes)
        return "products" if by_product else "cases" if by_case else "rows"

    key = _format_granularity_key(frozenset().union(*aliases))
    return GroupingFactor(name, aliases, labels, scope.state.get_or_compute(key, infer_granularity))


def _format_granularity_key(columns: Iterable[str]) -> str:
    return f"what {', '.join(sorted(columns))} describes"
