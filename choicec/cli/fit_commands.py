"""`run` and `fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from choicec.api.progress import open_progress_bar
from choicec.api.specs import load
from choicec.cli import comparables, options, output
from choicec.dsl.diagnostics import has_errors
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec
from choicec.dsl.paths import resolve_input_paths
from choicec.dsl.registry.settings import parse_sampling_settings
from choicec.storage.outputs import OutputKind

FitOut = Annotated[
    Path | None, typer.Option("--out", metavar="FIT", help="Save the fit in this file.")
]


@options.add_fit_options
def fit(
    spec: options.SpecPath,
    how: options.FitOptions,
    data: options.DataOption = None,
    out: FitOut = None,
    force: options.Force = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Fit a spec and print its parameters."""
    from choicec.report.text import build_fit_record, format_fit

    loaded = load(spec)
    output.validate_outputs([(out, OutputKind.FIT)], resolve_input_paths(loaded, data), force)
    fitted = _fit_or_reuse(loaded, data, how, out)
    if out:
        _save_fit(fitted, out, how, force)
    if loaded.kind == "comparables":
        comparables.show_fit(fitted, form)
    elif form == options.Format.JSON:
        output.print_json(build_fit_record(fitted))
    else:
        output.print_text(format_fit(fitted))
    output.show_diagnostics(fitted.diagnostics, loaded.sources)
    if out:
        output.print_stderr(f"Saved the fit in {out}.")
    raise typer.Exit(int(has_errors(fitted.diagnostics)))


@options.add_fit_options
def run(
    spec: options.SpecPath,
    how: options.FitOptions,
    data: options.DataOption = None,
    out: FitOut = None,
    force: options.Force = False,
    report: Annotated[
        Path | None, typer.Option("--report", help="Write the report in this file.")
    ] = None,
    reuse: Annotated[
        bool, typer.Option("--reuse", help="Keep the saved fit if it is of this spec and data.")
    ] = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Fit a spec, answer its scenarios and questions, and write NAME.nc and NAME.html here."""
    from choicec.report.fit_page import write_report
    from choicec.report.query_results import RunResults

    loaded, fit_path = load(spec), out or Path(f"{spec.stem}.nc")
    report_path, title = report or fit_path.with_suffix(".html"), spec.stem.replace("_", " ")
    outputs = [(fit_path, OutputKind.FIT), (report_path, OutputKind.REPORT)]
    output.validate_outputs(outputs, resolve_input_paths(loaded, data), force)
    fitted = _fit_or_reuse(loaded, data, how, fit_path, reuse)
    _save_fit(fitted, fit_path, how, force)
    if loaded.kind == "comparables":
        comparables.finish_run(fitted, title, fit_path, report_path, form)
        return
    results = RunResults(fitted)
    write_report(report_path, title, results)
    if form == options.Format.JSON:
        output.print_json(results.to_record())
    else:
        output.print_text(results.to_text())
    output.show_diagnostics(results.diagnostics, loaded.sources)
    output.print_stderr(f"Saved the fit in {fit_path} and the report in {report_path}.")
    raise typer.Exit(int(has_errors(results.diagnostics)))


def _fit_or_reuse(
    spec: Spec,
    data: Path | None,
    fit_options: options.FitOptions,
    fit_path: Path | None,
    reuse: bool = False,
) -> Any:
    from choicec.api.model import compile

    with open_progress_bar(enabled=True):
        model = compile(spec, data, keep_going=True)
    if (
        reuse
        and fit_path
        and (reused_fit := model.reuse(fit_path, **fit_options.settings)) is not None
    ):
        return reused_fit
    checkpoint = fit_options.checkpoint or _get_checkpoint_directory(spec, fit_path)
    return model.fit(**fit_options.settings, **fit_options.execution_options, checkpoint=checkpoint)


def _get_checkpoint_directory(spec: Spec, fit_path: Path | None) -> Path | None:
    """Return the directory that holds per-group checkpoints until the fit is saved at
    `fit_path`.
    """
    is_split = spec.find_first(st.Split) and spec.kind != "comparables"
    return fit_path.with_name(f"{fit_path.name}.parts") if fit_path and is_split else None


def _save_fit(fitted: Any, path: Path, fit_options: options.FitOptions, force: bool) -> None:
    from choicec.execution.checkpoints import CheckpointStore

    fitted.save(path, force=force)
    checkpoint_directory = (
        None if fit_options.checkpoint else _get_checkpoint_directory(fitted.spec, path)
    )
    if (
        checkpoint_directory
        and checkpoint_directory.is_dir()
        and not has_errors(fitted.diagnostics)
    ):
        settings = fit_options.settings
        method, study = settings.pop("method"), next(iter(fitted.values())).fitted.study
        CheckpointStore(
            checkpoint_directory, study, method, parse_sampling_settings(fitted.spec, settings)
        ).delete_results(fitted)


COMMANDS = (run, fit)
