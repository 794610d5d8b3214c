"""Multithreaded evaluation of a partitioned likelihood."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.support import variety
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.runtime import thread_pool
from tests.support import build_design

CASES = {
    "regression": lambda: variety.simulate_regression(2000, "poisson", stores=5),
    "sales": lambda: variety.simulate_market(weeks=600, products=12),
    "simulated": lambda: variety.FAMILIES["mixed"](1),
}


def build_density(case):
    return LogPosterior(
        LoweredDesign(build_design(case.spec, case.frame), simulation=(32, 0)), priors=False
    )


@pytest.mark.parametrize("name", CASES)
def test_partitioned_likelihood_matches_unpartitioned_under_concurrent_calls(name, monkeypatch):
    case = CASES[name]()
    monkeypatch.setattr(thread_pool, "_MIN_PARTITION_WORK", 10**12)
    single_program = build_density(case).program
    monkeypatch.setattr(thread_pool, "_MIN_PARTITION_WORK", 100)
    monkeypatch.setattr(thread_pool, "count_available_cores", lambda: 4)
    partitioned_program = build_density(case).program
    points = np.random.default_rng(0).normal(0, 0.1, (30, single_program.size))
    with thread_pool.share_cores(4):
        sequential = [np.hstack(partitioned_program(x)) for x in points]
    with ThreadPoolExecutor(3) as pool:
        concurrent = [np.hstack(result) for result in pool.map(partitioned_program, points)]
    expected = [np.hstack(single_program(x)) for x in points]
    assert partitioned_program.compute_value(points[0]) == pytest.approx(expected[0][0], rel=1e-9)
    assert np.array_equal(concurrent, sequential) and not np.array_equal(sequential, expected)
    assert np.array(sequential) == pytest.approx(np.array(expected), rel=1e-9, abs=1e-8)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_forked_process_does_not_wait_for_parent_threads():
    script = """
import os, numpy as np
from tests.compiler.runtime.test_thread_pool import build_density, variety
program = build_density(variety.simulate_regression(60_000, "poisson")).program
before = program(np.zeros(program.size))[0]
if not os.fork():
    os._exit(int(program(np.zeros(program.size))[0] != before))
print(os.wait()[1])
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "3"}
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300, env=environment
    )
    assert process.stdout == "0\n", process.stderr
