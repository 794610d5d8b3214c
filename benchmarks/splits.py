"""Many categories under `split by`, in one process and on workers, through the command line."""

import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.support.timing import measure_process, print_command_table

COUNTS = (20, 200)


def write_inputs(count, directory):
    from benchmarks.support.variety import simulate_categories

    case = simulate_categories(count, weeks=52)
    case.frame.to_parquet(directory / f"{count}.parquet", partition_cols=["category"], index=False)
    scenario = "scenario rise { price *= 1.05 where feature == 1 }\n"
    (directory / f"{count}.choice").write_text(f'data "{count}.parquet"\n{case.spec}{scenario}')


def build_commands(spec):
    saved = spec.with_suffix(".nc")
    fit = ["fit", spec, "--method", "laplace", "--seed", 1, "--draws", 250, "--out", saved]
    return {
        "`check`": ["check", spec],
        "`fit --workers 1`": [*fit, "--workers", 1],
        "`fit --workers 2`": [*fit, "--workers", 2],
        "`fit`": fit,
        "`scenario`": ["scenario", saved, "rise", "--out", spec.with_suffix(".csv")],
    }


def main():
    with tempfile.TemporaryDirectory() as directory:
        measurements = {}
        for count in COUNTS:
            measure_process(__spec__.name, count, directory)
            commands = build_commands(Path(directory, f"{count}.choice"))
            measurements[f"{count} categories"] = {
                name: measure_process("choicec", *job)[1:] for name, job in commands.items()
            }
    print_command_table(measurements)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        warnings.simplefilter("ignore")
        write_inputs(int(sys.argv[1]), Path(sys.argv[2]))
