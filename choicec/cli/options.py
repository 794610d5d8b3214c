"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from choicec.cli import output


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Method(StrEnum):
    NUTS = "nuts"
    LAPLACE = "laplace"
    MLE = "mle"
    GMM = "gmm"


class Backend(StrEnum):
    NUMBA = "numba"
    JAX = "jax"


def _set_error_format(value: Format) -> Format:
    output.set_json_errors(value == Format.JSON)
    return value


SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="A .choice file.")]
DataOption = Annotated[
    Path | None, typer.Option("--data", help="Use this file in place of the spec's.")
]
FormatOption = Annotated[
    Format, typer.Option("--format", help="How to print the result.", callback=_set_error_format)
]
MethodOption = Annotated[Method, typer.Option("--method", help="How to fit.")]
Seed = Annotated[int | None, typer.Option("--seed", min=0, help="Makes the result repeatable.")]
Draws = Annotated[int | None, typer.Option("--draws", min=4, help="Draws in each chain.")]
Tune = Annotated[int | None, typer.Option("--tune", min=10, help="Warm-up draws in each chain.")]
Chains = Annotated[int | None, typer.Option("--chains", min=1, help="How many chains to run.")]
TargetAccept = Annotated[
    float | None, typer.Option("--target-accept", help="Nearer 1 takes smaller steps.")
]
Interval = Annotated[
    float | None, typer.Option("--interval", help="The mass of each interval, such as 0.94.")
]
BackendOption = Annotated[
    Backend | None, typer.Option("--backend", help="What computes the density that NUTS samples.")
]
GmmSteps = Annotated[
    int | None, typer.Option("--gmm-steps", help="1 is 2SLS, and 2 is efficient two-step GMM.")
]
Workers = Annotated[
    int | None, typer.Option("--workers", min=1, help="Share the fits among this many processes.")
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster.")
]
Checkpoint = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="DIRECTORY", help="Keep finished fits here, and resume."),
]
TableOut = Annotated[
    Path | None, typer.Option("--out", help="Write the table to a .csv, .tsv or .parquet file.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Let an output replace any file but an input.")
]
FitPath = Annotated[
    Path, typer.Argument(metavar="FIT", help="A saved fit, or a spec to fit first.")
]
NewData = Annotated[
    Path | None, typer.Option("--data", help="Ask about these rows, not the fitted ones.")
]
DrawsUsed = Annotated[
    int | None, typer.Option("--draws", min=2, help="How many posterior draws to use.")
]


@dataclass(frozen=True)
class FitOptions:
    """The command-line options for the inference method and its execution."""

    method: MethodOption = Method.NUTS
    seed: Seed = None
    draws: Draws = None
    tune: Tune = None
    chains: Chains = None
    target_accept: TargetAccept = None
    interval: Interval = None
    backend: BackendOption = None
    gmm_steps: GmmSteps = None
    workers: Workers = None
    scheduler: Scheduler = None
    checkpoint: Checkpoint = None

    @property
    def settings(self) -> dict[str, Any]:
        """The options that affect the result, as keyword arguments of `Model.fit`."""
        names = ("seed", "draws", "tune", "chains", "target_accept", "interval", "gmm_steps")
        choices = {"method": self.method.value, "backend": self.backend and self.backend.value}
        return {name: getattr(self, name) for name in names} | choices

    @property
    def execution_options(self) -> dict[str, Any]:
        return {"workers": self.workers, "client": self.scheduler}


def add_fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `how` in the signature of `command` with the fields of `FitOptions`,
    for Typer.
    """

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        how = FitOptions(**{field.name: arguments.pop(field.name) for field in fields(FitOptions)})
        command(how=how, **arguments)

    command_parameters, option_parameters = (
        inspect.signature(target).parameters for target in (command, FitOptions)
    )
    parameters = [
        p
        for name in command_parameters
        for p in (option_parameters.values() if name == "how" else [command_parameters[name]])
    ]
    return set_signature(run_command, parameters)


def set_signature(
    command: Callable[..., None], parameters: list[inspect.Parameter]
) -> Callable[..., None]:
    """Make Typer read `parameters` as those of `command`."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command
