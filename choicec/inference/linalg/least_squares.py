"""Least squares on sparse columns of full rank, such as fixed effects."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm, splu

from choicec.compiler.arrays import Floats

_RIDGE = 1e-14
_REFINEMENT_STEPS = 3


class SparseLeastSquares:
    """Arguments and results are matrices, with a column for each right side."""

    def __init__(self, columns: sparse.sparray) -> None:
        self.column_count = int(columns.shape[1])
        norms = norm(columns, axis=0) if self.column_count else np.ones(0)
        self._scales = 1 / np.where(norms > 0, norms, 1.0)[:, None]
        self._columns = sparse.csr_array(columns * self._scales.T)
        gram = self._columns.T @ self._columns + _RIDGE * sparse.eye_array(self.column_count)
        # Without row pivoting, U is diag(U) @ L.T, which gives a Cholesky factor.
        self._factors = splu(
            sparse.csc_array(gram),
            "MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )

    def solve(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and the residuals of `values`."""
        coefficients, residuals = np.zeros((self.column_count, values.shape[1])), values
        for _ in range(_REFINEMENT_STEPS if self.column_count else 0):
            coefficients += self._factors.solve(self._columns.T @ residuals)
            residuals = values - self._columns @ coefficients
        return coefficients * self._scales, residuals

    def sample_errors(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Draw the coefficients' errors by [draw, column], given residuals of unit variance."""
        factors = self._factors
        noise = rng.standard_normal((self.column_count, draw_count))
        scores = factors.L @ (noise * np.sqrt(np.abs(factors.U.diagonal()))[:, None])
        errors: Floats = factors.solve(scores[factors.perm_c]) * self._scales
        return errors.T
