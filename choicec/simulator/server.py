"""Binds the simulator's socket, and runs its application under uvicorn."""

import ipaddress
import socket
from pathlib import Path

import uvicorn

from choicec.api.fit import Fit, SplitFit
from choicec.dsl.diagnostics import create_error
from choicec.simulator.access import AccessPolicy
from choicec.simulator.app import create_app
from choicec.simulator.scenario_store import ScenarioStore
from choicec.simulator.service import Simulator

_SHUTDOWN_TIMEOUT_SECONDS = 2


class SimulatorServer(uvicorn.Server):
    """It listens from construction, so `url` can be opened before `serve_requests` is called."""

    def __init__(self, fit: Fit | SplitFit, fit_path: Path, host: str, port: int) -> None:
        """A `port` of 0 selects a free one."""
        if fit.spec.kind == "comparables":
            message = "a comparables model has no scenarios to simulate"
            hint = "Serve a `sales`, `choice` or regression fit."
            raise create_error("not-supported", None, message, hint)
        simulator, store = Simulator(fit, fit_path), ScenarioStore(fit_path)
        store.read_scenarios()  # An unreadable file is reported before any work could be lost.
        self._socket = _create_listener(host, port)
        address_text, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(address_text)
        name = (socket.gethostname() if address.is_unspecified else host).lower()
        is_local = address.is_loopback or address.is_unspecified
        host_names = {name, address_text, *["localhost"] * is_local}
        policy = AccessPolicy(port, host_names, allows_any_address=address.is_unspecified)
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{port}/?token={policy.token}"
        super().__init__(
            uvicorn.Config(
                create_app(simulator, store, policy),
                log_level="warning",
                access_log=False,  # It would record the token.
                proxy_headers=False,
                ws="none",
                lifespan="off",
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            )
        )

    def serve_requests(self) -> None:
        """Block until the process is interrupted, or `should_exit` is set."""
        with self._socket:
            self.run([self._socket])


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as failure:  # TypeError: `host` cannot be encoded.
        message = f"cannot listen on {host} port {port}: {failure}"
        hint = "Give another `--host` or `--port`."
        raise create_error("bad-option", None, message, hint) from None
    # Accepted sockets inherit this. Without it, each response waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
