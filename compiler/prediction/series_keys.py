"""The columns that identify a model's series, such as the product and the store."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.data.values import Labels
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.term_coding import is_factor
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression, Name, find_names, get_series_items
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.parameter_references import INTERCEPT, parse_reference
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.functions import RIVAL_FUNCTIONS, bind_arguments

if TYPE_CHECKING:
    from choicec.compiler.design import Design

SeriesKey = tuple[Expression, ...]
"""Columns whose combinations are groups of rows. No columns make one group."""
ALTERNATIVE = Name(name="alternative")
_KEY_ARGUMENTS = {
    "lag": ("by", "along"),
    "cross": ("of", "per"),
    "rival_mean": ("of", "per"),
    "years": ("x",),
    "fourier": ("x",),
}
_RESULT_COLUMNS = ("group", "mean", "median", "lower", "upper")


def find_products(scope: ExpressionEvaluator) -> Labels | None:
    """Return each row's product: in a regression, the `of` of its rivals, or its split group."""
    if scope.rows.alternative:
        return scope.rows.products
    calls = (
        n
        for e in scope.spec.equations
        for n in scope.spec.walk_definitions(e)
        if isinstance(n, Call)
    )
    columns = [bind_arguments(call)["of"] for call in calls if call.function in RIVAL_FUNCTIONS][:1]
    split = scope.spec.find_first(st.Split)
    columns = columns or (list(split.columns) if split else [])
    has_columns = all(scope.has_variable(name.name) for c in columns for name in find_names(c))
    return scope.evaluate_groups(columns) if columns and has_columns else None


def find_intercept_keys(design: Design) -> list[SeriesKey]:
    """Return the keys whose groups have an intercept each, fixed or partially pooled."""
    spec = design.spec
    keys: list[SeriesKey] = [(ALTERNATIVE,)] if design.spec.layout else []
    for pool in spec.find_all(st.Pool):
        is_intercept = any(parse_reference(term).key == INTERCEPT for term in pool.terms)
        if is_intercept and pool.mode.function != "complete":
            columns = tuple(column for level in pool.hierarchy for column in level)
            keys.append((ALTERNATIVE, *columns) if design.spec.layout else columns)
    for part in expand_formula_parts(spec):
        for group in part.formula.groups:
            keys += group.hierarchy if group.formula.intercept else ()
    for term in design.predictors.main.terms:
        factors = () if term.is_param or design.spec.layout else term.term.factors
        if factors and all(is_factor(design.scope, factor) for factor in factors):
            keys.append(tuple(map(_strip_coding, factors)))
    return _deduplicate_keys(keys)


def find_series_keys(design: Design) -> list[SeriesKey]:
    """Return the intercept keys and each of their columns alone, with the fewest groups first."""
    keys = find_intercept_keys(design)
    columns = [column for key in keys for column in key]
    columns += [
        x for pool in design.spec.find_all(st.Pool) for level in pool.hierarchy for x in level
    ]
    keys = _deduplicate_keys([*((column,) for column in columns), *keys])
    sizes = [(key, labels) for key in keys if (labels := label_rows(design.scope, key)) is not None]
    sizes.sort(key=lambda pair: (len(pair[1].levels), sorted(map(format_expression, pair[0]))))
    return [key for key, _ in sizes]


def find_key_columns(design: Design) -> dict[str, bool]:
    """Map each plain column that names a row's series, cluster or period to whether it is an id,
    which the model reads as text."""
    spec = design.spec
    columns = [(column, True) for key in find_series_keys(design) for column in key]
    columns += [
        (column, True) for cluster in spec.find_all(st.Cluster) for column in cluster.columns
    ]
    columns += [(pool.along, False) for pool in spec.find_all(st.Pool) if pool.along]
    statements = (s for s in spec.statements if isinstance(s, st.Let | st.Equation))
    for call in (node for s in statements for node in s.walk() if isinstance(node, Call)):
        for name in _KEY_ARGUMENTS.get(call.function, ()):
            items = get_series_items(x) if (x := bind_arguments(call).get(name)) else ()
            columns += [(item, name not in ("along", "x")) for item in items]
    names = {x.name: is_id for x, is_id in columns if isinstance(x, Name)}
    return {name: is_id for name, is_id in names.items() if name not in _RESULT_COLUMNS}


def label_rows(scope: ExpressionEvaluator, key: SeriesKey) -> Labels | None:
    """Return each row's group, or None if `scope` lacks a column of `key`."""
    names = {name for column in key for name in scope.spec.find_source_columns(column)}
    if scope.rows.alternative is not None:
        names.discard(ALTERNATIVE.name)
    if not all(map(scope.has_variable, names)):
        return None
    labels = scope.evaluate_groups(key)
    # A row with no label, such as an outside good, forms a group of its own.
    codes = np.where(labels.codes < 0, len(labels.levels), labels.codes)
    return Labels(codes, (*labels.levels, "\0")).drop_unused_levels()


def _strip_coding(factor: Expression) -> Expression:
    return factor.arguments[0] if isinstance(factor, Call) and factor.function == "C" else factor


def _deduplicate_keys(keys: Iterable[SeriesKey]) -> list[SeriesKey]:
    return list({frozenset(map(format_expression, key)): key for key in keys if key}.values())
