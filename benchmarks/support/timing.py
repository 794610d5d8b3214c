"""Measuring whole processes, and printing Markdown rows."""

import os
import resource
import subprocess
import sys
import tempfile
import time


def measure_process(*arguments, **environment):
    """A module's output, seconds and peak megabytes. A child starts from its parent's peak, so
    the caller should hold little."""
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            stdout=output,
            stderr=errors,
            env=inherited | environment | {"BENCHMARK_START_TIME": str(time.time())},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        for file in (output, errors):
            file.seek(0)
        if status:
            raise RuntimeError(errors.read())
        return output.read(), seconds, usage.ru_maxrss / 1024


def write_input(name, directory):
    """The spec of one of `inputs.INPUTS`, saved beside its data."""
    measure_process("benchmarks.support.inputs", name, directory)
    return directory / f"{name}.choice"


def time_call(call, *arguments, **keywords):
    start = time.perf_counter()
    result = call(*arguments, **keywords)
    return result, time.perf_counter() - start


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_command_table(columns):
    """Prints each column's commands, given by name, with their seconds and peak megabytes."""
    print_row("Command", *columns)
    for name in next(iter(columns.values())):
        print_row(
            name,
            *(
                "{:.1f} s, {:,.0f} MB".format(*measurements[name])
                for measurements in columns.values()
            ),
        )
