"""Special functions without branches or calls, so that loops over them vectorise.

The C library's are opaque calls, which keep a loop scalar and about five times slower.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.jit import jit_scalar

_LOG2 = math.log(2)
_ROUNDING_BIAS = 1.5 * 2**52
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDING_BIAS_BITS = int(np.float64(_ROUNDING_BIAS).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_LOG_SERIES = tuple(2 / n for n in range(19, 0, -2))
_STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_STIRLING_DERIVATIVE = (691 / 32760, -1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12)
HALF_LOG_TAU = 0.5 * math.log(math.tau)
_MILLS_SHIFT, _MILLS_DEGREE = 5.0, 23


def _fit_mills_series() -> tuple[float, ...]:
    """Return (1 + x) times Mills' ratio as a polynomial in (x - shift) / (x + shift)."""

    def compute_scaled_ratio(t: Floats) -> Any:
        x = _MILLS_SHIFT * (1 + t) / (1 - t)
        return (1 + x) * math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))

    series = chebyshev.chebinterpolate(compute_scaled_ratio, _MILLS_DEGREE)
    return tuple(chebyshev.cheb2poly(series)[::-1].tolist())


_MILLS_SERIES = _fit_mills_series()


def _create_bit_cast(source: Any, target: Any) -> Any:
    def typed(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typed)


_to_bits = _create_bit_cast(types.float64, types.int64)
_from_bits = _create_bit_cast(types.int64, types.float64)


@intrinsic  # type: ignore[untyped-decorator]
def _evaluate_polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """The polynomial with the tuple `coefficients`, from the highest power, at `x`.

    The even and odd powers have a Horner chain each, which halves the latency.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.extract_value(arguments[0], n) for n in range(len(coefficients))][::-1]
        square = builder.fmul(arguments[1], arguments[1])
        even, odd = (
            reduce(lambda high, low: builder.fadd(builder.fmul(high, square), low), chain[::-1])
            for chain in (values[::2], values[1::2])
        )
        return builder.fadd(builder.fmul(odd, arguments[1]), even)

    return types.float64(coefficients, types.float64), generate


@jit_scalar
def exp(x: float) -> float:
    # Adding 1.5 * 2^52 rounds to a whole number and leaves it in the low bits.
    shifted = x * (1 / _LOG2) + _ROUNDING_BIAS
    remainder = x - (shifted - _ROUNDING_BIAS) * _LOG2
    result: float = _evaluate_polynomial(_EXP_SERIES, remainder) * _from_bits(
        (_to_bits(shifted) + 1023) << 52
    )
    result = 0.0 if x < -708.0 else result
    return math.inf if x > 709.0 else result


@jit_scalar
def log(x: float) -> float:
    exponent = (_to_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa = _from_bits(_to_bits(x) - (exponent << 52))
    ratio = (mantissa - 1) / (mantissa + 1)
    power = _from_bits(exponent + _ROUNDING_BIAS_BITS) - _ROUNDING_BIAS
    result: float = power * _LOG2 + ratio * _evaluate_polynomial(_LOG_SERIES, ratio * ratio)
    result = result if x < math.inf else x
    result = result if x > 0 else math.nan
    return -math.inf if x == 0 else result


@jit_scalar
def log1p(x: float) -> float:
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


@jit_scalar
def softplus(x: float) -> tuple[float, float]:
    """log(1 + exp(x)), and its derivative, the logistic function."""
    small = exp(-abs(x))
    return (x if x > 0 else 0.0) + log1p(small), (1.0 if x > 0 else small) / (1 + small)


@jit_scalar
def mills_ratio(x: float) -> float:
    """The standard normal upper tail probability over its density, for non-negative x."""
    scaled: float = _evaluate_polynomial(_MILLS_SERIES, 1 - 2 * _MILLS_SHIFT / (x + _MILLS_SHIFT))
    return scaled / (1 + x)


@jit_scalar
def _compute_rising_six(x: float) -> tuple[float, float]:
    """x (x + 1) ... (x + 5), and its derivative."""
    outer = x * (x + 5)
    return outer * (outer + 4) * (outer + 6), (2 * x + 5) * ((3 * outer + 20) * outer + 24)


@jit_scalar
def log_rising_factorial(a: float, y: float) -> tuple[float, float]:
    """Return lgamma(a + y) - lgamma(a) and its derivative in `a`.

    Accurate when `a` is much larger than `y`.
    """
    low, high = a + 6, a + y + 6
    low_product, low_slope = _compute_rising_six(a)
    high_product, high_slope = _compute_rising_six(a + y)
    # Divisions are slow, so each pair of reciprocals shares one.
    inverse_product = 1 / (low * high)
    inverse_low, inverse_high = high * inverse_product, low * inverse_product
    inverse_factorials = 1 / (low_product * high_product)
    square_low, square_high = inverse_low * inverse_low, inverse_high * inverse_high
    step = y * inverse_low
    rounded = 1 + step
    log_ratio = log(rounded) + (step - (rounded - 1)) * low * inverse_high
    value = (low - 0.5) * log_ratio + y * (log(high) - 1)
    value += inverse_high * _evaluate_polynomial(
        _STIRLING, square_high
    ) - inverse_low * _evaluate_polynomial(_STIRLING, square_low)
    value -= log(high_product * (high_product * inverse_factorials))
    derivative = log_ratio + 0.5 * y * inverse_product
    derivative += square_high * _evaluate_polynomial(_STIRLING_DERIVATIVE, square_high)
    derivative -= square_low * _evaluate_polynomial(_STIRLING_DERIVATIVE, square_low)
    derivative += (low_slope * high_product - high_slope * low_product) * inverse_factorials
    return value, derivative


@jit_scalar
def log_gamma(x: float) -> tuple[float, float]:
    """lgamma(x) and its derivative, for positive x."""
    value, slope = log_rising_factorial(1.0, x)
    return value - log(x), slope - np.euler_gamma - 1 / x
