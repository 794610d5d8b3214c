"""The command line. Each command imports what it needs as it runs, so `check` starts fast."""

import errno
import gc
import sys
import warnings
from typing import Annotated

import typer

from choicec.cli import (
    authoring_commands,
    backtest_command,
    check_commands,
    comparables,
    decision_commands,
    estimates_command,
    fit_commands,
    query_commands,
    serve_command,
    simulate_command,
)
from choicec.cli.output import escape_unencodable_output, exit_with_error, print_stderr
from choicec.dsl.diagnostics import SpecError, SpecWarning

app = typer.Typer(
    help="Compile and fit .choice models for pricing and choice analysis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    fit_commands,
    simulate_command,
    query_commands,
    decision_commands,
    estimates_command,
    serve_command,
    backtest_command,
    comparables,
    check_commands,
    authoring_commands,
):
    for command in module.COMMANDS:
        app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    escape_unencodable_output()
    if version:
        from importlib.metadata import version as version_of

        typer.echo(f"choicec {version_of('choicec')}")
        raise typer.Exit


def main() -> None:
    """Exit status: 0 fine, 1 the spec, data or an `expect` is at fault, 2 usage, 130 Ctrl-C."""
    warnings.simplefilter("ignore", SpecWarning)  # The commands print these themselves.
    gc.set_threshold(100_000)  # Imports create millions of objects, and almost no garbage.
    try:
        app(prog_name="choicec")
    except SpecError as failure:
        exit_with_error(failure)
    except MemoryError:
        print_stderr(
            "error[limit]: out of memory\n  hint: Use fewer draws or terms, or `split by`."
        )
        sys.exit(1)
    except OSError as failure:
        if failure.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        hint = "Free some space where the output or choicec's cache goes."
        print_stderr(f"error[unwritable-file]: cannot write: {failure.strerror}\n  hint: {hint}")
        sys.stdout = None  # Python would try to flush it again at exit.
        sys.exit(1)
