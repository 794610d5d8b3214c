"""The panel structure of a table: its time column, its series and its aggregation levels."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import (
    Dates,
    Labels,
    coerce_dates,
    compact_codes,
    is_constant_within_groups,
    parse_float,
    select_group_values,
)
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.window_functions import get_outcome_columns
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Bar, Call, Keyword, Name, find_names
from choicec.dsl.ir.spec import Spec

Level = tuple[str, ...]
"""The columns that a forecast is summed by."""
LevelsLike = str | Sequence[str | Sequence[str]]

_TIME_WORDS = ("week", "date", "day", "month", "period", "quarter", "year", "time", "wave")
_PRODUCT_WORDS = ("sku", "upc", "ean", "product", "item", "brand", "category")
_IDENTIFIER_WORDS = (*_PRODUCT_WORDS, "id", "store", "retailer", "region", "state", "market")
_YEAR_FIRST_LABEL = re.compile(r"\d{4}\D{1,3}\d+")
_MIN_PERIODS_PER_SERIES = 2


@dataclass(frozen=True)
class Panel:
    """Arrays are by row of the scope that the panel was built from."""

    time_column: str | None
    period: Ints
    """The rank of the row's time among the used rows' times; 0 without `time_column`."""
    series_columns: Level
    series: Ints
    product: Ints

    @classmethod
    def from_scope(
        cls,
        scope: ExpressionEvaluator,
        row_mask: Bools,
        time_column: str | None,
        columns: Sequence[str],
    ) -> Panel:
        """Index the rows in `row_mask`, looking for series identifiers among `columns`."""
        period = np.zeros(len(row_mask), dtype=np.int64)
        if time_column is not None:
            times = read_times(scope, time_column, row_mask)
            period = np.searchsorted(np.unique(times[row_mask]), times)
        series_columns = _find_series_columns(scope, row_mask, time_column, period, columns)
        product_column = find_product_column(scope, series_columns)
        series_columns = tuple(sorted(series_columns, key=lambda name: name != product_column))
        series = encode_groups(scope, series_columns)
        product = encode_groups(scope, [product_column] if product_column else [])
        return cls(time_column, period, series_columns, series, product)

    @property
    def default_levels(self) -> list[Level]:
        """Each series column by period, each over all periods, and then the period alone."""
        by_series: list[Level] = [(column,) for column in self.series_columns]
        if self.time_column is None:
            return by_series
        by_period = [(*level, self.time_column) for level in by_series]
        return [*by_period, *by_series, (self.time_column,)]


def parse_levels(by: LevelsLike | None) -> list[Level] | None:
    """Read `by` as one level (`"a,b"` or `["a", "b"]`), or as several (`[["a", "b"], ["a"]]`)."""
    if by is None:
        return None
    if not isinstance(by, Sequence) or not all(isinstance(item, Sequence) for item in by):
        hint = 'Give columns, such as `["sku", "week"]`, or a list of such lists.'
        raise create_error("bad-option", None, f"`by` cannot be {by!r}", hint)
    items = [by] if isinstance(by, str) else by
    is_one_level = all(isinstance(item, str) for item in items)
    levels = [items] if is_one_level else [[x] if isinstance(x, str) else x for x in items]
    return [
        tuple(name.strip() for names in level for name in str(names).split(",")) for level in levels
    ]


def encode_groups(scope: ExpressionEvaluator, columns: Iterable[str]) -> Ints:
    """Return a code for each combination of `columns`. A missing value is a level of its own."""
    codes = np.zeros(len(scope.rows), dtype=np.int64)
    for column in columns:
        labels = read_labels(scope, column)
        codes = compact_codes(codes * (len(labels.levels) + 1) + labels.codes + 1)[0]
    return codes


def read_labels(scope: ExpressionEvaluator, column: str) -> Labels:
    if scope.rows.alternative and column == get_alternative_column(scope.spec):
        return scope.rows.alternatives
    return scope.evaluate_labels(Name(name=column))


def get_alternative_column(spec: Spec) -> str:
    layout = spec.layout
    return layout.alternative.name if layout and layout.alternative else "alternative"


def read_times(scope: ExpressionEvaluator, column: str, row_mask: Bools) -> Floats:
    """Return sortable times from numbers, dates or fixed-width labels such as `2024-W07`."""
    node = Name(name=column)
    value = coerce_dates(scope.evaluate_expression(node))
    if isinstance(value, Dates):
        times = value.days
    elif isinstance(value, Labels) and None in map(parse_float, value.levels):
        is_sortable = len(set(map(len, value.levels))) == 1
        if not (is_sortable and all(map(_YEAR_FIRST_LABEL.fullmatch, value.levels))):
            message = f"`{column}` holds text such as `{value.levels[0]}`, which has no time order"
            raise create_error(
                "wrong-type", None, message, "Give `along` a column of numbers or dates."
            )
        times = np.where(value.codes < 0, np.nan, value.codes)
    else:
        times = scope.evaluate_numbers(node)
    scope.validate_rows(node, np.isfinite(times), row_mask)
    rows = scope.rows
    differs = select_group_values(times[row_mask], rows.case[row_mask], rows.case_count)[1]
    if differs.any():
        cases = rows.describe_cases(np.unique(rows.case[row_mask][differs]))
        hint = "Give `along` a column with one value in each choice or market."
        raise create_error("varies-within-case", None, f"`{column}` varies within {cases}", hint)
    return times


def find_time_column(
    scope: ExpressionEvaluator, row_mask: Bools, columns: Sequence[str]
) -> str | None:
    """Return the `along` of a `lag`, else the first of `columns` that looks like a period."""
    spec = scope.spec
    lagged = [
        node.value.name
        for statement in spec.statements
        for node in statement.walk()
        if isinstance(node, Keyword) and node.name == "along" and isinstance(node.value, Name)
    ]
    lagged += [pool.along.name for pool in spec.find_all(st.Pool) if pool.along]
    dated = [c for c in columns if isinstance(scope.rows.table.read_values.get(c), Dates)]
    suffixes = ("", "s", "_id", "_start", "_end", "_ending", "_date", "_number")
    named = [
        column
        for word in _TIME_WORDS
        for column in columns
        if normalize_name(column) in {word + suffix for suffix in suffixes}
    ]
    # A week number restarts each year, so a column of dates takes precedence.
    dated += [column for column in named if _holds_dates(scope, column)]
    # `time` and `days` are often a duration that the formula uses as an attribute.
    durations = {
        name for name in spec.formula_names if normalize_name(name) in ("time", "days", "years")
    }
    years = [column for column in columns if normalize_name(column) == "year"]
    for column in [*lagged, *dated, *(column for column in named if column not in durations)]:
        with suppress(SpecError):
            times = np.unique(read_times(scope, column, row_mask)[row_mask], return_inverse=True)[1]
            # Such as a week of the year, which does not order the rows of several years.
            is_cyclic = column not in (*lagged, *dated) and not all(
                is_constant_within_groups(times, len(times), encode_groups(scope, [year])[row_mask])
                for year in years
            )
            if times.any() and not is_cyclic:
                return column
    return None


def find_product_column(scope: ExpressionEvaluator, columns: Sequence[str]) -> str | None:
    if scope.rows.alternative:
        return get_alternative_column(scope.spec)
    matches = (
        c for word in _PRODUCT_WORDS for c in columns if word in normalize_name(c).split("_")
    )
    return next(matches, None)


def get_spec_columns(scope: ExpressionEvaluator) -> list[str]:
    """Return the table's columns that the spec names, which a saved fit holds too."""
    names = set(map(normalize_name, scope.spec.column_names))
    return sorted(column for column in scope.rows.table.names if normalize_name(column) in names)


