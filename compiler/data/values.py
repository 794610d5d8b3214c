"""The value types of a column or expression: numbers, labels and dates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Array, Bools, Floats, Ints
from choicec.compiler.data import cell_parsers

_MAX_UNCOMPACTED_LEVELS = 200
"""Above this, unused levels are dropped first: a `split by` group carries every group's levels."""
_PREFIX_ROWS = 2048


@dataclass(frozen=True)
class Labels:
    """Text, as codes into `levels`. A missing value has code -1.

    The levels are sorted, unless the column was an ordered categorical.
    """

    codes: Ints
    levels: tuple[str, ...]

    def recode_to_levels(self, levels: Sequence[str]) -> Ints:
        """Return the codes under `levels`; -1 where `levels` lacks the label."""
        if levels is self.levels:
            return self.codes.copy()
        labels = self.drop_unused_levels() if len(self.levels) > _MAX_UNCOMPACTED_LEVELS else self
        position = {level: code for code, level in enumerate(levels)}
        return np.array([*(position.get(level, -1) for level in labels.levels), -1])[labels.codes]

    def drop_unused_levels(self) -> Labels:
        """Return these labels without the levels that no row has."""
        codes, present = compact_codes(self.codes)
        if len(present) == len(self.levels):
            return self
        return Labels(codes, tuple(self.levels[code] for code in present.tolist()))

    def to_texts(self) -> Array:
        return np.array([*self.levels, None], dtype=object)[self.codes]


@dataclass(frozen=True)
class Dates:
    days: Floats
    """Since 1970-01-01; NaN where missing."""


Value = Floats | Labels | Dates
"""Numbers are NaN where missing, and a condition is 0 or 1."""


def take_rows(value: Value, index: Array) -> Value:
    """`value[index]`, missing where the index is -1."""
    if isinstance(value, Labels):
        return Labels(_take_with_fill(value.codes, index, -1), value.levels)
    if isinstance(value, Dates):
        return Dates(_take_with_fill(value.days, index, np.nan))
    return _take_with_fill(value, index, np.nan)


def _take_with_fill(array: Array, index: Array, fill_value: float) -> Array:
    if not len(array):
        return np.full(len(index), fill_value)
    taken = array[index].astype(type(fill_value), copy=False)
    if index.min(initial=0) < 0:
        taken[index < 0] = fill_value
    return taken


def is_missing(value: Value) -> Bools:
    if isinstance(value, Labels):
        return value.codes < 0
    return np.isnan(value.days if isinstance(value, Dates) else value)


