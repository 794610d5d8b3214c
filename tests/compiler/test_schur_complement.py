"""Block elimination of X'X, against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse

from choicec.compiler.schur_complement import SchurComplement


@pytest.mark.parametrize(("series_count", "period_count"), [(5, 4), (300, 20), (120, 0)])
def test_elimination_matches_dense_inverse_and_determinant(series_count, period_count):
    rng, row_count = np.random.default_rng(0), 4000
    columns = [np.eye(series_count)[rng.integers(series_count, size=row_count)]]
    if period_count:
        periods = np.eye(period_count)[rng.integers(period_count, size=row_count)]
        columns = [rng.normal(size=(row_count, 2)), periods[:, 1:], *columns]
    design = np.hstack(columns)
    matrix = design.T @ design + 0.1 * np.eye(design.shape[1])
    factor = SchurComplement(sparse.csr_array(design.T @ design), ridge=0.1)
    right_sides = rng.normal(size=(len(matrix), 2))
    assert factor.solve_system(right_sides) == pytest.approx(np.linalg.solve(matrix, right_sides))
    assert factor.compute_inverse_diagonal() == pytest.approx(np.diag(np.linalg.inv(matrix)))
    assert np.log(factor.compute_pivots()).sum() == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert len(factor._complement) == (
        len(matrix) if series_count < 100 else len(matrix) - series_count
    )
