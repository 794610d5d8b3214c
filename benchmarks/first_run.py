"""Times the first `run` on a machine, which compiles the kernels, and a later one.

python -m benchmarks.first_run [--baseline DIRECTORY] [--spec SPEC]

Peak memory is that of the largest process.
"""

import tempfile
from pathlib import Path

from benchmarks.support import checkouts
from benchmarks.support.timing import print_command_table


def measure_runs(checkout, spec):
    """Return the measurements of `run` with an empty cache, and then with the cache it filled."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = "run", spec, "--seed", 1, "--out", Path(directory, "fit.nc")
        cache_directory = Path(directory, "cache")
        return [checkouts.measure_command(checkout, cache_directory, *arguments) for _ in range(2)]


def main():
    parser = checkouts.create_parser(__doc__)
    parser.add_argument(
        "--spec", type=Path, default=checkouts.ROOT / "specs/heating_two_level.choice"
    )
    options, columns = parser.parse_args(), {}
    for name, checkout in checkouts.list_checkouts(options).items():
        # The median discards the first repeat if that had to compile Python's bytecode.
        runs = [measure_runs(checkout, options.spec) for _ in range(options.repeats)]
        cold, warm = map(checkouts.compute_medians, zip(*runs, strict=True))
        columns[name] = {"`run`, empty cache": cold, "`run`, filled cache": warm}
    print_command_table(columns)


if __name__ == "__main__":
    main()
