"""A table whose columns get their type when they are first used."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from choicec.compiler.arrays import Array, Bools, Floats, Ints, split_rows
from choicec.compiler.data import arrow_columns, cell_parsers
from choicec.compiler.data.level_matching import match_levels
from choicec.compiler.data.text_parser import TextParser
from choicec.compiler.data.values import Dates, Labels, Value, build_labels, take_rows, to_labels
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    create_diagnostic,
    create_error,
    format_count,
    format_list,
)
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.nodes import Node
from choicec.dsl.registry.settings import DataOptions

_DATE_NAME = re.compile(r"dat[aeu]|day|week|month|period|time|fecha", re.IGNORECASE)
_MIN_COMPACT_DATES = 5
"""The distinct YYYYMMDD values that make a column dates, unless its name matches `_DATE_NAME`."""
_MAX_LABEL_ROWS = 3
_OPEN_BAND = r"\d*[05]-"
"""Age bands such as `50-` and `55-`, which are not numbers with a trailing minus."""


@dataclass(frozen=True)
class Partitions:
    """A Parquet data set with a directory for each value of `columns`, such as `store=7/`."""

    path: Path
    columns: tuple[str, ...]


@dataclass(frozen=True)
class TableSource:
    """Where a table came from, for messages and for the likely decimal mark."""

    row_names: Any
    """What the user calls each row: its line in a file, or its label in a frame's index."""
    noun: str = "row"
    separator: str | None = None
    """None for a frame, and empty for a spreadsheet."""
    partitions: Partitions | None = None


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


