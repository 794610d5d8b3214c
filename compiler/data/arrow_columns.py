"""Conversions of Arrow columns that preserve what their types mean."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data import cell_parsers
from choicec.compiler.data.values import Dates, Labels, format_number_label
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.nodes import Node

MIXED_TYPE = pa.struct([("cell_text", pa.string()), ("cell_number", pa.float64())])
"""Numeric cells among text cells. Every cell has its text, and a numeric cell has its value too."""

_MAX_EXACT_INTEGER = 2**53
_ROUNDED_IDENTIFIER = re.compile(r"\d\.\d{1,14}E\+[1-3]\d")
_PLAIN_INTEGER = r"^(0|[1-9][0-9]{0,14})$"
_ONE_DAY = datetime.timedelta(days=1)
_TRIAL_ROWS = 100


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def has_calendar_type(data_type: pa.DataType) -> bool:
    checks = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration)
    return any(check(data_type) for check in checks)


def has_dates(column: pa.ChunkedArray) -> bool:
    """Return whether the dictionary-encoded `column` holds dates, typed or as text."""
    values = decode_column(column.drop_null()[:1])
    if is_text(values.type):
        return any(map(cell_parsers.is_date_like, values.to_pylist()))
    return has_calendar_type(values.type)


def convert_series(series: pd.Series[Any]) -> pa.ChunkedArray:
    try:  # Arrow would share the caller's memory, which they may change later.
        array = pa.array(series.copy(), from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        if isinstance(series.dtype, pd.CategoricalDtype):
            return convert_series(series.cat.rename_categories(format_cell))
        return convert_cells(
            [None if is_null else x for x, is_null in zip(series, series.isna(), strict=True)]
        )
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def convert_cells(cells: Sequence[Any]) -> pa.ChunkedArray:
    """Return a column of the spreadsheet or object `cells`, in which None and "" are null."""
    cells = [None if isinstance(cell, str) and not cell else cell for cell in cells]
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types <= {float}:
        return pa.chunked_array([cells], pa.float64())
    if cell_types == {datetime.time}:
        return pa.chunked_array([cells], pa.time64("us"))
    numbers = pa.array(list(map(_get_cell_number, cells)), pa.float64())
    if cell_types <= {float, datetime.time, datetime.timedelta}:
        return pa.chunked_array([numbers])
    texts = pa.array([None if cell is None else format_cell(cell) for cell in cells], pa.string())
    if numbers.null_count == len(numbers):
        return pa.chunked_array([texts])
    mixed = pa.StructArray.from_arrays([texts, numbers], fields=MIXED_TYPE, mask=texts.is_null())
    return pa.chunked_array([mixed])


def _get_cell_number(cell: object) -> float | None:
    """Return the value of a float `cell`, or the days in a duration. Integers are exact as text."""
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell, None) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta):
        return cell / _ONE_DAY
    return float(str(cell)) if isinstance(cell, float | np.floating | Decimal) else None


def serialize_cell(cell: object) -> float | str:
    """Return `cell` as a JSON value from which `convert_cells` restores the same number or text."""
    number = _get_cell_number(cell)
    return number if number is not None and abs(number) < _MAX_EXACT_INTEGER else str(cell)


def format_cell(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def format_cells(column: pa.ChunkedArray) -> pd.Series[str]:
    """Return each cell of `column` as text, with "" for null."""
    texts: pd.Series[str] = decode_column(column).cast(pa.string()).fill_null("").to_pandas()
    return texts


def convert_to_series(column: pa.ChunkedArray) -> pd.Series[Any]:
    if column.type != MIXED_TYPE:
        series: pd.Series[Any] = column.to_pandas()
        return series
    texts, numbers = (field.to_pylist() for field in column.flatten())
    cells = [
        text if number is None else number for text, number in zip(texts, numbers, strict=True)
    ]
    return pd.Series(cells, dtype=object)


def decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` without dictionary encoding or extension types; a mixed column as text."""
    data_type = column.type
    if data_type == MIXED_TYPE:
        return column.flatten()[0]
    if pa.types.is_dictionary(data_type):
        # Polars gives its categories as string views, which Arrow cannot decode.
        value_type = pa.large_string() if is_text(data_type.value_type) else data_type.value_type
        column = column.cast(pa.dictionary(data_type.index_type, value_type))
        chunks = [chunk.dictionary_decode() for chunk in column.chunks]
        return decode_column(pa.chunked_array(chunks, value_type))
    if isinstance(data_type, pa.BaseExtensionType):
        return _decode_extension(column)
    if data_type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(data_type):
        return _format_objects(column.to_pylist())
    return column


