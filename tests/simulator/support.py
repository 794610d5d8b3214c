"""Runs the simulator on a loopback port, in a thread of the test process."""

from contextlib import contextmanager
from threading import Thread

from choicec.simulator.server import SimulatorServer
from choicec.simulator.state import ScenarioState


@contextmanager
def serve_fit(fit, fit_path):
    """Yield the URL with its token."""
    server = SimulatorServer(fit, fit_path, "127.0.0.1", 0)
    thread = Thread(target=server.serve_requests, daemon=True)
    thread.start()
    try:
        yield server.url
    finally:
        server.should_exit = True
        thread.join()


def build_state(*edits, **fields):
    """Each of `edits` is a product, a column and the cell's text."""
    records = [dict(zip(("product", "column", "text"), edit, strict=True)) for edit in edits]
    return ScenarioState.model_validate({"edits": records, **fields})
