"""`backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from choicec.api.specs import load
from choicec.cli import options, output
from choicec.dsl.paths import resolve_input_paths
from choicec.storage.outputs import OutputKind


@options.add_fit_options
def backtest(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC...", help="The .choice files.")],
    how: options.FitOptions,
    data: options.DataOption = None,
    along: Annotated[
        str | None, typer.Option("--along", metavar="COLUMN", help="The time column.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option("--horizon", min=1, help="Periods forecast in each fold.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option("--folds", min=1, help="How many origins to forecast from.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMNS", help="A level, such as sku,week. Repeatable."),
    ] = None,
    by_fold: Annotated[bool, typer.Option("--by-fold", help="Score each fold apart.")] = False,
    out: options.TableOut = None,
    force: options.Force = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Score rolling-origin forecasts beside a naive forecast and a log-log regression."""
    from choicec.api import backtesting
    from choicec.report.text import build_scores_record, format_scores

    loaded = [load(path) for path in specs]
    input_paths = [path for spec in loaded for path in resolve_input_paths(spec, data)]
    output.validate_outputs([(out, OutputKind.TABLE)], input_paths, force)
    table = backtesting.backtest(
        specs,
        data,
        along=along,
        horizon=horizon,
        folds=folds,
        by=[[level] for level in by] if by else None,
        by_fold=by_fold,
        **how.settings,
        **how.execution_options,
        checkpoint=how.checkpoint,
    )
    if out:
        output.write_table(table, out, input_paths, force)
    diagnostics = table.attrs["diagnostics"]
    if form == options.Format.JSON:
        records = [diagnostic.to_record() for diagnostic in diagnostics]
        extras = {"folds": table.attrs["folds"], "diagnostics": records}
        output.print_json(build_scores_record(table) | extras)
    else:
        output.print_text(format_scores(table))
    output.show_diagnostics(diagnostics, [source for spec in loaded for source in spec.sources])


COMMANDS = (backtest,)
