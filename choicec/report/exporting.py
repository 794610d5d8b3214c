"""Writes the HTML report of a fit that Python code holds."""

import os
from pathlib import Path

from choicec.api.fit import Fit, SplitFit
from choicec.dsl.diagnostics import attach_source_context, create_error
from choicec.report import fit_page
from choicec.report.query_results import RunResults
from choicec.storage.input_paths import list_input_paths
from choicec.storage.outputs import OutputKind, validate_output


def write_report(fit: Fit | SplitFit, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Answer the spec's questions from `fit`, and write the report of `choicec run` to `path`."""
    if not isinstance(fit, Fit | SplitFit):
        message = "`fit` must be of a regression, choice or sales model"
        raise create_error("bad-argument", None, message, "For comparables, use `choicec run`.")
    output_path, first = Path(path), fit if isinstance(fit, Fit) else next(iter(fit.values()))
    with attach_source_context(fit.spec):
        validate_output(output_path, OutputKind.REPORT, list_input_paths(first.fitted.study), force)
        fit_page.write_report(output_path, output_path.stem.replace("_", " "), RunResults(fit))
