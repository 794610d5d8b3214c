"""Solves many small fixed-point problems at once, by Anderson acceleration."""

from collections.abc import Callable

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.prediction.grouping import Grouping

type StepFunction = Callable[[Floats], Floats]

TOLERANCE = 1e-11
_RIDGE = 1e-10
_MAX_STALLED_ITERATIONS = 25
"""A system whose squared step has not halved in this many waits for the plain iteration."""
_ATTEMPTS = ((40, 5), (300, 12), (1000, 0))
"""The iterations and history length of each attempt. With no history, the iteration is plain."""


@np.errstate(all="ignore")
def solve_fixed_point(
    build_step: Callable[[Ints], StepFunction],
    start: Floats,
    systems: Grouping,
    max_step: float,
    limit: float,
) -> Floats:
    """Return `x` by [variable, draw] at which the step is zero, and NaN in unsolved `systems`.

    `build_step` gives the step function of some draws. A system fails once `abs(x)` passes `limit`.
    """
    result, pending = np.full(start.shape, np.nan), np.arange(start.shape[1])
    for iteration_count, depth in _ATTEMPTS:
        pending_values = result[:, pending]
        x = np.where(np.isnan(pending_values), start[:, pending], pending_values)
        result[:, pending] = _iterate(
            build_step(pending), x, systems, iteration_count, depth, max_step, limit
        )
        if not len(pending := pending[np.isnan(result[:, pending]).any(axis=0)]):
            break
    return result


def _iterate(
    compute_step: StepFunction,
    x: Floats,
    systems: Grouping,
    iteration_count: int,
    depth: int,
    max_step: float,
    limit: float,
) -> Floats:
    shape = len(systems.first), x.shape[1]
    step_changes, target_changes = np.zeros((2, depth, *x.shape))
    gram, last_norms = np.zeros((*shape, depth, depth)), np.full(shape, np.inf)
    last_step = last_target = x
    best_norms, stalled_counts = np.full(shape, np.inf), np.zeros(shape)
    for iteration in range(iteration_count):
        step = compute_step(x)
        norms = systems.sum(np.where(np.abs(x) > limit, np.nan, step**2))
        is_solved, is_active = norms <= TOLERANCE**2, (norms > TOLERANCE**2) & (norms < np.inf)
        has_improved = norms < best_norms / 2
        best_norms = np.where(has_improved, norms, best_norms)
        stalled_counts = np.where(has_improved, 0, stalled_counts + 1)
        is_active &= (stalled_counts < _MAX_STALLED_ITERATIONS) | (depth == 0)
        if not is_active.any() or iteration == iteration_count - 1:
            break
        step = np.where(is_active[systems.codes], step, 0.0)
        move, target = step, np.nan_to_num(x) + step
        if depth and iteration:
            slot = iteration % depth
            step_changes[slot], target_changes[slot] = step - last_step, target - last_target
            gram[:, :, slot] = gram[:, :, :, slot] = _sum_products(
                step_changes, step_changes[slot], systems
            )
            if (is_worse := is_active & (norms > 4 * last_norms)).any():  # Its history misleads.
                rows = is_worse[systems.codes]
                gram[is_worse] = step_changes[:, rows] = target_changes[:, rows] = 0.0
            weights = np.zeros((*shape, depth))
            matrices, right = gram[is_active], _sum_products(step_changes, step, systems)[is_active]
            ridge = (_RIDGE * matrices + 1e-150) * np.eye(depth)
            weights[is_active] = np.linalg.solve(matrices + ridge, right[..., None])[..., 0]
            move = step - np.einsum("kvd,vdk->vd", target_changes, weights[systems.codes])
        x = x + np.clip(move, -max_step, max_step)
        last_step, last_target, last_norms = step, target, norms
    return np.where(is_solved[systems.codes], x, np.nan)


def _sum_products(history: Floats, vector: Floats, systems: Grouping) -> Floats:
    return np.stack([systems.sum(row * vector) for row in history], axis=-1)
