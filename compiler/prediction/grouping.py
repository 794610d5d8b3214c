"""Sums of arrays by group, for many draws at once."""

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import compact_codes


class Grouping:
    """Sums arrays over the elements of their first axis that have equal `codes`."""

    def __init__(self, codes: Ints) -> None:
        self.codes = compact_codes(codes)[0]
        count = len(codes)
        self._matrix = sparse.csr_array((np.ones(count), (self.codes, np.arange(count))))
        self.first: Ints = self._matrix.indices[self._matrix.indptr[:-1]]
        """An element of each group."""

    def sum(self, values: Floats) -> Floats:
        sums: Floats = self._matrix @ values.reshape(len(values), -1)
        return sums.reshape(-1, *values.shape[1:])

    def broadcast_sum(self, values: Floats) -> Floats:
        return self.sum(values).take(self.codes, axis=0)
