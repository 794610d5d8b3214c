"""Weighted sums of a kernel's predictions at many points, in one compiled loop."""

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import Kernel, call_kernel, jit_cached


def compute_prediction_sums(
    kernel: Kernel, points: Floats, predictions: Floats, aggregation_matrix: sparse.csr_array
) -> Floats:
    """Return `aggregation_matrix @ predictions` for each of `points`, where `kernel` writes to
    `predictions`.
    """
    points = np.require(points, float, ["C", "W"])
    assert points.shape[1] == kernel.size and aggregation_matrix.shape[1] == len(predictions)
    sums = np.empty((len(points), aggregation_matrix.shape[0]))
    starts, cells = (
        x.astype(np.uint64) for x in (aggregation_matrix.indptr, aggregation_matrix.indices)
    )
    table = kernel.table.ctypes.data
    _fill_sums(
        kernel.address, table, points, predictions, starts, cells, aggregation_matrix.data, sums
    )
    return sums


@jit_cached
def _fill_sums(
    address: int,
    table: int,
    points: Floats,
    predictions: Floats,
    starts: Ints,
    cells: Ints,
    weights: Floats,
    sums: Floats,
) -> None:
    for point in range(len(points)):
        call_kernel(address, np.int64(points[point].ctypes.data), 0, table)
        for row in range(sums.shape[1]):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += weights[entry] * predictions[cells[entry]]
            sums[point, row] = total
