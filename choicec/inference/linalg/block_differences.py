"""A block-diagonal Hessian from differences of the gradient, for any objective."""

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.inference.linalg.assembler import GradientDifference
from choicec.inference.linalg.cholesky import SparseCholesky
from choicec.inference.linalg.column_kernels import find_positions
from choicec.inference.linalg.elimination import Elimination, plan_elimination

_PROBE_COUNT = 16


class BlockDifferences:
    def __init__(self, blocks: Ints, is_exact: bool = True) -> None:
        """Each row of `blocks` lists the coordinates of one block, padded with -1.

        Unless `is_exact`, the Hessian is not zero between blocks, and is only approximated.
        """
        self._blocks, self._is_exact, mask = blocks, is_exact, blocks >= 0
        self.direction_count = blocks.shape[1]
        self._pairs = np.nonzero(np.tril(mask[:, :, None] & mask[:, None]))
        self.elimination, self.coordinates = Elimination.create_empty(), np.arange(0)
        self._positions = np.arange(0)
        if blocks.size:
            block, row, column = self._pairs
            index, size = np.cumsum(mask).reshape(mask.shape) - 1, int(mask.sum())
            entries = (index[block, row], index[block, column])
            lower = sparse.csr_array((np.ones(len(block), dtype=bool), entries), (size, size))
            elimination = plan_elimination(lower + lower.T, np.zeros(size, np.int64))
            assert elimination is not None
            self.elimination, self.coordinates = elimination, blocks[mask][elimination.order]
            ranks = np.argsort(elimination.order)
            self._positions = find_positions(elimination.supernodes, *(ranks[e] for e in entries))

    def factor_hessian(
        self, x: Floats, steps: Floats, compute_difference: GradientDifference
    ) -> SparseCholesky:
        blocks, rng = self._blocks, np.random.default_rng(0)
        within = np.zeros((*blocks.shape, blocks.shape[1]))
        repeat_count = 1 if self._is_exact else _PROBE_COUNT
        for column in list(range(blocks.shape[1])) * repeat_count:
            members = blocks[:, column]
            # Random signs average out the terms between blocks that an inexact pattern omits.
            sizes = steps[members] * (1 if self._is_exact else rng.choice([-1, 1], len(blocks)))
            step = np.zeros(len(x))
            step[members[members >= 0]] = sizes[members >= 0]
            within[:, column] += compute_difference(step)[blocks] / sizes[:, None] / repeat_count
        values = np.zeros(self.elimination.entry_count)
        values[self._positions] = (within + within.transpose(0, 2, 1))[self._pairs] / 2
        return SparseCholesky(self.elimination, values.copy)
