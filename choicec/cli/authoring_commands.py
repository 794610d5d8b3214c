"""`init`, `fmt`, `schema` and `lsp`."""

import os
import sys
from difflib import unified_diff
from pathlib import Path
from typing import Annotated

import typer

from choicec.api import examples
from choicec.cli import output
from choicec.cli.check_commands import find_spec_files
from choicec.dsl import limits
from choicec.dsl.diagnostics import SpecError, create_error, format_count
from choicec.dsl.ir.spec import Spec
from choicec.dsl.syntax.formatter import format_spec
from choicec.dsl.syntax.parsing import read_text
from choicec.storage.atomic_write import replace_atomically
from choicec.storage.outputs import OutputKind, validate_output

_STANDARD_STREAM = Path("-")


def init(
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A CSV, Parquet or xlsx file.")
    ] = None,
    example: Annotated[
        str | None,
        typer.Option(
            "--example",
            metavar="NAME",
            help="Copy a shipped example and its data here, or into the folder `--out`.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", help="Where to write it; by default NAME.choice. `-` only prints."),
    ] = None,
    outcome: Annotated[
        str | None,
        typer.Option(
            "--outcome", metavar="COLUMN", help="The column to explain; by default a guess."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a spec that is there.")] = False,
) -> None:
    """Write a commented starter spec for a data file, or copy an example."""
    if data is not None and example is None:
        _write_starter_spec(data, out, outcome, force)
    elif data is None and outcome is None and example is not None and out != _STANDARD_STREAM:
        _copy_example(example, out or Path(), force)
    else:
        names = ", ".join(examples.list_examples())
        raise typer.BadParameter(f"name either a data file, or with --example one of {names}")


def _copy_example(name: str, output_directory: Path, force: bool) -> None:
    copies = examples.copy_example(name, output_directory, force)
    output.print_text("\n".join(map(str, copies)))
    output.print_stderr(f"Next: choicec run {copies[0]}")


def _write_starter_spec(data: Path, out: Path | None, outcome: str | None, force: bool) -> None:
    from choicec.api.starter.generator import generate_starter_spec

    target = out or Path(Path(data.name.removesuffix(".gz")).stem + ".choice")
    if target != _STANDARD_STREAM:
        validate_output(target, OutputKind.SPEC, [data], force)
    spec = generate_starter_spec(data, target.parent, outcome)
    if target != _STANDARD_STREAM:
        _write_spec(target, spec.text)
    output.print_file_contents(spec.text)
    for warning in spec.warnings:
        output.print_stderr(f"Unsure: {warning}")
    if target != _STANDARD_STREAM:
        output.print_stderr(f"Wrote {target}. Next: choicec fit {target}")


def fmt(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Specs or folders. `-` or none: standard input."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if a spec would change.")
    ] = False,
    diff: Annotated[
        bool, typer.Option("--diff", help="As --check, and print what would change.")
    ] = False,
) -> None:
    """Format specs in place, keeping their comments and line breaks."""
    if not paths and sys.stdin.isatty():
        raise typer.BadParameter("name a spec or a folder, or pipe a spec in", param_hint="PATH")
    files, diagnostics = find_spec_files(paths or [_STANDARD_STREAM])
    output.show_diagnostics(diagnostics, ())
    changed_count, failed = 0, bool(diagnostics)
    for path in files:
        try:
            changed_count += _format_file(path, check or diff, diff)
        except SpecError as failure:
            output.show_diagnostics(failure.diagnostics, failure.sources)
            failed = True
    if files != [_STANDARD_STREAM]:
        verb = "Would reformat" if check or diff else "Reformatted"
        output.print_stderr(f"{verb} {changed_count:,} of {format_count(len(files), 'spec')}.")
    raise typer.Exit(int(failed or bool(changed_count and (check or diff))))


def schema() -> None:
    """Print the JSON Schema of a parsed spec."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    output.print_json(dialect | Spec.model_json_schema())


def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True, help="Clients add this.")] = True,
) -> None:
    """Run the language server, on standard input and output."""
    from choicec.lsp.server import server

    server.start_io()
    # pygls discards the exit status that the protocol requires.
    raise typer.Exit(0 if server.received_shutdown else 1)


def _format_file(path: Path, dry_run: bool, diff: bool) -> bool:
    is_stdin = path == _STANDARD_STREAM
    name = "<stdin>" if is_stdin else str(path)
    original = _read_standard_input() if is_stdin else read_text(path)
    formatted = format_spec(original, name)
    if diff:
        for line in unified_diff(_split_lines(original), _split_lines(formatted), name, name):
            output.print_text(
                line.rstrip("\r\n") + "\n\\ No newline at end of file" * (line[-1] != "\n")
            )
    elif dry_run and formatted != original:
        output.print_text(name)
    if is_stdin and not dry_run:
        typer.echo(formatted.encode(), nl=False)
    elif formatted != original and not dry_run:
        _write_spec(path, formatted)
    return formatted != original


def _split_lines(text: str) -> list[str]:
    *complete_lines, last = text.split("\n")
    return [f"{line}\n" for line in complete_lines] + [last] * bool(last)


def _read_standard_input() -> str:
    try:
        return sys.stdin.buffer.read(4 * limits.MAX_SPEC_CHARACTERS + 4).decode()
    except UnicodeDecodeError:
        message = "standard input is not UTF-8 text"
        raise create_error("unreadable-file", None, message, "Save the spec as UTF-8.") from None


def _write_spec(path: Path, text: str) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise create_error("unwritable-file", None, f"{path} is read-only", "Make it writable.")
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


COMMANDS = (init, fmt, schema, lsp)
