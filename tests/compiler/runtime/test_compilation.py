"""What a cache miss compiles, in which process, and what it reports."""

import gc
import io
import subprocess
import sys
from contextlib import nullcontext

import numba
import numpy as np
import pytest
from numba import types

from choicec.api.progress import open_progress_bar
from choicec.compiler.runtime import compilation
from choicec.compiler.runtime.code_hash import compute_code_hash
from choicec.compiler.runtime.jit import jit_cached, jit_internal
from choicec.compiler.runtime.memory import allocate_zeros, fill_zeros, view_array
from choicec.compiler.runtime.tape_interpreter import evaluate_log_density

SIGNATURE = types.float64(types.float64)
SHARED_MODULE = """
from numba import types
from choicec.compiler.runtime.compilation import register_shared_function

def triple(x):
    return 3 * x

register_shared_function(triple, types.float64(types.float64))
"""


def negate(x):
    return -x


def compile_afresh(function):
    """Compile `function` as a new process would, with only the on-disk cache."""
    return compilation.compile_c_function.__wrapped__(function, SIGNATURE)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CHOICEC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compilation, "_BACKGROUND", compilation.BackgroundCompiler())


@pytest.mark.parametrize(
    ("core_count", "executable", "expected_hits"),
    [(2, sys.executable, 1), (1, sys.executable, 0), (2, "missing-python", 0)],
    ids=["subprocess", "one core", "subprocess cannot start"],
)
def test_subprocess_compiles_shared_functions_into_the_cache(
    core_count, executable, expected_hits, tmp_path, monkeypatch
):
    (tmp_path / "shared_example.py").write_text(SHARED_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "shared_example", raising=False)
    from shared_example import triple

    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "NUMBA_NUM_THREADS", core_count)
        patch.setattr(sys, "executable", executable)
        compile_afresh(negate)
    callback = compile_afresh(triple)
    assert (callback.ctypes(2.0), callback.cache_hits) == (6.0, expected_hits)


def test_shared_functions_have_the_same_hash_in_a_new_process():
    """Otherwise, this process would not find what the subprocess compiles."""
    script = """
from choicec.compiler.runtime import code_hash, tape_interpreter
print(code_hash.compute_code_hash(tape_interpreter.evaluate_log_density))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == compute_code_hash(evaluate_log_density)


def test_observer_is_called_only_on_a_cache_miss():
    calls = []
    with compilation.observe_compilation(lambda: nullcontext(calls.append("compiling"))):
        compile_afresh(negate)
        compile_afresh(negate)
    assert calls == ["compiling"] and gc.isenabled()


def test_progress_bar_shows_compilation_in_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with open_progress_bar(enabled=True):
        compile_afresh(negate)
    assert "Compiling kernels" in terminal.getvalue()


def test_internal_function_has_machine_code_only_inside_its_callers():
    callee = jit_internal(negate)
    assert numba.njit(lambda x: callee(x) + 1)(3.0) == -2.0
    (result,) = callee.overloads.values()
    assert result.library.get_pointer_to_function(result.fndesc.mangled_name) == 0


def test_memory_intrinsics_match_numpy():
    @jit_cached
    def copy_and_clear_last_row(address):
        source, copy = view_array(address, (3, 2), np.float64), allocate_zeros((4, 2))
        for row in range(3):
            copy[row, 1] = source[row, 1]
        fill_zeros(source[2])
        return copy

    source = np.arange(6.0).reshape(3, 2)
    copy = copy_and_clear_last_row(source.ctypes.data)
    assert copy.tolist() == [[0, 1], [0, 3], [0, 5], [0, 0]] and copy.ctypes.data % 64 == 0
    assert source.tolist() == [[0, 1], [2, 3], [0, 0]]
