"""Recognises the columns of a table that hold ids or periods, from their names and values."""

import calendar
import re
from contextlib import suppress
from copy import copy

import numpy as np

from choicec.compiler.arrays import Floats, Ints, split_rows
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import Labels, Value, mark_run_starts
from choicec.dsl.diagnostics import SpecError

YEAR_WORDS = frozenset({"year", "yr", "jahr", "annee", "anio", "ano"})
_PERIOD_WORDS = YEAR_WORDS | frozenset(
    {"date", "day", "week", "wk", "month", "quarter", "qtr", "period", "wave", "time", "t"}
    | {"timestamp", "datetime", "yearmonth", "yyyymm", "yyyyww", "datum", "woche", "kw", "monat"}
    | {"semaine", "mois", "fecha", "semana", "mes"}
)
_PRODUCT_WORDS = frozenset({"sku", "upc", "ean", "product", "item", "brand"})
_ID_WORDS = _PRODUCT_WORDS | frozenset(
    {"id", "nr", "no", "code", "key", "cluster", "panel", "group", "site", "market", "branch"}
    | {"store", "shop", "outlet", "retailer", "chain", "firm", "company", "account", "customer"}
    | {"client", "person", "individual", "respondent", "resp", "subject", "household", "hh", "user"}
    | {"state", "county", "country", "city", "region", "zip", "zone", "district", "school", "cust"}
)
_MEASURE_WORDS = frozenset(
    {"revenue", "sales", "sold", "units", "share", "amount", "rank", "decile", "quantile", "band"}
    | {"percentile", "spend", "profit", "volume", "qty", "quantity", "paid", "per", "total", "size"}
    | {"count", "price", "cost", "margin", "income", "age", "score"}
)
_NUMBER_SUFFIX = re.compile(r"(?<=[a-z]{2})(?:id|no|nr|num|number|key|code|s)$")
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
_MAX_UNRECOGNISED_COLUMNS = 40
_MAX_COUNT_VARIATION = 0.3
"""The coefficient of variation of the levels' row counts, below which a panel is balanced."""
_MIN_EVEN_STEP_SHARE = 0.7


def split_words(name: str) -> set[str]:
    """Return the lower-case words of `name`, also without an ending, as in `STORENUM`."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
    return words | {_NUMBER_SUFFIX.sub("", word) for word in words}


def has_measure_name(name: str) -> bool:
    """Whether `name` is that of a quantity, such as `store_revenue`, unlike `sales_week`."""
    last_word = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name.strip())[-1].lower()
    words = split_words(name)
    is_qualifier = last_word in _PERIOD_WORDS | _ID_WORDS and len(words & {"per", "last"}) == 0
    return bool(words & _MEASURE_WORDS) and not is_qualifier


def has_period_name(name: str) -> bool:
    return bool(split_words(name) & _PERIOD_WORDS) and not has_measure_name(name)


def has_product_name(name: str) -> bool:
    return bool(split_words(name) & _PRODUCT_WORDS)


def has_id_name(name: str) -> bool:
    is_id = bool(split_words(name) & _ID_WORDS) or name.lower().endswith("id")
    return is_id and not has_measure_name(name)


def is_panel_index(codes: Ints) -> bool:
    """Whether each level of `codes` fills one run of rows, or all have similar row counts."""
    row_counts = np.bincount(codes)
    is_contiguous = mark_run_starts(codes).sum() == len(row_counts)
    return bool(is_contiguous or row_counts.std() < _MAX_COUNT_VARIATION * row_counts.mean())


def is_evenly_spaced(numbers: Value) -> bool:
    """Whether most gaps between the distinct `numbers` are equal, as those of periods are."""
    if not isinstance(numbers, np.ndarray):
        return False
    steps = np.diff(np.unique(numbers[np.isfinite(numbers)]))
    is_usual = np.isclose(steps, np.median(steps), rtol=0.02) if len(steps) else np.zeros(1)
    return bool(is_usual.mean() > _MIN_EVEN_STEP_SHARE)


def sort_period_labels(labels: Labels) -> Labels:
    """Return `labels` with the levels in time order: `W2` before `W10`, and `Jan` before `Feb`."""

    def get_sort_key(code: int) -> list[tuple[int, str]]:
        parts = re.findall(r"\d{1,18}|[^\W\d]+", labels.levels[code].lower())
        return [
            (int(part), "") if part.isdigit() else (_MONTHS.get(part[:3], 0), part)
            for part in parts
        ]

    order = sorted(range(len(labels.levels)), key=get_sort_key)
    rank = np.append(np.argsort(order), -1)
    return Labels(rank[labels.codes], tuple(labels.levels[code] for code in order))


def copy_table(table: Table) -> Table:
    """Return a copy whose reads do not count as uses, so that no hash or saved fit holds them."""
    reader = copy(table)
    reader.read_values, reader.read_labels = dict(table.read_values), dict(table.read_labels)
    reader.warnings = []
    return reader


def read_identifier_columns(table: Table) -> dict[str, Value]:
    """Return the columns of `table` that hold labels, dates, or whole or evenly spaced numbers."""
    reader = copy_table(table)
    recognised = [name for name in table.names if has_period_name(name) or has_id_name(name)]
    others = [name for name in table.names if not (name in recognised or has_measure_name(name))]
    columns: dict[str, Value] = {}
    for name in recognised + others[:_MAX_UNRECOGNISED_COLUMNS]:
        # An unused column that cannot be typed is no reason to refuse the model.
        is_label = name in reader.read_labels and name not in recognised
        for read in (reader.get_labels,) if is_label else (reader.get_values, reader.get_labels):
            with suppress(SpecError):
                value = read(name, None)
                is_fractional = isinstance(value, np.ndarray) and _has_fractions(value)
                if not is_fractional or (name in recognised and is_evenly_spaced(value)):
                    columns[name] = value
                break
        reader.read_values.pop(name, None)
    return columns


def _has_fractions(numbers: Floats) -> bool:
    return any((numbers[rows] > np.floor(numbers[rows])).any() for rows in split_rows(len(numbers)))
