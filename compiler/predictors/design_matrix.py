"""The design matrix of every model, stored as a sum of indexed columns.

An indexed column, or piece, adds `values * coefficient[index]` to each row, so factors and random
effects are never stored as dummy columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, pairwise, starmap
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import Labels, compact_codes, mark_run_starts

_CHUNK_CELLS = 2_000_000
_DENSE_CHUNK_CELLS = 200_000
"""Small enough to stay in a core's cache."""
_MIN_CHUNK_ROWS = 2000


@dataclass(frozen=True, eq=False)
class IndexedColumn:
    values: Floats | None
    """None stands for all ones."""
    index: Ints | int

    def get_indexes(self, row_count: int) -> Ints:
        return np.broadcast_to(np.asarray(self.index, dtype=np.int64), row_count)

    def get_values(self, row_count: int) -> Floats:
        return np.broadcast_to(1.0, row_count) if self.values is None else self.values

    def remap_indexes(self, lookup: Ints) -> IndexedColumn:
        index = lookup[self.index]
        return IndexedColumn(
            self.values, index if isinstance(self.index, np.ndarray) else int(index)
        )

    def take_rows(self, index: Ints | slice) -> IndexedColumn:
        values = None if self.values is None else self.values[index]
        return IndexedColumn(
            values, self.index[index] if isinstance(self.index, np.ndarray) else self.index
        )


