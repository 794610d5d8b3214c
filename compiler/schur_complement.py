"""Factorises X'X after eliminating a set of mutually orthogonal columns, such as fixed effects."""

from functools import cached_property

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats

_MIN_ELIMINATION_SIZE = 100


class SchurComplement:
    """The symmetric `matrix` plus `ridge` times the identity, as a diagonal block and the dense
    complement of that block. The time is cubic only in the size of the complement.
    """

    def __init__(self, matrix: sparse.csr_array, ridge: float = 0.0) -> None:
        self._is_eliminated = is_eliminated = _find_orthogonal_columns(matrix)
        self._diagonal = matrix.diagonal()[is_eliminated] + ridge
        rows = (matrix[~is_eliminated] if is_eliminated.any() else matrix).toarray()
        cross = rows[:, is_eliminated]
        self._slopes = cross / self._diagonal
        self._complement = rows[:, ~is_eliminated] + ridge * np.eye(len(rows))
        self._complement -= self._slopes @ cross.T

    def compute_pivots(self) -> Floats:
        """Return each column's Cholesky pivot, with the diagonal block first."""
        return self._merge_blocks(
            self._diagonal, np.diag(np.linalg.cholesky(self._complement)) ** 2
        )

    def compute_inverse_diagonal(self) -> Floats:
        explained = np.einsum("ij,ij->j", self._slopes, self._inverse @ self._slopes)
        return self._merge_blocks(1 / self._diagonal + explained, np.diag(self._inverse))

    def solve_system(self, right_sides: Floats) -> Floats:
        """Return the inverse of the matrix times the matrix `right_sides`."""
        eliminated, others = right_sides[self._is_eliminated], right_sides[~self._is_eliminated]
        solution = self._inverse @ (others - self._slopes @ eliminated)
        return self._merge_blocks(
            eliminated / self._diagonal[:, None] - self._slopes.T @ solution, solution
        )

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self._complement))

    def _merge_blocks(self, eliminated: Floats, others: Floats) -> Floats:
        merged = np.empty((len(self._is_eliminated), *others.shape[1:]))
        merged[self._is_eliminated], merged[~self._is_eliminated] = eliminated, others
        return merged


def _find_orthogonal_columns(matrix: sparse.csr_array) -> Bools:
    """Return a mask of the columns that have fewer nonzeros than each of their neighbours, with
    ties broken by index. No two of them are neighbours.
    """
    size, degrees = matrix.shape[0], np.diff(matrix.indptr)
    is_selected = np.full(size, size >= _MIN_ELIMINATION_SIZE)
    rank, rows = (
        degrees.astype(np.int64) * size + np.arange(size),
        np.repeat(np.arange(size), degrees),
    )
    is_selected[rows[rank[matrix.indices] < rank[rows]]] = False
    # Rounding can leave an entry on one side of the diagonal only.
    is_selected[matrix.indices[rank[matrix.indices] > rank[rows]]] = False
    return is_selected
