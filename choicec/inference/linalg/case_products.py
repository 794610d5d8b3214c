"""Z' W Z for one likelihood, in the storage of a Cholesky factor: see `case_kernels`."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.inference.linalg import case_kernels
from choicec.inference.linalg.elimination import Elimination
from choicec.inference.linalg.sparse_derivatives import SymbolicMatrix

_SCALE_SAMPLE_ROWS = 1000


def stack_pieces(
    pieces: Sequence[IndexedColumn], row_count: int, is_reached: Bools
) -> tuple[Ints, Floats]:
    """Return the indexes and values, as [row, piece], of the `pieces` that have a coefficient for
    which `is_reached` holds.
    """
    used = [piece for piece in pieces if is_reached[piece.index].any()]
    indexes, values = np.empty((row_count, len(used)), np.int64), np.empty((row_count, len(used)))
    for slot, piece in enumerate(used):
        indexes[:, slot], values[:, slot] = piece.index, piece.get_values(row_count)
    return indexes, values


def build_incidence(
    case_starts: Ints, indexes: Ints, jacobian_pattern: sparse.csr_array
) -> sparse.csr_array:
    """Return whether each case depends on each coordinate."""
    entries = (np.ones(indexes.size, dtype=bool), indexes.ravel(), case_starts * indexes.shape[1])
    shape = (len(case_starts) - 1, jacobian_pattern.shape[0])
    return sparse.csr_array(entries, shape) @ jacobian_pattern


class CaseProducts:
    def __init__(
        self,
        case_starts: Ints,
        indexes: Ints,
        values: Floats,
        jacobian: SymbolicMatrix,
        elimination: Elimination,
        member_counts: Ints,
    ) -> None:
        """`member_counts` holds the number of coordinates on which each case depends."""
        self._design = case_kernels.CaseDesign(
            case_starts,
            np.ascontiguousarray(indexes),
            values,
            jacobian.row_starts,
            np.argsort(elimination.order)[jacobian.columns],
            len(elimination.order),
        )
        self._workspace = np.empty((member_counts.max(), np.diff(case_starts).max()))
        self._positions = np.empty(member_counts @ (member_counts + 1) // 2, np.uint32)
        case_kernels.locate_pairs(
            self._design, elimination.supernodes, self._workspace, self._positions
        )

    def estimate_scale(self, jacobian: Floats) -> float:
        """Return the typical change of a row's predictor for unit steps of random sign."""
        design = self._design
        sample = slice(None, None, len(design.indexes) // _SCALE_SAMPLE_ROWS + 1)
        rows = np.repeat(
            np.arange(len(design.jacobian_starts) - 1), np.diff(design.jacobian_starts)
        )
        signs = np.random.default_rng(0).choice([-1.0, 1.0], design.column_count)
        slopes = np.bincount(
            rows, jacobian * signs[design.jacobian_columns], len(design.jacobian_starts) - 1
        )
        changes = np.abs((design.values[sample] * slopes[design.indexes[sample]]).sum(axis=1))
        return float(np.quantile(changes, 0.75) or changes.max()) if changes.any() else 1.0

    def add_cross_products(self, jacobian: Floats, weights: Floats, out: Floats) -> None:
        case_kernels.add_cross_products(
            self._design, self._positions, self._workspace, jacobian, weights, out
        )

    def differentiate_trace(
        self, jacobian: Floats, weights: Floats, inverse: Floats, adjoint: Floats
    ) -> Floats:
        return case_kernels.differentiate_trace(
            self._design, self._positions, self._workspace, jacobian, weights, inverse, adjoint
        )
