"""The installed nutpie's private API behaves as the adapter assumes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from choicec.compiler.backends.tape.coordinates import Input
from choicec.compiler.backends.tape.recorder import Whitening, record_program
from choicec.compiler.expressions.symbolic import sum_elements
from choicec.inference.sampling.nutpie_adapter import (
    STATISTICS,
    CallbackDensity,
    NutpieSampler,
    NutsOptions,
)

ROOT = Path(__file__).parents[3]
MEAN, SD = np.array([3.0, -1.0]), np.array([0.5, 2.0])
OPTIONS = NutsOptions(1, 2, warmup_count=150, draw_count=400, target_accept=0.8, core_count=1)


def build_compiled_density():
    score = (Input(2, (), 0) - MEAN) / SD
    program = record_program(sum_elements(score * score) * -0.5, 2, lambda node: node)
    return program.apply_whitening(Whitening.from_diagonal(MEAN, SD))


def build_callback_density():
    return CallbackDensity(lambda x: (-0.5 * (((x - MEAN) / SD) ** 2).sum(), (MEAN - x) / SD**2), 2)


def sample_trace(density, options=OPTIONS):
    sampler = NutpieSampler(density, options)
    assert sampler.wait(timeout=120)
    return sampler.take_trace()


@pytest.mark.parametrize("build_density", [build_compiled_density, build_callback_density])
def test_trace_has_the_target_moments_and_excludes_warmup(build_density):
    points, statistics = sample_trace(build_density())
    assert points.shape == (2, 400, 2)
    assert {name: x.shape for name, x in statistics.items()} == dict.fromkeys(STATISTICS, (2, 400))
    np.testing.assert_allclose((points.mean(axis=(0, 1)) - MEAN) / SD, 0, atol=0.2)
    np.testing.assert_allclose(points.std(axis=(0, 1)), SD, rtol=0.15)


def test_draws_depend_on_the_seed_and_not_on_the_core_count():
    first, parallel, reseeded = (
        sample_trace(build_compiled_density(), replace(OPTIONS, **changes))[0]
        for changes in ({}, {"core_count": 2}, {"seed": 2})
    )
    assert np.array_equal(first, parallel) and not np.array_equal(first, reseeded)


def test_target_accept_reaches_the_sampler():
    default, cautious = (
        sample_trace(build_compiled_density(), replace(OPTIONS, target_accept=rate))[1]
        for rate in (0.6, 0.99)
    )
    assert cautious["step_size"].mean() < 0.6 * default["step_size"].mean()


def test_wait_times_out_and_progress_is_reported_until_abort():
    sampler = NutpieSampler(build_callback_density(), replace(OPTIONS, draw_count=10_000_000))
    while not any(sampler.completed_fractions):
        assert not sampler.wait(timeout=0.05)
    sampler.abort()
    assert len(sampler.completed_fractions) == 2 and not sampler.has_diverged


def test_density_without_a_finite_point_raises_runtime_error():
    density = CallbackDensity(lambda x: (np.nan, np.full(1, np.nan)), 1)
    with pytest.raises(RuntimeError):
        sample_trace(density, replace(OPTIONS, chain_count=1))


def test_no_other_module_names_the_private_extension():
    sources = [path for name in ("choicec", "compiler") for path in (ROOT / name).rglob("*.py")]
    assert [p.name for p in sources if "nutpie._" in p.read_text()] == ["nutpie_adapter.py"]
