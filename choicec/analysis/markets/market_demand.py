"""Units and their derivatives at any prices, for a batch of draws at once.

Arrays are [row, draw] or [row, draw, segment], over the rows of `data.index`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain

import numpy as np

from choicec.analysis.markets.price_curves import Basis, PriceCurves
from choicec.analysis.posterior import Posterior
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.queries.substitution import is_row_wise, is_volume_input
from choicec.analysis.scenarios.action_checks import validate_demand_input
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.likelihoods.nested_logit.share_shifts import NestLevels, ShiftedShares
from choicec.compiler.likelihoods.response_model import Prediction
from choicec.dsl.diagnostics import create_error

_BATCH_CELLS = 60_000


@dataclass(frozen=True)
class DemandState:
    shifted: ShiftedShares
    units: Floats
    """For each unit of a case's weight and given volume."""
    slopes: Floats
    """The derivative of the utility in the log of the price."""


@dataclass(frozen=True)
class DemandBatch:
    levels: NestLevels
    basis: Basis
    conditional_shares: list[Floats]
    coefficients: list[Floats]
    weights: Floats
    """By case: each segment's weight, times any volume that `total` predicts."""
    lambdas: Floats
    volume_slopes: Floats

    @property
    def draw_count(self) -> int:
        return int(self.weights.shape[1])

    def take_draws(self, draws: Ints) -> DemandBatch:
        return replace(
            self,
            conditional_shares=[x[:, draws] for x in self.conditional_shares],
            coefficients=[x[:, draws] for x in self.coefficients],
            weights=self.weights[:, draws],
            lambdas=self.lambdas[:, draws],
            volume_slopes=self.volume_slopes[:, draws],
        )

    def evaluate(self, log_multipliers: Floats, is_offered: Floats | None = None) -> DemandState:
        """Return the demand after each row's price is multiplied by `exp(log_multipliers)`."""
        change, slopes = (
            np.asarray(sum(a * b for a, b in zip(self.coefficients, functions, strict=True)))
            for functions in self.basis.evaluate(log_multipliers[..., None])
        )
        shifted = self.levels.shift_shares(
            self.conditional_shares, self.lambdas, self.volume_slopes, change, is_offered
        )
        volumes = self.weights * np.exp(self.volume_slopes * shifted.gains)
        return DemandState(shifted, shifted.shares * volumes[self.levels.levels[0].codes], slopes)


class MarketDemand:
    """Raises `SpecError` for a model whose demand at other prices has no closed form."""

    def __init__(
        self,
        data: ScenarioData,
        posterior: Posterior,
        is_local: bool = False,
        is_exact: bool = False,
    ) -> None:
        """See `PriceCurves.fit` for `is_local` and `is_exact`."""
        column, demand = data.get_role_column("price"), data.design.build_response_model().demand
        if column is None or data.price is None:
            message = "price competition needs a price, and the spec names none"
            raise create_error("unknown-column", None, message, "Add `roles { price: column }`.")
        validate_demand_input(data, column)
        if demand is None or demand.tree is None:
            message = (
                "price competition needs a `choice` or `sales` model without overlapping nests"
            )
            raise create_error("not-supported", None, message, "Give each product one nest.")
        if not is_row_wise(data, column) or is_volume_input(data, column):
            message = (
                f"price competition needs `{column.name}` to act only on its own row's utility"
            )
            hint = (
                f"Use no `lag` of the sales, and keep `{column.name}` out of `lag`, `cross`, "
                "`market_mean`, `market_sum`, `total` and `market_size`."
            )
            raise create_error("not-supported", None, message, hint)
        self.data, self.column, self.model, self._tree = data, column, demand, demand.tree
        self.prices, self.rows = data.price[data.index], data.design.scope.rows
        self.levels = NestLevels(demand.tree, self.rows)
        self.curves = PriceCurves.fit(data, posterior, column, is_local, is_exact)

    def count_cells(self, posterior: Posterior) -> int:
        """Return the number of rows times the number of segments."""
        return int(next(self.curves.iterate_coefficients(posterior.thin_draws(1)))[0].size)

    def iterate_batches(
        self, posterior: Posterior
    ) -> Iterator[tuple[list[Prediction], DemandBatch]]:
        """Yield runs of the predictions at the prices in `data`, each with its batch."""
        draws = zip(
            Projection(self.data, posterior),
            self.curves.iterate_coefficients(posterior),
            strict=True,
        )
        first = next(draws)
        size = max(1, _BATCH_CELLS // first[1][0].size)
        for pairs in batched(chain([first], draws), size, strict=False):
            predictions, coefficients = zip(*pairs, strict=True)
            yield list(predictions), self._build_batch(list(predictions), np.array(coefficients))

    def _build_batch(self, predictions: list[Prediction], coefficients: Floats) -> DemandBatch:
        segments = list(map(self.model.get_segments, predictions))
        weights = np.array([x.weights for x in segments]).transpose(2, 0, 1).copy()
        shares = np.array([x.shares for x in segments]).transpose(2, 0, 1).copy()
        if predictions[0].volume is not None:
            weights *= np.array([x.volume for x in predictions]).T[..., None]
        likelihood = self.data.design.shares
        assert likelihood is not None
        positions = [*self._tree.lambdas, likelihood.inclusive_value]
        values = np.array([x.parameters[positions] for x in predictions]).T[..., None]
        return DemandBatch(
            self.levels,
            self.curves.basis,
            self.levels.compute_conditional_shares(shares),
            list(coefficients.transpose(1, 3, 0, 2).copy()),
            weights,
            values[:-1],
            values[-1:],
        )
