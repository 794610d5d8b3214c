"""`tune` and `peers`, and what `fit`, `run` and `predict` do with a comparables spec."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from choicec.api.specs import load
from choicec.cli import options, output
from choicec.cli.fit_io import open_fit, show_table
from choicec.dsl.diagnostics import SpecError, create_diagnostic
from choicec.dsl.ir.spec import Spec

if TYPE_CHECKING:
    from choicec.api.comparables import ComparablesFit


def tune(
    spec: options.SpecPath,
    data: options.DataOption = None,
    seed: options.Seed = None,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Search the booster's settings for each family of a comparables spec."""
    from choicec.api.model import compile
    from choicec.report.comparables import build_tuning_record, format_tuning

    loaded = load(spec)
    _require_comparables(loaded, "tune")
    model: Any = compile(loaded, data)
    tuning = model.tune(seed=seed)
    if form == options.Format.JSON:
        output.print_json(build_tuning_record(tuning))
    else:
        output.print_text(format_tuning(tuning))
    output.show_diagnostics(tuning.diagnostics, loaded.sources)


def peers(
    fit: options.FitPath,
    contract: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: every contract.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option("--data", help="New quotes, in place of the contracts.")
    ] = None,
    out: options.TableOut = None,
    force: options.Force = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """List a contract's peers, with their distances and corrected prices."""
    if fit.suffix.lower() == ".choice":
        _require_comparables(load(fit), "peers")
    loaded_fit = open_fit(fit, out, data, force=force)
    _require_comparables(loaded_fit.spec, "peers")
    show_table(loaded_fit, loaded_fit.peers(contract, data=data), out, form, force)


def show_fit(fit: ComparablesFit, form: options.Format, prices: bool = False) -> None:
    from choicec.report.comparables import build_fit_record, format_fit, format_run

    if form == options.Format.JSON:
        output.print_json(build_fit_record(fit, rows=prices))
    else:
        output.print_text(format_run(fit) if prices else format_fit(fit))


def finish_run(
    fit: ComparablesFit, title: str, fit_path: Path, report_path: Path, form: options.Format
) -> None:
    from choicec.report.comparables import write_report

    write_report(report_path, title, fit)
    show_fit(fit, form, prices=True)
    output.show_diagnostics(fit.diagnostics, fit.spec.sources)
    output.print_stderr(f"Saved the fit in {fit_path} and the report in {report_path}.")
    output.print_stderr(f"For every contract's price: choicec predict {fit_path} --out prices.csv")


def _require_comparables(spec: Spec, command: str) -> None:
    if spec.kind != "comparables":
        message = f"`{command}` needs a `comparables` block, and this is a {spec.kind} model"
        hint = "To choose among such models, use `choicec compare`."
        error_diagnostic = create_diagnostic("misplaced-statement", spec.start, message, hint)
        raise SpecError([error_diagnostic], spec.sources)


COMMANDS = (tune, peers)
