"""Tables to CSV, Parquet and xlsx."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from choicec.compiler.data.values import parse_float
from choicec.storage.outputs import OutputKind, open_output

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def format_csv(table: pd.DataFrame, separator: str = ",") -> str:
    """Return `table` as CSV.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    flat = flatten_table(table).rename(columns=_escape_formula)
    for position, dtype in enumerate(flat.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            column = flat.iloc[:, position].astype(object)
            flat.isetitem(
                position,
                column.map({cell: _escape_formula(cell) for cell in column.unique()}).to_numpy(),
            )
    return flat.to_csv(index=False, sep=separator, lineterminator="\n")


def export(table: pd.DataFrame, target: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write `table` to `target` as CSV, TSV or Parquet, by the file's suffix.

    Without `force`, an existing file is replaced only if it is an unedited table that choicec
    wrote. A file that the fit behind `table` read is never replaced.
    """
    write_table_file(table, Path(target), OutputKind.TABLE, (), force)


def write_table_file(
    table: pd.DataFrame, path: Path, kind: OutputKind, input_paths: Iterable[Path], force: bool
) -> None:
    """As `export`, for an output of `kind` that must not replace any of `input_paths` either."""
    input_paths = [*input_paths, *map(Path, table.attrs.get("input_paths", ()))]
    suffix = path.suffix.lower()
    with open_output(path, kind, input_paths, force) as temporary_path:
        if suffix == ".parquet":
            flatten_table(table).to_parquet(temporary_path, index=False)
        else:
            temporary_path.write_text(
                format_csv(table, "," if suffix == ".csv" else "\t"), encoding="utf-8"
            )


def write_workbook(tables: Mapping[str, pd.DataFrame], target: Path | BinaryIO) -> None:
    """Write each of `tables` to the sheet of its name. Text never becomes a formula or link."""
    import xlsxwriter

    with xlsxwriter.Workbook(target, {"in_memory": True}) as workbook:
        bold = workbook.add_format({"bold": True})
        for name, table in tables.items():
            sheet, flat = workbook.add_worksheet(name), flatten_table(table)
            for column_index, (label, cells) in enumerate(flat.items()):
                sheet.write_string(0, column_index, str(label), bold)
                for row_index, cell in enumerate(cells.tolist(), 1):
                    if isinstance(cell, int | float) and math.isfinite(cell):
                        sheet.write(row_index, column_index, cell)
                    elif not pd.isna(cell):
                        sheet.write_string(row_index, column_index, str(cell))
            sheet.freeze_panes(1, 0)
            sheet.autofit()


def flatten_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its named index as columns and its column labels joined into one
    level.
    """
    flat = pd.DataFrame(table)
    flat.attrs = {}
    parts = (name if isinstance(name, tuple) else (name,) for name in flat.columns)
    flat.columns = pd.Index(
        [
            " | ".join("(all)" if pd.isna(x) else str(x) for x in label_parts)
            for label_parts in parts
        ]
    )
    return flat.reset_index(drop=not any(table.index.names), allow_duplicates=True)


def _escape_formula(cell: object) -> object:
    is_formula = (
        isinstance(cell, str)
        and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        and parse_float(cell) is None
    )
    return f"'{cell}" if is_formula else cell
