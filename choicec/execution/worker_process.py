"""A local Dask worker that exits when its parent process does."""

import asyncio
import logging
import os
import pickle
import sys
import threading
from typing import Any

import dask
from distributed import Worker


def serve() -> None:
    """Run a worker.

    Its address and TLS key arrive on standard input, which other users cannot read.
    """
    address, host, security = pickle.load(sys.stdin.buffer)
    watch_parent_pipe()
    logging.disable(logging.ERROR)
    with dask.config.set({"distributed.worker.http.routes": []}):
        asyncio.run(_run_worker(address, host, security))


async def _run_worker(address: str, host: str, security: Any) -> None:
    async with Worker(
        address,
        host=host,
        protocol="tls",
        security=security,
        nthreads=1,
        memory_limit=0,
        dashboard=False,
        dashboard_address=f"{host}:0",
    ) as worker:
        await worker.finished()


def watch_parent_pipe() -> None:
    """Exit when the parent closes standard input, which is first moved to another descriptor.

    On Windows, loading NumPy's or SciPy's DLLs queries standard input, and that hangs while a
    thread is blocked reading it.
    """
    pipe_descriptor = os.dup(sys.stdin.fileno())
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())
    threading.Thread(target=_exit_at_eof, args=[pipe_descriptor], daemon=True).start()


def _exit_at_eof(descriptor: int) -> None:
    os.read(descriptor, 1)
    os._exit(0)
