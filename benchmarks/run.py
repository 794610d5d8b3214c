"""Times choicec beside its peers, and prints the tables of docs/performance.md.

Run `uv run --group bench python -m benchmarks.run` on a quiet machine, or name some parts:
`... -m benchmarks.run crackers mle`. The mlogit rows need `Rscript`, with mlogit, on the path.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.support.timing import measure_process, print_row, write_input

# Each input's peers, with the ratio to beat. Where PyMC would take hours, choicec runs alone.
# `benchmarks.samplers` compares the nested and mixed logits with their fastest peers.
SAMPLED = {
    "crackers": {"hand-written": 15, "tuned": 4},
    "choices": {},
    "deep_market": {},
    "juice_sales": {},
    "cheese": {"bambi": 10},
    "juice_slopes": {"bambi": 50},
}
IN_PROCESS = ("gradient", "mle", "simulated", "scenario")
STUDIES = ("growth", "families", "splits", "checking", "comparables", "adjustment")
PARTS = (*SAMPLED, "commands", *IN_PROCESS, *STUDIES)


def benchmark_sampling(name, directory, warm_up):
    command = ["choicec", "fit", write_input(name, directory), "--seed", 1, "--format", "json"]
    if warm_up:
        measure_process(*command, "--draws", 10)
    output, seconds, peak = measure_process(*command)
    fit = json.loads(output)
    mixing = [(p["ess_bulk"], p["r_hat"]) for p in fit["parameters"].values() if p["ess_bulk"]]
    ess, r_hat = min(e for e, _ in mixing), max(r for _, r in mixing)
    health = f"{r_hat:.3f}", fit["divergences"]
    print_row(name, "choicec", f"{seconds:.1f}", f"{ess:,.0f}", *health, f"{peak:,.0f}", "", "")
    for peer, target in SAMPLED[name].items():
        job = ["benchmarks.support.peer_runs", name, peer, directory / f"{name}.csv"]
        if warm_up:
            measure_process(*job, "--compile-only")
        run = json.loads(measure_process(*job)[0].splitlines()[-1])
        ratio = (ess / seconds) / (run["ess"] / run["seconds"])
        cells = f"{run['seconds']:.1f}", f"{run['ess']:,.0f}", f"{run['r_hat']:.3f}"
        cells += (run["divergences"],)
        print_row(name, peer, *cells, f"{run['peak']:,.0f}", f"{ratio:,.1f}x", f"{target}x")


def benchmark_commands(directory):
    crackers, million = (
        ["choicec", "fit", write_input(x, directory)] for x in ("crackers", "million")
    )
    empty = {"CHOICEC_CACHE": str(directory / "empty")}
    for task, command, environment in [
        ("crackers, NUTS, cold cache", crackers, empty),
        ("crackers, NUTS, warm cache", crackers, empty),
        ("crackers, mle", [*crackers, "--method", "mle"], {}),
        ("1,000,000 x 10 from CSV, mle", [*million, "--method", "mle"], {}),
    ]:
        _, seconds, peak = measure_process(*command, **environment)
        print_row(task, f"{seconds:.2f} s", f"{peak:,.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--warm", action="store_true", help="skip the runs that fill the caches")
    options = parser.parse_args()
    if SAMPLED.keys() & set(options.parts):
        print_row(
            "Input", "Tool", "Seconds", "ESS", "R-hat", "Divergences", "Peak MB", "Ratio", "Target"
        )
    with tempfile.TemporaryDirectory() as directory:
        for part in options.parts:
            if part in SAMPLED:
                benchmark_sampling(part, Path(directory), not options.warm)
            elif part == "commands":
                benchmark_commands(Path(directory))
            else:
                job = [f"benchmarks.{part}"] if part in STUDIES else ["benchmarks.calls", part]
                print(measure_process(*job)[0], end="", flush=True)


if __name__ == "__main__":
    main()
