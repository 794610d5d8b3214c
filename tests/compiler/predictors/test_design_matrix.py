"""Operations on indexed columns, against the dense design matrix."""

import numpy as np
import pytest

from choicec.compiler.predictors import design_matrix
from choicec.compiler.predictors.design_matrix import IndexedColumn


def build_dense_matrix(pieces, row_count, column_count):
    return sum(
        np.eye(column_count)[piece.get_indexes(row_count)] * piece.get_values(row_count)[:, None]
        for piece in pieces
    )


@pytest.mark.parametrize("column_count", [6, 60], ids=["dense", "sparse"])
@pytest.mark.parametrize("case_sizes", [None, [4], [1, 3, 7]], ids=["rows", "equal", "unequal"])
def test_gram_matrix_matches_dense_product_across_chunks(column_count, case_sizes):
    rng = np.random.default_rng(0)
    case = np.repeat(np.arange(12_000), rng.choice(case_sizes or [4], 12_000))
    weights = rng.uniform(0.5, 2, 12_000)[case]
    pieces = [
        IndexedColumn(rng.normal(size=len(case)), 1),
        IndexedColumn(None, 3),
        IndexedColumn(None, rng.integers(column_count, size=len(case))),
        IndexedColumn(rng.normal(size=len(case)), rng.integers(column_count, size=len(case))),
    ]
    matrix = build_dense_matrix(pieces, len(case), column_count)
    if case_sizes:
        matrix -= np.array([np.bincount(case, x) / np.bincount(case) for x in matrix.T]).T[case]
    gram = design_matrix.compute_gram_matrix(
        pieces, weights, column_count, case if case_sizes else None
    )
    assert gram.toarray() == pytest.approx(matrix.T * weights @ matrix, abs=1e-7)


def test_compact_indexes_renumbers_in_order_and_keeps_absent_rows():
    indexes = [np.array([7, -1, 3]), 5, np.array([0, 3, 0]), -1]
    pieces, used = design_matrix.compact_indexes([IndexedColumn(None, x) for x in indexes])
    assert used.tolist() == [0, 3, 5, 7]
    assert [np.asarray(p.index).tolist() for p in pieces] == [[3, -1, 1], 2, [0, 1, 0], -1]
