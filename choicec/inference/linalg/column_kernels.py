"""Scalar kernels of the sparse Cholesky factor, for supernodes of one column.

`values` is the storage that `Supernodes` describes. A range `first` to `last` of supernodes must
hold no wide one, except in `transfer_block`.
"""

import math

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import jit_cached, jit_in_place
from choicec.inference.linalg.elimination import Supernodes


@jit_in_place
def _search_rows(rows: Ints, low: int, high: int, row: int) -> int:
    """Return the index of `row` in the sorted `rows[low:high]`, which must hold it."""
    if rows[low] == row:
        return low
    while high - low > 1:
        middle = (low + high) // 2
        if rows[middle] <= row:
            low = middle
        else:
            high = middle
    return low


@jit_in_place
def find_position(supernodes: Supernodes, first: int, second: int) -> int:
    """Return the position in the storage of the entry between columns `first` and `second`."""
    row, column = max(first, second), min(first, second)
    target = supernodes.of_column[column]
    start, stop = supernodes.column_starts[target], supernodes.column_starts[target + 1]
    origin, width = supernodes.value_starts[target], stop - start
    if row < stop:
        return int(origin + (column - start) * width + row - start)
    low, high = supernodes.row_starts[target], supernodes.row_starts[target + 1]
    index = _search_rows(supernodes.rows, low, high, row)
    return int(origin + width * width + (column - start) * (high - low) + index - low)


@jit_cached
def find_positions(supernodes: Supernodes, rows: Ints, columns: Ints) -> Ints:
    positions = np.empty(len(rows), np.int64)
    for entry in range(len(rows)):
        positions[entry] = find_position(supernodes, rows[entry], columns[entry])
    return positions


@jit_in_place
def _locate_column(supernodes: Supernodes, rows: Ints, index: int, work: Ints) -> int:
    """Return an offset such that entry (`rows[k]`, `rows[index]`) is at position `work[0, k]` +
    offset * `work[1, k]`, for each k from `index`. Call it with `index` ascending from 0.
    """
    target = supernodes.of_column[rows[index]]
    start, stop = supernodes.column_starts[target], supernodes.column_starts[target + 1]
    if index == 0 or rows[index - 1] < start:
        origin, width = supernodes.value_starts[target], stop - start
        low, high = supernodes.row_starts[target], supernodes.row_starts[target + 1]
        cursor = low
        for k in range(index, len(rows)):
            if rows[k] < stop:
                work[0, k], work[1, k] = origin + rows[k] - start, width
            else:
                cursor = _search_rows(supernodes.rows, cursor, high, rows[k]) + 1
                work[0, k], work[1, k] = origin + width * width + cursor - 1 - low, high - low
    return int(rows[index] - start)


@jit_cached
def transfer_block(
    supernodes: Supernodes, values: Floats, rows: Ints, block: Floats, subtract: bool
) -> None:
    """With `subtract`, subtract the upper triangle of `block` from the entries between `rows`.
    Otherwise copy those entries to it.
    """
    work = np.empty((2, len(rows)), np.int64)
    for index in range(len(rows)):
        offset = _locate_column(supernodes, rows, index, work)
        for k in range(index, len(rows)):
            position = np.uint64(work[0, k] + offset * work[1, k])
            if subtract:
                values[position] -= block[index, k]
            else:
                block[index, k] = values[position]


@jit_cached
def factor_columns(supernodes: Supernodes, values: Floats, first: int, last: int) -> bool:
    """Eliminate the supernodes in place. Return False at a pivot that is not positive."""
    work = np.empty((2, len(supernodes.of_column)), np.int64)
    for source in range(first, last):
        rows = supernodes.rows[supernodes.row_starts[source] : supernodes.row_starts[source + 1]]
        start = supernodes.value_starts[source]
        if not values[start] > 0:
            return False
        values[start] = pivot = math.sqrt(values[start])
        below = values[start + 1 : start + 1 + len(rows)]
        for k in range(len(rows)):
            below[k] /= pivot
        for index in range(len(rows)):
            offset, factor = _locate_column(supernodes, rows, index, work), below[index]
            for k in range(index, len(rows)):
                values[np.uint64(work[0, k] + offset * work[1, k])] -= factor * below[k]
    return True


@jit_cached
def invert_columns(supernodes: Supernodes, values: Floats, first: int, last: int) -> None:
    """Replace the factor's supernodes by the inverse's, by Takahashi's equations.

    All later supernodes must already hold the inverse.
    """
    work = np.empty((2, len(supernodes.of_column)), np.int64)
    slopes = np.empty(len(supernodes.of_column))
    for source in range(last - 1, first - 1, -1):
        rows = supernodes.rows[supernodes.row_starts[source] : supernodes.row_starts[source + 1]]
        start = supernodes.value_starts[source]
        below, variance = values[start + 1 : start + 1 + len(rows)], 1 / values[start] ** 2
        for k in range(len(rows)):
            slopes[k], below[k] = below[k] / values[start], 0.0
        for index in range(len(rows)):
            offset, slope = _locate_column(supernodes, rows, index, work), slopes[index]
            total = values[work[0, index] + offset * work[1, index]] * slope
            for k in range(index + 1, len(rows)):
                covariance = values[np.uint64(work[0, k] + offset * work[1, k])]
                total += covariance * slopes[k]
                below[k] -= covariance * slope
            below[index] -= total
            variance -= below[index] * slope
        values[start] = variance


@jit_cached
def substitute_columns(
    supernodes: Supernodes, values: Floats, first: int, last: int, x: Floats, transpose: bool
) -> None:
    """Apply the supernodes' steps of forward substitution to `x`, of shape [row, right side], or
    with `transpose` those of back substitution.
    """
    for step in range(last - first):
        source = last - 1 - step if transpose else first + step
        column, start = supernodes.column_starts[source], supernodes.value_starts[source]
        low, inverse = supernodes.row_starts[source], 1 / values[start]
        for side in range(0 if transpose else x.shape[1]):
            x[column, side] *= inverse
        for k in range(supernodes.row_starts[source + 1] - low):
            row, factor = supernodes.rows[low + k], values[start + 1 + k]
            target, origin = (column, row) if transpose else (row, column)
            for side in range(x.shape[1]):
                x[np.uint64(target), side] -= factor * x[np.uint64(origin), side]
        for side in range(x.shape[1] if transpose else 0):
            x[column, side] *= inverse
