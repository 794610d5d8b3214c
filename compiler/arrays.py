"""Type aliases and small helpers for NumPy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]
Tensor = Any
"""A PyTensor variable."""


_CHUNK_CELLS = 1_000_000
_CACHE_CELLS = 65_536


def split_draws(draw_count: int, width: int) -> Iterator[slice]:
    """Yield slices of `draw_count` draws of `width` values each, so that memory use is bounded."""
    step = max(1, _CHUNK_CELLS // max(width, 1))
    return (slice(start, start + step) for start in range(0, draw_count, step))


def sum_by_group(group: Ints, rows: Floats) -> Floats:
    return np.array([np.bincount(group, row) for row in rows])


def split_rows(row_count: int, width: int = 1) -> Iterator[slice]:
    """Yield slices of `row_count` rows of `width` values each, which fit in a core's cache."""
    step = max(1, _CACHE_CELLS // width)
    return (slice(start, start + step) for start in range(0, row_count, step))
