"""Chooses the decimal mark and date order of a text column, or reports that they are ambiguous."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from choicec.compiler.arrays import Floats
from choicec.compiler.data import cell_parsers
from choicec.compiler.data.arrow_columns import cast_to_text, encode_texts, is_text
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.nodes import Node
from choicec.dsl.registry.settings import DataOptions

_SAMPLE_ROWS = 1000
_GROUPED_BY_POINT = r"^-?[1-9]\d?\d?\.\d{3}$"
_TWO_DIGIT_DATE = r"^(\d\d)[-/.](\d\d?)[-/.](\d\d?)\b"
_ISO_DATE = r"\d{4}-"
_DOTTED_DATE = r"^(\d\d?)\.(\d\d?)\.(\d\d)"
_MIN_SWAPPED_DATES = 2
_MAX_YEAR_SPAN = 15
"""Read day first, 24-01-07 and 24-01-28 are 21 years apart. Past this span, that is suspect."""


@dataclass(frozen=True)
class TextParser:
    name: str
    node: Node | None
    options: DataOptions
    separator: str | None
    """As in `Origin`."""
    iterate_columns: Callable[[], Iterable[pa.ChunkedArray]]
    """Yields every column of the table as text cells or typed cells."""

    def has_decimal_points(self, column: pa.ChunkedArray) -> bool:
        """Return whether `column` may be cast to floats, with no point being a thousands mark."""
        if self.options.decimal:
            return self.options.decimal == "."
        texts = cast_to_text(column)
        for sample in (texts[:_SAMPLE_ROWS], texts):
            dotted = sample.filter(pc.match_substring(sample, "."))
            if pc.all(pc.match_substring_regex(dotted, _GROUPED_BY_POINT)).as_py() is False:
                return True
        return not len(dotted)

    def parse_numbers(self, texts: pd.Series[str]) -> Floats:
        numbers = self._parse_by_decimal_mark(texts)
        is_percent = texts.str.endswith("%").to_numpy(dtype=bool) & np.isfinite(numbers)
        plain = np.where(is_percent, 0, np.nan_to_num(np.abs(numbers)))
        if is_percent.any() and plain.max() > max(1, 5 * np.abs(numbers[is_percent]).max()):
            text, example = texts.iloc[int(plain.argmax())], texts[is_percent].iloc[0]
            message = f"`{text}` in `{self.name}` could be a percentage, as `{example}` is, or not"
            hint = "Write every cell of the column with `%`, or none."
            raise create_error("ambiguous-data", self.node, message, hint)
        return numbers

    def _parse_by_decimal_mark(self, texts: pd.Series[str]) -> Floats:
        if self.options.decimal:
            return cell_parsers.parse_numbers(texts, self.options.decimal)
        point, comma = (cell_parsers.parse_numbers(texts, mark) for mark in ".,")
        unread_point, unread_comma = np.isnan(point).sum(), np.isnan(comma).sum()
        differs = np.abs(point - comma) > 0
        if unread_point != unread_comma or not differs.any():
            return point if unread_point <= unread_comma else comma
        marks = self._find_decimal_marks()
        if "," not in marks and _suggests_grouping(point[differs], point[point == comma]):
            marks = set()
        elif not marks and self._defaults_to_point(texts):
            marks = {"."}
        if len(marks) == 1:
            return point if marks == {"."} else comma
        first = int(differs.argmax())
        readings = f"{point[first]:g} or {comma[first]:g}"
        message = f"`{texts.iloc[first]}` in `{self.name}` could be {readings}"
        hint = 'Name the decimal mark: `data "file" { decimal: "," }` or `{ decimal: "." }`.'
        raise create_error("ambiguous-data", self.node, message, hint)

    def _defaults_to_point(self, texts: pd.Series[str]) -> bool:
        return self.separator == "," or (
            self.separator is None and not texts.str.contains(",").any()
        )

    def _find_decimal_marks(self) -> set[str]:
        """Return the decimal marks that some cell in the table's first rows uses unambiguously."""
        heads = (column[:_SAMPLE_ROWS] for column in self.iterate_columns())
        samples = [encode_texts(head)[1] for head in heads if is_text(head.type)]
        texts = pd.concat(samples, ignore_index=True)
        point, comma = (~np.isnan(cell_parsers.parse_numbers(texts, mark)) for mark in ".,")
        return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}

    def parse_dates(self, texts: pd.Series[str]) -> Floats:
        order = self.options.dates
        if texts.str.match(_ISO_DATE).all():
            return cell_parsers.parse_dates(texts, day_first=True)
        if self.separator == "" and _has_swapped_date_cells(texts):
            message = (
                f"`{self.name}` has date cells up to day 12 and text after it, so the spreadsheet "
                "may have swapped the day and month of the date cells"
            )
            hint = "Read the original CSV, or import it again with the column as text."
            raise create_error("ambiguous-data", self.node, message, hint)
        if order == "year_first":
            return _parse_year_first(texts)
        if order != "day_first" and texts.str.match(_DOTTED_DATE).any():
            # Dotted dates are day first, unless the option or a day over 12 says otherwise.
            slashed = texts.str.replace(_DOTTED_DATE, r"\1/\2/\3", regex=True)
            unread_day, unread_month = (
                np.isnan(cell_parsers.parse_dates(slashed, day_first)).sum()
                for day_first in (True, False)
            )
            if unread_month < unread_day or (order and unread_month == unread_day):
                texts = slashed
        if order:
            return cell_parsers.parse_dates(texts, order == "day_first")
        day, month = (cell_parsers.parse_dates(texts, day_first) for day_first in (True, False))
        days = day if np.isnan(day).sum() <= np.isnan(month).sum() else month
        differs = np.abs(day - month) > 0
        if np.isnan(day).sum() == np.isnan(month).sum() and differs.any():
            example = texts.iloc[int(differs.argmax())]
            message = f"`{example}` in `{self.name}` could have its day or its month first"
            hint = (
                'Say which: `data "file" { dates: "day_first" }` or `{ dates: "month_first" }`. '
                "For a saved fit, write the dates as 2024-03-31."
            )
            raise create_error("ambiguous-data", self.node, message, hint)
        if _suggests_year_first(texts):
            message = f"`{texts.max()}` in `{self.name}` could have its day or its year first"
            hint = 'Say which: `data "file" { dates: "year_first" }` or `{ dates: "day_first" }`.'
            raise create_error("ambiguous-data", self.node, message, hint)
        return days


