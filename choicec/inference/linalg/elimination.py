"""Symbolic Cholesky factorisation: the elimination order, the supernodes and their storage.

Terms are eliminated from the largest to the smallest. The largest grouping is then block diagonal,
a grouping crossed with it becomes a dense Schur complement, and nested or disjoint groups stay
sparse. Nearly dense runs of columns are merged into supernodes, on which BLAS operates.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Ints
from choicec.compiler.runtime.jit import jit_cached

MAX_FACTOR_ENTRIES = 250_000_000
_MIN_DENSITY = 0.15
"""The share of a supernode's rows that a column must fill for BLAS to beat scalar loops."""
_MIN_BATCH_ROWS = 48
_MAX_BATCH_WIDTH = 64
_MIN_SUPERNODE_WORK = 200_000
"""Width times height squared, below which a BLAS call costs more than it saves."""


class Supernodes(NamedTuple):
    """The storage of a lower-triangular matrix, with indexes in elimination order.

    A supernode stores its square diagonal block and then the block below it, both column-major.
    """

    of_column: Ints
    column_starts: Ints
    row_starts: Ints
    rows: Ints
    """The sorted rows below each supernode's diagonal block, delimited by `row_starts`."""
    value_starts: Ints


@dataclass(frozen=True)
class Elimination:
    order: Ints
    """The original index of each column, in elimination order."""
    parents: Ints
    """The elimination tree: each column's parent, or -1."""
    supernodes: Supernodes

    @classmethod
    def create_empty(cls) -> Elimination:
        empty, zero = np.arange(0), np.arange(1)
        return cls(empty, empty, Supernodes(empty, zero, zero, empty, zero))

    @property
    def entry_count(self) -> int:
        return int(self.supernodes.value_starts[-1])

    @cached_property
    def diagonal_positions(self) -> Ints:
        """The position of each diagonal entry in the storage."""
        of_column, column_starts, _, _, value_starts = self.supernodes
        offsets = np.arange(len(of_column)) - column_starts[of_column]
        return np.asarray(
            value_starts[of_column] + offsets * (np.diff(column_starts)[of_column] + 1)
        )

    @cached_property
    def segments(self) -> list[tuple[int, int, bool]]:
        """Ranges of supernodes, each with whether it is one wide supernode or a run of columns."""
        is_wide = np.diff(self.supernodes.column_starts) > 1
        wide = np.flatnonzero(is_wide)
        edges = np.unique([0, len(is_wide), *wide, *(wide + 1)]).tolist()
        return [(a, b, bool(is_wide[a])) for a, b in pairwise(edges)]

    @cached_property
    def subtrees(self) -> tuple[Ints, Ints]:
        """The height and the size of each column's subtree. Equal heights are disjoint subtrees."""
        return _measure_subtrees(self.parents) if len(self.order) else (self.order, self.order)


def plan_elimination(pattern: sparse.csr_array, stages: Ints) -> Elimination | None:
    """Plan the factorisation of a matrix with the symmetric `pattern`.

    Columns are eliminated in ascending order of `stages`. Return None if the factor would have more
    than `MAX_FACTOR_ENTRIES` entries.
    """
    size = len(stages)
    starts, neighbours = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
    order, columns = np.lexsort((np.diff(starts), stages)), np.arange(size)
    parents, counts = _count_rows(starts, neighbours, order, columns, size)
    if counts.sum() > MAX_FACTOR_ENTRIES:
        return None
    roots = _find_stage_roots(parents, stages[order])
    sequence = np.lexsort((roots, stages[order]))[::-1].copy()
    labels, heights = _merge_columns(sequence, parents, counts, stages[order])
    permutation = np.argsort(-labels, kind="stable")
    labels, order = labels[permutation], order[permutation]
    parents = np.append(np.argsort(permutation), -1)[parents[permutation]]
    is_small = np.bincount(labels)[labels] * heights[labels] ** 2 < _MIN_SUPERNODE_WORK
    is_first = is_small | (np.diff(labels, prepend=-1) != 0)
    of_column, column_starts = np.cumsum(is_first) - 1, np.append(np.flatnonzero(is_first), size)
    widths = np.diff(column_starts)
    tree, counts = _count_rows(starts, neighbours, order, of_column, len(widths))
    row_starts = np.append(0, np.cumsum(counts))
    value_starts = np.append(0, np.cumsum(widths * (widths + counts)))
    if value_starts[-1] > MAX_FACTOR_ENTRIES:
        return None
    rows = np.empty(row_starts[-1], np.int64)
    _visit_rows(starts, neighbours, order, of_column, tree, row_starts[:-1].copy(), rows)
    supernodes = Supernodes(of_column, column_starts, row_starts, rows, value_starts)
    return Elimination(order, parents, supernodes)


