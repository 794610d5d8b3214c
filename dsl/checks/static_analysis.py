"""Runs the checks that need no data on a parse result, which may contain syntax errors."""

import os
from dataclasses import dataclass
from pathlib import Path

from choicec.dsl.checks import check_spec
from choicec.dsl.diagnostics import Diagnostic, SpecError, normalize_diagnostics
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.statements import STATEMENTS
from choicec.dsl.syntax.inheritance import SpecReader, flatten_spec
from choicec.dsl.syntax.parsing import ParseResult, parse_file

_LEAF_STATEMENTS = {kind for kind, entry in STATEMENTS.items() if entry.recovery == "leaf"}
"""Statements that no other depends on, so the rest can be checked without them."""

_CONTEXT_FREE_CODES = frozenset(
    {
        "unknown-function",
        "unknown-distribution",
        "unknown-code",
        "bad-argument",
        "bad-option",
        "bad-pooling",
        "bad-prior",
        "cycle",
        "limit",
    }
)
"""Errors that a missing statement cannot have caused."""


@dataclass(frozen=True)
class StaticAnalysis:
    spec: Spec
    """The flattened spec, without the statements that failed to parse."""
    diagnostics: list[Diagnostic]
    can_bind: bool = True
    """Whether enough statements parsed to check the spec against its data."""


def analyze_spec(parse_result: ParseResult, read_base: SpecReader = parse_file) -> StaticAnalysis:
    spec, diagnostics = parse_result.spec, list(parse_result.errors)
    is_complete = parse_result.failed_keywords <= _LEAF_STATEMENTS
    file = spec.start.file
    try:
        spec = flatten_spec(spec, (Path(os.path.realpath(file)),) if file else (), read_base)
    except SpecError as error:
        is_complete = False
        diagnostics += error.diagnostics if "extends" not in parse_result.failed_keywords else []
        spec = spec.model_copy(update={"sources": tuple(dict.fromkeys(error.sources))})
    check_diagnostics = check_spec(spec)
    if diagnostics or not is_complete:
        check_diagnostics = [
            diagnostic
            for diagnostic in check_diagnostics
            if diagnostic.code in _CONTEXT_FREE_CODES
            or (is_complete and diagnostic.severity == "error")
        ]
    return StaticAnalysis(
        spec, normalize_diagnostics(diagnostics + check_diagnostics, spec), is_complete
    )
