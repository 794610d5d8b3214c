"""Finds candidate cluster keys: those that a spec names, and ids and periods in its table."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.clustering.cluster_keys import (
    MIN_CLUSTER_COUNT,
    MIN_SOLE_CLUSTER_COUNT,
    ClusterKey,
    encode_levels,
    get_outcome,
    get_unit_codes,
    intersect_codes,
    is_derived_from_outcome,
    is_nested,
)
from choicec.compiler.data import identifier_columns as identifiers
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    coerce_dates,
    compact_codes,
    is_missing,
    mark_run_starts,
    take_rows,
)
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression, Name, get_series_items
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.functions import RIVAL_FUNCTIONS, bind_arguments

_MIN_PRODUCT_COUNT = 30
_MAX_SAMPLE_SIZE = 20_000
_TIME_ARGUMENTS = {
    "lag": "along",
    "years": "x",
    "fourier": "x",
    "cross": "per",
    "rival_mean": "per",
}


def find_candidate_keys(
    scope: ExpressionEvaluator, table_columns: Mapping[str, Value]
) -> list[ClusterKey]:
    """Return the distinct keys that the spec names, then those among `table_columns`."""
    rows = replace(scope.rows, table=identifiers.copy_table(scope.rows.table))
    original, scope = (
        scope,
        ExpressionEvaluator(scope.spec, rows, scope.state.create_replay_state()),
    )
    scope.unfiltered, scope.attributes = original.unfiltered, original.attributes
    units = get_unit_codes(scope)[1]
    spec_keys = list(_find_spec_keys(scope, table_columns))
    keys = [*spec_keys, *_find_table_keys(scope, table_columns, spec_keys, units)]
    distinct: list[ClusterKey] = []
    # Of two equal partitions, a time key is kept, since its order is known.
    for key in sorted(_add_years(keys), key=lambda key: not key.block_length):
        count = key.cluster_count
        is_usable = count >= MIN_SOLE_CLUSTER_COUNT and (key.block_length or count <= units.max())
        if not (is_usable and is_nested(units, key.codes)):
            continue
        if not any(k.cluster_count == count and is_nested(k.codes, key.codes) for k in distinct):
            distinct.append(key)
    # A few products are the subject of the analysis. The stores or people are its sample.
    products = [key for key in distinct if _lists_few_products(key)]
    has_other_ids = any(not key.block_length and key not in products for key in distinct)
    distinct = [
        key
        for key in distinct
        if key not in products or (key.cluster_count >= MIN_CLUSTER_COUNT and not has_other_ids)
    ]
    kinds = {
        bool(k.block_length)
        for k in distinct
        if k.cluster_count >= MIN_CLUSTER_COUNT and len(k.columns) == 1
    }
    return [
        k
        for k in distinct
        if k.cluster_count >= MIN_CLUSTER_COUNT or bool(k.block_length) not in kinds
    ]


def _lists_few_products(key: ClusterKey) -> bool:
    is_product = all(map(identifiers.has_product_name, key.columns))
    return is_product and key.cluster_count < _MIN_PRODUCT_COUNT


def _build_key(
    scope: ExpressionEvaluator, name: str, value: Value, is_time: bool = False
) -> ClusterKey:
    """Return the key of the row-wise `value`. A case with a missing id is a cluster of its own."""
    value = coerce_dates(value) if isinstance(value, Labels) else value
    is_time = is_time or isinstance(value, Dates) or identifiers.has_period_name(name)
    if is_time and isinstance(value, Labels):
        value = identifiers.sort_period_labels(value.drop_unused_levels())
    codes = encode_levels(scope, value)
    if not is_time and (is_absent := is_missing(value) & (codes == codes.max())).any():
        codes = compact_codes(np.where(is_absent, codes + scope.rows.case, codes))[0]
    return ClusterKey((name,), codes, int(is_time))


def _find_spec_keys(
    scope: ExpressionEvaluator, table_columns: Mapping[str, Value]
) -> Iterator[ClusterKey]:
    spec, layout = scope.spec, scope.spec.layout
    groups: list[tuple[Expression, ...]] = [tuple(layout.per)] if layout else []
    groups += [(layout.alternative,)] if layout and layout.alternative else []
    groups += [level for pool in spec.find_all(st.Pool) for level in pool.hierarchy]
    for part in expand_formula_parts(spec):
        groups += [tuple(level) for term in part.formula.groups for level in term.hierarchy]
    times: list[Expression] = [pool.along for pool in spec.find_all(st.Pool) if pool.along]
    model_statements = (s for s in spec.statements if isinstance(s, st.Let | st.Equation))
    for call in (n for s in model_statements for n in s.walk() if isinstance(n, Call)):
        if call.function in _TIME_ARGUMENTS:
            arguments = bind_arguments(call)
            items = get_series_items(arguments[_TIME_ARGUMENTS[call.function]])
            times += items if call.function not in RIVAL_FUNCTIONS else []
            groups += [
                tuple(items),
                tuple(get_series_items(arguments["by"])) if "by" in arguments else (),
            ]
    keys: dict[str, ClusterKey] = {}
    for column in (*times, *(column for group in groups for column in group)):
        name = format_expression(column)
        if name not in keys and not is_derived_from_outcome(spec, column):
            with suppress(SpecError):  # An unused `let` may name a column that is absent.
                is_plain = name in table_columns and name not in spec.lets
                value = (
                    take_rows(table_columns[name], scope.rows.source)
                    if is_plain
                    else scope.evaluate_labels(column)
                )
                keys[name] = _build_key(scope, name, value, column in times)
    yield from keys.values()
    for names in (tuple(map(format_expression, group)) for group in groups if len(group) > 1):
        if all(name in keys for name in names):
            yield ClusterKey(names, reduce(intersect_codes, (keys[name].codes for name in names)))


def _find_table_keys(
    scope: ExpressionEvaluator,
    table_columns: Mapping[str, Value],
    spec_keys: list[ClusterKey],
    units: Ints,
) -> Iterator[ClusterKey]:
    """Yield the columns whose names or dates mark them as keys, then others that look like keys."""
    spec, rows = scope.spec, scope.rows
    skipped = set(map(normalize_name, spec.find_source_columns(get_outcome(spec))))
    skipped |= {normalize_name(key.name) for key in spec_keys}
    terms = (part for equation in spec.find_all(st.Equation) for part in equation.parts)
    predictor_columns = [name for term in terms for name in spec.find_source_columns(term)]
    regressors = set(rows.table.match_columns(predictor_columns, spec.pattern, spec.among))
    recognised: list[ClusterKey] = []
    others: list[tuple[ClusterKey, Value]] = []
    for name, column in table_columns.items():
        is_factor = isinstance(column, Labels) or name in rows.table.read_labels
        has_key_name = identifiers.has_id_name(name) or identifiers.has_period_name(name)
        is_regressor = name in regressors and isinstance(column, np.ndarray) and not is_factor
        if normalize_name(name) in skipped or (is_regressor and not has_key_name):
            continue
        if not (has_key_name or _has_many_levels(column)):
            continue
        value = take_rows(column, rows.source)
        key = _build_key(scope, name, value)
        if key.block_length or has_key_name:
            recognised.append(key)
        else:
            others.append((key, Labels(key.codes, ()) if is_factor else value))
    yield from (key for key in recognised if not _is_band_of_outcome(scope, key.codes, exact=True))
    # A row number identifies every unit, and says nothing of the panel's dimensions.
    dimension_keys = [
        key
        for key in spec_keys + recognised
        if key.block_length or key.cluster_count <= units.max()
    ]
    is_complete = bool(dimension_keys) and is_nested(
        reduce(intersect_codes, (k.codes for k in dimension_keys)), units
    )
    for key, value in others:
        if not MIN_CLUSTER_COUNT <= key.cluster_count <= len(rows) / 2:
            continue
        pairs = (intersect_codes(key.codes, k.codes) for k in dimension_keys if k.block_length)
        is_key = isinstance(value, Labels) or identifiers.is_panel_index(key.codes)
        if is_complete:  # Any other column that varies along several dimensions is a measurement.
            is_key = is_key and any(is_nested(other.codes, key.codes) for other in dimension_keys)
        else:
            is_key = is_key or any(is_nested(pair, units) for pair in pairs)
        if is_key and not _is_band_of_outcome(scope, key.codes):
            is_time = not is_complete and identifiers.is_evenly_spaced(value)
            yield replace(key, block_length=int(is_time))


def _has_many_levels(column: Value) -> bool:
    """A quick test that rules out flags and small factors, without encoding them."""
    if isinstance(column, Labels):
        return len(column.levels) >= MIN_SOLE_CLUSTER_COUNT
    numbers = column.days if isinstance(column, Dates) else column
    return bool(np.fmax.reduce(numbers) - np.fmin.reduce(numbers) >= MIN_SOLE_CLUSTER_COUNT - 1)


def _is_band_of_outcome(scope: ExpressionEvaluator, codes: Ints, exact: bool = False) -> bool:
    """Whether the levels of `codes` repeat, and are disjoint ranges of an outcome column.

    With `exact`, each range must be a single value.
    """
    if 2 * codes.max() >= len(codes):
        return False
    if scope.spec.kind == "choice":
        return _determines_choice(scope, codes)
    spec, sample = scope.spec, slice(None, None, max(len(codes) // _MAX_SAMPLE_SIZE, 1))
    for name in spec.find_source_variables([get_outcome(spec)]).keys() - spec.lets.keys():
        value = scope.evaluate_expression(Name(name=name))
        outcome, sampled_codes = (
            (value.codes if isinstance(value, Labels) else scope.evaluate_numbers(Name(name=name)))[
                sample
            ],
            codes[sample],
        )
        run_count = mark_run_starts(sampled_codes[np.lexsort((sampled_codes, outcome))]).sum()
        if run_count == len(np.unique(sampled_codes)) < len(sampled_codes) / 2 and (
            not exact or run_count == len(np.unique(outcome))
        ):
            return True
    return False


def _determines_choice(scope: ExpressionEvaluator, codes: Ints) -> bool:
    """Whether each level of `codes` spans several cases on average, which all choose alike."""
    outcome, rows = get_outcome(scope.spec), scope.rows
    if scope.spec.among:
        chosen_rows, labels = rows.case_starts, scope.evaluate_labels(outcome)
    else:
        chosen_rows, labels = (
            np.flatnonzero(scope.evaluate_numbers(outcome) == 1),
            rows.alternatives,
        )
    is_repeated = 2 * codes.max() < rows.case_count
    return bool(is_repeated and is_nested(codes[chosen_rows], labels.codes[chosen_rows]))


def _add_years(keys: list[ClusterKey]) -> Iterator[ClusterKey]:
    """Yield `keys`, and each period that recurs every year combined with the year."""
    times = [key for key in keys if key.block_length]
    years = [key for key in times if identifiers.split_words(key.name) & identifiers.YEAR_WORDS]
    for key in keys:
        year = years[0] if years and key in times and key not in years else None
        if year and identifiers.has_period_name(key.name) and not is_nested(key.codes, year.codes):
            yield ClusterKey(year.columns + key.columns, intersect_codes(year.codes, key.codes), 1)
        yield key
