"""Evaluates one large likelihood on several cores by partitioning its cases among worker threads.

The partitions depend only on the data and are summed in order, so the result is bit-identical for
any number of free workers. Workers block in compiled code on CPython's locks. Without TBB or
OpenMP, Numba's own pool aborts when two chains call it concurrently.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numba
import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.compiler.runtime.jit import (
    KERNEL_CALL,
    Kernel,
    KernelList,
    build_kernel_list,
    call_kernel,
    call_lock,
    jit_in_place,
    jit_internal,
)
from choicec.compiler.runtime.kernel_arguments import (
    IntMatrix,
    IntVector,
    pack_arguments,
    unpack_arguments,
)
from choicec.compiler.runtime.memory import (
    allocate_empty,
    view_array,
)

_MAX_PARTITIONS = 16
_MIN_PARTITION_WORK = 40_000
"""In evaluations of `exp`: about 0.15 ms, which is a few times a worker's wake-up latency."""
_SPIN_COUNT = 4000
_MIN_SUBSAMPLED_WORK = 130_000
_SUBSAMPLE_SLICES = 64
_SUBSAMPLE_RATIO = 32

ACQUIRE, RELEASE, WORKER_COUNT, MAX_WORKERS_PER_CALL = range(4)
"""Indexes into the pool state: two C functions, the worker count, and the limit per call."""
IDLE_LOCK, TASK_LOCK, DONE_LOCK, X, OUT, WIDTH, PARTITIONS, FIRST, STOP = range(9)
"""Indexes into a worker slot: three locks, then the task arguments."""
_STATE_SIZE, _SLOT_SIZE = MAX_WORKERS_PER_CALL + 1, STOP + 1


class PartitionedArguments(NamedTuple):
    partitions: KernelList
    partition_table: IntVector
    """The packed `partitions`, whose address is passed to the workers."""
    pool_state: IntVector
    worker_slots: IntMatrix
    scale: float
    """The factor on the sum of the partitions."""


def count_available_cores() -> int:
    """Return the number of cores in this process's affinity mask, or `NUMBA_NUM_THREADS` if it
    is set.
    """
    return int(numba.config.NUMBA_NUM_THREADS)


@jit_in_place
def _acquire_lock(pool_state: Ints, lock: int) -> None:
    for _ in range(_SPIN_COUNT):
        if call_lock(pool_state[ACQUIRE], lock, 0):
            return
    call_lock(pool_state[ACQUIRE], lock, 1)


@jit_in_place
def _evaluate_partitions(x: int, out: int, width: int, parts: int, first: int, stop: int) -> None:
    """Write the value of each partition from `first` to `stop` to its row of `out`, followed by
    its gradient if `width` exceeds 1.
    """
    addresses, tables = unpack_arguments(parts, KernelList)
    results = view_array(out, (stop, width), np.float64)
    for part in range(first, stop):
        gradient = out + 8 * (part * width + 1) if width > 1 else 0
        results[part, 0] = call_kernel(addresses[part], x, gradient, tables[part])


def run_worker(pool_address: int, slot_address: int, _: int) -> float:
    pool_state = view_array(pool_address, (_STATE_SIZE,), np.int64)
    worker_slot = view_array(slot_address, (_SLOT_SIZE,), np.int64)
    while pool_state[ACQUIRE]:  # Always true, but Numba needs a reachable return.
        _acquire_lock(pool_state, worker_slot[TASK_LOCK])
        _evaluate_partitions(
            worker_slot[X],
            worker_slot[OUT],
            worker_slot[WIDTH],
            worker_slot[PARTITIONS],
            worker_slot[FIRST],
            worker_slot[STOP],
        )
        call_lock(pool_state[RELEASE], worker_slot[DONE_LOCK], 0)
    return 0.0


@jit_internal
def evaluate_partitioned_kernel(
    inputs: Floats, gradient: Floats, arguments: PartitionedArguments
) -> float:
    pool_state, worker_slots = arguments.pool_state, arguments.worker_slots
    partition_count = len(arguments.partitions.addresses)
    x: Any = np.int64(inputs.ctypes.data)
    parts: Any = np.int64(arguments.partition_table.ctypes.data)
    results = allocate_empty((partition_count, 1 + len(gradient)))
    worker_indexes, worker_count = np.empty(partition_count, np.int64), 0
    out: Any = np.int64(results.ctypes.data)
    width = results.shape[1]
    for worker_slot in range(pool_state[WORKER_COUNT]):
        if worker_count < min(pool_state[MAX_WORKERS_PER_CALL], partition_count - 1) and call_lock(
            pool_state[ACQUIRE], worker_slots[worker_slot, IDLE_LOCK], 0
        ):
            worker_indexes[worker_count] = worker_slot
            worker_count += 1
    for worker_index in range(worker_count):
        task = worker_slots[worker_indexes[worker_index]]
        task[X], task[OUT], task[WIDTH], task[PARTITIONS] = x, out, width, parts
        task[FIRST], task[STOP] = (
            worker_index * partition_count // (worker_count + 1),
            (worker_index + 1) * partition_count // (worker_count + 1),
        )
        call_lock(pool_state[RELEASE], task[TASK_LOCK], 0)
    _evaluate_partitions(
        x, out, width, parts, worker_count * partition_count // (worker_count + 1), partition_count
    )
    for worker_index in range(worker_count):
        _acquire_lock(pool_state, worker_slots[worker_indexes[worker_index], DONE_LOCK])
        call_lock(pool_state[RELEASE], worker_slots[worker_indexes[worker_index], IDLE_LOCK], 0)
    for part in range(1, partition_count):
        for cell in range(width):
            results[0, cell] += results[part, cell]
    for cell in range(len(gradient)):
        gradient[cell] = arguments.scale * results[0, 1 + cell]
    return float(arguments.scale * results[0, 0])


