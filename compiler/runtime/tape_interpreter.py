"""Interprets a tape of vector instructions forwards and backwards, to compute any model's log
density and gradient.

A model is data to this code, so a new spec needs no compilation. Sums and products have their own
backward rules. Every other function records its partial derivatives in the forward pass.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime import special_functions
from choicec.compiler.runtime.compilation import register_shared_function
from choicec.compiler.runtime.jit import (
    call_kernel,
    jit_in_place,
)
from choicec.compiler.runtime.kernel_arguments import (
    Float32Matrix,
    FloatMatrix,
    FloatVector,
    IntMatrix,
    UInt32Matrix,
    UInt32Vector,
    unpack_arguments,
)
from choicec.compiler.runtime.memory import (
    allocate_empty,
    allocate_zeros,
    fill_zeros,
    view_array,
)

BINARY = ("+", "-", "*", "/", "^", "min", "max")
UNARY = ("exp", "log", "log1p", "sqrt", "abs", "sin", "logistic", "softplus", "gammaln", "log_ndtr")
FUNCTIONS = BINARY + UNARY
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MIN, MAX = range(len(BINARY))
EXP, LOG, LOG1P, SQRT, ABS, SIN, LOGISTIC, SOFTPLUS, GAMMALN, LOG_NDTR = range(
    MAX + 1, len(FUNCTIONS)
)
COPY, SHIFT, SCALE, BROADCAST, SUM, LINEAR, KERNEL = range(len(FUNCTIONS), len(FUNCTIONS) + 7)

CODE, OUT, SIZE, FIRST, SECOND, THIRD = range(6)
"""An instruction's fields. A negative operand `a` is the constant at `~a`. `LINEAR` uses the terms
from `SECOND` to `THIRD`; `KERNEL` has its address and its table there. `SHIFT` and `SCALE` add and
multiply by the one number at `SECOND`."""
SHARPNESS, OFFSET, HEIGHT, STEEPNESS = range(4)
"""The fields of a warp: see `_unwhiten_point`."""

_NOT_FINITE = 3
"""The status by which nutpie recognises a recoverable error."""
SAMPLER_CALL = types.int64(types.uint64, types.int64, types.int64, types.int64, types.int64)
EXPAND_CALL = types.int64(types.uint64, types.uint64, types.int64, types.int64, types.int64)


class Tape(NamedTuple):
    instructions: IntMatrix
    constants: FloatVector
    terms: UInt32Matrix
    """The (output, input) offsets of each term of the `LINEAR` instructions."""
    weights: FloatVector


class PackedWhitening(NamedTuple):
    """The map from the sampler's z to the tape's input: see `recorder.Whitening`."""

    order: UInt32Vector
    origin: FloatVector
    dense: Float32Matrix
    warps: FloatMatrix
    terms: UInt32Matrix
    weights: FloatVector


class ProgramArguments(NamedTuple):
    tape: Tape
    whitening: PackedWhitening


@jit_in_place
def _apply_binary(
    code: int, a: Floats, b: Floats, out: Floats, partial_a: Floats, partial_b: Floats
) -> None:
    size = len(out)
    if code in (ADD, SUBTRACT):
        sign = 1.0 if code == ADD else -1.0
        for i in range(size):
            out[i] = a[i] + sign * b[i]
    elif code == MULTIPLY:
        for i in range(size):
            out[i] = a[i] * b[i]
    elif code == DIVIDE:
        for i in range(size):
            inverse = 1 / b[i]
            out[i], partial_a[i], partial_b[i] = a[i] * inverse, inverse, -a[i] * inverse * inverse
    elif code == POWER:
        for i in range(size):
            out[i], partial_a[i] = a[i] ** b[i], b[i] * a[i] ** (b[i] - 1)
            partial_b[i] = out[i] * math.log(a[i]) if a[i] > 0 else 0.0
    else:
        for i in range(size):
            first = (a[i] < b[i]) == (code == MIN)
            out[i], partial_a[i], partial_b[i] = a[i] if first else b[i], first, not first


@jit_in_place
def _apply_unary(code: int, a: Floats, out: Floats, partial_a: Floats) -> None:
    size = len(out)
    if code == EXP:
        for i in range(size):
            out[i] = partial_a[i] = special_functions.exp(a[i])
    elif code == LOG:
        for i in range(size):
            out[i], partial_a[i] = special_functions.log(a[i]), 1 / a[i]
    elif code == SQRT:
        for i in range(size):
            root = math.sqrt(a[i])
            out[i], partial_a[i] = root, 0.5 / root
    elif code == LOGISTIC:
        for i in range(size):
            value = 1 / (1 + special_functions.exp(-a[i]))
            out[i], partial_a[i] = value, value * (1 - value)
    else:
        for i in range(size):
            out[i], partial_a[i] = _apply_scalar_unary(code, a[i])


@jit_in_place
def _apply_scalar_unary(code: int, a: float) -> tuple[float, float]:
    if code == LOG1P:
        return math.log1p(a), 1 / (1 + a)
    if code == ABS:
        return abs(a), math.copysign(1.0, a)
    if code == SIN:
        return math.sin(a), math.cos(a)
    if code == SOFTPLUS:
        return special_functions.softplus(a)
    if code == GAMMALN:
        return special_functions.log_gamma(a)
    log_density = -0.5 * a * a - special_functions.HALF_LOG_TAU
    value = (
        math.log(0.5 * math.erfc(-a / math.sqrt(2)))
        if a > -37
        else log_density - math.log(-a - 1 / a)
    )
    return value, math.exp(log_density - value)


@jit_in_place
def run_forward(tape: Tape, work: Floats, needs_gradient: bool) -> None:
    """Fill the values in `work`. Kernels compute their gradients only with `needs_gradient`."""
    program, constants, terms, weights = tape
    values, first_partials, second_partials = work[0], work[1], work[2]
    for step in range(len(program)):
        code, start, size, first, second, third = program[step]
        stop = start + size
        out, a = values[start:stop], values[first:] if first >= 0 else constants[~first:]
        if code <= MAX:
            b = values[second:] if second >= 0 else constants[~second:]
            _apply_binary(code, a, b, out, first_partials[start:stop], second_partials[start:stop])
        elif code < COPY:
            _apply_unary(code, a, out, first_partials[start:stop])
        elif code <= SCALE:
            number = values[second] if second >= 0 else constants[~second]
            factor, shift = number if code == SCALE else 1.0, number if code == SHIFT else 0.0
            for i in range(size):
                out[i] = a[i] * factor + shift
        elif code == BROADCAST:
            for i in range(size):
                out[i] = values[first]
        elif code == SUM:
            total = 0.0
            for i in range(second):
                total += a[i]
            out[0] = total
        elif code == LINEAR:
            fill_zeros(out)
            for term in range(second, third):
                out[terms[term, 0]] += weights[term] * a[terms[term, 1]]
        else:
            # A kernel's input is a copy made for it, so its `first_partials` are unused.
            gradient = np.int64(first_partials.ctypes.data) + 8 * first if needs_gradient else 0
            out[0] = call_kernel(second, a.ctypes.data, gradient, third)


@jit_in_place
def _add_product(target_adjoint: Floats, adjoint: Floats, partial: Floats) -> None:
    for i in range(len(adjoint)):
        target_adjoint[i] += adjoint[i] * partial[i]


@jit_in_place
def _add_multiple(target_adjoint: Floats, adjoint: Floats, factor: float) -> None:
    for i in range(len(adjoint)):
        target_adjoint[i] += adjoint[i] * factor


@jit_in_place
def run_backward(tape: Tape, work: Floats) -> None:
    program, constants, terms, weights = tape
    values, first_partials, second_partials, adjoints = work[0], work[1], work[2], work[3]
    for step in range(len(program) - 1, -1, -1):
        code, start, size, first, second, third = program[step]
        output_adjoint = adjoints[start : start + (1 if code == KERNEL else size)]
        a = values[first:] if first >= 0 else constants[~first:]
        if second >= 0 and code <= SUBTRACT:
            _add_multiple(adjoints[second:], output_adjoint, 1.0 if code == ADD else -1.0)
        elif second >= 0 and code <= MAX:
            _add_product(
                adjoints[second:],
                output_adjoint,
                a if code == MULTIPLY else second_partials[start:],
            )
        elif second >= 0 and SHIFT <= code <= SCALE:
            total = 0.0
            for i in range(size):
                total += output_adjoint[i] * (a[i] if code == SCALE else 1.0)
            adjoints[second] += total
        if first < 0:
            continue
        target_adjoint = adjoints[first:]
        if code <= SUBTRACT or COPY <= code <= SHIFT:
            _add_multiple(target_adjoint, output_adjoint, 1.0)
        elif code == MULTIPLY:
            _add_product(
                target_adjoint,
                output_adjoint,
                values[second:] if second >= 0 else constants[~second:],
            )
        elif code < COPY:
            _add_product(target_adjoint, output_adjoint, first_partials[start:])
        elif code == SCALE:
            _add_multiple(
                target_adjoint,
                output_adjoint,
                values[second] if second >= 0 else constants[~second],
            )
        elif code == BROADCAST:
            total = 0.0
            for i in range(size):
                total += output_adjoint[i]
            target_adjoint[0] += total
        elif code == SUM:
            for i in range(second):
                target_adjoint[i] += adjoints[start]
        elif code == LINEAR:
            for term in range(second, third):
                target_adjoint[terms[term, 1]] += weights[term] * output_adjoint[terms[term, 0]]
        else:
            for i in range(start - first):
                target_adjoint[i] += output_adjoint[0] * first_partials[first + i]


@jit_in_place
def _count_single_columns(warps: Floats) -> int:
    """Return the number of dense columns before those that are applied four in one pass."""
    count = len(warps)
    while count and not warps[count - 1, SHARPNESS]:
        count -= 1
    return count + (len(warps) - count) % 4


@jit_in_place
def _unwhiten_point(
    z: Floats, whitening: PackedWhitening, x: Floats, warp_derivatives: Floats
) -> None:
    """Set `x` to origin + T `z`.

    T has a dense lower-triangular column for each leading coordinate, and sparse terms.

    A warped coordinate u enters the model through softplus(SHARPNESS u + OFFSET), which saturates
    at a bound. Later coordinates depend on that value, rescaled to match u at the origin, and not
    on u, so that they saturate with it. The map stays triangular with the same diagonal, so its
    Jacobian determinant is constant. `warp_derivatives` receives each such factor's derivative in
    u.
    """
    dense, warps = whitening.dense, whitening.warps
    for i in range(len(x)):
        x[i] = whitening.origin[i]
    single_count = _count_single_columns(warps)
    for column in range(single_count):
        entries, rest, factor = dense[column, column:], x[column:], z[column]
        u = rest[0] + factor * entries[0]
        if warps[column, SHARPNESS]:
            height, slope = special_functions.softplus(
                warps[column, SHARPNESS] * u + warps[column, OFFSET]
            )
            factor += (height / warps[column, STEEPNESS] - warps[column, HEIGHT] - u) / entries[0]
            warp_derivatives[column] = (
                slope * warps[column, SHARPNESS] / warps[column, STEEPNESS] - 1
            ) / entries[0]
        for i in range(len(entries)):
            rest[i] += factor * entries[i]
        rest[0] = u
    for column in range(single_count, len(dense), 4):
        a, b, rest = dense[column, column:], dense[column + 1, column:], x[column:]
        c, d = dense[column + 2, column:], dense[column + 3, column:]
        z_a, z_b, z_c, z_d = z[column], z[column + 1], z[column + 2], z[column + 3]
        for i in range(len(rest)):
            rest[i] += z_a * a[i] + z_b * b[i] + z_c * c[i] + z_d * d[i]
    sparse, weights = whitening.terms, whitening.weights
    for term in range(len(weights)):
        x[sparse[term, 0]] += weights[term] * z[sparse[term, 1]]


@jit_in_place
def _backpropagate_whitening(
    x_gradient: Floats, whitening: PackedWhitening, warp_derivatives: Floats, z_gradient: Floats
) -> None:
    dense, sparse, weights = whitening.dense, whitening.terms, whitening.weights
    fill_zeros(z_gradient)
    for term in range(len(weights)):
        z_gradient[sparse[term, 1]] += weights[term] * x_gradient[sparse[term, 0]]
    single_count = _count_single_columns(whitening.warps)
    for column in range(len(dense) - 4, single_count - 1, -4):
        a, b, rest = dense[column, column:], dense[column + 1, column:], x_gradient[column:]
        c, d = dense[column + 2, column:], dense[column + 3, column:]
        z_a = z_b = z_c = z_d = 0.0
        for i in range(len(rest)):
            z_a, z_b = z_a + rest[i] * a[i], z_b + rest[i] * b[i]
            z_c, z_d = z_c + rest[i] * c[i], z_d + rest[i] * d[i]
        z_gradient[column], z_gradient[column + 1] = z_a, z_b
        z_gradient[column + 2], z_gradient[column + 3] = z_c, z_d
    for column in range(single_count - 1, -1, -1):
        entries, rest = dense[column, column + 1 :], x_gradient[column + 1 :]
        total = 0.0
        for i in range(len(entries)):
            total += rest[i] * entries[i]
        x_gradient[column] += total * warp_derivatives[column]
        z_gradient[column] = total + x_gradient[column] * dense[column, column]


def evaluate_log_density(
    size: int, z_address: int, gradient_address: int, value_address: int, table: int
) -> int:
    """The log density callback of nutpie.

    The tape's input is the unwhitened z, permuted by `order`. If `gradient_address` is 0, only the
    value is computed.
    """
    tape, whitening = unpack_arguments(table, ProgramArguments)
    order, result = whitening.order, tape.instructions[-1, OUT]
    x, warp_derivatives = allocate_empty((size,)), allocate_zeros((len(whitening.dense),))
    _unwhiten_point(view_array(z_address, (size,), np.float64), whitening, x, warp_derivatives)
    work = allocate_empty((4, result + 1))
    for i in range(len(x)):
        work[0, order[i]] = x[i]
    run_forward(tape, work, gradient_address != 0)
    view_array(value_address, (1,), np.float64)[0] = finiteness_sum = work[0, result]
    if not gradient_address:
        return 0 if math.isfinite(finiteness_sum) else _NOT_FINITE
    fill_zeros(work[3])
    work[3, result] = 1.0
    run_backward(tape, work)
    for i in range(len(x)):
        x[i] = work[3, order[i]]
        finiteness_sum += x[i]
    _backpropagate_whitening(
        x, whitening, warp_derivatives, view_array(gradient_address, (size,), np.float64)
    )
    return 0 if math.isfinite(finiteness_sum) else _NOT_FINITE


def expand_point(size: int, _: int, source: int, target: int, table: int) -> int:
    """The nutpie callback that stores a draw.

    It writes the tape's input, from which the parameters are computed later.
    """
    whitening = unpack_arguments(table, ProgramArguments).whitening
    z, point = view_array(source, (size,), np.float64), view_array(target, (size,), np.float64)
    x = allocate_empty((size,))
    _unwhiten_point(z, whitening, x, allocate_empty((len(whitening.dense),)))
    for i in range(len(x)):
        point[whitening.order[i]] = x[i]
    return 0


register_shared_function(evaluate_log_density, SAMPLER_CALL)
register_shared_function(expand_point, EXPAND_CALL)
