"""A corrupt, full or read-only kernel cache causes recompilation and no error."""

import errno
import os

import pytest
from numba import types

from choicec.compiler.runtime import compilation, jit
from choicec.compiler.runtime.code_hash import compute_code_hash
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.compiler.runtime.numba_adapter import KernelCache


def double(x):
    return 2 * x


def compile_and_check_cache_hit():
    """Compile and call `double`, assert its result, and return whether the disk cache was hit."""
    callback = compile_c_function.__wrapped__(double, types.float64(types.float64))
    assert callback.ctypes(2.0) == 4.0
    return bool(callback.cache_hits)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CHOICEC_CACHE", str(tmp_path))
    monkeypatch.setattr(compilation, "_BACKGROUND", compilation.BackgroundCompiler())


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_truncated_cache_entry_is_replaced(suffix, kept, tmp_path):
    assert not compile_and_check_cache_hit() and compile_and_check_cache_hit()
    (entry,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(entry, kept)
    assert not compile_and_check_cache_hit() and compile_and_check_cache_hit()


@pytest.mark.parametrize(
    ("failing", "number"), [("os.replace", errno.ENOSPC), ("pathlib.Path.mkdir", errno.EROFS)]
)
def test_kernel_runs_when_cache_is_unwritable(failing, number, monkeypatch):
    def raise_os_error(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(failing, raise_os_error)
    assert not compile_and_check_cache_hit() and not compile_and_check_cache_hit()
    assert jit.jit_cached(double)(3) == 6


def test_entry_overwritten_for_another_processor_is_not_loaded(tmp_path):
    """Two processes that read an empty index at once both choose the data file numbered 1."""
    (tmp_path / "kernels").mkdir()
    first, second = (KernelCache(double)._cache_file for _ in range(2))
    second.save("processor B", "code for B")
    (data_path,) = tmp_path.rglob("*.nbc")
    code_for_second = data_path.read_bytes()
    first.flush()
    first.save("processor A", "code for A")
    data_path.write_bytes(code_for_second)
    assert first.load("processor A") is None
    first.save("processor A", "code for A")
    assert first.load("processor A") == "code for A"


def test_code_hash_changes_with_any_reachable_function_or_constant():
    def compute_hash(factor, callee_source, decorator=jit.jit_internal):
        namespace = {"__name__": "example", "FACTOR": factor}
        exec(f"def callee(x): return {callee_source}\ndef caller(x): return callee(x)", namespace)
        namespace["callee"] = decorator(namespace["callee"])
        return compute_code_hash(namespace["caller"])

    hashes = [
        compute_hash(2, "FACTOR * x"),
        compute_hash(3, "FACTOR * x"),
        compute_hash(2, "FACTOR + x"),
        compute_hash(2, "FACTOR * x", jit.jit_scalar),
    ]
    assert len(set(hashes)) == 4
    assert compute_hash(2, "FACTOR * x") == hashes[0]