def _suggests_grouping(ambiguous: Floats, integers: Floats) -> bool:
    """Return whether `ambiguous` values, such as 3.170, look like thousands beside `integers`."""
    if not len(integers):
        return False
    return bool(np.median(np.abs(ambiguous)) < 100 <= np.abs(integers).max() < 1000)


def _has_swapped_date_cells(texts: pd.Series[str]) -> bool:
    """Return whether exactly the dates that are valid in both orders became typed, ISO cells."""
    typed = texts.str.extract(r"^\d{4}-(\d\d)-(\d\d)").dropna().astype(int)
    untyped = texts.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    if untyped.empty or (typed[0] != typed[1]).sum() < _MIN_SWAPPED_DATES:
        return False
    return bool((typed[1] <= 12).all() and (untyped.max(axis=1) > 12).all())


def _parse_year_first(texts: pd.Series[str]) -> Floats:
    reordered = texts.str.replace(_TWO_DIGIT_DATE, r"\3/\2/\1", regex=True)
    return cell_parsers.parse_dates(reordered, day_first=True)


def _suggests_year_first(texts: pd.Series[str]) -> bool:
    """Return whether dates with two-digit fields vary as YY-MM-DD would, and not as DD-MM-YY."""
    fields = texts[texts.str.match(_TWO_DIGIT_DATE)].str.extract(_TWO_DIGIT_DATE).astype(int)
    if fields.empty or fields[1].max() > 12 or not fields[2].between(1, 31).all():
        return False
    return bool(np.ptp(fields[2]) > max(_MAX_YEAR_SPAN, np.ptp(fields[0])))
