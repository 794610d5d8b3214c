"""Times the default method beside CmdStan, bayesm and hand-written PyMC, each run to its end.

    python -m benchmarks.samplers [nested] [camera] [electricity] [--scale 0.1]

Install the peers, and run this in their environment, which sets `CMDSTAN` and the compiler:

    micromamba create -n peers -c conda-forge cmdstan r-bayesm
    micromamba run -n peers uv run --group bench python -m benchmarks.samplers

Times are of whole processes, after compilation. ESS is the smallest bulk ESS of any parameter
that the tool reports. The exit status is 1 if the two tools' estimates disagree.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support import datasets
from benchmarks.support.timing import measure_process, print_row, time_call
from choicec.inference.diagnostics.summary_statistics import summarize_draws

DIRECTORY = Path(__file__).parent
CHAIN_COUNT = 4
NESTED_TERMS = ("price", "quality", "promo")
CAMERA_BRANDS = ("canon", "sony", "nikon", "panasonic")
CAMERA_TERMS = (*CAMERA_BRANDS, "pixels", "zoom", "video", "swivel", "wifi", "price")


@dataclass(frozen=True)
class Measurement:
    tool: str
    seconds: float
    ess: float
    r_hat: float
    estimates: pd.DataFrame
    """The columns `estimate` and `sd`, by choicec's parameter names."""


@dataclass(frozen=True)
class Benchmark:
    build_case: Callable[[float], datasets.Case]
    run_peer: Callable[[datasets.Case, Path], Measurement]
    tolerance: float
    """The largest accepted difference between estimates, in posterior sds."""


def scale_panel(frame, column, scale):
    """Return `scale` times as many individuals, repeating them under new ids beyond 1."""
    panels = [rows for _, rows in frame.groupby(column)]
    indexes = range(round(scale * len(panels)))
    return pd.concat([panels[index % len(panels)].assign(**{column: index}) for index in indexes])


def build_nested_case(scale):
    case = datasets.simulate_nested_choices(round(10_000 * scale), 8)
    # The default prior of an intercept scales with its nest's lambda, unlike the Stan model's.
    return datasets.Case(f"{case.spec}prior intercept ~ Normal(0, 5)\n", case.frame, case.truth)


def build_camera_case(scale):
    spec = (
        f"choice chosen of concept per person, task\nutility ~ {' + '.join(CAMERA_TERMS)} | 0\n"
        f"pool {', '.join(CAMERA_TERMS)} by person: partial(correlated)\n"
    )
    frame = datasets.load_dataset("camera.csv", spec).frame
    frame = frame.assign(**{brand: (frame["brand"] == brand) * 1 for brand in CAMERA_BRANDS})
    return datasets.Case(spec, scale_panel(frame, "person", scale), {})


def build_electricity_case(scale):
    case = datasets.electricity()
    frame, spec = scale_panel(case.frame, "id", scale), case.spec
    for term in datasets.ELECTRICITY:  # The priors of `peers.build_mixed_logit`.
        unit = frame[[f"{term}_{label}" for label in "1234"]].var(axis=1, ddof=0).mean() ** -0.5
        spec += f"prior {term} ~ Normal(0, {2.5 * unit})\n"
        spec += f"prior sd({term} | id) ~ HalfStudentT(4, {unit})\n"
    return datasets.Case(spec, frame, {})


def summarize_chains(tool, seconds, chains):
    """`chains` has one data frame of draws for each chain."""
    table = pd.DataFrame(summarize_draws(np.array(chains), 0.94), index=chains[0].columns)
    return Measurement(tool, seconds, table["ess_bulk"].min(), table["r_hat"].max(), table)


def run_choicec(case, csv_path):
    spec_path = csv_path.with_suffix(".choice")
    spec_path.write_text(f'data "{csv_path.name}"\n{case.spec}')
    command = ["choicec", "fit", spec_path, "--seed", 1, "--format", "json"]
    measure_process(*command, "--draws", 10)  # Fills the kernel and bytecode caches.
    output, seconds, _ = measure_process(*command)
    fit = json.loads(output)
    table = pd.DataFrame(fit["parameters"]).T.astype(float)
    tool = f"choicec, {fit['sampler']}"
    return Measurement(tool, seconds, table["ess_bulk"].min(), table["r_hat"].max(), table)


def compile_stan_model():
    """Return the executable, which is kept in the temporary directory under its source's hash."""
    source = (DIRECTORY / "nested_logit.stan").read_bytes()
    executable = Path(tempfile.gettempdir()) / f"stan_{hashlib.sha256(source).hexdigest()[:12]}"
    if not executable.exists():
        executable.with_suffix(".stan").write_bytes(source)
        command = ["make", "-C", os.environ["CMDSTAN"], "STANCFLAGS=--O1", executable]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return executable


