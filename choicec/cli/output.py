"""Results go to standard output, and everything else to standard error."""

import io
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from choicec.dsl.diagnostics import Diagnostic, SpecError, create_error
from choicec.dsl.ir.spec import Source
from choicec.storage.outputs import OutputKind, is_same_file, validate_output

if TYPE_CHECKING:
    import pandas as pd

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"error": "red", "warning": "yellow"}
_json_errors = ContextVar("json_errors", default=False)


def set_json_errors(enabled: bool) -> None:
    _json_errors.set(enabled)


def escape_unencodable_output() -> None:
    """Print a character that the encoding of standard output lacks as a backslash escape."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_file_contents(text: str) -> None:
    """Print a spec or a CSV table in UTF-8, which choicec reads back, whatever the locale."""
    typer.echo(_sanitize_text(text).encode(errors="backslashreplace"), nl=False)


def print_text(text: str) -> None:
    typer.echo(_sanitize_text(text))


def print_stderr(text: str) -> None:
    typer.echo(_sanitize_text(text), err=True)


def print_json(value: object) -> None:
    typer.echo(json.dumps(_replace_non_finite(value), indent=2))


def show_diagnostics(
    diagnostics: Iterable[Diagnostic], sources: Sequence[Source], err: bool = True
) -> None:
    for diagnostic in diagnostics:
        label, colon, rest = _sanitize_text(diagnostic.render(sources)).partition(":")
        typer.echo(
            f"{typer.style(label, fg=_COLOURS[diagnostic.severity], bold=True)}{colon}{rest}\n",
            err=err,
        )


def exit_with_error(failure: SpecError) -> NoReturn:
    show_diagnostics(failure.diagnostics, failure.sources)
    if _json_errors.get():
        print_json({"diagnostics": [diagnostic.to_record() for diagnostic in failure.diagnostics]})
    sys.exit(1)


def validate_outputs(
    outputs: Iterable[tuple[Path | None, OutputKind]], input_paths: Sequence[Path], force: bool
) -> None:
    """Before any long work, call `validate_output` on each of `outputs`, which must be distinct."""
    output_paths: list[Path] = []
    for path, kind in outputs:
        if path is None:
            continue
        if any(is_same_file(path, other) for other in output_paths):
            message = f"{path} is already an output of this command"
            raise create_error("file-exists", None, message, "Give each output its own path.")
        validate_output(path, kind, input_paths, force)
        output_paths.append(path)


def _sanitize_text(text: str) -> str:
    """Replace control characters in `text`, so that a data label cannot inject terminal escape
    sequences.
    """
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def _replace_non_finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_table(
    table: pd.DataFrame,
    path: Path,
    input_paths: Sequence[Path],
    force: bool,
    kind: OutputKind = OutputKind.TABLE,
) -> None:
    from choicec.analysis.export import write_table_file

    write_table_file(table, path, kind, input_paths, force)
    print_stderr(f"Wrote {len(table):,} rows to {path}.")
