"""Locates the header and the data rows of a delimited file or a spreadsheet."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from choicec.compiler.arrays import Bools
from choicec.compiler.data.arrow_columns import decode_column, format_cells, is_text
from choicec.compiler.data.cell_parsers import parse_numbers
from choicec.compiler.data.table import Table, TableSource, normalize_name
from choicec.dsl.ir.nodes import Node
from choicec.dsl.registry.settings import DataOptions

HEADER_SEARCH_ROWS = 50
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")
_QUALTRICS_MARKER = '{"ImportId":'


@dataclass(frozen=True)
class ReadRequest:
    display_name: str
    """The file, as messages name it."""
    column_names: Collection[str]
    """The spec's names, folded."""
    options: DataOptions
    node: Node | None
    is_spec_file: bool
    """False for a replacement or new data, which may lack the rows that `skip_rows` counts."""


def find_header(
    rows: Sequence[Sequence[str]], column_names: Collection[str]
) -> tuple[tuple[int, int], int]:
    """Return the score and index of the row with most `column_names`, then most non-empty cells."""
    scores = [
        (sum(normalize_name(x) in column_names for x in row), sum(bool(x.strip()) for x in row))
        for row in rows
    ]
    best_score = max(scores, default=(0, 0))
    return best_score, scores.index(best_score) if scores else 0


def build_table(
    names: Sequence[str], columns: list[pa.ChunkedArray], origin: TableSource, request: ReadRequest
) -> Table:
    """Return a Table without the empty, label, repeated-header and total rows of `columns`."""
    row_mask = np.zeros(len(origin.row_names), dtype=bool)
    for column in columns:
        row_mask |= column.is_valid().to_numpy() if column.null_count else True
    row_mask[: _count_label_rows(columns, request)] = False
    row_mask &= ~_find_repeated_headers(names, columns, len(row_mask))
    for last_index in np.flatnonzero(row_mask)[-1:].tolist():
        row_mask[last_index] = not _is_total(columns, last_index)
    names = [name.strip() for name in names]
    if row_mask.all():
        return Table(names, columns.__getitem__, origin, request.options)
    origin = replace(origin, row_names=origin.row_names[row_mask])
    return Table(names, lambda index: columns[index].filter(row_mask), origin, request.options)


def _count_label_rows(columns: list[pa.ChunkedArray], request: ReadRequest) -> int:
    """Return how many rows below the header hold labels and not data."""
    row_count = request.options.skip_rows
    if not row_count:
        second_row = (str(x) for c in columns if is_text(c.type) for x in c[1:2].to_pylist())
        return 2 if any(cell.startswith(_QUALTRICS_MARKER) for cell in second_row) else 0
    if request.is_spec_file:
        return row_count
    heads = (format_cells(column[: row_count + 1]) for column in columns)
    is_number = [~np.isnan(parse_numbers(texts, mark)) for texts in heads for mark in ".,"]
    has_number = np.any(is_number, axis=0)
    return int(has_number.argmax()) if has_number.any() else 0


def _find_repeated_headers(
    names: Sequence[str], columns: list[pa.ChunkedArray], row_count: int
) -> Bools:
    """Return a mask of the rows that equal `names`, as concatenated exports have."""
    row_mask = np.full(row_count, len(names) > 1)
    for name, column in zip(names, columns, strict=False):
        if name and row_mask.any():
            texts = decode_column(column)
            row_mask &= is_text(texts.type) and pc.equal(texts, name).fill_null(False).to_numpy()
    return row_mask


def _is_total(columns: list[pa.ChunkedArray], index: int) -> bool:
    """Return whether row `index` alone has a total's label, and holds some column's sum."""
    columns = list(map(decode_column, columns))
    words = ((column, str(column[index].as_py()).strip(" :").casefold()) for column in columns)
    if not any(word in _TOTAL_LABELS and x[index] not in x[:index] for x, word in words):
        return False
    cells = (format_cells(column[: index + 1]) for column in columns)
    numbers = (parse_numbers(texts, mark) for texts in cells for mark in ".,")
    return any(x[-1] != 0 and np.isclose(np.nansum(x[:-1]), x[-1], rtol=1e-3) for x in numbers)
