"""`simulate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from choicec.api.specs import load
from choicec.cli import options, output
from choicec.dsl.diagnostics import create_error
from choicec.dsl.paths import resolve_input_paths
from choicec.storage.outputs import OutputKind


def simulate(
    spec: options.SpecPath,
    parameters: Annotated[
        Path | None,
        typer.Option(
            "--parameters", "--params", help="A JSON file of values, or `fit`'s JSON output."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One parameter's value.")
    ] = None,
    data: options.DataOption = None,
    rows: Annotated[
        int | None, typer.Option("--rows", min=1, help="Resample this many cases.")
    ] = None,
    seed: options.Seed = None,
    out: options.TableOut = None,
    force: options.Force = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Write the data again, with an outcome drawn from known parameters."""
    from choicec.analysis.export import format_csv
    from choicec.api import model

    loaded, values = load(spec), _read_parameter_values(parameters) if parameters else {}
    input_paths = resolve_input_paths(loaded, data, parameters)
    output.validate_outputs([(out, OutputKind.SIMULATION)], input_paths, force)
    for setting in settings or ():
        name, _, value = setting.rpartition("=")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            raise typer.BadParameter(
                f"`{setting}` is not NAME=NUMBER", param_hint="--set"
            ) from None
    table = model.simulate(loaded, values, data, rows=rows, seed=seed)
    if out:
        output.write_table(table, out, input_paths, force, OutputKind.SIMULATION)
    elif form == options.Format.JSON:
        output.print_json({"rows": json.loads(table.to_json(orient="records", date_format="iso"))})
    else:
        output.print_file_contents(format_csv(table))


def _read_parameter_values(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
        entries = values.get("parameters", values).items()
        return {
            name: value["estimate"] if isinstance(value, dict) else value for name, value in entries
        }
    except OSError as failure:
        raise create_error(
            "unreadable-file", None, f"cannot read {path}: {failure.strerror}", "Check the path."
        ) from None
    except ValueError, AttributeError, KeyError, RecursionError:
        message = f"{path} is not a JSON object of parameter values"
        raise create_error(
            "unreadable-file", None, message, 'Write {"price": -2, "intercept[a]": 0.5}.'
        ) from None


COMMANDS = (simulate,)
