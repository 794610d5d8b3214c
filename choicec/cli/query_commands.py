"""Commands that query a fit. Each takes a saved fit, or a spec that it fits first."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args

import typer

from choicec.analysis.queries.registry import QUERIES, Parameter, QueryRecord
from choicec.cli import options, output
from choicec.cli.fit_io import open_fit, show_table

ByDraw = Annotated[bool, typer.Option("--by-draw", help="Give every draw in place of a summary.")]
TEXT = options.Format.TEXT


def predict(
    fit: options.FitPath,
    new: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="The rows to predict.")
    ] = None,
    data: options.NewData = None,
    scenario: Annotated[
        str | None, typer.Option("--scenario", help="Predict under this scenario.")
    ] = None,
    predictive: Annotated[
        bool, typer.Option("--predictive", help="Draw outcomes, with their noise.")
    ] = False,
    draws: options.DrawsUsed = None,
    by_draw: ByDraw = False,
    out: options.TableOut = None,
    force: options.Force = False,
    form: options.FormatOption = TEXT,
) -> None:
    """Predict each row's mean, or each alternative's probability and units."""
    if predictive and scenario:
        raise typer.BadParameter("give it or --scenario, not both", param_hint="--predictive")
    loaded_fit = open_fit(fit, out, new, data, force=force)
    if predictive:
        table = loaded_fit.predictive_draws(new or data, draws=draws)
    else:
        table = loaded_fit.predict(new or data, scenario=scenario, draws=draws, by_draw=by_draw)
    show_table(loaded_fit, table, out, form, force)


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier saved fit.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later one, or a spec to fit.")],
    form: options.FormatOption = TEXT,
) -> None:
    """Show what changed in the spec, data, estimates and answers, against their uncertainty."""
    from choicec.api import diffing
    from choicec.report.text import format_table, to_records

    result = diffing.diff(*(open_fit(path, None, force=False) for path in (old, new)))
    if form == options.Format.JSON:
        records = {name: to_records(table) for name, table in result.tables.items()}
        output.print_json(records | {"notes": result.notes})
    else:
        output.print_text(result.format_sections(format_table))


def _build_command(method: str, record: QueryRecord) -> Callable[..., None]:
    """Return the command that calls the fit's `method`, with a signature for Typer."""

    def run_command(
        fit: Path, out: Path | None, force: bool, form: options.Format, **arguments: Any
    ) -> None:
        input_paths = [value for value in arguments.values() if isinstance(value, Path)]
        loaded_fit = open_fit(fit, out, *input_paths, force=force)
        show_table(loaded_fit, getattr(loaded_fit, method)(**arguments), out, form, force)

    shared = dict(inspect.signature(predict).parameters)
    names = [*["data"] * record.accepts_data, "draws", "by_draw", "out", "force", "form"]
    parameters = [
        shared["fit"],
        *map(_build_parameter, record.parameters),
        *(shared[name] for name in names),
    ]
    run_command.__name__, run_command.__doc__ = str(record.command), record.help
    return options.set_signature(run_command, parameters)


def _build_parameter(parameter: Parameter) -> inspect.Parameter:
    create_info = typer.Argument if parameter.is_positional else typer.Option
    flags = [] if parameter.is_positional else [f"--{parameter.name.replace('_', '-')}"]
    info = create_info(*flags, metavar=parameter.metavar, help=parameter.help)
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None if NoneType in get_args(parameter.type) else inspect.Parameter.empty,
        annotation=Annotated[parameter.type, info],
    )


COMMANDS = (
    predict,
    diff,
    *(_build_command(method, record) for method, record in QUERIES.items() if record.command),
)