@dataclass(frozen=True)
class Coding:
    """A term's columns. Its pieces index `labels`, with -1 where no column applies."""

    pieces: tuple[IndexedColumn, ...]
    labels: tuple[tuple[str, ...], ...]

    def multiply_columns(self, other: Coding) -> Coding:
        """Return the interaction with `other`: each product of two columns that applies to a row.

        The columns of `self` vary fastest.
        """
        width = len(self.labels)
        pieces = []
        for right in other.pieces:
            for left in self.pieces:
                index = _combine_indexes(left.index, right.index, width)
                pieces.append(IndexedColumn(_multiply_values(left.values, right.values), index))
        pieces, used = compact_indexes(pieces)
        labels = tuple(self.labels[code % width] + other.labels[code // width] for code in used)
        return Coding(tuple(pieces), labels)

    def mask_rows(self, applies: Bools | None) -> Coding:
        if applies is None:
            return self
        return self.multiply_columns(
            Coding((IndexedColumn(None, applies.astype(np.int64) - 1),), ((),))
        )

    def select_columns(self, is_kept: Bools) -> Coding:
        """Return the columns where `is_kept`. Every piece stays, even if it has no column left."""
        lookup = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)
        labels = tuple(compress(self.labels, is_kept))
        return Coding(tuple(piece.remap_indexes(lookup) for piece in self.pieces), labels)

    def map_to_positions(self, positions: Ints) -> list[IndexedColumn]:
        """Return the pieces with each column mapped to its parameter in `positions`.

        Position 0 is the constant zero.
        """
        lookup = np.append(positions, 0)
        return [piece.remap_indexes(lookup) for piece in self.pieces]


ONE_COLUMN = Coding((IndexedColumn(None, 0),), ((),))


def build_numeric_coding(columns: Sequence[Floats], labels: Sequence[str] | None = None) -> Coding:
    pieces = tuple(IndexedColumn(values, position) for position, values in enumerate(columns))
    return Coding(pieces, tuple((label,) for label in labels) if labels else ((),))


def build_level_coding(labels: Labels, omitted_level: int | None = None) -> Coding:
    codes = (
        labels.codes
        if omitted_level is None
        else np.where(labels.codes == omitted_level, -1, labels.codes)
    )
    observed_labels = Labels(codes, labels.levels).drop_unused_levels()
    return Coding(
        (IndexedColumn(None, observed_labels.codes),),
        tuple((level,) for level in observed_labels.levels),
    )


def compact_indexes(pieces: Sequence[IndexedColumn]) -> tuple[list[IndexedColumn], Ints]:
    """The pieces with their indexes renumbered from 0, and the original of each new index."""
    compacted = [compact_codes(np.atleast_1d(piece.index)) for piece in pieces]
    used = np.unique(np.concatenate([np.arange(0), *(distinct for _, distinct in compacted)]))
    result = []
    for piece, (codes, distinct) in zip(pieces, compacted, strict=True):
        if len(distinct) and used[len(distinct) - 1] != distinct[-1]:
            codes = np.append(np.searchsorted(used, distinct), -1)[codes]
        is_indexed = isinstance(piece.index, np.ndarray)
        result.append(IndexedColumn(piece.values, codes if is_indexed else int(codes[0])))
    return result, used


def build_sparse_matrix(
    pieces: Sequence[IndexedColumn], row_count: int, column_count: int
) -> sparse.csr_array:
    index, values = np.empty((row_count, len(pieces)), np.int64), np.empty((row_count, len(pieces)))
    for slot, piece in enumerate(pieces):
        index[:, slot], values[:, slot] = piece.index, piece.get_values(row_count)
    starts = np.arange(row_count + 1) * len(pieces)
    return sparse.csr_array(
        (values.ravel(), index.ravel(), starts), shape=(row_count, column_count)
    )


def compute_linear_predictor(
    pieces: Sequence[IndexedColumn], coefficients: Floats, row_count: int
) -> Floats:
    result = np.zeros(row_count)
    for piece in pieces:
        result += piece.get_values(row_count) * coefficients[piece.index]
    return result


def sum_by_column(
    pieces: Sequence[IndexedColumn], weights: Floats, column_count: int, power: int = 0
) -> Floats:
    """Return each column's weighted sum of its values to `power`, over the rows that it reaches."""
    sums = np.zeros(column_count)
    for piece in pieces:
        factors = [] if piece.values is None else [piece.values] * power
        if isinstance(piece.index, np.ndarray):
            sums += np.bincount(piece.index, reduce(np.multiply, factors, weights), column_count)
        else:
            sums[piece.index] += np.einsum("i" + ",i" * len(factors) + "->", weights, *factors)
    return sums


def compute_gram_matrix(
    pieces: Sequence[IndexedColumn], weights: Floats, column_count: int, case: Ints | None = None
) -> sparse.csr_array:
    """X'WX. With `case`, the columns are first centred within each case."""
    row_count = len(weights)
    is_dense = column_count <= 4 * len(pieces) + 8
    starts = np.arange(row_count) if case is None else np.flatnonzero(mark_run_starts(case))
    chunk_rows = (
        max(_DENSE_CHUNK_CELLS // column_count, _MIN_CHUNK_ROWS)
        if is_dense
        else _CHUNK_CELLS // len(pieces)
    )
    edges = np.append(starts[:: max(1, len(starts) * chunk_rows // row_count)], row_count)
    compute_chunk = _compute_dense_gram if is_dense else _compute_sparse_gram

    def compute_rows(rows: slice) -> Any:
        root_weights = np.sqrt(weights[rows])
        chunk = [
            IndexedColumn(_multiply_values(root_weights, piece.values), piece.index)
            for piece in (piece.take_rows(rows) for piece in pieces)
        ]
        chunk_case = None if case is None else case[rows] - case[rows.start]
        return compute_chunk(chunk, len(root_weights), column_count, chunk_case)

    return sparse.csr_array(reduce(add, map(compute_rows, starmap(slice, pairwise(edges)))))


def _compute_dense_gram(
    pieces: Sequence[IndexedColumn], row_count: int, column_count: int, case: Ints | None
) -> Floats:
    columns = np.zeros((column_count, row_count))
    for piece in pieces:
        if isinstance(piece.index, np.ndarray):
            cells = piece.index * row_count + np.arange(row_count)
            np.add.at(columns.ravel(), cells, piece.get_values(row_count))
        else:
            columns[piece.index] += piece.get_values(row_count)
    if case is None:
        return columns @ columns.T
    sizes = np.bincount(case)
    if (sizes == sizes[0]).all():
        sums = (columns.reshape(-1, sizes[0]) @ np.ones(sizes[0])).reshape(column_count, -1)
    else:
        sums = np.add.reduceat(columns, np.cumsum(sizes) - sizes, axis=1)
    sums /= np.sqrt(sizes)
    return np.asarray(columns @ columns.T - sums @ sums.T)


def _compute_sparse_gram(
    pieces: Sequence[IndexedColumn], row_count: int, column_count: int, case: Ints | None
) -> sparse.csr_array:
    gram = _multiply_sparse_columns(pieces, row_count, column_count)
    if case is None:
        return gram
    means = _build_case_sum_matrix(case) @ build_sparse_matrix(pieces, row_count, column_count)
    if means.nnz > 0.1 * means.shape[0] * column_count:
        means = means.toarray()
    return gram - sparse.csr_array(means.T @ means)


def _multiply_sparse_columns(
    pieces: Sequence[IndexedColumn], row_count: int, column_count: int
) -> sparse.csr_array:
    """X'X, by dense products for the pieces with one index, which reach every row."""
    indexed = [piece for piece in pieces if isinstance(piece.index, np.ndarray)]
    plain = [piece for piece in pieces if piece not in indexed]
    matrix = build_sparse_matrix(indexed, row_count, column_count)
    if not plain:
        return sparse.csr_array(matrix.T @ matrix)
    values = np.column_stack([piece.get_values(row_count) for piece in plain])
    selector = sparse.eye_array(column_count, format="csr")[[piece.index for piece in plain]]
    cross = sparse.csr_array(matrix.T @ values) @ selector
    within = selector.T @ sparse.csr_array(values.T @ values) @ selector
    return sparse.csr_array(matrix.T.tocsr() @ matrix + (cross + cross.T + within))


def _build_case_sum_matrix(case: Ints) -> sparse.csr_array:
    sizes = np.bincount(case)
    entries = (sizes[case] ** -0.5, np.arange(len(case)), np.append(0, np.cumsum(sizes)))
    return sparse.csr_array(entries, shape=(len(sizes), len(case)))


def _multiply_values(left: Floats | None, right: Floats | None) -> Floats | None:
    return right if left is None else left if right is None else left * right


def _combine_indexes(left: Ints | int, right: Ints | int, left_width: int) -> Ints | int:
    """Return the index of each pair of columns, which is -1 where either array is -1."""
    if isinstance(right, int) and right == 0 and isinstance(left, np.ndarray):
        return left
    if isinstance(left, int) and (left, left_width) == (0, 1):
        return right
    index = left + left_width * right
    return np.where((left < 0) | (right < 0), -1, index) if np.ndim(index) else index
