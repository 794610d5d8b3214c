"""Reads Excel and OpenDocument workbooks."""

import io
from typing import Any

import numpy as np

from choicec.compiler.data.arrow_columns import convert_cells, format_cell
from choicec.compiler.data.headers import HEADER_SEARCH_ROWS, ReadRequest, build_table, find_header
from choicec.compiler.data.table import Table, TableSource
from choicec.dsl.diagnostics import create_error, format_list, suggest_name


def read_spreadsheet(content: bytes, request: ReadRequest) -> Table:
    sheets, hidden_names = _load_sheets(content, request)
    headers = {
        name: find_header(
            [list(map(format_cell, row)) for row in rows[:HEADER_SEARCH_ROWS]], request.column_names
        )
        for name, rows in sheets.items()
    }
    ranks = {
        name: (name_count, name not in hidden_names, cell_count > 0)
        for name, ((name_count, cell_count), _) in headers.items()
    }
    best_rank = max(ranks.values())
    candidates = [name for name, rank in ranks.items() if rank == best_rank]
    if len(candidates) > 1 and best_rank[0]:
        message = f"the sheets {format_list(candidates)} all have the spec's columns"
        hint = f'Name one: `data "file" {{ sheet: "{candidates[0]}" }}`.'
        raise create_error("ambiguous-data", request.node, message, hint)
    header_index = headers[candidates[0]][1]
    names, *rows = sheets[candidates[0]][header_index:] or [[]]
    columns = [convert_cells([row[index] for row in rows]) for index in range(len(names))]
    origin = TableSource(np.arange(len(rows)) + header_index + 2, separator="")
    return build_table(list(map(format_cell, names)), columns, origin, request)


def _load_sheets(content: bytes, request: ReadRequest) -> tuple[dict[str, list[Any]], set[str]]:
    """Return the rows of the requested sheet, or of every sheet, and the hidden sheets' names."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheet_name = request.options.sheet
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            message = f"{request.display_name} has no sheet `{sheet_name}`"
            raise create_error(
                "bad-option", request.node, message, suggest_name(sheet_name, workbook.sheet_names)
            )
        names = [sheet_name] if sheet_name else workbook.sheet_names
        opened = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        sheets = {name: sheet.to_python(skip_empty_area=False) for name, sheet in opened.items()}
    except CalamineError as failure:
        raise ValueError(failure) from None
    return sheets, {
        x.name for x in workbook.sheets_metadata if x.visible != SheetVisibleEnum.Visible
    }
