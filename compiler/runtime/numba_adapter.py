"""Every call into Numba's private API: its on-disk cache, compiler and array layout."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from pickle import UnpicklingError
from types import SimpleNamespace
from typing import Any

from numba.core import cgutils
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.sigutils import normalize_signature

from choicec.compiler.runtime.code_hash import compute_code_hash
from choicec.grammar.cache import get_cache_directory


class _KeyedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Stores each entry with its key: its signature and processor.

    Numba numbers data files without a lock, so concurrent processes can give one number to
    different keys. The index then points to code for other types or another processor.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[1] if entry is not None and entry[0] == key else None


class _DirectoryLocator:
    """The part of Numba's locator protocol that saving uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.directory = get_cache_directory() / "kernels"
        self._py_file = function.__code__.co_filename

    def ensure_cache_path(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)


class _CacheSerializer(CompileResultCacheImpl):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._lineno, self._locator = function.__code__.co_firstlineno, _DirectoryLocator(function)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache keyed by `compute_code_hash`. It recompiles corrupt entries and ignores write errors.

    The hash is computed on first use, when the function's callees are all defined.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._py_func = repr(function), function
        self.enable()

    @cached_property
    def _impl(self) -> _CacheSerializer:
        return _CacheSerializer(self._py_func)

    @property
    def _cache_path(self) -> str:
        return str(self._impl.locator.directory)

    @cached_property
    def _cache_file(self) -> _KeyedCacheFile:
        code_hash = compute_code_hash(self._py_func)
        return _KeyedCacheFile(self._cache_path, f"{self._py_func.__name__}-{code_hash}", code_hash)

    def has_index(self) -> bool:
        """Return whether any process has saved code for this function, without loading it."""
        return os.path.exists(self._cache_file._index_path)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, result)


def enable_cache(dispatcher: Any) -> None:
    """Make the Numba `dispatcher` use a `KernelCache`."""
    dispatcher._cache = KernelCache(dispatcher.py_func)


def compile_callback(cache: KernelCache, signature: Any) -> Any:
    """As `numba.cfunc` on the function of `cache`: that compiles before its cache can be set."""
    callback: Any = CFunc(
        cache._py_func, normalize_signature(signature), {}, {"error_model": "numpy"}
    )
    callback._cache = cache
    callback.compile()
    return callback


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only linked into its callers, and is optimised and compiled with them.

    Numba would also optimise it and generate machine code for it separately, at every level of the
    call graph.
    """

    def _optimize_functions(self, module: Any) -> None:
        """Simplify `module` just enough for Numba to prune its reference counting."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager(opt=1)
                manager.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> SimpleNamespace:
        """Numba uses this only to store a pointer in the machine code, and there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    """The `pipeline_class` of a function that is called only from other compiled code."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)


def build_array_view(
    context: Any, builder: Any, array_type: Any, address: Any, shape: Sequence[Any]
) -> Any:
    """Emit a C-contiguous array of `array_type` and `shape` over the memory at `address`."""
    data = builder.inttoptr(address, cgutils.voidptr_t)
    return _build_array(context, builder, array_type, data, shape, None)


def build_aligned_array(
    context: Any, builder: Any, array_type: Any, shape: Sequence[Any], alignment: int
) -> Any:
    """Emit a new, uninitialised, reference-counted array of `array_type` and `shape`."""
    byte_count = reduce(builder.mul, shape, cgutils.intp_t(array_type.dtype.bitwidth // 8))
    owner = context.nrt.meminfo_alloc_aligned(builder, byte_count, alignment)
    data = context.nrt.meminfo_data(builder, owner)
    return _build_array(context, builder, array_type, data, shape, owner)


def _build_array(
    context: Any, builder: Any, array_type: Any, data: Any, shape: Sequence[Any], owner: Any
) -> Any:
    strides = [cgutils.intp_t(array_type.dtype.bitwidth // 8)]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(array_type)(context, builder)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=owner
    )
    return array._getvalue()


def build_zero_fill(context: Any, builder: Any, array_type: Any, value: Any) -> None:
    """Emit a `memset` of the C-contiguous array `value` to zero."""
    array = context.make_array(array_type)(context, builder, value)
    cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