def get_grouping_columns(spec: Spec) -> list[str]:
    """Return the names that the spec groups rows by, with each `label(a, b)` expanded."""
    names = [name for split in spec.find_all(st.Split) for name in split.columns]
    names += spec.layout.per if spec.layout else ()
    for statement in spec.statements:
        if isinstance(statement, st.Pool):
            names += [name for level in statement.hierarchy for name in level]
        elif isinstance(statement, st.Equation | st.Let):
            for node in statement.walk():
                if isinstance(node, Bar):
                    names += find_names(node.group)
                elif isinstance(node, Keyword) and node.name in ("by", "of"):
                    names += find_names(node.value)
    columns: list[str] = []
    for name in names:
        definition = spec.lets.get(name.name)
        is_label = isinstance(definition, Call) and definition.function == "label"
        columns += spec.find_source_columns(name) if is_label else [name.name]
    return [*dict.fromkeys(columns)]


def _holds_dates(scope: ExpressionEvaluator, column: str) -> bool:
    with suppress(SpecError):
        return isinstance(coerce_dates(scope.evaluate_expression(Name(name=column))), Dates)
    return False


def _is_identifier(scope: ExpressionEvaluator, column: str) -> bool:
    with suppress(SpecError):
        if set(normalize_name(column).split("_")) & set(_IDENTIFIER_WORDS):
            return all("." not in level for level in read_labels(scope, column).levels[:20])
        return isinstance(scope.evaluate_expression(Name(name=column)), Labels)
    return False


def _find_series_columns(
    scope: ExpressionEvaluator,
    row_mask: Bools,
    time_column: str | None,
    period: Ints,
    columns: Sequence[str],
) -> Level:
    """Return the fewest columns that tell apart the rows of one period and persist over time."""
    spec = scope.spec
    required = [name.name for split in spec.find_all(st.Split) for name in split.columns]
    required = [get_alternative_column(spec), *required] if spec.layout else required
    if spec.kind == "choice":
        return tuple(required)
    period_count = int(period[row_mask].max()) + 1

    def count_cells(names: Sequence[str]) -> int:
        codes = encode_groups(scope, names)[row_mask]
        return len(compact_codes(codes * period_count + period[row_mask])[1])

    selected, cell_count = [*required], count_cells(required)
    outcome = set(map(normalize_name, get_outcome_columns(spec)))  # It may hold labels.
    identifiers = (
        c for c in columns if normalize_name(c) not in outcome and _is_identifier(scope, c)
    )
    for column in dict.fromkeys([*get_grouping_columns(spec), *identifiers]):
        if column == time_column or cell_count == row_mask.sum() or not scope.has_variable(column):
            continue
        new_count = count_cells([*selected, column])
        series_count = len(compact_codes(encode_groups(scope, [*selected, column])[row_mask])[1])
        observation_count = new_count if time_column else row_mask.sum()
        if new_count > cell_count and observation_count >= _MIN_PERIODS_PER_SERIES * series_count:
            selected, cell_count = [*selected, column], new_count
    for column in selected[len(required) :]:
        if count_cells(remaining := [name for name in selected if name != column]) == cell_count:
            selected = remaining
    return tuple(selected)