class _ThreadPool:
    """The process's worker threads.

    They start when a kernel is first partitioned, and block when idle.
    """

    def __init__(self) -> None:
        self.state = np.zeros(_STATE_SIZE, np.int64)
        self.worker_slots = np.zeros((_MAX_PARTITIONS - 1, _SLOT_SIZE), np.int64)
        for field, name in ((ACQUIRE, "PyThread_acquire_lock"), (RELEASE, "PyThread_release_lock")):
            self.state[field] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.callers: dict[object, int] = {}
        self._start_lock = threading.Lock()

    def update_worker_limit(self) -> None:
        self.state[MAX_WORKERS_PER_CALL] = (
            count_available_cores() // max(sum(self.callers.copy().values()), 1) - 1
        )

    def start_workers(self) -> None:
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        with self._start_lock:
            for worker_slot in self.worker_slots[
                self.state[WORKER_COUNT] : count_available_cores() - 1
            ]:
                worker_slot[[IDLE_LOCK, TASK_LOCK, DONE_LOCK]] = allocate(), allocate(), allocate()
                for lock in worker_slot[[TASK_LOCK, DONE_LOCK]].tolist():
                    acquire(int(self.state[ACQUIRE]))(lock, 1)
                worker_function = KERNEL_CALL(compile_c_function(run_worker).address)
                addresses = self.state.ctypes.data, worker_slot.ctypes.data, 0
                threading.Thread(
                    target=worker_function, args=addresses, name="choicec", daemon=True
                ).start()
                self.state[WORKER_COUNT] += 1
        self.update_worker_limit()

    def reset_after_fork(self) -> None:
        """A forked process has none of its parent's threads."""
        self.state[WORKER_COUNT], self._start_lock = 0, threading.Lock()


_POOL = _ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset_after_fork)


@contextmanager
def share_cores(caller_count: int) -> Iterator[Callable[[int], None]]:
    """Divide the cores among `caller_count` threads or processes that call kernels concurrently.

    Yields a function that updates the count.
    """
    key = object()

    def set_caller_count(count: int) -> None:
        _POOL.callers[key] = count
        _POOL.update_worker_limit()

    set_caller_count(caller_count)
    try:
        yield set_caller_count
    finally:
        del _POOL.callers[key]
        _POOL.update_worker_limit()


def build_partitioned_kernel(
    build_kernel: Callable[[slice], Kernel], unit_count: int, work: int, size: int
) -> Kernel:
    """Return a kernel that sums `build_kernel` over slices of `unit_count` units, such as blocks of
    cases.

    `size` is the length of `x`.
    """
    partition_count = min(_MAX_PARTITIONS, unit_count, work // max(_MIN_PARTITION_WORK, 8 * size))
    if partition_count < 2:
        return build_kernel(slice(0, unit_count))
    _POOL.start_workers()
    partition_count = (
        partition_count if partition_count == unit_count else 1 << partition_count.bit_length() - 1
    )
    partitions = [
        build_kernel(slice(*bounds))
        for bounds in pairwise(np.arange(partition_count + 1) * unit_count // partition_count)
    ]
    kernel = _sum_kernels(partitions, size)
    min_work = max(_MIN_SUBSAMPLED_WORK, _SUBSAMPLE_SLICES * _SUBSAMPLE_RATIO * size)
    if work >= min_work and unit_count >= 8 * _SUBSAMPLE_SLICES:
        kernel.build_subsample = partial(_build_subsample, build_kernel, unit_count, size)
    return kernel


def _build_subsample(build_kernel: Callable[[slice], Kernel], unit_count: int, size: int) -> Kernel:
    """Return the sum over evenly spaced slices of the units, scaled up to all of them."""
    length = max(1, unit_count // (_SUBSAMPLE_SLICES * _SUBSAMPLE_RATIO))
    starts = np.linspace(0, unit_count - length, _SUBSAMPLE_SLICES).astype(int)
    slices = [build_kernel(slice(start, start + length)) for start in starts]
    return _sum_kernels(slices, size, unit_count / (length * _SUBSAMPLE_SLICES))


def _sum_kernels(kernels: list[Kernel], size: int, scale: float = 1.0) -> Kernel:
    kernel_list = build_kernel_list(kernels)
    arguments = PartitionedArguments(
        kernel_list, pack_arguments(kernel_list), _POOL.state, _POOL.worker_slots, scale
    )
    return Kernel(evaluate_partitioned_kernel, size, arguments, kernels)
