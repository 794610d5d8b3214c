"""Compiles C functions on a cache miss: on two cores, and visibly to progress bars.

Numba compiles under a global lock. So while this process compiles a model's kernel, a subprocess
compiles the functions that every model needs into the on-disk cache.
"""

import atexit
import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import numba
from numba import types

from choicec.compiler.runtime.numba_adapter import KernelCache, compile_callback
from choicec.grammar.cache import get_cache_directory

KERNEL_SIGNATURE = types.float64(types.int64, types.int64, types.int64)

type CompilationObserver = Callable[[], AbstractContextManager[object]]

_OBSERVERS: list[CompilationObserver] = []


class BackgroundCompiler:
    """Compiles the registered functions in a subprocess, which starts at most once."""

    def __init__(self) -> None:
        self.signatures: dict[Callable[..., Any], Any] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def start_process(self) -> None:
        if self._process is not None or numba.config.NUMBA_NUM_THREADS < 2:
            return
        modules = {f.__module__ for f in self.signatures if not KernelCache(f).has_index()}
        if not modules or not os.access(get_cache_directory(), os.W_OK):
            return
        program = f"import {__name__} as module; module.compile_modules({sorted(modules)})"
        # If the subprocess fails, this process misses the cache and compiles the functions itself.
        with suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
            atexit.register(self._stop_process)

    def wait_for_process(self) -> None:
        if self._process is not None:
            self._process.wait()

    def _stop_process(self) -> None:
        assert self._process is not None
        self._process.kill()
        self._process.wait()


_BACKGROUND = BackgroundCompiler()


def register_shared_function(function: Callable[..., Any], signature: Any) -> None:
    """Declare, on import of its module, that nearly every fit needs the C function `function`."""
    _BACKGROUND.signatures[function] = signature


def compile_modules(module_names: list[str]) -> None:
    """Compile the shared functions of `module_names` into the cache. The subprocess runs this."""
    gc.disable()
    for name in module_names:
        import_module(name)
    for function, signature in _BACKGROUND.signatures.items():
        compile_callback(KernelCache(function), signature)


@cache
def compile_c_function(function: Callable[..., Any], signature: Any = KERNEL_SIGNATURE) -> Any:
    """Return `function` as a C function of `signature`, from the on-disk cache if it is there."""
    kernel_cache = KernelCache(function)
    if kernel_cache.has_index():
        return compile_callback(kernel_cache, signature)
    with ExitStack() as stack:
        for observer in _OBSERVERS:
            stack.enter_context(observer())
        if gc.isenabled():  # Collections would add a tenth to the compilation time.
            gc.disable()
            stack.callback(gc.enable)
        if function in _BACKGROUND.signatures:
            _BACKGROUND.wait_for_process()
        else:
            _BACKGROUND.start_process()
        return compile_callback(kernel_cache, signature)


@contextmanager
def observe_compilation(observer: CompilationObserver) -> Iterator[None]:
    """Within this context, compile each C function inside the context that `observer` returns."""
    _OBSERVERS.append(observer)
    try:
        yield
    finally:
        _OBSERVERS.remove(observer)
