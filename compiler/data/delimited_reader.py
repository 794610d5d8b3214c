"""Reads CSV, TSV and other delimited text."""

import codecs
import csv
import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from choicec.compiler.data.headers import HEADER_SEARCH_ROWS, ReadRequest, build_table, find_header
from choicec.compiler.data.table import Table, TableSource
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.nodes import Node

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_BYTES = 2_000_000


def read_delimited(content: bytes, request: ReadRequest) -> Table:
    content = _convert_to_utf8(content, request.options.encoding)
    # The slice may end inside a character.
    head = content[:_HEADER_SEARCH_BYTES].decode(errors="ignore")
    lines = io.StringIO(head, newline="").readlines()[:HEADER_SEARCH_ROWS]
    if lines and "\0" in lines[0]:  # UTF-16 without a byte-order mark is valid UTF-8.
        raise UnicodeError
    separator = request.options.separator or _choose_separator(lines, request)
    rows = _split_lines(lines, separator)
    (_, cell_count), header_index = find_header(rows, request.column_names)
    if not cell_count:
        message = f"{request.display_name} is empty"
        raise create_error("no-data", request.node, message, "It needs a header and rows below it.")
    names, first_line = rows[header_index], header_index + 2
    body_start = len("".join(lines[: header_index + 1]).encode())
    first_row = next((row for row in rows[header_index + 1 :] if any(map(str.strip, row))), [])
    width = max(len(names), len(first_row))
    columns = _parse_rows(content, body_start, width, separator, first_line, request.node).columns
    origin = TableSource(np.arange(len(columns[0])) + first_line, "line", separator)
    return build_table(_align_header(names, columns, request), columns, origin, request)


def _convert_to_utf8(content: bytes, encoding: str) -> bytes:
    """Return `content` as valid UTF-8 without a byte-order mark, or raise `UnicodeError`."""
    if codecs.lookup(encoding).name == "utf-8" and content.isascii():
        return content
    return content.decode(encoding).removeprefix("\ufeff").encode()


def _choose_separator(lines: list[str], request: ReadRequest) -> str:
    scores = {
        separator: find_header(_split_lines(lines, separator), request.column_names)[0]
        for separator in _SEPARATORS + " "
    }
    separator = max(_SEPARATORS, key=scores.__getitem__)
    name_count, cell_count = scores[separator]
    # R's `write.table` separates by spaces, which in any other file are part of names and titles.
    return " " if cell_count == 1 and scores[" "][0] > name_count else separator


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    """Return the cells by line. A row with a line break inside quotes is at its last line."""
    reader, rows = csv.reader(lines, delimiter=separator), list[list[str]]()
    for row in reader:
        rows += [*[[]] * (reader.line_num - len(rows) - 1), row]
    return rows


def _align_header(
    names: list[str], columns: list[pa.ChunkedArray], request: ReadRequest
) -> list[str]:
    """Return `names`, after an empty name if the first of `columns` holds R's row names."""
    extra_counts = [pc.count(column).as_py() for column in columns[len(names) :]]
    if not any(extra_counts):  # Spreadsheets pad rows with separators.
        return names
    row_names = columns[0].drop_null()
    is_unique = pc.count_distinct(row_names).as_py() == len(row_names)
    is_fractional = pc.any(pc.match_substring_regex(row_names, r"^-?\d+[.,]\d+$")).as_py()
    if extra_counts == [len(row_names)] and is_unique and not is_fractional:
        return ["", *names]
    message = f"the header has {len(names)} names, and the rows have {len(columns)} cells"
    hint = "Add the missing name to the header, and quote cells that hold the separator."
    raise create_error("ambiguous-data", request.node, message, hint)


def _parse_rows(
    content: bytes, body_start: int, width: int, separator: str, first_line: int, node: Node | None
) -> pa.Table:
    ragged_rows: list[Any] = []
    names = [str(index) for index in range(width)]

    def record_ragged_row(row: Any) -> str:
        if row.text.strip(separator + " \t\x1a"):
            ragged_rows.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(memoryview(content)[body_start:] or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=content.find(b'"', body_start) >= 0,
            ignore_empty_lines=False,
            invalid_row_handler=record_ragged_row,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    if ragged_rows:
        row, body = ragged_rows[0], content[body_start:]
        start = (b"\n" + body).find(b"\n" + row.text.encode())
        line = first_line + body.count(b"\n", 0, max(start, 0))
        message = f"line {line} has {row.actual_columns} cells, and the table has {width} columns"
        hint = f"Remove notes below the table, and quote text that holds `{separator}`."
        raise create_error("unreadable-file", node, f"{message}: {row.text[:60]}", hint)
    pa.default_memory_pool().release_unused()
    return table