class Table:
    def __init__(
        self,
        names: Sequence[str],
        fetch: Callable[[int], pa.ChunkedArray],
        origin: TableSource,
        options: DataOptions,
    ) -> None:
        self.names = list(names)
        self.origin = origin
        self.warnings: list[Diagnostic] = []
        self.read_values: dict[str, Value] = {}
        self.read_labels: dict[str, Labels] = {}
        self._fetch, self._options = fetch, options
        self._fitted: Table | None = None
        self.input_paths: tuple[Path, ...] = ()
        """The absolute paths of the table's file and of its spec's files."""
        self.row_mask: Bools | None = None
        """In a saved fit, the rows that `keep` selected. Others serve only `lag` and `cross`."""
        self.context_columns: tuple[str, ...] = ()
        """The columns that hold values in rows outside `row_mask`."""
        self.id_columns: frozenset[str] = frozenset()
        """The columns in which integers stored as text are labels, as after `store.astype(str)`."""
        self._columns_by_normalized_name: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._columns_by_normalized_name[normalize_name(name)].append(name)

    def __len__(self) -> int:
        return len(self.origin.row_names)

    def find_column(self, name: str, node: Node | None = None) -> str | None:
        """Return the column that matches `name` exactly, or else ignoring case and spacing; None
        if there is none.
        """
        matches = self._columns_by_normalized_name.get(normalize_name(name), [])
        matches = [match for match in matches if match == name] or matches
        if len(matches) > 1:
            message = (
                f"the data have {len(matches)} columns called `{name}`: {format_list(matches)}"
            )
            raise create_error(
                "ambiguous-data", node, message, "Give each column a name of its own."
            )
        return matches[0] if matches else None

    def match_columns(self, names: Iterable[str], pattern: str, among: Sequence[str]) -> list[str]:
        """Return the columns that match `names`, or their wide forms under `pattern` and
        `among`, in table order.
        """
        wide = (format_column_name(pattern, name, label) for name in names for label in among)
        requested = set(map(normalize_name, [*names, *wide]))
        return [name for name in self.names if normalize_name(name) in requested]

    def describe_rows(self, rows: Array) -> str:
        """Such as `3 rows (lines 4, 7, 9)`."""
        distinct = np.unique(rows)
        names = ", ".join(str(self.origin.row_names[row]) for row in distinct[:5])
        if len(distinct) == 1:
            is_units = int(distinct[0]) == 0 and self._has_units_row()
            return f"{self.origin.noun} {names}" + ", which looks like a row of units" * is_units
        ellipsis = ", ..." if len(distinct) > 5 else ""
        return f"{format_count(len(distinct), 'row')} ({self.origin.noun}s {names}{ellipsis})"

    def get_values(self, name: str, node: Node | None) -> Value:
        if name not in self.read_values:
            self.read_values[name] = self._parse_column(name, node)
        return self.read_values[name]

    def interleave_columns(self, names: Sequence[str]) -> Floats:
        """Return the numeric columns `names`, which were read, as one flat [row, column] array.

        The table then keeps views of it in place of the columns, so it must not be modified.
        """
        matrix = np.empty((len(self), len(names)))
        for rows in split_rows(len(self), len(names)):
            for position, name in enumerate(names):
                matrix[rows, position] = cast(Floats, self.read_values[name])[rows]
        self.read_values.update(zip(names, matrix.T, strict=True))
        return matrix.ravel()

    def get_labels(self, name: str, node: Node | None) -> Labels:
        """The column as text, so that 007 and 7 stay apart and a brand may be called NA."""
        if name not in self.read_labels:
            labels, fitted = (
                self._convert_to_labels(name, node),
                self._get_fitted_column(name, True),
            )
            if isinstance(fitted, Labels):
                labels = match_levels(labels, fitted.levels, self._options, name, node)
            self.read_labels[name] = labels
        return self.read_labels[name]

    def to_frame(self) -> pd.DataFrame:
        """Every column, as it was given."""
        series = (arrow_columns.convert_to_series(self._fetch(i)) for i in range(len(self.names)))
        return pd.DataFrame(dict(zip(self.names, series, strict=True)))

    def take_cached_rows(self, rows: Ints) -> Table:
        """Return a table of `rows` with only the columns already read, in their parsed forms."""
        origin = TableSource(pd.Index(self.origin.row_names)[rows], self.origin.noun)
        subset = Table(self.names, _raise_unread_column, origin, self._options)
        subset.read_values = {
            name: take_rows(value, rows) for name, value in self.read_values.items()
        }
        subset.read_labels = {
            name: Labels(labels.codes[rows], labels.levels)
            for name, labels in self.read_labels.items()
        }
        return subset

    def get_raw_column(self, name: str) -> pa.ChunkedArray:
        """Return the unparsed column `name`, without marking it as used."""
        return arrow_columns.decode_column(self._fetch(self.names.index(name)))

    def conform_to(self, fitted: Table) -> Table:
        """Return a copy that types its columns, and spells its labels, as `fitted` did."""
        if fitted is self:
            return self
        conformed = copy(self)
        conformed._fitted = fitted
        conformed.read_values = dict(self.read_values)
        conformed.read_labels = dict(self.read_labels)
        return conformed

    def _get_fitted_column(self, name: str, as_text: bool) -> Value | None:
        """Return the fit's form of the column `name`, if these are new data and it has one."""
        fitted_name = self._fitted.find_column(name) if self._fitted is not None else None
        if self._fitted is None or fitted_name is None:
            return None
        labels = self._fitted.read_labels.get(fitted_name) if as_text else None
        return labels or self._fitted.read_values.get(fitted_name)

    def _iterate_columns(self) -> Iterator[pa.ChunkedArray]:
        return (arrow_columns.decode_column(self._fetch(index)) for index in range(len(self.names)))

    def _create_parser(self, name: str, node: Node | None) -> TextParser:
        return TextParser(name, node, self._options, self.origin.separator, self._iterate_columns)

    def _parse_column(self, name: str, node: Node | None) -> Value:
        source, fitted = self._fetch(self.names.index(name)), self._get_fitted_column(name, False)
        is_id = name in self.id_columns and arrow_columns.has_integer_texts(source)
        is_factor = is_id or pa.types.is_dictionary(source.type)
        if isinstance(fitted, Labels) or (is_factor and not arrow_columns.has_dates(source)):
            return self.get_labels(name, node)
        column = arrow_columns.format_numeric_cells(source)
        if arrow_columns.is_text(column.type):
            value = self._parse_text(name, column, node)
        else:
            value = arrow_columns.convert_typed_column(column, name, node)
        if not isinstance(value, np.ndarray) or isinstance(fitted, np.ndarray):
            return value
        if arrow_columns.loses_digits(column, value):
            return self.get_labels(name, node)
        days = cell_parsers.parse_compact_dates(value)
        if days is None:
            return value
        is_date = fitted is not None or _DATE_NAME.search(name)
        return Dates(days) if is_date or len(np.unique(days)) >= _MIN_COMPACT_DATES else value

    def _parse_text(self, name: str, column: pa.ChunkedArray, node: Node | None) -> Value:
        parser = self._create_parser(name, node)
        if (
            arrow_columns.starts_with_numbers(column)
            and parser.has_decimal_points(column)
            and not arrow_columns.has_leading_zeros(column)
        ):
            with suppress(pa.ArrowException):
                return arrow_columns.cast_to_floats(column)
        codes, texts = arrow_columns.encode_texts(column)
        is_filled = ~cell_parsers.is_blank(texts)
        lowered = texts[is_filled].str.lower()
        if lowered.isin(list(cell_parsers.TRUE_FALSE)).all():
            return take_rows(
                np.asarray(texts.str.lower().map(cell_parsers.TRUE_FALSE), np.float64), codes
            )
        is_date = np.mean([cell_parsers.is_date_like(text) for text in texts[is_filled][:20]]) > 0.5
        parsed = parser.parse_dates(texts) if is_date else parser.parse_numbers(texts)
        is_unparsed = np.append(is_filled & np.isnan(parsed), False)[codes]
        mostly_text = is_unparsed.sum() >= np.append(is_filled, False)[codes].sum() / 2
        is_bands = lowered.str.fullmatch(_OPEN_BAND).all() and len(lowered) > 1
        if (
            mostly_text
            or is_bands
            or (
                not is_date and arrow_columns.has_leading_zeros(arrow_columns.convert_series(texts))
            )
        ):
            return self.get_labels(name, node)
        if is_unparsed.any():
            rows = np.flatnonzero(is_unparsed)
            example = f"`{texts.iloc[codes[rows[0]]]}` in {self.describe_rows(rows)}"
            message = f"`{name}` holds {'dates' if is_date else 'numbers'}, but {example}"
            hint = f"Correct or empty those cells. If the column is a factor, write `C({name})`."
            if self.origin.separator is not None and rows[-1] == len(rows) - 1 < _MAX_LABEL_ROWS:
                option = f"skip_rows: {self._options.skip_rows + len(rows)}"
                hint = (
                    f'If the header has labels below it, write `data "file" {{ {option} }}`. {hint}'
                )
            raise create_error("wrong-type", node, message, hint)
        return take_rows(Dates(parsed) if is_date else parsed, codes)

    def _has_units_row(self) -> bool:
        """Whether the first row has words, and no number, above columns of numbers."""
        if self.origin.separator is None or len(self) < 3:
            return False
        cells = [arrow_columns.format_cells(column[:3]) for column in self._iterate_columns()]
        numeric = [~np.isnan(cell_parsers.parse_numbers(texts, ".")) for texts in cells]
        first_cells = [
            (x[0], is_numeric[0])
            for x, is_numeric in zip(cells, numeric, strict=True)
            if is_numeric[1:].all()
        ]
        has_words = any(
            text.strip().lower() not in cell_parsers.MISSING - {"-"} for text, _ in first_cells
        )
        return (
            len(first_cells) > 1
            and has_words
            and not any(is_number for _, is_number in first_cells)
        )

    def _convert_to_labels(self, name: str, node: Node | None) -> Labels:
        source = self._fetch(self.names.index(name))
        column = arrow_columns.decode_column(source)
        if pa.types.is_floating(column.type) or arrow_columns.has_calendar_type(column.type):
            value = arrow_columns.convert_typed_column(column, name, node)
            labels = to_labels(value)
        else:
            labels = self._parse_labels(name, column, node)
        arrow_columns.validate_identifiers(labels, pa.types.is_floating(column.type), name, node)
        order = arrow_columns.get_category_order(source)
        return build_labels(labels.codes, labels.levels, order) if order else labels

    def _parse_labels(self, name: str, column: pa.ChunkedArray, node: Node | None) -> Labels:
        if pa.types.is_nested(column.type):
            return to_labels(arrow_columns.convert_typed_column(column, name, node))
        codes, distinct = arrow_columns.encode_texts(column)
        if integer_labels := arrow_columns.build_integer_labels(codes, distinct):
            return integer_labels
        distinct = cell_parsers.clear_null_markers(distinct)
        texts: list[str] = distinct.tolist()
        if texts and all(cell_parsers.is_date_like(text) or not text for text in texts):
            with suppress(SpecError):  # As bare labels, ambiguous dates need no reading.
                days = self._create_parser(name, node).parse_dates(distinct)
                if not (np.isnan(days) & (distinct != "").to_numpy()).any():
                    return to_labels(take_rows(Dates(days), codes))
        counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
        canonical_spellings = self._find_canonical_spellings(name, texts, counts, node)
        return build_labels(codes, [canonical_spellings.get(text, text) or None for text in texts])

    def _find_canonical_spellings(
        self, name: str, texts: list[str], counts: Ints, node: Node | None
    ) -> dict[str, str]:
        if self._options.letter_case == "exact":
            return {}
        variant_groups = cell_parsers.find_label_variants(texts, counts)
        if variant_groups and self._options.letter_case is None:
            hint = 'Say which with `data "file" { letter_case: "ignore" }` or `"exact"`.'
            for variants in variant_groups:
                if not cell_parsers.is_same_word(variants):
                    message = f"in `{name}`, {format_list(variants)} may be one label or several"
                    raise create_error("ambiguous-data", node, message, hint)
            message = (
                f"in `{name}`, {format_list(variant_groups[0])} were read as "
                f"`{variant_groups[0][0]}`"
            )
            hint = 'To keep them apart, write `data "file" { letter_case: "exact" }`.'
            self.warnings.append(create_diagnostic("merged-labels", node, message, hint))
        return {variant: variants[0] for variants in variant_groups for variant in variants}


def _raise_unread_column(position: int) -> pa.ChunkedArray:
    raise AssertionError(f"column {position} was not read before the table was narrowed")
