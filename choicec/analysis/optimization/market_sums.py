"""Sums of units, revenue and profit at trial prices, in closed form and with rivals' responses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from choicec.analysis.markets.equilibrium import Equilibrium
from choicec.analysis.markets.market_demand import DemandBatch, DemandState, MarketDemand
from choicec.analysis.optimization.assortment import Changes
from choicec.analysis.optimization.search_space import SearchSpace
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries.query_evaluator import QuantitySum
from choicec.analysis.queries.substitution import is_row_wise
from choicec.compiler.arrays import Array, Floats
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir import statements as st

_MAX_CACHED_CELLS = 6_000_000
_SETUP_COST = 4000
_EQUILIBRIUM_COST = 20
_MAX_JACOBIAN_RATIO = 100
"""Of nests times variables, to rows. Beyond it the dense derivatives cost more than a scenario."""
_STEP = 1e-5


@dataclass(frozen=True)
class Market:
    demand: MarketDemand
    equilibrium: Equilibrium | None


def build_market(space: SearchSpace, posterior: Posterior) -> Market | None:
    """Return the closed-form demand of `space`, or None if only scenarios can evaluate it."""
    data, variables, price = space.data, space.variables, space.data.get_role_column("price")
    is_supported = {price and price.name} >= variables.columns.keys()
    is_supported &= not space.assortment.names or is_row_wise(data, None)
    if space.responding_rows is not None:
        (node,) = space.statement.find_all(st.Rivals)
        equilibrium = Equilibrium(data, posterior, node, space.responding_rows)
        market = Market(equilibrium.game.demand, equilibrium)
        if not (is_supported and _is_within_limit(space, market.demand)):
            message = (
                "`rivals nash` needs the block to change only the price role or the listings, "
                "within the range in which utility is smooth"
            )
            hint = (
                "Move only the price, narrow its bounds, and use no `market_mean` or "
                "`market_sum` beside `remove` or `add`."
            )
            raise create_error("not-supported", node, message, hint)
        return market
    if not is_supported or data.spec.layout is None:
        return None
    try:
        demand = MarketDemand(data, posterior, is_exact=True)
    except SpecError:
        return None
    nest_count = sum(len(level.first) for level in demand.levels.levels)
    is_small = nest_count * len(variables) <= _MAX_JACOBIAN_RATIO * len(data.index)
    return Market(demand, None) if is_small else None


def _is_within_limit(space: SearchSpace, demand: MarketDemand) -> bool:
    bounds = space.variables.lower, space.variables.upper
    factors = [
        x.compute_factors(bound) for x in space.variables.columns.values() for bound in bounds
    ]
    return bool(np.abs(np.log(factors)).max(initial=0.0) <= demand.curves.basis.limit)


class MarketSums:
    """The `TrialSums` of a `Market`."""

    def __init__(
        self, space: SearchSpace, market: Market, posterior: Posterior, sums: Sequence[QuantitySum]
    ) -> None:
        data, projection = space.data, Projection(space.data, posterior)
        self._space, self._market, self._posterior, self._demand = (
            space,
            market,
            posterior,
            market.demand,
        )
        self._mapping = space.variables.columns.get(market.demand.column.name)
        self._has_price, self._has_cost = (
            np.array([x.quantity in names for x in sums])
            for names in (("revenue", "profit"), ("profit",))
        )
        weights = (
            x.select_rows(data)[data.index]
            * projection.row_weights
            * (1.0 if is_money else projection.get_unit_values(x.quantity))
            for x, is_money in zip(sums, self._has_price, strict=True)
        )
        self._weights = sparse.csr_array(
            sparse.vstack([sparse.csr_array(x[None]) for x in weights])
        )
        self._costs = np.zeros((len(data.index), 1))
        if market.equilibrium:
            self._costs = np.nan_to_num(market.equilibrium.compute_costs(posterior))
        elif self._has_cost.any():
            self._costs = (self._demand.prices - projection.get_unit_values("profit"))[:, None]
        self._cell_count = len(posterior) * self._demand.count_cells(posterior)
        self.cost = (_SETUP_COST + self._cell_count) * (
            _EQUILIBRIUM_COST if market.equilibrium else 1
        )
        self._responses: dict[int, Floats] = {}
        """By batch, the rivals' last response, from which the next search starts."""

    @cached_property
    def _cached_batches(self) -> list[DemandBatch]:
        return [batch for _, batch in self._demand.iterate_batches(self._posterior)]

    def _iterate_states(
        self, x: Floats | None, changes: Changes
    ) -> Iterator[tuple[DemandState, Floats, Floats]]:
        """Yield each batch's demand, with its prices and costs by [row, draw]."""
        index, equilibrium, start = self._space.data.index, self._market.equilibrium, 0
        logs, is_offered = np.zeros((len(index), 1)), None
        if x is not None and self._mapping:
            logs = np.log(self._mapping.compute_factors(x)[index, None])
        if self._space.assortment.names:
            is_absent = self._space.assortment.get_absent_rows(changes)
            is_offered = (~is_absent[index, None, None]).astype(float)
        batches = (
            self._cached_batches
            if self._cell_count <= _MAX_CACHED_CELLS
            else (batch for _, batch in self._demand.iterate_batches(self._posterior))
        )
        for batch in batches:
            draws, solved = slice(start, start := start + batch.draw_count), logs
            costs = self._costs if self._costs.shape[1] == 1 else self._costs[:, draws]
            if equilibrium and x is not None:
                initial = logs + self._responses.get(start, 0.0)
                solved = equilibrium.game.solve_prices(batch, costs, initial, is_offered)
                # The final equilibrium reports the markets that are unsolved.
                solved = np.where(np.isnan(solved), logs, solved)
                self._responses[start] = solved - logs
            yield (
                batch.evaluate(solved, is_offered),
                self._demand.prices[:, None] * np.exp(solved),
                costs,
            )

    def compute_sums(self, x: Floats | None, changes: Changes) -> Floats:
        parts = []
        for state, prices, costs in self._iterate_states(x, changes):
            units = state.units.sum(axis=2)
            sums = self._weights @ np.hstack([units, units * prices, units * costs])
            plain, revenue, cost = np.split(sums.T, 3)
            parts.append(np.where(self._has_price, revenue - self._has_cost * cost, plain))
        return np.concatenate(parts)

    def differentiate(self, x: Floats, changes: Changes, sum_count: int) -> Floats:
        if self._market.equilibrium:
            sums = self.compute_sums(x, changes)
            stepped = (self.compute_sums(x + step, changes) for step in _STEP * np.eye(len(x)))
            return np.stack([(y - sums)[:, :sum_count] / _STEP for y in stepped], axis=2)
        assert self._mapping is not None
        log_slopes = self._mapping.compute_log_slopes(x, self._space.data.index)
        entries, moves = self._weights[:sum_count].tocoo(), log_slopes.tocoo()
        sum_index, rows = entries.row, entries.col
        has_price, has_cost = self._has_price[sum_index, None], self._has_cost[sum_index, None]
        # A row's units respond to its own price, and to every price in each of its nests.
        row_slopes = log_slopes[rows].tocoo()
        own_scatter = _Scatter(
            sum_index[row_slopes.row],
            row_slopes.col,
            (sum_count, len(x)),
            row_slopes.row,
            row_slopes.data,
        )
        scatters = [
            (
                _Scatter(
                    sum_index,
                    level.codes[rows],
                    (sum_count, len(level.first)),
                    np.arange(len(rows)),
                ),
                _Scatter(
                    level.codes[moves.row],
                    moves.col,
                    (len(level.first), len(x)),
                    moves.row,
                    moves.data,
                ),
            )
            for level in self._demand.levels.levels
        ]
        parts = []
        for state, prices, costs in self._iterate_states(x, changes):
            units, shifted = state.units[rows] * entries.data[:, None, None], state.shifted
            values = (
                units * np.where(has_price, prices[rows] - has_cost * costs[rows], 1.0)[..., None]
            )
            direct = values * (shifted.own_derivatives * state.slopes)[rows]
            result = own_scatter.apply(direct + units * (has_price * prices[rows])[..., None])
            for (by_sum, by_variable), slopes in zip(
                scatters, shifted.nest_derivatives, strict=True
            ):
                result += by_sum.apply(values) @ by_variable.apply(slopes * state.slopes)
            parts.append(result.sum(axis=1))
        return np.concatenate(parts)


class _Scatter:
    """Adds `weights` times the elements `sources` to the cells [`rows`, `columns`] of a matrix."""

    def __init__(
        self,
        rows: Array,
        columns: Array,
        shape: tuple[int, int],
        sources: Array,
        weights: Floats | None = None,
    ) -> None:
        cells, self._shape = np.ravel_multi_index((rows, columns), shape), shape
        weights = np.ones(len(cells)) if weights is None else weights
        size = shape[0] * shape[1], sources.max(initial=0) + 1
        self._matrix = sparse.csr_array((weights, (cells, sources)), size)

    def apply(self, values: Floats) -> Floats:
        """Map `values` by [source, draw, segment] to matrices by [draw, segment]."""
        flat = self._matrix @ values.reshape(len(values), -1)[: self._matrix.shape[1]]
        return np.ascontiguousarray(flat.T).reshape(*values.shape[1:], *self._shape)
