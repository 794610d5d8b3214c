"""The sparse Cholesky factor against dense NumPy."""

import numpy as np
import pytest
from scipy import sparse

from choicec.inference.linalg import elimination as elimination_module
from choicec.inference.linalg.cholesky import SparseCholesky
from choicec.inference.linalg.column_kernels import find_positions
from choicec.inference.linalg.elimination import plan_elimination
from choicec.inference.linalg.explicit_inverse import build_explicit_inverse

ROW_COUNT = 4000


def draw_codes(layout):
    rng = np.random.default_rng(0)
    fine = rng.integers(300, size=ROW_COUNT)
    return {
        "one grouping": [fine],
        "nested": [fine, fine // 10, fine // 100],
        "sparsely crossed": [fine, (fine // 3 + rng.integers(2, size=ROW_COUNT))],
        "densely crossed": [fine // 2, rng.integers(80, size=ROW_COUNT), fine % 3],
        "three crossed": [
            fine,
            rng.integers(150, size=ROW_COUNT),
            rng.integers(70, size=ROW_COUNT),
        ],
        "disjoint copies": [fine, fine // 150 * 60 + rng.integers(60, size=ROW_COUNT), fine * 0],
        "equal sizes": [fine // 3, rng.integers(100, size=ROW_COUNT)],
    }[layout]


def build_precision(layout):
    """Return Z'Z + I for random slopes on the groupings of `layout`, and each column's stage."""
    rng, rows = np.random.default_rng(1), np.arange(ROW_COUNT)
    parts = [sparse.csr_array((rng.normal(size=ROW_COUNT), (rows, c))) for c in draw_codes(layout)]
    design = sparse.hstack(parts)
    sizes = np.concatenate([np.full(part.shape[1], part.shape[1]) for part in parts])
    return (design.T @ design).toarray() + np.eye(len(sizes)), sizes.max() - sizes


def factor_matrix(matrix, stages):
    """Return the factor, the matrix in elimination order, and its entries' storage positions."""
    elimination = plan_elimination(sparse.csr_array(matrix), stages)
    ordered = matrix[np.ix_(elimination.order, elimination.order)]
    rows, columns = (index.copy() for index in np.nonzero(ordered))
    positions = find_positions(elimination.supernodes, rows, columns)
    values = np.zeros(elimination.entry_count)
    values[positions] = ordered[rows, columns]
    return SparseCholesky(elimination, values.copy), ordered, positions


@pytest.mark.parametrize(
    "layout",
    [
        "one grouping",
        "nested",
        "sparsely crossed",
        "densely crossed",
        "three crossed",
        "disjoint copies",
        "equal sizes",
    ],
)
def test_factor_matches_dense_algebra(layout):
    factor, matrix, positions = factor_matrix(*build_precision(layout))
    size, inverse_factor = len(matrix), np.linalg.inv(np.linalg.cholesky(matrix))
    assert factor.is_definite
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    for right_sides in (np.sin(np.arange(size)), np.sin(np.arange(3 * size)).reshape(size, 3)):
        for transpose, expected in ((False, inverse_factor), (True, inverse_factor.T)):
            actual = factor.solve_factor(right_sides, transpose)
            np.testing.assert_allclose(actual, expected @ right_sides, atol=1e-12)
    np.testing.assert_allclose(
        factor.selected_inverse[positions], np.linalg.inv(matrix)[matrix != 0], atol=1e-12
    )
    dense, terms, weights = build_explicit_inverse(factor)
    explicit = np.zeros((size, size))
    explicit[:, : len(dense)], explicit[*terms.T] = dense.T, weights
    np.testing.assert_allclose(explicit, inverse_factor.T[::-1, ::-1], atol=1e-6)


def test_nested_groupings_cause_no_fill():
    matrix, stages = build_precision("nested")
    elimination = plan_elimination(sparse.csr_array(matrix), stages)
    assert elimination.entry_count == np.count_nonzero(np.tril(matrix))


@pytest.mark.parametrize("layout", ["nested", "densely crossed"])
def test_indefinite_matrix_is_reported_and_damped(layout):
    matrix, stages = build_precision(layout)
    factor, ordered, _ = factor_matrix(matrix - 1.2 * np.diag(np.diag(matrix) - 1), stages)
    assert not factor.is_definite
    np.testing.assert_array_equal(factor.diagonal, np.diag(ordered))
    assert np.isfinite(factor.solve_factor(np.ones(len(matrix)))).all()


def test_oversized_factor_is_refused(monkeypatch):
    matrix, stages = build_precision("three crossed")
    monkeypatch.setattr(elimination_module, "MAX_FACTOR_ENTRIES", 1000)
    assert plan_elimination(sparse.csr_array(matrix), stages) is None
