"""Allocates, views and clears C-contiguous arrays.

The intrinsics are for compiled code, where each NumPy equivalent takes up to 0.1 s to compile.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from choicec.compiler.arrays import Array
from choicec.compiler.runtime.numba_adapter import (
    build_aligned_array,
    build_array_view,
    build_zero_fill,
)

_CACHE_LINE = 64


def allocate_aligned(shape: tuple[int, ...], dtype: type = float) -> Array:
    """Return an uninitialised array of `shape` that is aligned to a cache line.

    Vector loads across lines take 40% longer.
    """
    element_count, item_size = int(np.prod(shape)), np.dtype(dtype).itemsize
    buffer: Array = np.empty(element_count + _CACHE_LINE // item_size, dtype)
    return buffer[-buffer.ctypes.data % _CACHE_LINE // item_size :][:element_count].reshape(shape)


def _create_allocator(is_zeroed: bool) -> Any:
    def allocate(_: Any, shape: Any) -> Any:
        array_type = types.Array(types.float64, len(shape), "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sizes = [builder.extract_value(arguments[0], axis) for axis in range(len(shape))]
            array = build_aligned_array(context, builder, array_type, sizes, _CACHE_LINE)
            if is_zeroed:
                build_zero_fill(context, builder, array_type, array)
            return array

        return array_type(types.UniTuple(types.int64, len(shape))), generate

    return intrinsic(allocate)


allocate_empty = _create_allocator(is_zeroed=False)
"""As `np.empty` of a tuple, aligned to a cache line."""
allocate_zeros = _create_allocator(is_zeroed=True)
"""As `np.zeros` of a tuple, aligned to a cache line."""


@intrinsic  # type: ignore[untyped-decorator]
def fill_zeros(_: Any, array: Any) -> Any:
    """Set every element of `array` to zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        build_zero_fill(context, builder, array, arguments[0])

    return (types.void(array), generate) if array.layout == "C" else None


@intrinsic  # type: ignore[untyped-decorator]
def view_array(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """Return the C-contiguous array at `address`, with the tuple `shape`, without copying."""
    array_type = types.Array(dtype.instance_type, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sizes = [builder.extract_value(arguments[1], axis) for axis in range(len(shape))]
        return build_array_view(context, builder, array_type, arguments[0], sizes)

    return array_type(types.int64, types.UniTuple(types.int64, len(shape)), dtype), generate
