"""Reads files and data frames into a Table."""

import csv
import io
import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
import pyarrow as pa

from choicec.compiler.data.arrow_columns import convert_series
from choicec.compiler.data.delimited_reader import read_delimited
from choicec.compiler.data.headers import ReadRequest
from choicec.compiler.data.identifier_columns import has_id_name, has_period_name
from choicec.compiler.data.spreadsheets import read_spreadsheet
from choicec.compiler.data.table import Partitions, Table, TableSource, normalize_name
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec, resolve_statement_path
from choicec.dsl.paths import resolve_input_paths
from choicec.dsl.registry.settings import DataOptions, parse_data_options

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED_SUFFIXES = (
    ".7z .json .jsonl .pickle .pkl .rar .rda .rdata .rds .sas7bdat .sav .tar .tgz"
)
_FORMATS = "a CSV, TSV, Parquet, Feather, Stata or xlsx table"
_FORMAT_ERRORS = (
    *(pa.ArrowException, csv.Error, ValueError, EOFError, struct.error),
    *(lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError),
)


def read_table(spec: Spec, data: object = None, named_by: Node | None = None) -> Table:
    """`data` is a path or a pandas, Polars or Arrow table. Without it, the spec's file is read."""
    if isinstance(data, Table):
        return data
    table = _read_source(spec, data, named_by)
    table.input_paths = resolve_input_paths(spec, data)
    return table


def _read_source(spec: Spec, data: object, named_by: Node | None) -> Table:
    options, statement = parse_data_options(spec), spec.find_first(st.Data)
    if isinstance(data, str | os.PathLike):
        # The spec's `sheet` is about its own file.
        options = options.model_copy(update={"sheet": None}) if named_by else options
        path, node = Path(data), named_by
    elif data is not None:
        return _convert_frame(data, options)
    elif statement is None:
        hint = 'Add `data "file.csv"` to the spec, or pass the data with `--data` or `data=`.'
        raise create_error("no-data", None, "the spec names no data", hint)
    else:
        path, node = resolve_statement_path(statement), statement
    column_names = set(map(normalize_name, spec.column_names))
    return _read_file(path, ReadRequest(str(path), column_names, options, node, data is None))


def _convert_frame(data: Any, options: DataOptions) -> Table:
    row_names: Any
    fetch: Callable[[int], pa.ChunkedArray]
    if isinstance(data, pd.DataFrame):
        named = [name for name in data.index.names if name is not None and name not in data]
        frame = data.reset_index(level=named) if named else data.copy(deep=False)
        names = [str(name) for name in frame.columns]
        row_names, fetch = data.index, lambda index: convert_series(frame.iloc[:, index])
        has_numbers = any(dtype.kind in "iuf" for dtype in frame.dtypes)
    else:
        arrow = _convert_to_arrow(data)
        names, row_names, fetch = arrow.column_names, range(len(arrow)), arrow.column
        has_numbers = any(
            pa.types.is_integer(x) or pa.types.is_floating(x) for x in arrow.schema.types
        )
    table = Table(names, fetch, TableSource(row_names), options)
    if has_numbers:
        table.id_columns = frozenset(x for x in names if has_id_name(x) and not has_period_name(x))
    return table


def _convert_to_arrow(data: Any) -> pa.Table:
    try:
        return pa.table(data)
    except TypeError, ValueError, pa.ArrowException:
        message = f"a {type(data).__name__} is not a table"
        hint = "Pass a path, or a pandas, Polars or Arrow table."
        raise create_error("unreadable-file", None, message, hint) from None


