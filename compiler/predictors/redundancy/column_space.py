"""Rank-revealing least squares on the columns of a design matrix.

X'X squares the condition number, so it cannot tell an aliased column from one such as `year^2`
that is merely far from the origin. Here it only nominates candidates. Each candidate is then
regressed on the other columns row by row, with iterative refinement, and its residual decides.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import mark_run_starts
from choicec.compiler.predictors.design_matrix import (
    IndexedColumn,
    build_sparse_matrix,
    compute_gram_matrix,
    sum_by_column,
)
from choicec.compiler.schur_complement import SchurComplement
from choicec.compiler.selection.layouts import validate_design_size

MAX_DENSE_COLUMNS = 2500
RANK_TOLERANCE = 1e-7
"""As in R's `lm`, but relative to the norm of the centred column."""
_ROUNDING_TOLERANCE = 1e-14
_RIDGE = 1e-13
_MIN_PIVOT = 1e-8
_REFINEMENT_STEPS = 3
_CHUNK_CELLS = 4_000_000


class ColumnSpace:
    """The span of `columns`, which are indexes of `pieces` in order of priority.

    With `case`, every column is first centred within each case. `moments` is the result of `gram`
    for all `column_count` columns, if the caller has it.
    """

    def __init__(
        self,
        pieces: Sequence[IndexedColumn],
        weights: Floats,
        column_count: int,
        columns: Ints,
        case: Ints | None = None,
        moments: sparse.csr_array | None = None,
    ) -> None:
        self._pieces, self._weights, self._case = pieces, weights, case
        self._column_count, self._columns = column_count, columns
        if moments is None:
            moments = compute_gram_matrix(pieces, weights, column_count, case)
        squares = sum_by_column(pieces, weights, column_count, power=2)[columns]
        self.norms: Floats = np.sqrt(np.where(squares > 0, squares, 1.0))
        """The vectors below are coefficients on the columns divided by these."""
        self._moments = sparse.csr_array(
            moments[columns][:, columns] / self.norms / self.norms[:, None]
        )
        self.is_basis = ~_find_small_pivots(self._moments)
        """The columns that X'X alone shows to be independent."""
        self._residual_basis = np.zeros((0, len(weights)))
        self.residual_coefficients = np.zeros((0, len(columns)))
        """One row for each other independent column: its orthonormalised residual."""
        self.null_vectors = self._classify_candidates()
        """A basis of the null space in reduced echelon form, one row for each aliased column."""
        self.aliased = _reduce_to_echelon_form(self.null_vectors)
        """For each null vector, the index in `columns` of its column of lowest priority."""

    @property
    def rank(self) -> int:
        return len(self._columns) - len(self.aliased)

    def compute_residuals(self, values: Floats) -> Floats:
        """Return the least-squares residuals of the columns of `values`, times root weights."""
        residuals = self._weight_rows(values)
        for _ in range(_REFINEMENT_STEPS):
            residuals = residuals - self._multiply(self._regress(residuals))
            residuals -= self._residual_basis.T @ (self._residual_basis @ residuals)
        return residuals

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        matrix = build_sparse_matrix(self._pieces, len(self._weights), self._column_count)
        return sparse.csr_array(matrix[:, self._columns])

    @cached_property
    def _solve(self) -> Callable[[Floats], Floats]:
        moments = self._moments[self.is_basis][:, self.is_basis]
        if moments.shape[0] <= MAX_DENSE_COLUMNS:
            return SchurComplement(moments).solve_system
        order, factors = _factorize_sparse(moments, 0.0)
        return lambda right_side: factors.solve(right_side[order])[np.argsort(order)]

    def _weight_rows(self, values: Floats) -> Floats:
        if self._case is not None:
            values = center_within_cases(values, self._case)
        weighted: Floats = values * np.sqrt(self._weights)[:, None]
        return weighted

    def _multiply(self, coefficients: Floats) -> Floats:
        return self._weight_rows(self._matrix @ (coefficients / self.norms[:, None]))

    def _regress(self, residuals: Floats) -> Floats:
        products = self._matrix.T @ (residuals * np.sqrt(self._weights)[:, None])
        coefficients = np.zeros(products.shape)
        coefficients[self.is_basis] = self._solve((products / self.norms[:, None])[self.is_basis])
        return coefficients

    def _classify_candidates(self) -> Floats:
        """Return the null vectors, and record the residuals of the independent candidates."""
        candidates = np.flatnonzero(~self.is_basis)
        validate_design_size(len(candidates) * len(self._columns))
        vectors = np.zeros((len(candidates), len(self._columns)))
        if not len(candidates):
            return vectors
        vectors[np.arange(len(candidates)), candidates] = 1
        cross_moments = self._moments[self.is_basis][:, candidates].toarray()
        vectors[:, self.is_basis] = -self._solve(cross_moments).T
        # An indicator has no origin, so X'X is accurate enough for it.
        squares = np.einsum("ij,ji->i", vectors, self._moments @ vectors.T)
        indicator_pieces = [piece for piece in self._pieces if piece.values is None]
        is_indicator = sum_by_column(indicator_pieces, self._weights, self._column_count) > 0
        is_null = is_indicator[self._columns[candidates]]
        is_null &= squares <= _RIDGE * (vectors**2).sum(axis=1)
        undecided = np.flatnonzero(~is_null)
        step = max(1, _CHUNK_CELLS // len(self._weights))
        for start in range(0, len(undecided), step):
            chunk = undecided[start : start + step]
            for _ in range(_REFINEMENT_STEPS):
                vectors[chunk] -= self._regress(self._multiply(vectors[chunk].T)).T
            for index, residual in zip(chunk, self._multiply(vectors[chunk].T).T, strict=True):
                is_null[index] = not self._extend_basis(candidates[index], vectors[index], residual)
        return vectors[is_null]

    def _extend_basis(self, candidate: int, vector: Floats, residual: Floats) -> bool:
        """Orthogonalise `vector` in place, and return whether its `residual` is a new direction."""
        overlaps = self._residual_basis @ residual
        residual = residual - overlaps @ self._residual_basis
        vector -= overlaps @ self.residual_coefficients
        norm = float(np.linalg.norm(residual))
        if norm <= _ROUNDING_TOLERANCE * np.abs(vector).sum():
            return False
        column = self._matrix[:, [candidate]].toarray()[:, 0] / self.norms[candidate]
        weights = self._weights * (column != 0)
        deviations = column - np.average(column, weights=weights) if weights.any() else column
        centered_norm = np.sqrt(weights @ deviations**2)
        if norm <= RANK_TOLERANCE * (
            centered_norm if centered_norm > _ROUNDING_TOLERANCE * 10 else 1.0
        ):
            return False
        self._residual_basis = np.vstack([self._residual_basis, residual / norm])
        self.residual_coefficients = np.vstack([self.residual_coefficients, vector / norm])
        return True


def center_within_cases(values: Floats, case: Ints) -> Floats:
    """Subtract from each row of the matrix `values` the mean of its case's rows."""
    starts = np.flatnonzero(mark_run_starts(case))
    sizes = np.diff(np.append(starts, len(case)))
    centred: Floats = values - (np.add.reduceat(values, starts) / sizes[:, None]).repeat(sizes, 0)
    return centred


def _find_small_pivots(moments: sparse.csr_array) -> Bools:
    """Flag each column whose Cholesky pivot is tiny, or is mostly due to the ridge."""
    ridge = _RIDGE
    while True:
        try:
            pivots = _compute_pivots(moments, ridge)
            break
        except np.linalg.LinAlgError:
            ridge *= 10
    if pivots.min(initial=1) > 1e-4:
        return np.zeros(len(pivots), dtype=bool)
    return (pivots < _MIN_PIVOT) | (_compute_pivots(moments, 100 * ridge) > 2 * pivots)


def _compute_pivots(moments: sparse.csr_array, ridge: float) -> Floats:
    size = moments.shape[0]
    if size <= MAX_DENSE_COLUMNS:
        return SchurComplement(moments, ridge).compute_pivots()
    order, factors = _factorize_sparse(moments, ridge)
    pivots: Floats = factors.U.diagonal()[factors.perm_c][np.argsort(order)]
    return pivots


def _factorize_sparse(
    moments: sparse.csr_array, ridge: float
) -> tuple[Ints, sparse.linalg.SuperLU]:
    """Return an ordering of the columns that limits fill-in, and the LU factors under it."""
    from scipy.sparse.linalg import splu

    order = np.argsort(np.diff(moments.indptr), kind="stable")
    ridged = moments[order][:, order] + ridge * sparse.eye_array(len(order))
    return order, splu(sparse.csc_array(ridged), "NATURAL", diag_pivot_thresh=0)


def _reduce_to_echelon_form(vectors: Floats) -> Ints:
    """Run Gauss-Jordan elimination in place from the last column; return each row's pivot."""

    def find_last_entries(rows: Floats) -> Ints:
        sizes = np.abs(rows)
        is_nonzero = sizes > RANK_TOLERANCE * sizes.max(axis=1, keepdims=True)
        last: Ints = rows.shape[1] - 1 - is_nonzero[:, ::-1].argmax(axis=1)
        return last

    if not len(vectors):
        return np.arange(0)
    pivots, is_pending = find_last_entries(vectors), np.ones(len(vectors), dtype=bool)
    while is_pending.any():
        pivot = pivots[is_pending].max()
        row = np.argmax(np.abs(vectors[:, pivot]) * (is_pending & (pivots == pivot)))
        is_pending[row] = False
        vectors[row] /= vectors[row, pivot]
        others = np.setdiff1d(np.flatnonzero(np.abs(vectors[:, pivot]) > 1e-11), [row])
        vectors[others] -= np.outer(vectors[others, pivot], vectors[row])
        others = others[is_pending[others]]
        pivots[others] = find_last_entries(vectors[others])
    return pivots
