"""Single calls beside their peers, inside one warm process: `gradient`, `mle`, and so on."""

import shutil
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import choicec
from benchmarks.support import datasets
from benchmarks.support.inputs import INPUTS
from benchmarks.support.timing import print_row, time_call


def measure_median_seconds(call, repeats):
    """The median, after one call that is not counted."""
    call()
    return median(time_call(call)[1] for _ in range(repeats))


def print_comparison(task, choicec_seconds, peer, peer_seconds, target):
    print_row(
        task,
        f"{1000 * choicec_seconds:,.1f} ms",
        peer,
        f"{1000 * peer_seconds:,.1f} ms",
        f"{peer_seconds / choicec_seconds:.1f}x",
        target,
    )


def compile_case(case):
    return choicec.compile(choicec.parse(case.spec), case.frame)


def gradient():
    from benchmarks.support.peer_runs import build_peer_model
    from choicec.inference.preconditioning import build_preconditioner

    case = INPUTS["choices"]()
    geometry = build_preconditioner(compile_case(case)._get_single_lowered())
    peer = build_peer_model("choices", case.frame).logp_dlogp_function(
        ravel_inputs=True, mode="NUMBA"
    )
    peer.set_extra_values({})
    ours, theirs = (
        measure_median_seconds(lambda f=f: f(geometry.x * 0), 50)
        for f in (geometry.density.program, peer)
    )
    print_comparison("One gradient, 50,000 x 12", ours, "hand-written", theirs, "10x")


def mle():
    case = datasets.crackers()
    ours = measure_median_seconds(lambda: compile_case(case).fit("mle", progress=False), 20)
    if not shutil.which("Rscript"):
        print_row(
            "Nested mle, crackers", f"{1000 * ours:.1f} ms", "mlogit: no Rscript", "", "", "10x"
        )
        return
    script = [Path(__file__).with_name("mlogit.R"), datasets.ROOT / "specs/data/crackers.csv"]
    theirs = float(subprocess.check_output(["Rscript", *script]))
    print_comparison("Nested mle, crackers, from a data frame", ours, "mlogit", theirs, "10x")


def simulated():
    from xlogit import MixedLogit

    case, terms = datasets.electricity(), list(datasets.ELECTRICITY)
    ours = measure_median_seconds(
        lambda: compile_case(case).fit("mle", draws=600, progress=False), 3
    )
    long = pd.wide_to_long(case.frame.rename_axis("case").reset_index(), terms, "case", "alt", "_")
    long = long.sort_index().reset_index()
    start = time.perf_counter()
    MixedLogit().fit(
        long[terms],
        long["choice"] == long["alt"],
        terms,
        long["alt"],
        long["case"],
        dict.fromkeys(terms, "n"),
        panels=long["id"],
        n_draws=600,
        verbose=0,
    )
    print_comparison(
        "Mixed mle, electricity, 600 draws", ours, "xlogit", time.perf_counter() - start, "5x"
    )


def scenario():
    import pymc as pm
    import xarray as xr

    from benchmarks.support.peer_runs import build_peer_model

    case = datasets.crackers()
    fit, model = (
        compile_case(case).fit(seed=1, progress=False),
        build_peer_model("crackers", case.frame),
    )
    draws, x = fit.draws()[:1000], model["x"].get_value()
    columns = {
        "intercept": draws.filter(like="intercept"),
        "beta": draws[["price", "disp", "feat"]],
        "lambdas": draws.filter(like="lambda"),
    }
    posterior = xr.Dataset(
        {n: (("chain", "draw", f"{n}_dim"), v.to_numpy()[None]) for n, v in columns.items()},
        {"chain": [0], "draw": np.arange(1000)},
    )

    def predict_with_pymc(changed):
        for alternative in [None, *changed]:
            perturbed = x.copy()
            perturbed[:, alternative or 0, 0] *= 1 if alternative is None else 1.05
            pm.set_data({"x": perturbed}, model)
            drawn = pm.sample_posterior_predictive(posterior, model, progressbar=False)
            choices = drawn["posterior_predictive"]["choice"].to_numpy()[0]
            np.array([np.bincount(draw_choices, minlength=4) for draw_choices in choices])

    calls = {
        "A scenario": (lambda n: fit.scenario("price *= 1.05 for nabisco", draws=n), [2]),
        "The elasticity matrix": (lambda n: fit.elasticities(draws=n), range(4)),
    }
    for task, (call, changed) in calls.items():
        ours, theirs = (
            measure_median_seconds(lambda c=call: c(1000), 5),
            measure_median_seconds(lambda c=changed: predict_with_pymc(c), 2),
        )
        print_comparison(f"{task}, crackers, 1,000 draws", ours, "`pm.set_data`", theirs, "20x")
        peaks = []
        for count in (250, 1000, 4000):
            tracemalloc.start()
            call(count)
            peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f}")
            tracemalloc.stop()
        print_row(f"{task}: peak MB at 250, 1,000 and 4,000 draws", ", ".join(peaks))


if __name__ == "__main__":
    warnings.simplefilter("ignore", choicec.SpecWarning)
    {call.__name__: call for call in (gradient, mle, simulated, scenario)}[sys.argv[1]]()
