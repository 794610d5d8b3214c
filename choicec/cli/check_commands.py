"""`check` and `explain`."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from choicec.api.checking import analyze_with_data
from choicec.cli import ci_formats, code_reference, options, output
from choicec.dsl.diagnostics import Diagnostic, create_error, format_count, has_errors, suggest_name
from choicec.dsl.ir.nodes import Span


class CheckFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"


def check(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Specs, or folders to search for them.")
    ],
    data: options.DataOption = None,
    no_data: Annotated[bool, typer.Option("--no-data", help="Check the specs alone.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    form: Annotated[
        CheckFormat, typer.Option("--format", help="How to print the findings.")
    ] = CheckFormat.TEXT,
) -> None:
    """Find errors and warnings in specs and their data, without fitting."""
    if data and no_data:
        raise typer.BadParameter("it cannot go with --data", param_hint="--no-data")
    files, path_errors = find_spec_files(paths)
    diagnostics = {_get_diagnostic_key(diagnostic): diagnostic for diagnostic in path_errors}
    if form == CheckFormat.TEXT:
        output.show_diagnostics(path_errors, (), err=False)
    for path in files:
        analysis = analyze_with_data(path, False if no_data else data, needs_file=True)
        # An error in a base spec is reported once, however many specs extend it.
        new_diagnostics = [
            d
            for d in analysis.diagnostics
            if diagnostics.setdefault(_get_diagnostic_key(d), d) is d
        ]
        if form == CheckFormat.TEXT:
            output.show_diagnostics(new_diagnostics, analysis.spec.sources, err=False)
    _print_report(list(diagnostics.values()), len(files), form)
    raise typer.Exit(int(has_errors(diagnostics.values()) or (strict and bool(diagnostics))))


def _get_diagnostic_key(diagnostic: Diagnostic) -> object:
    span = diagnostic.span or Span()
    return (
        os.path.realpath(span.file or ""),
        span.line,
        span.column,
        diagnostic.code,
        diagnostic.message,
    )


def _print_report(diagnostics: list[Diagnostic], file_count: int, form: CheckFormat) -> None:
    if form == CheckFormat.JSON:
        output.print_json([diagnostic.to_record() for diagnostic in diagnostics])
    elif form == CheckFormat.SARIF:
        output.print_json(ci_formats.build_sarif_log(diagnostics))
    else:
        for diagnostic in diagnostics if form == CheckFormat.GITHUB else ():
            output.print_text(ci_formats.format_github_annotation(diagnostic))
        error_count = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
        summary = (
            f"{format_count(error_count, 'error')}, "
            f"{format_count(len(diagnostics) - error_count, 'warning')}"
        )
        output.print_stderr(f"Checked {format_count(file_count, 'spec')}: {summary}.")


def explain(
    subject: Annotated[
        str | None, typer.Argument(metavar="SPEC|CODE", help="A .choice file, or a code.")
    ] = None,
    data: options.DataOption = None,
    codes: Annotated[bool, typer.Option("--codes", help="List every code, in Markdown.")] = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Show a model's equations, tree and priors, or what an error or warning code means."""
    as_json = form == options.Format.JSON
    if codes and as_json:
        output.print_json(list(map(code_reference.build_code_record, code_reference.CODES)))
    elif codes:
        output.print_text(code_reference.format_codes_page())
    elif subject is None:
        raise typer.BadParameter("name a spec or a code", param_hint="SPEC|CODE")
    elif subject in code_reference.CODES and as_json:
        output.print_json(code_reference.build_code_record(subject))
    elif subject in code_reference.CODES:
        output.print_text(code_reference.format_code(subject))
    elif os.path.exists(subject) or not subject.replace("-", "_").isidentifier():
        _explain_spec(Path(subject), data, as_json)
    else:
        message = f"`{subject}` is neither a file nor a code"
        raise create_error(
            "unknown-code", None, message, suggest_name(subject, code_reference.CODES)
        )


def find_spec_files(paths: Iterable[Path]) -> tuple[list[Path], list[Diagnostic]]:
    """Return the distinct spec files under `paths`, and an error for each directory that has none.

    Hidden directories are skipped.
    """
    files: dict[str, Path] = {}
    diagnostics: list[Diagnostic] = []
    for path in paths:
        spec_paths = [] if os.path.isdir(path) else [path]
        for directory, subdirectories, names in os.walk(path):
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            candidates = (
                Path(directory, name) for name in sorted(names) if name.endswith(".choice")
            )
            spec_paths += filter(Path.is_file, candidates)
        if not spec_paths:
            message, span = f"there is no .choice file in {path}", Span(file=str(path))
            diagnostics += create_error(
                "unreadable-file", span, message, "Check the path."
            ).diagnostics
        for file in spec_paths:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values()), diagnostics


def _explain_spec(path: Path, data: Path | None, as_json: bool) -> None:
    from choicec.api.model import Model, compile

    model = compile(path, data)
    output.show_diagnostics(model.diagnostics, model.spec.sources)
    if not as_json:
        output.print_text(str(model))
    elif isinstance(model, Model) and model.groups:
        groups = [
            {"group": group, **asdict(group_model.describe())}
            for group, group_model in model.groups.items()
        ]
        output.print_json({"groups": groups})
    else:
        output.print_json(asdict(model.describe()))


COMMANDS = (check, explain)
