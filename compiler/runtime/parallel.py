"""Runs kernel calls on a thread pool. The kernels release the GIL."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from choicec.compiler.runtime.thread_pool import count_available_cores, share_cores

_MIN_PARALLEL_TASK_SECONDS = 3e-4


def run_parallel_tasks[T](
    task: Callable[[T], object], items: Sequence[T], thread_safe: bool = True
) -> None:
    """Call `task` on each of `items`.

    They run serially unless `thread_safe` is set and the first call is slow enough to repay the
    thread overhead.
    """
    start_time = time.perf_counter()
    for item in items[:1]:
        task(item)
    if (
        not thread_safe
        or len(items) < 3
        or time.perf_counter() - start_time < _MIN_PARALLEL_TASK_SECONDS
    ):
        for item in items[1:]:
            task(item)
        return
    pool = ThreadPoolExecutor(count_available_cores())
    try:
        with share_cores(min(count_available_cores(), len(items) - 1)):
            list(pool.map(np.errstate(all="ignore")(task), items[1:]))
    finally:
        pool.shutdown(cancel_futures=True)
