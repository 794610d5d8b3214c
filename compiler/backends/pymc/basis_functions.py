"""`poly`, `spline` and `fourier` as PyTensor graphs, from the constants that binding learned."""

from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from choicec.compiler.arrays import Tensor
from choicec.dsl.ir.expressions import Call, get_literal_number
from choicec.dsl.registry.functions import bind_arguments

_SPLINE_DEGREE = 3


def _build_poly(_: Call, x: Tensor, learned: tuple[list[float], list[float]]) -> list[Tensor]:
    shifts, norms = map(np.array, learned)
    columns = [pt.ones_like(x)]
    for step, shift in enumerate(shifts):
        previous = norms[step] / norms[step - 1] * columns[step - 1] if step else 0.0
        columns.append((x - shift) * columns[step] - previous)
    return [column / np.sqrt(norm) for column, norm in zip(columns, norms, strict=True)][1:]


def _build_spline(_: Call, x: Tensor, quantiles: list[float]) -> list[Tensor]:
    """Each basis function is a polynomial between knots, and linear beyond the outer ones."""
    from scipy.interpolate import BSpline

    lower, upper = quantiles[0], quantiles[-1]
    interior = [knot for knot in quantiles if lower < knot < upper]
    knots = np.pad([lower, *interior, upper], _SPLINE_DEGREE, mode="edge")
    basis = BSpline(knots, np.eye(len(interior) + _SPLINE_DEGREE + 1), _SPLINE_DEGREE)
    origins = np.array([lower, lower, *interior, upper])
    # By [interval, basis function, power].
    taylor = np.stack([basis(origins, n) / factorial(n) for n in range(_SPLINE_DEGREE + 1)], axis=2)
    taylor[[0, -1], :, 2:] = 0
    interval = (x[:, None] >= origins[1:]).sum(axis=1)
    distance, coefficients = x - pt.constant(origins)[interval], pt.constant(taylor)[interval]
    columns = coefficients[:, :, -1]
    for power in reversed(range(_SPLINE_DEGREE)):
        columns = columns * distance[:, None] + coefficients[:, :, power]
    return [columns[:, index] for index in range(1, taylor.shape[1])]


def _build_fourier(call: Call, x: Tensor, _: None) -> list[Tensor]:
    period, order = (
        get_literal_number(bind_arguments(call)[name]) or 1 for name in ("period", "order")
    )
    angle = x * np.float64(2 * np.pi / period)
    return [wave((k + 1) * angle) for k in range(int(order)) for wave in (pt.sin, pt.cos)]


BASES: dict[str, Callable[[Call, Tensor, Any], list[Tensor]]] = {
    "poly": _build_poly,
    "spline": _build_spline,
    "fourier": _build_fourier,
}
