"""The command that sets several models' estimates side by side."""

from pathlib import Path
from typing import Annotated

import typer

from choicec.cli import options, output
from choicec.cli.fit_io import ensure_fitted, list_input_paths, open_source
from choicec.storage.outputs import OutputKind


def estimates(
    paths: Annotated[list[Path], typer.Argument(metavar="FIT...", help="Saved fits or specs.")],
    out: Annotated[
        Path | None, typer.Option("--out", help="Write a .md, .tex or .xlsx file.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Show the estimates and statistics of several models side by side."""
    from choicec.api.estimate_tables import build_estimate_cells, export_estimates
    from choicec.report.text import align_columns

    has_unique_stems = len({path.stem for path in paths}) == len(paths)
    sources = {path.stem if has_unique_stems else str(path): open_source(path) for path in paths}
    input_paths = [path for source in sources.values() for path in list_input_paths(source)]
    output.validate_outputs([(out, OutputKind.ESTIMATES)], input_paths, force)
    fits = {name: ensure_fitted(source) for name, source in sources.items()}
    if out:
        export_estimates(fits, out, force=force)
        output.print_stderr(f"Wrote {out}.")
    else:
        header, rows, note = build_estimate_cells(fits)
        output.print_text(f"{align_columns(header, rows, [not x for x in header])}\n\n{note}")


COMMANDS = (estimates,)