def _decode_extension(column: pa.ChunkedArray) -> pa.ChunkedArray:
    series = column.to_pandas()
    if not isinstance(series.dtype, pd.PeriodDtype):
        return _format_objects(series.astype(object).where(series.notna(), None).tolist())
    if series.array.freqstr in ("M", "Q-DEC"):  # As in a CSV: labels that `coerce_dates` parses.
        return pa.chunked_array([pa.array(series.astype("str"), from_pandas=True)])
    return convert_series(series.dt.start_time)


def _format_objects(cells: list[object]) -> pa.ChunkedArray:
    decoded = (x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in cells)
    return pa.chunked_array([[None if x is None else str(x) for x in decoded]], pa.string())


def format_numeric_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As `decode_column`, but 2.575 in a mixed `column` is `2575e-3`, which has no decimal mark."""
    if column.type != MIXED_TYPE:
        return decode_column(column)
    texts, numbers = column.flatten()
    is_finite = pc.is_finite(numbers).fill_null(False).combine_chunks()
    decimals = (
        Decimal(repr(number)).as_tuple() for number in numbers.filter(is_finite).to_pylist()
    )
    formatted = [f"{'-' * x.sign}{''.join(map(str, x.digits))}e{x.exponent}" for x in decimals]
    return pc.replace_with_mask(texts, is_finite, pa.array(formatted, pa.string()))


def convert_typed_column(column: pa.ChunkedArray, name: str, node: Node | None) -> Floats | Dates:
    """Return the numbers or dates in a non-text `column`. Durations and times count in days."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Dates(cell_parsers.convert_to_days(pd.to_datetime(column.to_pandas())))
    if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        ticks_per_day = np.timedelta64(1, "D") / np.timedelta64(1, column.type.unit)
        days: Floats = cast_to_floats(ticks) / ticks_per_day
        return days
    with suppress(pa.ArrowException):
        return cast_to_floats(column)
    message = f"the column `{name}` holds {column.type}"
    raise create_error("wrong-type", node, message, "Use numbers, text or dates.")


def cast_to_floats(column: pa.ChunkedArray) -> Floats:
    """Return `column` as float64, in which a float32 or decimal 1.99 equals the literal 1.99."""
    if column.type == pa.float16():
        return np.asarray(column.to_numpy().astype(str), dtype=float)
    if is_text(column.type) or pa.types.is_decimal(column.type) or column.type == pa.float32():
        column = cast_to_text(column)
    if column.num_chunks < 2:
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(), dtype=float)
    # Arrow's memory pool would keep a whole column's memory after it is freed.
    numbers, start = np.empty(len(column)), 0
    for chunk in column.chunks:
        cast = chunk.cast(pa.float64(), safe=False)
        numbers[start : start + len(chunk)] = cast.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return numbers


def starts_with_numbers(column: pa.ChunkedArray) -> bool:
    """Return whether the first cells of the text `column` can be cast to floats.

    A failed cast of the whole column is slow, since Arrow builds an error for every cell.
    """
    try:
        cast_to_floats(column[:_TRIAL_ROWS])
    except pa.ArrowException:
        return False
    return True


