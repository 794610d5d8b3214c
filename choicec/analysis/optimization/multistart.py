"""Global maximisation in a box: a local search, restarted in each other basin that a scan finds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.dsl.diagnostics import SpecError

ScoreFunction = Callable[[Floats], float]

_MAX_ROUNDS = 4
_MAX_RESTARTS = 4
_AXIS_SCAN_BUDGET = 48
_MIN_AXIS_POINTS = 4
_MAX_SCANNED_AXES = 24
_DIAGONAL_POINTS = 9
_MAX_CORNER_DIMENSION = 3
_SCATTER_POINTS = 8
_TOLERANCE = 1e-7


def maximize_with_restarts(
    maximize_locally: Callable[[Floats], Floats],
    score: ScoreFunction,
    rough_score: ScoreFunction,
    rough_gradient: Callable[[Floats], Floats],
    bounds: tuple[Floats, Floats],
) -> Floats:
    """Return the local maximum within `bounds` that has the highest `score`.

    `rough_score` and `rough_gradient` are cheap approximations that choose the starting points.
    If the scans show one basin, `maximize_locally` runs once and `score` never does. A scan or
    restart that raises SpecError is skipped, since the model may be undefined in part of the box.
    """
    rough_score = partial(_score_if_defined, rough_score)
    best = maximize_locally((bounds[0] + bounds[1]) / 2)
    best_score: float | None = None
    fixed_points = _scan_box(rough_score, rough_gradient, bounds)
    tried: set[bytes] = set()
    for _ in range(_MAX_ROUNDS):
        previous, current_score = best, rough_score(best)
        candidates = [*_scan_axes(rough_score, best, current_score, bounds)]
        untried = [pair for pair in fixed_points if pair[1].tobytes() not in tried]
        for value, point in sorted(untried, key=lambda pair: -pair[0])[:_MAX_RESTARTS]:
            # A midpoint below both ends separates two basins.
            if _is_significantly_greater(
                value, min(current_score, rough_score((point + best) / 2))
            ):
                candidates.append((value, point))
        candidates = [pair for pair in candidates if pair[1].tobytes() not in tried]
        for _, start in sorted(candidates, key=lambda pair: -pair[0])[:_MAX_RESTARTS]:
            tried.add(start.tobytes())
            best_score = score(best) if best_score is None else best_score
            with suppress(SpecError):
                point = maximize_locally(start)
                if _is_significantly_greater(value := score(point), best_score):
                    best, best_score = point, value
        if best is previous:
            break
    return best


def _score_if_defined(score: ScoreFunction, point: Floats) -> float:
    try:
        return score(point)
    except SpecError:
        return -np.inf


def _is_significantly_greater(value: float, reference: float) -> bool:
    return value - reference > _TOLERANCE * max(abs(value), 1.0)


def _scan_axes(
    score: ScoreFunction, centre: Floats, centre_score: float, bounds: tuple[Floats, Floats]
) -> Iterator[tuple[float, Floats]]:
    """Yield the other local maxima, with their scores, of a grid on each axis through `centre`."""
    if len(centre) > _MAX_SCANNED_AXES:
        return
    point_count = max(_MIN_AXIS_POINTS, _AXIS_SCAN_BUDGET // len(centre) ** 2)
    for axis, (lower, upper) in enumerate(zip(*bounds, strict=True)):
        grid = np.unique([*np.linspace(lower, upper, point_count), centre[axis]])
        points = np.tile(centre, (len(grid), 1))
        points[:, axis] = grid
        is_centre = grid == centre[axis]
        scores = [centre_score if c else score(x) for c, x in zip(is_centre, points, strict=True)]
        padded = [-np.inf, *scores, -np.inf]
        for index in np.flatnonzero(~is_centre):
            if (
                _is_significantly_greater(scores[index], padded[index])
                and scores[index] >= padded[index + 2]
            ):
                yield scores[index], points[index]


def _scan_box(
    score: ScoreFunction, gradient: Callable[[Floats], Floats], bounds: tuple[Floats, Floats]
) -> list[tuple[float, Floats]]:
    """Return scored points that differ in several coordinates at once, which no axis reaches."""
    lower, upper = bounds
    dimension = len(lower)
    if dimension == 1:
        return []
    steps = np.linspace(0, 1, _DIAGONAL_POINTS)
    fractions = [np.full(dimension, step) for step in steps]
    if dimension <= _MAX_CORNER_DIMENSION:
        fractions += map(np.array, product((0.0, 1.0), repeat=dimension))
    if dimension > _MAX_SCANNED_AXES:
        # Integrating each partial derivative along the diagonal scans all axes at once. It is
        # exact for multipliers that do not interact, such as those of different stores.
        with suppress(SpecError):
            slopes = np.array([gradient(lower + step * (upper - lower)) for step in steps])
            profiles = np.cumsum([np.zeros(dimension), *(slopes[1:] + slopes[:-1])], axis=0)
            fractions.append(steps[profiles.argmax(axis=0)])
    else:
        fractions += list(np.random.default_rng(0).random((_SCATTER_POINTS, dimension)))
    points = lower + np.unique(fractions, axis=0) * (upper - lower)
    return [(score(point), point) for point in points]
