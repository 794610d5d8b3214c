"""Numba settings, and how compiled code calls a kernel.

A kernel is a function `(x, gradient, arguments) -> value`, whose `gradient` is empty when only the
value is needed. `Kernel` wraps it in a C function of three addresses, so that the tape and the
sampler can call any kernel without knowing its types.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.compiler.runtime.kernel_arguments import (
    Arguments,
    IntVector,
    pack_arguments,
    unpack_arguments,
)
from choicec.compiler.runtime.memory import (
    view_array,
)
from choicec.compiler.runtime.numba_adapter import (
    LinkOnlyCompiler,
    enable_cache,
)

_STRICT_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Sums vectorise only if they may be reordered. Infinities and NaN keep their meaning.
_FASTMATH_OPTIONS = _STRICT_OPTIONS | {"fastmath": {"contract", "reassoc", "nsz", "arcp"}}
_LINK_ONLY_OPTIONS = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": LinkOnlyCompiler,
}
TABLE_HEADER_SIZE = 1
"""A kernel's table starts with the length of `x`, and its packed arguments follow."""
KERNEL_CALL = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 3)


def jit_scalar[F: Callable[..., Any]](function: F) -> F:
    """Compile the scalar `function` with forced inlining, so that the calling loop vectorises."""
    return cast(F, numba.njit(forceinline=True, **_STRICT_OPTIONS, **_LINK_ONLY_OPTIONS)(function))


def jit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from other compiled code only."""
    return cast(F, numba.njit(**_FASTMATH_OPTIONS, **_LINK_ONLY_OPTIONS)(function))


def jit_in_place[F: Callable[..., Any]](function: F) -> F:
    """As `jit_internal`, for a `function` that allocates and returns no array, so that views
    need no reference counting.
    """
    return cast(F, numba.njit(_nrt=False, **_FASTMATH_OPTIONS, **_LINK_ONLY_OPTIONS)(function))


def jit_cached[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from Python, with an on-disk cache."""
    return _compile_cached(function, _FASTMATH_OPTIONS)


def jit_exact[F: Callable[..., Any]](function: F) -> F:
    """As `jit_cached`, without floating-point reassociation."""
    return _compile_cached(function, _STRICT_OPTIONS | {"fastmath": False})


def _compile_cached[F: Callable[..., Any]](function: F, options: Mapping[str, object]) -> F:
    dispatcher = numba.njit(**options)(function)
    enable_cache(dispatcher)
    return cast(F, dispatcher)


def specialize[F: Callable[..., Any]](template: F, name: str, **bindings: object) -> F:
    """Return a copy of `template` with `bindings` as globals, cached under the unique `name`.

    A closure would never be found in the cache: its key includes each dispatcher's random ID.
    """
    function = FunctionType(template.__code__, template.__globals__ | bindings)
    function.__name__, function.__qualname__ = name, f"{template.__qualname__}.{name}"
    return cast(F, function)


_kernel_function: Callable[..., float]
_declaration: type[Arguments]
"""Both are bound by `compile_kernel`."""


def _enter_kernel(x_address: int, gradient_address: int, table: int) -> float:
    size = view_array(table, (1,), np.int64)[0]
    return _kernel_function(  # noqa: F821
        view_array(x_address, (size,), np.float64),
        view_array(gradient_address, (size if gradient_address else 0,), np.float64),
        unpack_arguments(table + 8 * TABLE_HEADER_SIZE, _declaration),  # noqa: F821
    )


@cache
def compile_kernel(function: Callable[..., float], declaration: type[Arguments]) -> int:
    """Return the address of a C function that calls `function` with arguments of `declaration`."""
    entry = specialize(
        _enter_kernel, function.__name__, _kernel_function=function, _declaration=declaration
    )
    return int(compile_c_function(entry).address)


class Kernel:
    """The `jit_internal` kernel `function`, bound to its `arguments`.

    `size` is the length of `x`. `inner` lists the kernels that it calls, to keep them alive.
    """

    def __init__(
        self,
        function: Callable[..., float],
        size: int,
        arguments: Arguments,
        inner: Sequence[Kernel] = (),
    ) -> None:
        self.size, self.arguments, self._inner = size, arguments, inner
        self.table = np.append(size, pack_arguments(arguments))
        self.address = compile_kernel(function, type(arguments))
        self._call = KERNEL_CALL(self.address)
        self.build_subsample: Callable[[], Kernel] | None = None
        """For large data, builds a kernel that estimates this one from a fraction of them."""

    def __call__(self, x: Floats, gradient: Floats | None = None) -> float:
        """Return the value at `x`, and fill `gradient` unless it is None or empty."""
        x = np.ascontiguousarray(x, dtype=float)
        assert len(x) == self.size and (gradient is None or len(gradient) in (0, self.size))
        gradient_address = gradient.ctypes.data if gradient is not None and len(gradient) else 0
        return float(self._call(x.ctypes.data, gradient_address, self.table.ctypes.data))


class KernelList(NamedTuple):
    """The argument through which one kernel calls others: see `call_kernel`."""

    addresses: IntVector
    tables: IntVector


def build_kernel_list(kernels: Sequence[Kernel]) -> KernelList:
    return KernelList(
        np.array([kernel.address for kernel in kernels]),
        np.array([kernel.table.ctypes.data for kernel in kernels]),
    )


@intrinsic  # type: ignore[untyped-decorator]
def call_kernel(_: Any, address: Any, x: Any, gradient: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * 3)
        return builder.call(
            builder.inttoptr(arguments[0], function_type.as_pointer()), arguments[1:]
        )

    return types.float64(*[types.int64] * 4), generate


@intrinsic  # type: ignore[untyped-decorator]
def call_lock(_: Any, address: Any, lock: Any, wait: Any) -> Any:
    """CPython's function to acquire a lock, or the one to release it, which ignores `wait`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64), ir.IntType(32)])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.int32(types.int64, types.int64, types.int32), generate
