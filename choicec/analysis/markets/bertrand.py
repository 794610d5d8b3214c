"""Bertrand-Nash first-order conditions, solved for marginal costs or for prices.

An owner's price `p_j` is optimal when `q_j + sum_k (p_k - c_k) dq_k/dp_j = 0`, summed over its
products `k`. The iteration divides that by the leading term of `dq_j/dp_j`, as in Morrow and
Skerlos (2011). Arrays are by [row, draw], and NaN marks a market that has no solution.
"""

from functools import cached_property

import numpy as np

from choicec.analysis.markets.fixed_point import StepFunction, solve_fixed_point
from choicec.analysis.markets.logit_mixture_kernel import LogitMixture, solve_mixture_prices
from choicec.analysis.markets.market_demand import DemandBatch, DemandState, MarketDemand
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.prediction.grouping import Grouping
from choicec.dsl.diagnostics import create_error

_MAX_LOG_STEP = 0.5
_MAX_COST_RATIO = 1e4
_MAX_BLOCK_SIZE = 200
"""The most products of one owner in a market whose costs are solved by factorisation."""


class BertrandGame:
    """Owners set each price of each market. The cases of a choice model are one market, in which a
    product has one cost and one multiplier of its prices.
    """

    def __init__(self, demand: MarketDemand, is_free: Bools | None = None) -> None:
        """`is_free` marks the rows whose prices are solved for; by default, all with a price."""
        data, rows, owner = demand.data, demand.rows, demand.data.get_role_column("owner")
        if owner is None:
            message = "price competition needs each product's owner, and the spec names none"
            hint = "Add `roles { owner: column }`. For single-product firms, name the product."
            raise create_error("unknown-column", None, message, hint)
        is_priced = data.inside & (np.asarray(data.price) > 0)
        labels = data.scope.require_labels(owner, is_priced)
        owners = np.where(is_priced, (data.owners or labels).codes + 1, 0)[data.index]
        self.demand, self._is_pooled = demand, data.spec.kind == "choice"
        self.free = free = np.flatnonzero((owners > 0) & (True if is_free is None else is_free))
        if not len(free):
            message = f"no available product has a positive `{demand.column.name}` to set"
            raise create_error("no-data", None, message, "Check the price and owner roles.")
        count = owners.max() + 1
        self._owned_nests = [Grouping(x.codes * count + owners) for x in demand.levels.levels]
        self.variables = Grouping(
            (rows.products.codes * count + owners)[free] if self._is_pooled else free
        )
        self.markets = Grouping(rows.case[free[self.variables.first]] * (not self._is_pooled))
        self._weights = (
            data.weights[data.rows.case[data.index[free]], None] if self._is_pooled else 1.0
        )
        is_closed = rows.outside is None and not data.spec.total
        is_monopoly = np.bincount(rows.case[self._owned_nests[0].first]) == 1
        is_monopoly = is_monopoly[rows.case[free]]
        if is_closed and (is_monopoly.all() if self._is_pooled else is_monopoly.any()):
            cases = rows.describe_cases(np.unique(rows.case[free[is_monopoly]]))
            message = f"no price is optimal for the only owner of the fixed volume in {cases}"
            raise create_error(
                "no-equilibrium", None, message, "Add `market_size`, `outside` or `total`."
            )

    def expand(self, values: Floats, default: Floats | float = 0.0) -> Floats:
        """Return `values`, which are by variable, by row. Other rows have `default`."""
        result = np.empty((len(self.demand.prices), values.shape[1]))
        result[:] = default
        result[self.free] = values[self.variables.codes]
        return result

    def _sum_by_variable(self, values: Floats) -> Floats:
        return (
            self.variables.sum(values[self.free] * self._weights)
            if self._is_pooled
            else values[self.free]
        )

    def _compute_step(self, state: DemandState, prices: Floats, costs: Floats) -> Floats:
        """Return by variable the relative change in its markup that its condition asks for."""
        shifted, profits = state.shifted, (prices - costs)[..., None] * state.units
        by_utility = profits * shifted.own_derivatives
        for nests, derivatives in zip(self._owned_nests, shifted.nest_derivatives, strict=True):
            by_utility += derivatives * nests.broadcast_sum(profits)
        gradient = prices * state.units.sum(axis=2) + np.einsum(
            "rds,rds->rd", by_utility, state.slopes
        )
        scale = prices * np.einsum(
            "rds,rds->rd", state.units * shifted.own_derivatives, state.slopes
        )
        gradient, scale = self._sum_by_variable(gradient), self._sum_by_variable(scale)
        return np.where(gradient == 0, 0.0, -gradient / scale)

    def compute_own_elasticities(self, batch: DemandBatch) -> Floats:
        """Return by [variable, draw] the own-price elasticities at the prices in the data."""
        state = batch.evaluate(np.zeros((1, 1)))
        by_utility = sum(state.shifted.nest_derivatives, state.shifted.own_derivatives)
        changes, units = ((state.units * x).sum(axis=2) for x in (by_utility * state.slopes, 1))
        return self._sum_by_variable(changes) / self._sum_by_variable(units)

    def solve_costs(self, batch: DemandBatch) -> Floats:
        """Return the marginal costs that make the prices in the data optimal."""
        if self._is_logit_mixture(batch) and self._blocks[-1].shape[1] <= _MAX_BLOCK_SIZE:
            return self._solve_mixture_costs(batch)
        prices = self.demand.prices[:, None]
        levels = self._sum_by_variable(prices) / self._sum_by_variable(np.ones_like(prices))

        def build_step(draws: Ints) -> StepFunction:
            state = batch.take_draws(draws).evaluate(np.zeros((1, 1)))
            return lambda x: -self._compute_step(state, prices, self.expand(x * levels))

        start = np.ones((len(levels), batch.draw_count))
        return self.expand(
            levels * solve_fixed_point(build_step, start, self.markets, np.inf, _MAX_COST_RATIO)
        )

    def solve_prices(
        self,
        batch: DemandBatch,
        costs: Floats,
        start: Floats | float = 0.0,
        is_offered: Floats | None = None,
    ) -> Floats:
        """Return the logs of the equilibrium's price multipliers. Other rows stay at `start`."""
        prices, shape = self.demand.prices[:, None], (len(self.demand.prices), batch.draw_count)
        all_costs, starts = np.broadcast_to(costs, shape), np.broadcast_to(start, shape)
        if is_offered is None and self._is_logit_mixture(batch):
            logs = self._solve_mixture_prices(batch, all_costs, starts)
            # Profit has no maximum if a segment prefers higher prices, so that failure is final.
            is_unbounded = (np.add(*batch.coefficients) > 0).any(axis=(0, 2))
            if (is_unbounded | ~np.isnan(logs).any(axis=0)).all():
                return logs

        def build_step(draws: Ints) -> StepFunction:
            part, part_costs, part_starts = (
                batch.take_draws(draws),
                all_costs[:, draws],
                starts[:, draws],
            )

            def compute_step(x: Floats) -> Floats:
                logs = self.expand(x, part_starts)
                state = part.evaluate(logs, is_offered)
                step = self._compute_step(state, prices * np.exp(logs), part_costs)
                # Where demand rises with the price, a stationary point is no maximum.
                slopes = self._sum_by_variable(np.einsum("rds,rds->rd", state.units, state.slopes))
                return np.where(slopes > 0, np.nan, step / np.sqrt(1 + np.abs(step)))

            return compute_step

        first = starts[self.free[self.variables.first]]
        return self.expand(
            solve_fixed_point(build_step, first, self.markets, _MAX_LOG_STEP, batch.basis.limit),
            starts,
        )

    def _is_logit_mixture(self, batch: DemandBatch) -> bool:
        """Return whether each case is a market of several segments, with no nests or `total`."""
        has_segments = batch.weights.shape[2] > 1 and not self._is_pooled
        is_plain = len(self._owned_nests) == 1 and not batch.volume_slopes.any()
        return has_segments and is_plain and batch.basis.is_linear_and_log

    @cached_property
    def _blocks(self) -> list[Ints]:
        """The free rows by [market and owner, product], in one array for each ascending size."""
        codes = self._owned_nests[0].codes[self.free]
        order = np.argsort(codes, kind="stable")
        rows, sizes = self.free[order], np.bincount(codes)[codes[order]]
        return [rows[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    def _solve_mixture_costs(self, batch: DemandBatch) -> Floats:
        """Solve each owner's conditions in each market, which are linear in its markups."""
        state, prices = batch.evaluate(np.zeros((1, 1))), self.demand.prices[:, None]
        diagonals = (state.units * state.shifted.own_derivatives * state.slopes).sum(axis=2)
        derivatives = state.shifted.nest_derivatives[0] * state.slopes
        revenues = prices * state.units.sum(axis=2)
        costs = np.zeros(revenues.shape)
        for rows in self._blocks:
            # These are by [block, draw, product, product]. A row with no units gets no markup.
            matrices = derivatives[rows].swapaxes(1, 2) @ np.moveaxis(state.units[rows], 1, 3)
            diagonal = np.where(revenues[rows] == 0, 1.0, diagonals[rows]).swapaxes(1, 2)
            matrices += diagonal[..., None] * np.eye(rows.shape[1])
            with np.errstate(invalid="ignore"):
                matrices[np.linalg.slogdet(matrices).sign == 0] = np.nan
            markups = np.linalg.solve(matrices, -revenues[rows].swapaxes(1, 2)[..., None])
            costs[rows] = prices[rows] - markups[..., 0].swapaxes(1, 2)
        return np.where(np.abs(costs) <= _MAX_COST_RATIO * np.abs(prices), costs, np.nan)

    def _solve_mixture_prices(self, batch: DemandBatch, costs: Floats, starts: Floats) -> Floats:
        rows, owned, results = self.demand.rows, self._owned_nests[0], []
        is_free = np.zeros(len(rows), dtype=bool)
        is_free[self.free] = True
        layout = np.append(rows.case_starts, len(rows)), owned.first[owned.codes], is_free
        by_draw = (costs, batch.conditional_shares[0], *batch.coefficients, batch.weights, starts)
        for draw in range(batch.draw_count):
            *arrays, start = (np.array(x[:, draw], float, order="C") for x in by_draw)
            demand = LogitMixture._make([*layout, np.array(self.demand.prices, float), *arrays])
            results.append(solve_mixture_prices(demand, start, _MAX_LOG_STEP, batch.basis.limit))
        return np.column_stack(results)
