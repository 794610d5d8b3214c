"""Dispatches jobs to this process, to local worker processes, or to a Dask cluster."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Self

from choicec.compiler.runtime.thread_pool import count_available_cores
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.execution.jobs import Job, JobOutcome
from choicec.execution.optional_dependencies import has_extra, require_extra

if TYPE_CHECKING:
    from choicec.execution.dask_executor import DaskExecutor

_MIN_SECONDS_SAVED = 15.0
"""The estimated saving that justifies local workers: a few times their startup cost."""
_MAX_COMPILE_SECONDS = 60.0


class JobRunner:
    """A context that connects to a cluster, or starts one, when a batch first needs it."""

    def __init__(self, worker_count: int | None = None, client: object = None) -> None:
        """`worker_count` is the number of local processes.

        `client` is a Dask client or a scheduler address.
        """
        if worker_count is not None and (type(worker_count) is not int or worker_count < 1):
            raise create_error(
                "bad-option", None, f"`workers` cannot be {worker_count}", "Give 1 or more."
            )
        if worker_count is not None and client is not None:
            message = "`workers` starts local processes, so it cannot go with a scheduler"
            raise create_error("bad-option", None, message, "Give one of the two.")
        if client is not None or (worker_count or 1) > 1:
            require_extra("dask", "fitting on workers")
        self._worker_count, self._client = worker_count, client
        self._cluster: DaskExecutor | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def run_jobs[K](
        self,
        jobs: Mapping[K, Job],
        progress: Callable[[K, float], None] = lambda key, done: None,
        is_single_fit: bool = False,
    ) -> Iterator[tuple[K, JobOutcome]]:
        """Yield each key of `jobs` with its outcome, as it finishes.

        `is_single_fit` means that they are not a batch.
        """
        if is_single_fit and self._client is None:
            for key, job in jobs.items():
                yield key, _run_single_job(job, partial(progress, key))
            return
        from threadpoolctl import threadpool_limits

        # The order of BLAS's sums depends on its threads, so every host uses the same count.
        blas_threads, pending_jobs = None if is_single_fit else 1, dict(jobs)
        job_timings: list[tuple[float, float]] = []
        with threadpool_limits(blas_threads, "blas"):
            while pending_jobs and not self._start_cluster_if_needed(
                len(pending_jobs), job_timings
            ):
                key = next(iter(pending_jobs))
                wall, cpu = time.perf_counter(), time.process_time()
                outcome = pending_jobs.pop(key).try_fit(partial(progress, key))
                if not isinstance(outcome, SpecError):
                    job_timings.append((time.perf_counter() - wall, time.process_time() - cpu))
                yield key, outcome
            if pending_jobs and self._cluster:
                yield from self._cluster.run_jobs(pending_jobs, blas_threads)

    def _start_cluster_if_needed(
        self, remaining_count: int, job_timings: list[tuple[float, float]]
    ) -> bool:
        if self._cluster is None and (
            self._client is not None or self._choose_worker_count(remaining_count, job_timings) > 1
        ):
            from choicec.execution import dask_executor

            self._cluster = self._exit_stack.enter_context(
                dask_executor.start_local_cluster(
                    self._choose_worker_count(remaining_count, job_timings)
                )
                if self._client is None
                else dask_executor.connect_to_cluster(self._client)
            )
        return self._cluster is not None

    def _choose_worker_count(
        self, remaining_count: int, job_timings: list[tuple[float, float]]
    ) -> int:
        """Return the number of local processes to start.

        The first job runs in this process, to fill the kernel cache.
        """
        if self._worker_count is not None:
            return min(self._worker_count, remaining_count) if job_timings else 1
        core_count = count_available_cores()
        is_faster = (
            estimate_seconds_saved(job_timings, remaining_count, core_count) > _MIN_SECONDS_SAVED
        )
        can_start = is_faster and has_extra("dask")
        return min(core_count, remaining_count) if can_start else 1


def estimate_seconds_saved(
    job_timings: list[tuple[float, float]], remaining_count: int, core_count: int
) -> float:
    """Estimate the time saved by running `remaining_count` jobs on `core_count` workers, from
    the wall and CPU seconds in `job_timings`.
    """
    typical = job_timings[1:] or [first for first in job_timings if first[0] > _MAX_COMPILE_SECONDS]
    if not typical:
        return 0.0
    wall, cpu = sorted(typical)[(len(typical) - 1) // 2]
    return wall * remaining_count - max(
        cpu * remaining_count / core_count, wall * math.ceil(remaining_count / core_count)
    )


def _run_single_job(job: Job, progress: Callable[[float], None]) -> JobOutcome:
    try:
        return job.run_fit(progress)
    except SpecError as failure:
        return failure
