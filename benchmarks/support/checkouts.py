"""Runs the command line of this checkout, and of another one as a baseline."""

import argparse
import statistics
from pathlib import Path

from benchmarks.support.timing import measure_process

ROOT = Path(__file__).parents[2]


def create_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--baseline", type=Path, metavar="DIRECTORY", help="Another checkout.")
    parser.add_argument("--repeats", type=int, default=3, help="The median is reported.")
    return parser


def list_checkouts(options):
    """Return the directory of each checkout to measure, by name."""
    baseline = {"baseline": options.baseline.resolve()} if options.baseline else {}
    return {"this checkout": ROOT, **baseline}


def measure_command(checkout, cache_directory, *arguments):
    """Return the seconds and peak megabytes of `choicec` from `checkout`, run with `arguments`."""
    return measure_process(
        "choicec",
        *arguments,
        PYTHONPATH=str(checkout),
        PYTHONSAFEPATH="1",
        CHOICEC_CACHE=str(cache_directory),
    )[1:]


def compute_medians(measurements):
    return tuple(map(statistics.median, zip(*measurements, strict=True)))
