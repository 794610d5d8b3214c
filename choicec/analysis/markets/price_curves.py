"""Each row's utility as a function of its own price, recovered from a few trial prices.

Evaluating a design takes milliseconds, and equilibrium prices differ in every draw. So utilities
are interpolated in `x`, the log of the price's multiplier, and the interpolation is verified.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from choicec.analysis.posterior import Posterior
from choicec.analysis.queries.substitution import (
    FINITE_DIFFERENCE_STEP,
    iterate_utility_changes,
    perturb_column,
)
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir.expressions import Name

_CHEBYSHEV_DEGREE = 16


@dataclass(frozen=True)
class Basis:
    evaluate: Callable[[Floats], tuple[list[Floats], list[Floats]]]
    """Maps `x` to each function's value, which is 0 at 0, and to its derivative."""
    nodes: Floats
    check_points: tuple[float, ...] = ()
    tolerance: float = 0.0
    """At `check_points`, relative to the largest change in utility."""
    limit: float = 9.0
    """The largest `abs(x)` at which it holds."""

    @property
    def is_linear_and_log(self) -> bool:
        return self.evaluate is _evaluate_linear_and_log


def _create_chebyshev_basis(limit: float) -> Basis:
    derivatives = chebyshev.chebder(np.eye(_CHEBYSHEV_DEGREE + 1))[:, 1:] / limit
    at_zero = chebyshev.chebvander(0.0, _CHEBYSHEV_DEGREE)[0]

    def evaluate(x: Floats) -> tuple[list[Floats], list[Floats]]:
        table = chebyshev.chebvander(np.clip(x / limit, -1, 1), _CHEBYSHEV_DEGREE)
        values, slopes = (table - at_zero)[..., 1:], table[..., :-1] @ derivatives
        return list(np.moveaxis(values, -1, 0)), list(np.moveaxis(slopes, -1, 0))

    nodes = np.delete(chebyshev.chebpts1(_CHEBYSHEV_DEGREE + 1), _CHEBYSHEV_DEGREE // 2) * limit
    return Basis(evaluate, nodes, tuple(limit * np.array([-0.6, -0.1, 0.1, 0.45])), 1e-3, limit)


def _evaluate_linear_and_log(x: Floats) -> tuple[list[Floats], list[Floats]]:
    multipliers = np.exp(x)
    return [x, multipliers - 1], [np.ones(1), multipliers]


_LOCAL_BASIS = Basis(
    lambda x: ([x, x**2], [np.ones(1), 2 * x]), FINITE_DIFFERENCE_STEP * np.array([1, -1])
)
_BASES = (
    Basis(_evaluate_linear_and_log, np.array([-0.3, 0.3]), (-1.0, 1.2), 1e-9),
    _create_chebyshev_basis(np.log(2.5)),
    _create_chebyshev_basis(np.log(1.4)),
)


@dataclass(frozen=True)
class PriceCurves:
    basis: Basis
    trials: list[ScenarioData]
    """The data as they are, and at each of the basis's nodes."""

    @classmethod
    def fit(
        cls, data: ScenarioData, posterior: Posterior, price: Name, is_local: bool, is_exact: bool
    ) -> PriceCurves:
        """Return the first curves that reproduce the utilities. With `is_local`, only the slope at
        the prices in `data` is needed, which any utility has. With `is_exact`, utility must be
        linear in the price and its log.
        """

        def scale_prices(x: float) -> ScenarioData:
            return data.scale_column(price, np.where(data.inside, np.exp(x), 1.0))

        draw = posterior.thin_draws(1)
        for basis in _BASES[:1] if is_local or is_exact else _BASES:
            with suppress(SpecError):  # The utility may be undefined at distant prices.
                curves = cls(basis, [data, *map(scale_prices, basis.nodes)])
                checks = [data, *map(scale_prices, basis.check_points)]
                if any(len(x.index) != len(data.index) for x in curves.trials + checks):
                    continue
                (expected,) = _iterate_changes(checks, draw)
                (coefficients,) = curves.iterate_coefficients(draw)
                values = np.array(basis.evaluate(np.array(basis.check_points))[0])
                errors = np.tensordot(values.T, coefficients, 1) - expected
                if np.abs(errors).max() <= basis.tolerance * np.abs(expected).max():
                    return curves
        if is_local:
            return cls(_LOCAL_BASIS, [data, *perturb_column(data, price, data.inside)])
        message = f"an equilibrium needs a utility that is smooth in `{price.name}`"
        hint = f"Remove any threshold, factor or `available` condition in `{price.name}`."
        raise create_error("not-supported", None, message, hint)

    def iterate_coefficients(self, posterior: Posterior) -> Iterator[Floats]:
        """Yield each draw's coefficients by [function, segment, row]."""
        inverse = np.linalg.inv(np.array(self.basis.evaluate(self.basis.nodes)[0]).T)
        return (np.tensordot(inverse, x, 1) for x in _iterate_changes(self.trials, posterior))


def _iterate_changes(trials: list[ScenarioData], posterior: Posterior) -> Iterator[Floats]:
    """Yield each draw's utilities less those of the first of `trials`, by [trial, segment, row]."""
    base, *others = trials
    iterators = [iterate_utility_changes(base, x, posterior) for x in others]
    return map(np.array, zip(*iterators, strict=True))
