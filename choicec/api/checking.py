"""Checking a spec and its data. Without data, nothing here imports NumPy."""

import os
from dataclasses import replace
from pathlib import Path

from choicec.api.specs import SpecLike
from choicec.dsl.checks.static_analysis import StaticAnalysis, analyze_spec
from choicec.dsl.diagnostics import Diagnostic, SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec, resolve_statement_path
from choicec.dsl.syntax import parsing


def check(spec: SpecLike, data: object = None) -> list[Diagnostic]:
    """Every error and warning, without fitting anything.

    `data` is a table or a path. By default it is the spec's own file, if that exists;
    `data=False` checks the spec alone.
    """
    return analyze_with_data(spec, data).diagnostics


def analyze_with_data(
    spec: SpecLike, data: object = None, needs_file: bool = False
) -> StaticAnalysis:
    """Check `spec` as `check` does. With `needs_file`, a missing data file is an error."""
    try:
        if isinstance(spec, Spec):
            analysis = analyze_spec(parsing.ParseResult(spec))
        else:
            path = Path(spec)
            analysis = analyze_spec(
                parsing.Parser().parse_partial(parsing.read_text(path), str(path))
            )
    except SpecError as failure:
        return StaticAnalysis(Spec(), failure.diagnostics, can_bind=False)
    statement = analysis.spec.find_first(st.Data)
    has_file = statement is not None and (
        needs_file or os.path.exists(resolve_statement_path(statement))
    )
    if data is False or not analysis.can_bind or (data is None and not has_file):
        return analysis
    from choicec.api.error_recovery import compile_with_recovery

    return replace(analysis, diagnostics=compile_with_recovery(analysis, data)[0])