def run_stan(case, csv_path):
    executable, labels = compile_stan_model(), [f"a{index}" for index in range(8)]
    x = np.array([case.frame[[f"{term}_{label}" for term in NESTED_TERMS]] for label in labels])
    data = {
        **dict(zip("JNK", x.shape, strict=True)),
        "M": 2,
        "x": x.tolist(),
        "y": (pd.Index(labels).get_indexer(case.frame["choice"]) + 1).tolist(),
        "nest": [1] * 4 + [2] * 4,
        "prior_sd": (2.5 / np.sqrt(x.var(axis=0).mean(axis=0))).tolist(),
    }
    data_path = csv_path.with_suffix(".json")
    data_path.write_text(json.dumps(data))
    output_paths = [csv_path.with_name(f"stan_{chain}.csv") for chain in range(CHAIN_COUNT)]

    def run_chain(chain):
        command = [executable, f"id={chain + 1}", "random", "seed=1", "data", f"file={data_path}"]
        command += ["output", f"file={output_paths[chain]}"]
        command += ["sample", "algorithm=hmc", "metric=dense_e"]
        subprocess.run(command, check=True, capture_output=True)

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        _, seconds = time_call(lambda: list(pool.map(run_chain, range(CHAIN_COUNT))))
    names = [*(f"intercept[{x}]" for x in labels[:-1]), *NESTED_TERMS, "lambda[n0]", "lambda[n1]"]
    chains = [pd.read_csv(path, comment="#").iloc[:, -len(names) :] for path in output_paths]
    return summarize_chains("CmdStan", seconds, [chain.set_axis(names, axis=1) for chain in chains])


def run_bayesm(_, csv_path):
    output_path = csv_path.with_name("bayesm.csv")
    command = ["Rscript", DIRECTORY / "bayesm.R", csv_path, output_path, *CAMERA_TERMS]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    _, seconds = time_call(
        subprocess.run, command, check=True, capture_output=True, env=environment
    )
    run = summarize_chains("bayesm", seconds, [pd.read_csv(output_path)])
    # The sds depend on the inverse-Wishart prior, which choicec lacks, so compare only the means.
    return replace(run, estimates=run.estimates.loc[list(CAMERA_TERMS)])


def run_pymc(_, csv_path):
    command = ["benchmarks.support.peer_runs", "electricity", "hand-written", csv_path]
    measure_process(*command, "--compile-only")
    record = json.loads(measure_process(*command)[0].splitlines()[-1])
    terms = datasets.ELECTRICITY
    estimates = pd.DataFrame(
        {"estimate": record["means"]["mean"] + record["means"]["sd"]},
        index=[*terms, *(f"sd({term}|id)" for term in terms)],
    )
    return Measurement("PyMC", record["seconds"], record["ess"], record["r_hat"], estimates)


BENCHMARKS = {
    "nested": Benchmark(build_nested_case, run_stan, tolerance=0.25),
    "camera": Benchmark(build_camera_case, run_bayesm, tolerance=2.0),
    "electricity": Benchmark(build_electricity_case, run_pymc, tolerance=0.25),
}


def run_benchmark(name, scale, directory):
    """Print a row for each tool, and return whether their estimates agree."""
    benchmark, csv_path = BENCHMARKS[name], directory / f"{name}.csv"
    case = benchmark.build_case(scale)
    case.frame.to_csv(csv_path, index=False)
    own, peer = run_choicec(case, csv_path), benchmark.run_peer(case, csv_path)
    shared = own.estimates.loc[peer.estimates.index]
    differences = (shared["estimate"] - peer.estimates["estimate"]).abs() / shared["sd"]
    comparison = (
        f"{peer.seconds / own.seconds:.1f}x",
        f"{own.ess / own.seconds / (peer.ess / peer.seconds):,.1f}x",
        f"{differences.max():.2f} sd, `{differences.idxmax()}`",
    )
    for run, cells in ((own, ("", "", "")), (peer, comparison)):
        print_row(
            name, run.tool, f"{run.seconds:.1f}", f"{run.ess:,.0f}", f"{run.r_hat:.3f}", *cells
        )
    return differences.max() <= benchmark.tolerance


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", choices=BENCHMARKS, help="the default is all of them")
    parser.add_argument("--scale", type=float, default=1, help="multiplies cases or individuals")
    options = parser.parse_args()
    ratios = "Time ratio", "ESS/s ratio"
    print_row("Input", "Tool", "Seconds", "ESS", "R-hat", *ratios, "Largest difference")
    with tempfile.TemporaryDirectory() as directory:
        disagreeing = [
            name
            for name in options.rows or BENCHMARKS
            if not run_benchmark(name, options.scale, Path(directory))
        ]
    if disagreeing:
        sys.exit(f"The estimates differ by more than the tolerance in: {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
