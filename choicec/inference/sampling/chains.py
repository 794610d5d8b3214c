"""Advances Markov chains on threads. Each has its own generator, so the number of cores does not
change the draws.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.thread_pool import count_available_cores, share_cores

ProgressCallback = Callable[[float], None]
"""Called periodically with the fraction of the draws that is complete."""

_SEGMENT_ITERATIONS = 100
"""The iterations between progress reports, which are also when an interrupt takes effect."""


class Chain(Protocol):
    def sample_draws(self, draws: Floats, thinning: int) -> None:
        """Fill each row of `draws` with the state after `thinning` further iterations."""


def sample_chains(
    chains: Sequence[Chain],
    draw_count: int,
    state_size: int,
    thinning: int,
    progress: ProgressCallback = lambda _: None,
) -> Floats:
    """Return `draw_count` further states of each of `chains`, as [chain, draw, `state_size`]."""
    draws = np.empty((len(chains), draw_count, state_size))
    segment_length = max(1, _SEGMENT_ITERATIONS // thinning)
    thread_count = min(len(chains), count_available_cores())

    @np.errstate(all="ignore")
    def sample_segment(chain: Chain, segment: Floats) -> None:
        chain.sample_draws(segment, thinning)

    with ThreadPoolExecutor(thread_count) as pool, share_cores(thread_count):
        for start in range(0, draw_count, segment_length):
            list(pool.map(sample_segment, chains, draws[:, start : start + segment_length]))
            progress(min(1.0, (start + segment_length) / draw_count))
    return draws


def warm_up_chains(
    chains: Sequence[Chain], iteration_count: int, state_size: int, progress: ProgressCallback
) -> None:
    """Advance each of `chains` by `iteration_count` iterations, and discard the states.

    `progress` is called with 0 before each segment, since warm-up completes no draw.
    """
    for start in range(0, iteration_count, _SEGMENT_ITERATIONS):
        progress(0.0)
        sample_chains(chains, 1, state_size, min(_SEGMENT_ITERATIONS, iteration_count - start))
