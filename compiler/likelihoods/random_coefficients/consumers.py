"""The consumers of a design: their parameters, and the shares and mean utilities that they give."""

from dataclasses import dataclass, field

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.rows import Rows
from choicec.compiler.likelihoods.moment_equation import NonlinearParameters
from choicec.compiler.likelihoods.random_coefficients import shares_kernel
from choicec.compiler.likelihoods.random_coefficients.shares_kernel import Markets
from choicec.compiler.likelihoods.response_model import Segments
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.dsl.diagnostics import create_error

_CACHED_CELLS = 25_000_000


@dataclass(frozen=True, eq=False)
class Consumers:
    markets: Markets
    parameters: NonlinearParameters
    """The loadings: each `sd(... |consumer)`, then each coefficient on a demographic."""
    lambdas: Ints
    """Their positions, with that of the constant 1 last."""
    inside_rows: Ints
    outside_rows: Ints
    """By market."""

    @property
    def positions(self) -> Ints:
        return np.append(self.parameters.positions, self.lambdas)

    @property
    def count(self) -> int:
        """The number of consumers in a market."""
        return int(self.markets.weights.shape[1])

    @property
    def weights(self) -> Floats:
        """By [consumer, market]."""
        return self.markets.weights[self.markets.populations].T

    def compute_choices(self, values: Floats, delta: Floats) -> tuple[Floats, Segments]:
        """Return the share of every row, and each consumer's, given all parameters' `values`
        and the inside rows' mean utilities `delta`.
        """
        market_count = len(self.outside_rows)
        shares = np.empty((len(self.inside_rows) + market_count, self.count))
        rates, inclusive_values = np.empty(len(shares)), np.empty((market_count, self.count))
        shares_kernel.compute_shares(
            self.markets,
            values[self.parameters.positions],
            values[self.lambdas],
            delta,
            self.inside_rows,
            self.outside_rows,
            shares,
            inclusive_values,
            rates,
        )
        return rates, Segments(self.weights, shares.T, inclusive_values.T)


@dataclass(frozen=True, eq=False)
class ShareInversion:
    """The mean utilities that observed shares imply, as a `NonlinearResponse`."""

    consumers: Consumers
    log_shares: Floats
    """By inside row."""
    _cache: dict[bytes, Floats] = field(default_factory=dict)

    @property
    def parameters(self) -> NonlinearParameters:
        return self.consumers.parameters

    @property
    def positions(self) -> Ints:
        return self.consumers.positions[:-1]

    def evaluate(self, values: Floats) -> tuple[Floats, Floats] | None:
        jacobian = np.empty((len(values), len(self.log_shares)))
        delta, failed_market = self._invert(values, jacobian)
        return (delta, jacobian.T) if failed_market < 0 else None

    def compute_mean_utilities(self, values: Floats, rows: Rows) -> Floats:
        """Return them by [draw, inside row], for draws of all parameters' `values`.

        Each query needs the same draws, so they are cached. Raises `SpecError`, naming a market
        of `rows`, if an inversion does not converge.
        """
        result = np.empty((len(values), len(self.log_shares)))

        def fill_draw(draw: int) -> None:
            coefficients = values[draw, self.positions]
            if (delta := self._cache.get(coefficients.tobytes())) is None:
                delta, failed_market = self._invert(coefficients, np.empty((0, 0)))
                if failed_market >= 0:
                    market = rows.describe_cases(np.array([failed_market]))
                    message = f"under some draws, no mean utilities give the shares of {market}"
                    hint = "The consumers' parameters are poorly determined. Remove or `fix` some."
                    raise create_error("unidentified", None, message, hint)
                if len(self._cache) * len(delta) < _CACHED_CELLS:
                    self._cache[coefficients.tobytes()] = delta
            result[draw] = delta

        run_parallel_tasks(fill_draw, range(len(values)))
        return result

    def _invert(self, values: Floats, jacobian: Floats) -> tuple[Floats, int]:
        count, delta = len(self.parameters.positions), np.empty(len(self.log_shares))
        loadings, lambdas = values[:count].copy(), np.append(values[count:], 1.0)
        return delta, shares_kernel.invert_shares(
            self.consumers.markets, self.log_shares, loadings, lambdas, delta, jacobian
        )
