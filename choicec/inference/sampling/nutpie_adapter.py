"""Every call into nutpie's private API: its compiled extension module, `nutpie._lib`.

pyproject.toml bounds nutpie's version to the releases that this module is tested with.
"""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.backends.tape.recorder import Program
from choicec.compiler.runtime import tape_interpreter
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.inference.hessian import Objective

STATISTICS = (
    "diverging",
    "energy",
    "depth",
    "maxdepth_reached",
    "n_steps",
    "step_size",
    "mean_tree_accept",
)
_STEP_SIZE_WINDOW = 0.3
"""The final fraction of warm-up, in which only the step size adapts."""
_PROGRESS_INTERVAL_MILLISECONDS = 100


@dataclass(frozen=True)
class NutsOptions:
    seed: int
    chain_count: int
    warmup_count: int
    draw_count: int
    target_accept: float
    core_count: int


@dataclass(frozen=True)
class CallbackDensity:
    """A log density of `size` coordinates that nutpie calls through Python."""

    objective: Objective
    size: int


class NutpieSampler:
    """NUTS chains that run on nutpie's own threads from construction until `wait` or `abort`."""

    def __init__(self, density: Program | CallbackDensity, options: NutsOptions) -> None:
        library = _load_extension()
        self._options = options
        self._chain_states: list[Any] = []
        model, start_sampler = (
            (_build_compiled_model(library, density), library.PySampler.from_pymc)
            if isinstance(density, Program)
            else (_build_callback_model(library, density), library.PySampler.from_pyfunc)
        )
        # The callback refers to the list and not to `self`: the garbage collector cannot break a
        # reference cycle that passes through the extension.
        chain_states = self._chain_states
        self._sampler = start_sampler(
            _build_settings(library, options),
            options.core_count,
            model,
            library.ProgressType.none(),
            lambda chains: chain_states.__setitem__(slice(None), chains),
            _PROGRESS_INTERVAL_MILLISECONDS,
            library.PyStorage.arrow(),
        )

    @property
    def completed_fractions(self) -> list[float]:
        """The fraction of each chain's iterations that is complete, including warm-up."""
        iteration_count = self._options.warmup_count + self._options.draw_count
        return [chain.finished_draws / iteration_count for chain in self._chain_states]

    @property
    def has_diverged(self) -> bool:
        """Whether a divergence after warm-up has been reported so far."""
        return any(chain.divergences for chain in self._chain_states)

    def wait(self, timeout: float) -> bool:
        """Return whether sampling finished within `timeout` seconds.

        Raises `RuntimeError` if a chain failed.
        """
        try:
            self._sampler.wait(timeout)
        except TimeoutError:
            return False
        return True

    def abort(self) -> None:
        """Stop every chain, and discard any error that a chain has raised."""
        with suppress(Exception):
            self._sampler.abort()

    def take_trace(self) -> tuple[Floats, dict[str, Array]]:
        """Return the draws as [chain, draw, coordinate], and `STATISTICS` as [chain, draw].

        A `Program`'s draws are in the tape's coordinates, with its whitening undone.
        """
        options = self._options
        draws, statistics = (
            [pa.record_batch(batch).slice(options.warmup_count) for batch in batches]
            for batches in self._sampler.take_results().get_arrow_trace()
        )
        points = np.stack(
            [chain["z"].flatten().to_numpy().reshape(options.draw_count, -1) for chain in draws]
        )
        return points, {
            name: np.stack([chain[name].to_numpy(zero_copy_only=False) for chain in statistics])
            for name in STATISTICS
        }


def _load_extension() -> Any:
    """Import `nutpie._lib` without its package, which imports ArviZ and Matplotlib."""
    name = "nutpie._lib"
    if name not in sys.modules:
        package = importlib.util.find_spec("nutpie")
        assert package is not None
        spec = importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _build_settings(library: Any, options: NutsOptions) -> Any:
    settings = library.PyNutsSettings.Diag(options.seed)
    settings.update(
        {
            "num_tune": options.warmup_count,
            "num_draws": options.draw_count,
            "num_chains": options.chain_count,
            "target_accept": options.target_accept,
        }
    )
    nested_settings = settings.as_dict()["settings"]
    nested_settings["adapt_options"]["step_size_window"] = _STEP_SIZE_WINDOW
    settings.update_settings(nested_settings)
    return settings


def _declare_variables(
    library: Any, size: int
) -> tuple[Any, dict[str, int], Callable[[int], Floats]]:
    """Return the variable declarations for `size` coordinates, their dimension sizes, and the
    initial-point function.
    """
    sizes = {"coordinate": size}
    variables = library.PyVariable.new_variables(
        ["z"], ["float64"], [(size,)], sizes, {"z": [*sizes]}
    )
    return variables, sizes, lambda seed: np.random.default_rng(seed).uniform(-2, 2, size)


def _build_compiled_model(library: Any, program: Program) -> Any:
    size, table = program.size, program.table.ctypes.data
    expand = compile_c_function(tape_interpreter.expand_point, tape_interpreter.EXPAND_CALL)
    variables, sizes, sample_initial_point = _declare_variables(library, size)
    return library.PyMcModel(
        library.LogpFunc(program.address, table, program),
        library.ExpandFunc(size, size, expand.address, table, program),
        variables,
        size,
        sizes,
        {},
        sample_initial_point,
        None,
    )


def _build_callback_model(library: Any, density: CallbackDensity) -> Any:
    variables, sizes, sample_initial_point = _declare_variables(library, density.size)
    return library.PyModel(
        lambda: density.objective,
        lambda *seeds: lambda z: {"z": np.array(z)},
        variables,
        density.size,
        dim_sizes=sizes,
        coords={},
        init_point_func=sample_initial_point,
        transform_adapter=None,
    )