def _count_rows(
    starts: Ints, neighbours: Ints, order: Ints, of_column: Ints, supernode_count: int
) -> tuple[Ints, Ints]:
    """Return each supernode's parent in the elimination tree, and its count of rows below."""
    parents, counts = np.full(supernode_count, -1), np.zeros(supernode_count, np.int64)
    _visit_rows(starts, neighbours, order, of_column, parents, counts, np.arange(0))
    return parents, counts


@jit_cached
def _visit_rows(
    starts: Ints,
    neighbours: Ints,
    order: Ints,
    of_column: Ints,
    parents: Ints,
    cursors: Ints,
    rows: Ints,
) -> None:
    """Append each row of the factor to the supernodes that have it below their diagonal block.

    Those lie on the paths from the row's neighbours up the tree `parents`, whose entries of -1 are
    filled in. Each append advances `cursors`, and writes to `rows` unless that is empty.
    """
    supernode_of, last_rows = np.empty(len(order), np.int64), np.empty(len(parents), np.int64)
    for row in range(len(order)):
        supernode_of[order[row]], last_rows[of_column[row]] = of_column[row], -1
    for row in range(len(order)):
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            supernode = supernode_of[neighbours[entry]]
            while supernode < of_column[row] and last_rows[supernode] != row:
                last_rows[supernode] = row
                if len(rows):
                    rows[cursors[supernode]] = row
                cursors[supernode] += 1
                if parents[supernode] < 0:
                    parents[supernode] = of_column[row]
                supernode = parents[supernode]


def _find_stage_roots(parents: Ints, stages: Ints) -> Ints:
    """Return each column's highest ancestor within its own stage."""
    is_inner = (parents >= 0) & (stages[parents] == stages)
    roots = np.where(is_inner, parents, np.arange(len(parents)))
    for _ in range(len(parents).bit_length()):
        roots = roots[roots]
    return roots


@jit_cached
def _merge_columns(sequence: Ints, parents: Ints, counts: Ints, stages: Ints) -> tuple[Ints, Ints]:
    """Return each column's supernode, numbered from the root, and each supernode's height.

    `sequence` visits parents before children. A column that nearly fills its parent's supernode
    joins it, or, if it belongs to an earlier stage, a batch of its siblings.
    """
    labels, heights = np.empty(len(parents), np.int64), np.empty(len(parents), np.int64)
    batches, batch_stages = np.empty(len(parents), np.int64), np.empty(len(parents), np.int64)
    label_count = 0
    for column in sequence:
        parent, label, height = parents[column], label_count, counts[column]
        if parent >= 0 and counts[column] >= _MIN_DENSITY * heights[labels[parent]]:
            above = labels[parent]
            if stages[parent] == stages[column]:
                label = above
            elif heights[above] >= _MIN_BATCH_ROWS:
                if (
                    batch_stages[above] != stages[column]
                    or heights[batches[above]] - heights[above] >= _MAX_BATCH_WIDTH
                ):
                    batches[above], batch_stages[above] = label, stages[column]
                label, height = batches[above], heights[above]
        if label == label_count:
            heights[label], batch_stages[label] = height, -1
            label_count += 1
        labels[column] = label
        heights[label] += 1
    return labels, heights


@jit_cached
def _measure_subtrees(parents: Ints) -> tuple[Ints, Ints]:
    heights, sizes = np.zeros(len(parents), np.int64), np.zeros(len(parents), np.int64)
    for column in range(len(parents)):
        sizes[column] += 1
        parent = parents[column]
        if parent >= 0:
            heights[parent] = max(heights[parent], heights[column] + 1)
            sizes[parent] += sizes[column]
    return heights, sizes
