"""Every step of an analysis, at a usual size and at ten times its rows, products, depth or groups.

Each input has a process of its own. The commands are then timed on the first and a large one.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.support.timing import (
    get_peak_megabytes,
    measure_process,
    print_command_table,
    print_row,
    time_call,
    write_input,
)

SIZES = {
    "market": "100 weeks x 30 products",
    "market_weeks": "10x weeks",
    "market_products": "10x products",
    "tree": "5,000 x 42, 2 levels",
    "tree_depth": "10x depth",
    "stores": "10,000 rows, 100 stores",
    "stores_rows": "10x rows",
    "stores_groups": "10x rows and stores",
}
_CLI_INPUTS = ("market", "market_products")


def time_analysis_steps(spec):
    import choicec
    from choicec.report.fit_page import write_report
    from choicec.report.query_results import RunResults

    times, saved = {}, spec.with_suffix(".nc")

    def step(name, *call, **keywords):
        result, times[name] = time_call(*call, **keywords)
        return result

    step("Check", choicec.check, spec)
    model = step("Read and compile", choicec.compile, spec)
    for method in ("mle", "laplace", "nuts"):
        fit = step(f"`{method}`", model.fit, method, seed=1, progress=False)
    times["Peak MB so far"] = get_peak_megabytes()
    step("Save", fit.save, saved)
    step("Load", choicec.load_fit, saved)
    step("Predict", fit.predict, draws=1000)
    step("Scenario", fit.scenario, "rise", draws=1000)
    step("Elasticities", fit.elasticities, draws=1000)
    step("Optimise", fit.optimize, "best", draws=1000)
    step("Compare", choicec.compare, {"only": fit})
    answers = step("The spec's answers", RunResults, fit)
    step("Report", write_report, spec.with_suffix(".html"), "Growth", answers)
    return times | {"Peak MB": get_peak_megabytes()}


def time_commands(spec):
    saved, table = spec.with_suffix(".nc"), spec.with_name("out.parquet")
    run = ["run", spec, "--seed", 1, "--out", saved]
    jobs = {
        "`check`": ["check", spec],
        "`fit --method laplace`": ["fit", spec, "--method", "laplace"],
        "`run`": run,
        "`predict`": ["predict", saved, "--out", table],
        "`scenario`": ["scenario", saved, "rise"],
        "`elasticity`": ["elasticity", saved, "--out", table],
        "`optimize`": ["optimize", saved],
    }
    measurements = {
        name: measure_process("choicec", *arguments)[1:] for name, arguments in jobs.items()
    }
    with tempfile.TemporaryDirectory() as empty:
        return measurements | {
            "`run`, empty cache": measure_process("choicec", *run, CHOICEC_CACHE=empty)[1:]
        }


def format_number(value):
    return f"{value:,.{2 if value < 1 else 1 if value < 100 else 0}f}"


def main():
    with tempfile.TemporaryDirectory() as directory:
        specs = {name: write_input(name, Path(directory)) for name in SIZES}
        measurements = [
            json.loads(measure_process(__spec__.name, spec)[0]) for spec in specs.values()
        ]
        print_row("Seconds", *SIZES.values())
        for name in measurements[0]:
            print_row(name, *(format_number(times[name]) for times in measurements))
        print_command_table({SIZES[name]: time_commands(specs[name]) for name in _CLI_INPUTS})


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        warnings.simplefilter("ignore")
        print(json.dumps(time_analysis_steps(Path(sys.argv[1]))))
