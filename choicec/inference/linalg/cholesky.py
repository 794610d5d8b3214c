"""The supernodal Cholesky factor L of a sparse symmetric matrix A = L L'.

Every index is in elimination order.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.inference.linalg import column_kernels
from choicec.inference.linalg.elimination import Elimination

_MIN_DIAGONAL = 1e-12
_DAMPING_FACTORS = (0.0, 1e-10, 1e-6, 1e-3, 0.1, 1.0, 10.0, 1e3, 1e6)


class SparseCholesky:
    def __init__(self, elimination: Elimination, assemble: Callable[[], Floats]) -> None:
        """Factor the matrix that `assemble` returns, in the storage of `elimination`, in place.

        If it is not positive definite, it is assembled again with a diagonal that makes it so.
        """
        self.elimination, self._supernodes = elimination, elimination.supernodes
        positions = elimination.diagonal_positions
        self._values = assemble()
        self.diagonal = self._values[positions]
        """Of A, before any damping."""
        self.is_definite = self._factor_in_place()
        magnitudes = np.maximum(np.abs(np.nan_to_num(self.diagonal)), _MIN_DIAGONAL)
        if not self.is_definite:
            matrix = np.nan_to_num(assemble(), copy=False, posinf=0.0, neginf=0.0)
            for damping in _DAMPING_FACTORS:
                self._values[:] = matrix
                self._values[positions] = magnitudes * (1 + damping)
                if self._factor_in_place():
                    return
            self._values[:] = 0
            self._values[positions] = np.sqrt(magnitudes)

    @property
    def log_determinant(self) -> float:
        """Of A."""
        return 2 * float(np.log(self._values[self.elimination.diagonal_positions]).sum())

    def solve_factor(self, right_sides: Array, transpose: bool = False) -> Floats:
        """Return the inverse of L, or with `transpose` of L', times `right_sides`."""
        if not right_sides.size:
            return np.zeros(right_sides.shape)
        x = np.array(right_sides.reshape(len(right_sides), -1), dtype=float, order="C")
        for first, last, is_wide in self.elimination.segments[:: -1 if transpose else 1]:
            if not is_wide:
                column_kernels.substitute_columns(
                    self._supernodes, self._values, first, last, x, transpose
                )
                continue
            square, below, rows = self._view_supernode(self._values, first)
            # Transposed, the rows of `x` are column-major, so BLAS works on them in place.
            part = x[slice(*self._supernodes.column_starts[first : first + 2])].T
            if transpose and len(rows):
                part -= _multiply_rows(x[rows].T, below, False)
            if len(part) == 1:
                blas.dtrsv(square, part[0], lower=1, trans=transpose, overwrite_x=1)
            else:
                blas.dtrsm(1.0, square, part, 1, 1, not transpose, overwrite_b=1)
            if not transpose and len(rows):
                x[rows] -= _multiply_rows(part, below, True).T
        return x.reshape(right_sides.shape)

    @cached_property
    def selected_inverse(self) -> Floats:
        """The entries of the inverse of A that lie in the storage of L."""
        values = self._values.copy()
        for first, last, is_wide in reversed(self.elimination.segments):
            if not is_wide:
                column_kernels.invert_columns(self._supernodes, values, first, last)
                continue
            square, below, rows = self._view_supernode(values, first)
            slopes = blas.dtrsm(1.0, square, below, 1, 1) if len(rows) else below
            lapack.dpotri(square, lower=1, overwrite_c=1)
            if len(rows):
                covariance = np.empty((len(rows), len(rows)))
                column_kernels.transfer_block(self._supernodes, values, rows, covariance, False)
                blas.dsymm(-1.0, covariance.T, slopes, c=below, lower=1, overwrite_c=1)
                blas.dgemm(-1.0, slopes, below, 1.0, square, trans_a=1, overwrite_c=1)
        return values

    def _factor_in_place(self) -> bool:
        """Return False at the first pivot that is not positive."""
        values = self._values
        for first, last, is_wide in self.elimination.segments:
            if not is_wide:
                if not column_kernels.factor_columns(self._supernodes, values, first, last):
                    return False
                continue
            square, below, rows = self._view_supernode(values, first)
            if lapack.dpotrf(square, lower=1, clean=0, overwrite_a=1)[1]:
                return False
            if len(rows):
                blas.dtrsm(1.0, square, below, 1, 1, 1, overwrite_b=1)
                update = blas.dsyrk(1.0, below, lower=1)
                column_kernels.transfer_block(self._supernodes, values, rows, update.T, True)
        return bool(np.isfinite(values[self.elimination.diagonal_positions]).all())

    def _view_supernode(self, values: Floats, supernode: int) -> tuple[Floats, Floats, Ints]:
        """Return views of its diagonal block and the block below it, and the latter's rows."""
        _, column_starts, row_starts, rows, value_starts = self._supernodes
        width = column_starts[supernode + 1] - column_starts[supernode]
        stored = values[value_starts[supernode] : value_starts[supernode + 1]]
        return (
            stored[: width * width].reshape(width, width).T,
            stored[width * width :].reshape(width, -1).T,
            rows[row_starts[supernode] : row_starts[supernode + 1]],
        )


def _multiply_rows(rows: Floats, matrix: Floats, transpose: bool) -> Floats:
    """Return `rows` times `matrix`, or with `transpose` times its transpose."""
    if len(rows) == 1:  # The matrix product would first copy `matrix`.
        return np.asarray(blas.dgemv(1.0, matrix, rows[0], trans=not transpose)[None])
    return np.asarray(blas.dgemm(1.0, rows, matrix, trans_b=transpose))