def _read_file(path: Path, request: ReadRequest) -> Table:
    try:
        if path.is_dir() or path.suffix.lower() in _PARQUET_SUFFIXES:
            return read_parquet(path, request.options)
        return _parse_content(*_read_content(path), request)
    except OSError as failure:
        message = f"cannot read {path}: {os.strerror(failure.errno) if failure.errno else failure}"
        hint = "Check the path; in a spec, it is relative to the spec's own folder."
        hint = f"Check that it is {_FORMATS}." if path.exists() and not failure.errno else hint
    except UnicodeError:
        message = f"{path} is not {request.options.encoding} text"
        hint = (
            'Save it as UTF-8, or name its encoding: `data "file" { encoding: "cp1252" }` for a '
            'Windows CSV, or `{ encoding: "utf-16" }` for Excel\'s Unicode Text.'
        )
    except _FORMAT_ERRORS as failure:
        message = f"cannot read {path}: {failure}"
        hint = f"Check that it is {_FORMATS} with a header row."
    raise create_error("unreadable-file", request.node, message, hint)


def _read_content(path: Path) -> tuple[str, bytes]:
    """Return the name and bytes of the file at `path`, or of the file that it compresses."""
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return path.stem, lzma.decompress(path.read_bytes())
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [x.filename for x in archive.infolist() if not x.is_dir()]
            members = [name for name in members if not PurePath(name).name.startswith(".")]
            if len(members) != 1:
                raise ValueError(
                    f"it must hold one file, and holds {format_list(members) or 'none'}"
                )
            return members[0], archive.read(members[0])
    with pa.input_stream(path, compression=_ARROW_CODECS.get(suffix)) as stream:
        return path.stem if suffix in _ARROW_CODECS else path.name, stream.read()


def _parse_content(name: str, content: bytes, request: ReadRequest) -> Table:
    suffix, stream = PurePath(name).suffix.lower(), io.BytesIO(content)
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return read_spreadsheet(content, request)
    if suffix in (".feather", ".arrow", ".ipc"):
        return _convert_frame(pd.read_feather(stream, dtype_backend="pyarrow"), request.options)
    if suffix in _PARQUET_SUFFIXES:
        return _convert_frame(_load_parquet(stream), request.options)
    if suffix == ".dta":
        return _convert_frame(_load_stata(stream), request.options)
    if suffix in _UNSUPPORTED_SUFFIXES.split():
        raise ValueError(f"{suffix} files are not supported")
    return read_delimited(content, request)


def _load_stata(stream: io.BytesIO) -> pd.DataFrame:
    frame = pd.read_stata(stream)
    # A partly labelled variable, such as an age with 99 for "refused", is not a factor.
    factors = frame.select_dtypes("category")
    partial = [name for name, x in factors.items() if x.cat.categories.inferred_type != "string"]
    return frame.astype(dict.fromkeys(partial, object))


def read_parquet(
    path: Path, options: DataOptions, only: Mapping[str, Sequence[object]] | None = None
) -> Table:
    """A file, or a directory of them. `only` gives the values that some columns must have."""
    from pyarrow import dataset

    if (path / "_delta_log").exists():
        raise ValueError("a Delta Lake directory also holds deleted rows, so export it to Parquet")
    files = dataset.dataset(path, partitioning="hive")
    if not files.files:
        raise ValueError("the directory has no Parquet files")
    layout = files.partitioning
    columns = tuple(layout.schema.names) if any(layout.dictionaries) else ()
    # By default, Arrow reads the directory `store=007` as the number 7.
    as_text = dataset.partitioning(pa.schema([(c, pa.string()) for c in columns]), flavor="hive")
    filters = [(name, "in", values) for name, values in only.items()] if only else None
    schema = None
    if not columns and len(files.files) > 1:  # By default, Arrow casts to the first file's types.
        schemas = [fragment.physical_schema for fragment in files.get_fragments()]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    frame = _load_parquet(path, partitioning=as_text, filters=filters, schema=schema)
    table = _convert_frame(frame, options)
    table.id_columns -= set(columns)
    table.origin = replace(table.origin, partitions=Partitions(path.resolve(), columns))
    return table


def _load_parquet(source: Path | io.BytesIO, **read_options: Any) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_table(source, **read_options)
    # Parquet restores dictionary encoding only for text, so pandas' metadata gives the rest.
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        index = table.schema.get_field_index(column["field_name"])
        if column["pandas_type"] == "categorical" and index >= 0:
            table = table.set_column(index, column["field_name"], table[index].dictionary_encode())
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    return frame
