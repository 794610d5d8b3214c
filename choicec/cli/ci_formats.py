"""Diagnostics in the forms that CI reads: SARIF 2.1.0 and GitHub's workflow commands."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.nodes import Span
from choicec.dsl.registry.codes import ADVICE, ERRORS, WARNINGS

_SUMMARIES = ERRORS | WARNINGS


def build_sarif_log(diagnostics: Sequence[Diagnostic]) -> dict[str, object]:
    from importlib.metadata import version

    codes = sorted({diagnostic.code for diagnostic in diagnostics})
    rules = [
        {
            "id": code,
            "shortDescription": _build_sarif_message(_SUMMARIES[code]),
            "help": _build_sarif_message(ADVICE[code]),
        }
        for code in codes
    ]
    results = [
        {
            "ruleId": diagnostic.code,
            "ruleIndex": codes.index(diagnostic.code),
            "level": diagnostic.severity,
            "message": _build_sarif_message(f"{diagnostic.message}. {diagnostic.hint}"),
            "locations": [{"physicalLocation": _build_sarif_location(diagnostic.span or Span())}],
        }
        for diagnostic in diagnostics
    ]
    driver = {"name": "choicec", "version": version("choicec"), "rules": rules}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def format_github_annotation(diagnostic: Diagnostic) -> str:
    span = diagnostic.span or Span()
    location = {
        "file": _get_relative_path(span).as_posix(),
        "line": span.line,
        "endLine": span.end_line,
    }
    if span.line == span.end_line:
        location |= {"col": span.column, "endColumn": span.end_column}
    properties = ",".join(
        f"{name}={_escape_workflow_text(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in (location | {"title": diagnostic.code}).items()
    )
    return (
        f"::{diagnostic.severity} "
        f"{properties}::{_escape_workflow_text(f'{diagnostic.message}. {diagnostic.hint}')}"
    )


def _build_sarif_message(text: str) -> dict[str, str]:
    """Double the braces in `text`, since single ones delimit placeholders (SARIF 3.11.5)."""
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _build_sarif_location(span: Span) -> dict[str, object]:
    path = _get_relative_path(span)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region = {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }
    return {"artifactLocation": {"uri": uri}, "region": region}


def _get_relative_path(span: Span) -> Path:
    """Return the file of `span` relative to the working directory if possible, so that CI
    resolves it in the checkout.
    """
    path = Path(os.path.abspath(span.file or "<spec>"))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _escape_workflow_text(text: str) -> str:
    """Percent-encode line breaks in `text`, so that a data label cannot inject a workflow
    command.
    """
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