def parse_float(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if np.isfinite(number) and "_" not in text else None


def sort_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `levels`, sorted numerically if all are numbers, and otherwise
    case-insensitively.
    """
    distinct = set(levels)
    if all(parse_float(level) is not None for level in distinct):
        return tuple(sorted(distinct, key=lambda level: (float(level), level)))
    return tuple(sorted(distinct, key=lambda level: (level.casefold(), level)))


def build_labels(codes: Array, texts: Sequence[str | None], order: Sequence[str] = ()) -> Labels:
    """Labels from codes into texts that may repeat, be unsorted or be None.

    Levels that are in `order` come first, in that order.
    """
    levels = sort_levels(text for text in texts if text is not None)
    if order:
        present = set(levels)
        levels = tuple(dict.fromkeys([*(level for level in order if level in present), *levels]))
    position: dict[str | None, int] = {level: code for code, level in enumerate(levels)}
    return Labels(np.array([*(position.get(text, -1) for text in texts), -1])[codes], levels)


def to_labels(value: Value) -> Labels:
    if isinstance(value, Labels):
        return value
    codes, distinct = pd.factorize(value.days if isinstance(value, Dates) else value)
    if isinstance(value, Dates):
        timestamps = pd.to_datetime(np.round(distinct * 86400), unit="s")
        return build_labels(
            codes, [text.removesuffix(" 00:00:00") for text in map(str, timestamps)]
        )
    return build_labels(codes, [format_number_label(number) for number in distinct])


def coerce_dates(value: Value) -> Value:
    """Return `value` as Dates if it is one, or if every label is a date or a period, as 2024-03 is.

    Any other `value`, including dates whose day and month could be swapped, is returned as it is.
    """
    if not isinstance(value, Labels):
        return value
    labels = value.drop_unused_levels()
    if not labels.levels or parse_date_literal(labels.levels[0]) is None:
        return value
    days = _parse_date_labels(labels.levels)
    return value if np.isnan(days).any() else take_rows(Dates(days), labels.codes)


def _parse_date_labels(levels: Sequence[str]) -> Floats:
    texts = pd.Series(levels)
    days = cell_parsers.parse_periods(texts)
    if np.isnan(days).any():
        day_first, month_first = (cell_parsers.parse_dates(texts, order) for order in (True, False))
        is_ambiguous = np.abs(day_first - month_first) > 0
        days = np.fmax(days, np.where(is_ambiguous, np.nan, np.fmax(day_first, month_first)))
    return days


@lru_cache(256)
def parse_date_literal(text: str) -> float | None:
    """Return the days since 1970 of a date or period in a spec; None if invalid or ambiguous."""
    if parse_float(text) is not None and len(text) != len("20240331"):
        return None
    day = float(_parse_date_labels([text])[0])
    return None if np.isnan(day) else day


def parse_decimal(text: str) -> Decimal | None:
    """Return `text` as an exact number, so that 18-digit IDs stay distinct; None for other text."""
    number = parse_float(text)
    return None if number is None else Decimal(text if number else 0)


def format_number_label(number: float) -> str:
    return str(int(number)) if abs(number) < 1e16 and number == int(number) else repr(float(number))


def combine_labels(columns: Sequence[Labels], separator: str = ",") -> Labels:
    """One label for each combination that occurs, in the order of the columns' own levels."""
    result = columns[0].drop_unused_levels()
    for column in columns[1:]:
        width = len(column.levels)
        is_complete = (result.codes >= 0) & (column.codes >= 0)
        codes, pairs = compact_codes(np.where(is_complete, result.codes * width + column.codes, -1))
        levels = [
            f"{result.levels[p // width]}{separator}{column.levels[p % width]}" for p in pairs
        ]
        result = Labels(codes, tuple(levels))
    return result


def compact_codes(codes: Ints) -> tuple[Ints, Ints]:
    """Codes renumbered from 0 in order, with -1 kept, and the original of each new code."""
    max_code = int(codes.max(initial=-1))
    if max_code > min(32 * len(codes), 4 * len(codes) + 2_000_000) + 1000:
        distinct, renumbered = np.unique(np.append(codes, -1), return_inverse=True)
        return renumbered[:-1] - 1, distinct[1:]
    present = np.zeros(max_code + 2, dtype=bool)
    present[codes] = True
    distinct = np.flatnonzero(present[:-1])
    if len(distinct) == max_code + 1:
        return codes, distinct
    lookup = np.empty(max_code + 2, np.int64)
    lookup[distinct], lookup[-1] = np.arange(len(distinct)), -1
    return lookup[codes], distinct


def mark_run_starts(codes: Ints) -> Bools:
    """Return a mask of the first element of each run of equal `codes`."""
    starts = np.ones(len(codes), dtype=bool)
    np.not_equal(codes[1:], codes[:-1], out=starts[1:])
    return starts


def select_group_values(values: Array, group: Ints, group_count: int) -> tuple[Array, Bools]:
    """Return one of `values` for each `group`, and a mask of the rows that differ from it."""
    group_values = np.zeros(group_count, dtype=values.dtype)
    group_values[group] = values
    row_values = group_values[group]
    differs = row_values != values
    if values.dtype.kind == "f" and differs.any():
        differs &= ~(np.isnan(row_values) & np.isnan(values))
    return group_values, differs


def is_constant_within_groups(group: Ints, group_count: int, values: Array) -> bool:
    """Return whether `values` are constant within every `group`."""
    # Most counterexamples show among the first rows, so those are tested alone first.
    is_large = len(group) > 8 * _PREFIX_ROWS
    return not any(
        select_group_values(values[rows], group[rows], group_count)[1].any()
        for rows in [slice(_PREFIX_ROWS)] * is_large + [slice(None)]
    )


def find_label(label: str, levels: Sequence[str]) -> int | None:
    """Return the index in `levels` of `label`, matched exactly, or else case-insensitively or
    numerically; None without a unique match.
    """
    if label in levels:
        return levels.index(label)
    normalized_label, number = label.strip().casefold(), parse_decimal(label)
    matches = [
        code
        for code, level in enumerate(levels)
        if level.casefold() == normalized_label
        or (number is not None and parse_decimal(level) == number)
    ]
    return matches[0] if len(matches) == 1 else None


def rank_within_groups(group: Ints) -> Ints:
    """0 for each group's first member, 1 for its second, and so on."""
    order = np.argsort(group, kind="stable")
    rank = np.empty(len(group), dtype=np.int64)
    rank[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return rank
