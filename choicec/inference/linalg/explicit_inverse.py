"""The inverse of a sparse Cholesky factor, in the form that the sampler's tape applies."""

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.inference.linalg.cholesky import SparseCholesky

_DENSE_ENTRY_COST = 0.12
"""Of an entry of a dense single-precision column, relative to an indexed term."""


def build_explicit_inverse(factor: SparseCholesky) -> tuple[Array, Ints, Floats]:
    """Return the inverse of L', with indexes in reverse elimination order.

    Its leading columns are dense, as [column, row]. The others are (row, column) pairs and their
    values. A column is zero outside its subtree, which decides how many are dense.
    """
    parents, (heights, sizes) = factor.elimination.parents, factor.elimination.subtrees
    size = len(parents)
    savings = np.cumsum((sizes - _DENSE_ENTRY_COST * np.arange(1, size + 1))[::-1])
    dense_count = int(np.append(0, savings).argmax())
    sparse_count = size - dense_count
    # Columns of equal height have disjoint subtrees, so they share a right side.
    sides = np.append(dense_count + heights[:sparse_count], np.arange(dense_count)[::-1])
    right_sides = np.zeros((size, sides.max(initial=-1) + 1), dtype=bool)
    right_sides[np.arange(size), sides] = True
    solution = factor.solve_factor(right_sides, transpose=True)
    pairs = [np.tile(np.arange(sparse_count), (2, 1))]
    while pairs[-1].size:
        rows, ancestors = pairs[-1][0], parents[pairs[-1][1]]
        pairs.append(np.stack([rows, ancestors])[:, (ancestors >= 0) & (ancestors < sparse_count)])
    terms = np.hstack(pairs)
    dense = solution[::-1, :dense_count].T.astype(np.float32)
    return dense, size - 1 - terms.T, solution[terms[0], sides[terms[1]]]
