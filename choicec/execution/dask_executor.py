"""Runs jobs on a Dask cluster: the user's, or one of local processes."""

import logging
import pickle
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from itertools import islice
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster, Security

from choicec.dsl.diagnostics import SpecError, create_error
from choicec.execution.jobs import Job, JobOutcome, run_serialized_job, wrap_exception

_POLL_INTERVAL_SECONDS = 0.02
_MIN_JOBS_IN_FLIGHT = 8
_LOOPBACK = "127.0.0.1"
_DISABLE_HTTP_ROUTES: dict[str, Any] = {"distributed.scheduler.http.routes": []}
_WORKER_SCRIPT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from choicec.execution.worker_process import serve; serve()"
)


class DaskExecutor:
    def __init__(self, client: Any, check: Callable[[], None] = lambda: None) -> None:
        """`check` is called while polling, and raises if no worker can start."""
        self._client, self._check = client, check

    def run_jobs[K](
        self, jobs: Mapping[K, Job], blas_threads: int | None
    ) -> Iterator[tuple[K, JobOutcome]]:
        """Yield each key of `jobs` with its outcome.

        Tasks are self-contained, because Dask reassigns those of a dead worker.
        """
        pending_jobs, running, sender_version = (
            iter(jobs.items()),
            dict[K, Any](),
            version("choicec"),
        )

        def submit_job(key: K, payload: bytes) -> None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                task = run_serialized_job, payload, sender_version, blas_threads
                running[key] = self._client.submit(*task, pure=False)

        remaining_count = len(jobs)
        try:
            while remaining_count:
                for key, job in islice(
                    pending_jobs, max(0, self._get_max_in_flight() - len(running))
                ):
                    submit_job(key, job.serialize_with_reference() or job.serialize_with_data())
                while not (
                    finished_keys := [key for key, future in running.items() if future.done()]
                ):
                    self._check()
                    time.sleep(_POLL_INTERVAL_SECONDS)
                for key in finished_keys:
                    if (outcome := _get_outcome(running.pop(key))) is None:
                        submit_job(key, jobs[key].serialize_with_data())
                    else:
                        remaining_count -= 1
                        yield key, outcome
        finally:
            with suppress(Exception):
                self._client.cancel(list(running.values()))

    def _get_max_in_flight(self) -> int:
        """Return a job count that keeps every worker busy without serializing all the data at
        once.
        """
        if self._client.status != "running":
            raise _create_connection_error()
        try:
            return max(_MIN_JOBS_IN_FLIGHT, 2 * sum(self._client.nthreads().values()))
        except OSError:
            raise _create_connection_error() from None


def _get_outcome(future: Any) -> JobOutcome | None:
    if future.cancelled():
        raise _create_connection_error()
    try:
        outcome: JobOutcome | None = future.result()
    except KilledWorker:
        message = "every worker that tried this fit died"
        return create_error(
            "cluster-failed", None, message, "Use fewer workers, or give them more memory."
        )
    except ImportError as failure:
        message = f"the cluster cannot run choicec: {failure}"
        hint = "Install choicec on the scheduler and on every worker."
        raise create_error("cluster-failed", None, message, hint) from None
    except Exception as failure:
        return wrap_exception(failure)
    return outcome


def _create_connection_error() -> SpecError:
    message = "the connection to the scheduler was lost"
    return create_error("cluster-failed", None, message, "Start it again, and repeat this run.")


@contextmanager
def connect_to_cluster(client: object) -> Iterator[DaskExecutor]:
    """Yield an executor for `client`, a Dask client or a scheduler address.

    A caller's client is left open.
    """
    if isinstance(client, Client):
        yield DaskExecutor(client)
        return
    if not isinstance(client, str) or not client.strip():
        message = f"`client` cannot be {client!r}"
        hint = 'Pass a `distributed.Client`, or an address such as "tcp://127.0.0.1:8786".'
        raise create_error("bad-option", None, message, hint)
    try:
        connected = Client(client, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as failure:
        message = f"cannot reach a Dask scheduler at {client}: {failure}"
        hint = "Give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786."
        raise create_error("cluster-failed", None, message, hint) from None
    with connected:
        yield DaskExecutor(connected)


@contextmanager
def start_local_cluster(worker_count: int) -> Iterator[DaskExecutor]:
    """Yield an executor with `worker_count` local processes.

    A scheduler runs any code that it receives, so this one requires a temporary TLS key.
    """
    security = Security.temporary()
    with ExitStack() as stack:
        with dask.config.set(_DISABLE_HTTP_ROUTES):
            scheduler = stack.enter_context(
                LocalCluster(
                    n_workers=0,
                    host=_LOOPBACK,
                    security=security,
                    dashboard_address=f"{_LOOPBACK}:0",
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=logging.CRITICAL,
                )
            )
        processes = _WorkerSupervisor(worker_count, scheduler.scheduler_address, security)
        stack.callback(processes.stop_workers)
        client = stack.enter_context(Client(scheduler, security=security, set_as_default=False))
        yield DaskExecutor(client, processes.check_workers)


class _WorkerSupervisor:
    """Starts and restarts worker processes.

    Dask's own launcher imports `__main__`, which reruns an unguarded script.
    """

    def __init__(self, worker_count: int, address: str, security: Any) -> None:
        self._startup_payload = pickle.dumps(sys.path) + pickle.dumps(
            (address, _LOOPBACK, security)
        )
        self._stopping, self._has_failed = threading.Event(), threading.Event()
        # Fetching a result that died with its worker blocks until another worker has redone it.
        self._supervisor_threads = [
            threading.Thread(target=self._supervise_worker, daemon=True)
            for _ in range(worker_count)
        ]
        for thread in self._supervisor_threads:
            thread.start()

    def check_workers(self) -> None:
        if self._has_failed.is_set():
            message = "a worker process could not start"
            raise create_error("cluster-failed", None, message, "Fit with `--workers 1`.")

    def stop_workers(self) -> None:
        self._stopping.set()
        for thread in self._supervisor_threads:
            thread.join()

    def _supervise_worker(self) -> None:
        """Restart a worker that is killed, but not one that exits with a Python exception."""
        with suppress(OSError):
            while not self._stopping.is_set() and self._run_worker_process() != 1:
                pass
        self._has_failed.set()

    def _run_worker_process(self) -> int:
        # In a session of its own, Ctrl-C reaches only this process, which then stops it.
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_SCRIPT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            assert process.stdin is not None
            process.stdin.write(self._startup_payload)
            while process.poll() is None and not self._stopping.wait(_POLL_INTERVAL_SECONDS):
                pass
            process.kill()
        return process.returncode
