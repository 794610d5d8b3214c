"""Times `fit --method mle` on a CSV of choices among 8 alternatives, beside pandas reading it.

python -m benchmarks.million_choices [--baseline DIRECTORY] [--cases 1000000]

The fit is timed as a whole process, and pandas as the one call.
"""

import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.support import checkouts
from benchmarks.support.timing import print_row, time_call

PANDAS_ENGINES = ("c", "pyarrow")


def write_choices(case_count, spec_path):
    import pyarrow as pa
    from pyarrow import csv

    from benchmarks.support.datasets import simulate_nested_choices

    case, csv_path = simulate_nested_choices(case_count, 8), spec_path.with_suffix(".csv")
    csv.write_csv(pa.Table.from_pandas(case.frame), csv_path)
    spec_path.write_text(f'data "{csv_path.name}"\n{case.spec}')


def time_pandas_read(csv_path, engine, repeat_count):
    import pandas as pd

    return statistics.median(
        time_call(pd.read_csv, csv_path, engine=engine)[1] for _ in range(repeat_count)
    )


def main():
    parser = checkouts.create_parser(__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        spec_path, cache_directory = Path(directory, "choices.choice"), Path(directory, "cache")
        # A child's peak memory starts from its parent's, so this process never holds the data.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write_choices, options.cases, spec_path).result()
            read_seconds = [
                pool.submit(
                    time_pandas_read, spec_path.with_suffix(".csv"), engine, options.repeats
                ).result()
                for engine in PANDAS_ENGINES
            ]
        reads = zip(PANDAS_ENGINES, read_seconds, strict=True)
        print_row(
            "Checkout", "Time", "Memory", *(f"Over pandas, {e} ({s:.2f} s)" for e, s in reads)
        )
        for name, checkout in checkouts.list_checkouts(options).items():
            arguments = checkout, cache_directory, "fit", spec_path, "--method", "mle"
            checkouts.measure_command(*arguments)  # Fills the cache.
            seconds, megabytes = checkouts.compute_medians(
                checkouts.measure_command(*arguments) for _ in range(options.repeats)
            )
            ratios = (f"{seconds / read:.1f}x" for read in read_seconds)
            print_row(name, f"{seconds:.1f} s", f"{megabytes:,.0f} MB", *ratios)


if __name__ == "__main__":
    main()
