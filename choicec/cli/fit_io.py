"""Helpers for commands that take a fit: loading it, and printing a result table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from choicec.cli import options, output
from choicec.storage.outputs import OutputKind

if TYPE_CHECKING:
    import pandas as pd


def open_fit(
    path: Path,
    out: Path | None,
    *inputs: Path | None,
    force: bool,
    fit_data: Path | None = None,
    **settings: Any,
) -> Any:
    """Load the fit at `path`, or fit the spec there, once the table `out` is known to be writable.

    `inputs` are the command's other input files.
    """
    source = open_source(path, fit_data)
    input_paths = [*list_input_paths(source), *filter(None, inputs)]
    output.validate_outputs([(out, OutputKind.TABLE)], input_paths, force)
    return ensure_fitted(source, **settings)


def open_source(path: Path, fit_data: Path | None = None) -> Any:
    """Return the saved fit at `path`, or the spec there compiled with `fit_data`."""
    if path.suffix.lower() != ".choice":
        from choicec.api.loading import load_fit

        return load_fit(path)
    from choicec.api.model import compile

    return compile(path, fit_data)


def ensure_fitted(source: Any, **settings: Any) -> Any:
    """Fit `source` with `settings` if it is a model, and return it as it is if it is a fit."""
    from choicec.api.compiled_model import CompiledModel

    if not isinstance(source, CompiledModel):
        return source
    fit = source.fit(**settings)
    output.show_diagnostics(fit.diagnostics, fit.spec.sources)
    return fit


def list_input_paths(source: Any) -> list[Path]:
    """Return the files behind `source`, a model or a fit."""
    from choicec.api.compiled_model import CompiledModel

    if isinstance(source, CompiledModel):
        return source.input_paths
    from choicec.storage.input_paths import list_input_paths

    is_comparables = source.spec.kind == "comparables"
    return list_input_paths(source.learned.study if is_comparables else source._parts[0].study)


def show_table(
    fit: Any, table: pd.DataFrame, out: Path | None, form: options.Format, force: bool
) -> None:
    from choicec.report.text import format_table, to_records

    is_comparables = fit.spec.kind == "comparables"
    if is_comparables:
        from choicec.report.comparables import format_comparables_table, join_peer_lists
    notes, diagnostics = table.attrs.get("notes", []), table.attrs.get("diagnostics", [])
    if out:
        output.write_table(
            join_peer_lists(table) if is_comparables else table, out, list_input_paths(fit), force
        )
    if form == options.Format.JSON:
        extras = {
            "notes": notes,
            "diagnostics": [diagnostic.to_record() for diagnostic in diagnostics],
        }
        output.print_json(
            {"rows": to_records(table)} | {key: value for key, value in extras.items() if value}
        )
    elif not out:
        text = format_comparables_table(table) if is_comparables else format_table(table)
        output.print_text("\n\n".join([text, *notes]))
    output.show_diagnostics(diagnostics, fit.spec.sources)
