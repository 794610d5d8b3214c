"""`serve`."""

from typing import Annotated

import typer

from choicec.cli import options, output
from choicec.cli.fit_io import ensure_fitted, open_source


def serve(
    fit: options.FitPath,
    host: Annotated[
        str, typer.Option("--host", help="The address to listen on; 0.0.0.0 for all.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, help="Default: any free port.")
    ] = 0,
) -> None:
    """Open a fit as a what-if simulator in the browser. Prints its URL, and runs until stopped."""
    from choicec.execution.optional_dependencies import require_extra

    if not host.strip():
        raise typer.BadParameter("it cannot be empty", param_hint="--host")
    require_extra("serve", "`choicec serve`")
    from choicec.simulator.server import SimulatorServer

    server = SimulatorServer(ensure_fitted(open_source(fit)), fit, host, port)
    output.print_text(server.url)
    server.serve_requests()


COMMANDS = (serve,)