def cast_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` in a string type with offsets, which Arrow's string functions require."""
    return column if column.type == pa.string() else column.cast(pa.large_string())


def has_leading_zeros(column: pa.ChunkedArray) -> bool:
    """Return whether `column` has a code such as 007, which is a label though it is a number."""
    for chunk in filter(len, cast_to_text(column).chunks):
        _, offset_buffer, byte_buffer = chunk.buffers()
        offsets: Array = np.frombuffer(
            offset_buffer, np.int32 if chunk.type == pa.string() else np.int64
        )
        starts = offsets[chunk.offset :][: len(chunk)].astype(np.intp)
        if not byte_buffer:
            continue
        # Two bytes rule out nearly every cell, 20 times faster than the regular expression.
        characters = np.frombuffer(byte_buffer, np.uint8)
        rows = np.flatnonzero(characters.take(starts, mode="clip") == ord("0"))
        rows = rows[offsets[chunk.offset + 1 :][rows] > starts[rows] + 1]
        rows = rows[characters[starts[rows] + 1] != ord(".")]
        if pc.any(pc.match_substring_regex(chunk.take(rows), r"^0\d+$")).as_py():
            return True
    return False


def has_integer_texts(column: pa.ChunkedArray) -> bool:
    """Return whether `column` is text of integers that are not all 0 or 1."""
    texts = set(encode_texts(column)[1]) if is_text(column.type) else set()
    return all(map(str.isdecimal, texts)) and bool(texts - {"0", "1"})


def loses_digits(column: pa.ChunkedArray, numbers: Floats) -> bool:
    """Return whether distinct integers in `column` are equal in its float64 form, `numbers`."""
    if pa.types.is_floating(column.type) or not len(numbers):
        return False
    if not np.fmax.reduce(numbers) >= _MAX_EXACT_INTEGER:
        return False
    texts = encode_texts(column.filter(numbers >= _MAX_EXACT_INTEGER))[1]
    distinct_count = len(np.unique(numbers[numbers >= _MAX_EXACT_INTEGER]))
    return bool(texts.str.isdigit().all()) and distinct_count < texts.nunique()


def validate_identifiers(labels: Labels, is_float: bool, name: str, node: Node | None) -> None:
    """Raise if `labels` are long IDs that a float type or a spreadsheet has rounded."""
    if is_float:
        rounded = [x for x in labels.levels[-1:] if _MAX_EXACT_INTEGER <= float(x) < np.inf]
    else:
        rounded = [x for x in labels.levels if "E+" in x and _ROUNDED_IDENTIFIER.fullmatch(x)]
    if rounded:
        message = f"`{name}` holds the rounded ID {rounded[0]}, so distinct IDs may have merged"
        hint = "Export the data again from their source, with this column as text."
        raise create_error("ambiguous-data", node, message, hint)


def encode_texts(column: pa.ChunkedArray) -> tuple[Ints, pd.Series[str]]:
    """Return each cell's code, -1 for null, and the trimmed text of each code."""
    plain = column if pa.types.is_integer(column.type) else column.cast(pa.large_string())
    encoded = pc.dictionary_encode(plain.combine_chunks())
    texts = pc.utf8_trim(encoded.dictionary.cast(pa.large_string()), " \t\r\n\v\f\0")
    if pa.types.is_decimal(column.type):
        texts = pa.array([f"{Decimal(text):f}" for text in texts.to_pylist()], pa.large_string())
    if pa.types.is_decimal(column.type) or pa.types.is_time(column.type):
        texts = pc.replace_substring_regex(texts, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pa.array([cell_parsers.normalize_text(text) for text in texts.to_pylist()])
    codes = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    return codes, pd.Series(pd.arrays.ArrowStringArray(texts))


def build_integer_labels(codes: Ints, texts: pd.Series[str]) -> Labels | None:
    """Return the labels of `codes` if `texts` are distinct, plainly written integers; else None.

    These need no cleaning and sort without Python, which matters for a million IDs.
    """
    levels = pa.array(texts)
    if not pc.all(pc.match_substring_regex(levels, _PLAIN_INTEGER)).as_py():
        return None
    numbers = np.asarray(levels.cast(pa.int64()))
    order = np.argsort(numbers, kind="stable")
    if not np.diff(numbers[order]).all():
        return None
    rank = np.full(len(order) + 1, -1)
    rank[order] = np.arange(len(order))
    return Labels(rank[codes], tuple(levels.take(order).to_pylist()))


def get_category_order(column: pa.ChunkedArray) -> list[str]:
    """Return the categories of an ordered categorical `column` as labels; else an empty list."""
    if not (pa.types.is_dictionary(column.type) and column.type.ordered and column.num_chunks):
        return []
    categories = decode_column(pa.chunked_array([chunk.dictionary for chunk in column.chunks]))
    if pa.types.is_floating(categories.type):
        return list(map(format_number_label, cast_to_floats(categories)))
    return list(encode_texts(categories)[1])
