"""Shapley values of the drivers of one fit's paired rows, with own and rivals' parts apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import permutations

import numpy as np
from scipy import sparse

from choicec.analysis.prediction.projection import Projection
from choicec.analysis.queries.planning.drivers import DISTRIBUTION_DRIVER, DriverBuilder
from choicec.analysis.queries.planning.period_pairs import CasePairs, Sides, expand_to_rows
from choicec.analysis.queries.planning.share_shifts import ShareShifter
from choicec.compiler.arrays import Floats, Ints, split_draws
from choicec.compiler.likelihoods.response_model import Conditioning, ResponseModel
from choicec.compiler.pipeline import build_structure
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st

_MAX_EXACT_PLAYERS = {"regression": 7, "sales": 4}
"""Beyond this, each draw takes one order and its reverse, plus the first draw's correction."""
_MAX_ENUMERATED_PLAYERS = 7
_SAMPLED_ORDER_COUNT = 50
_CACHED_COALITIONS = 32
_TINY = 1e-100

type Effects = dict[str, Floats]
"""By the driver's name, its effect on each cell."""


@cache
def compute_step_weights(player_count: int, is_coarse: bool) -> dict[tuple[int, int], float]:
    """Return the weight of each step at which a player joins a coalition, by (bit mask, player).

    With `is_coarse`, or with many players, a fixed sample of orders and their reverses stands for
    all orders, which is exact for interactions of two players.
    """
    if is_coarse or player_count > _MAX_ENUMERATED_PLAYERS:
        rng, order_count = np.random.default_rng(0), 1 if is_coarse else _SAMPLED_ORDER_COUNT
        orders = [tuple(rng.permutation(player_count).tolist()) for _ in range(order_count)]
        orders += [order[::-1] for order in orders]
    else:
        orders = list(permutations(range(player_count)))
    steps = Counter(
        (sum(1 << x for x in order[:index]), player)
        for order in orders
        for index, player in enumerate(order)
    )
    return {step: count / len(orders) for step, count in steps.items()}


class PairedEffects:
    """The drivers' effects in one fit.

    The demand shocks are one more player: a coalition without it is evaluated from the start
    period's units, and one with it from the end period's.
    """

    def __init__(
        self,
        projection: Projection,
        pairs: CasePairs,
        cells: sparse.csc_array,
        time_columns: set[str],
        owners: dict[str, str],
    ) -> None:
        """`cells` maps the units of the fitted rows to the sums that are decomposed."""
        self._projection, self._pairs, self._cells = projection, pairs, cells
        self._design = design = projection.data.fitted
        rows = design.scope.rows
        self._units = (
            projection.compute_rates(next(iter(projection))) * projection.volumes[rows.case]
        )
        self._sides = [expand_to_rows(cases, rows.case_starts, len(rows)) for cases in pairs.cases]
        """For each side, the rows of the paired cases, and their pairs."""
        codes = rows.alternatives.codes if design.tree else np.zeros(len(rows), dtype=np.int64)
        keys = [pair * (codes.max() + 1) + codes[index] for index, pair in self._sides]
        self._common = np.intersect1d(keys[0], keys[1], return_indices=True)[1:]
        """For each side, which of those rows have their product on both sides."""
        start, end = (self._sides[side][0][self._common[side]] for side in (0, 1))
        self._rows: Sides[Ints] = start, end
        self._pair = self._sides[0][1][self._common[0]]
        if (cells[:, start].astype(bool) != cells[:, end].astype(bool)).nnz:
            message = "`start`, `end` or `by` treats a product differently in the two periods"
            hint = "Select and group products by columns that do not change over time."
            raise create_error("bad-argument", None, message, hint)
        self._side_sums = [
            sparse.csr_array(cells[:, index] * pairs.weights[pair]) for index, pair in self._sides
        ]
        self._sum = self._side_sums[1][:, self._common[1]]
        self._drivers = DriverBuilder(design, self._rows, time_columns, owners).build_drivers()

    def iterate_draws(self) -> Iterator[Effects]:
        case = self._design.scope.rows.case
        unpaired = {
            "own " * bool(self._design.tree) + DISTRIBUTION_DRIVER: self._pairs.distribution,
            "calendar": self._pairs.calendar,
        }
        constants = {name: self._cells @ (x[case] * self._units) for name, x in unpaired.items()}
        spec, correction = self._design.spec, None
        player_count = len(self._drivers) + 1 + bool(spec.layout and not spec.total)
        is_coarse = player_count > _MAX_EXACT_PLAYERS[spec.kind]
        draws, residuals = (
            self._projection.posterior.values,
            self._projection.conditioning.residuals,
        )
        for chunk in split_draws(len(draws), self._design.parameters.size):
            reported = residuals.map_draws(draws[chunk])
            for parameters in self._design.parameters.expand_draws(reported):
                effects = self._create_effects()
                anchors = [
                    self._remove_unpaired_products(side, parameters, effects) for side in (0, 1)
                ]
                values = self._compute_shapley_values(parameters, anchors, is_coarse)
                if is_coarse and correction is None:
                    exact = self._compute_shapley_values(parameters, anchors, is_coarse=False)
                    correction = {name: exact[name] - x for name, x in values.items()}
                yield _add_effects(values, correction or {}, effects, constants)

    def _create_effects(self) -> Effects:
        return defaultdict(lambda: np.zeros(self._cells.shape[0]))

    def _build_shifters(self, index: Ints, pair: Ints) -> dict[str, ShareShifter]:
        """Return shifters of the rows `index` for ever wider groups of products, by the name of
        the products that each adds.
        """
        data, shares = self._projection.data, self._design.shares
        assert shares is not None
        products = shares.rows.alternatives.codes[index]
        groups = {"own": products}
        if data.owners:
            groups["sibling"] = data.owners.codes[data.index[index]] + 1
        return {
            name: ShareShifter(shares.tree, shares.inclusive_value, products, pair, codes)
            for name, codes in (groups | {"rival": np.zeros_like(products)}).items()
        }

    @cached_property
    def _shifters(self) -> dict[str, ShareShifter]:
        return self._build_shifters(self._rows[1], self._pair)

    @cached_property
    def _side_shifters(self) -> list[dict[str, ShareShifter]]:
        return [self._build_shifters(*side) for side in self._sides]

    @cached_property
    def _regressions(self) -> list[ResponseModel]:
        """For each side, the model of its paired rows, anchored at their observed outcomes."""
        design, residuals, models = self._design, self._projection.conditioning.residuals, []
        for rows in self._rows:
            state = design.scope.state.create_replay_state()
            subset = build_structure(design.selection, design.index[rows], state, None, False)
            conditioning = Conditioning(
                residuals, rows, rows, keep_shocks=True, is_calibrated=False
            )
            models.append(subset.build_response_model().condition_on(conditioning))
        return models

    def _remove_unpaired_products(self, side: int, parameters: Floats, effects: Effects) -> Floats:
        """Return the common rows' units without the products that only `side` offers, and add the
        difference to `effects`.
        """
        units, common = self._units[self._sides[side][0]], self._common[side]
        if len(common) < len(units):
            change, observed = np.full(len(units), -np.inf), units
            change[common] = 0
            for group, shifter in self._side_shifters[side].items():
                previous, units = units, shifter.shift_units(observed, change, parameters)
                difference = self._side_sums[side] @ (previous - units)
                effects[f"{group} {DISTRIBUTION_DRIVER}"] += difference if side else -difference
        return units[common]

    def _compute_shapley_values(
        self, parameters: Floats, anchors: list[Floats], is_coarse: bool
    ) -> Effects:
        """`anchors` are each side's units in the common rows."""
        spec, drivers, effects = self._design.spec, self._drivers, self._create_effects()
        if not len(self._pair):
            return effects
        coefficients = self._design.parameters.compute_deviations(parameters)
        names = [driver.name for driver in drivers]
        changes = [np.array([x.utility @ coefficients, x.total @ coefficients]) for x in drivers]
        if spec.layout and not spec.total:  # The markets' totals are then data.
            start, end = (np.bincount(self._pair, units) + _TINY for units in anchors)
            names.append("market size" if spec.find_first(st.MarketSize) else "category volume")
            changes.append(np.outer([0, 1], np.log(end / start)[self._pair]))
        shock_player, zeros = len(names), np.zeros((2, len(self._pair)))

        @lru_cache(_CACHED_COALITIONS)
        def compute_units(coalition: int) -> Floats:
            side = coalition >> shock_player
            moved = (x for player, x in enumerate(changes) if (coalition >> player) & 1 != side)
            change, total_change = sum(moved, zeros) * (-1 if side else 1)
            if not spec.layout:
                return self._regressions[side].build_prediction(parameters, change).rate
            units = self._shifters["rival"].shift_units(anchors[side], change, parameters)
            return np.asarray(units * np.exp(total_change))

        compute_sums = cache(lambda coalition: self._sum @ compute_units(coalition))
        steps = compute_step_weights(shock_player + 1, is_coarse)
        for (before, player), weight in sorted(steps.items(), key=lambda step: step[0][1]):
            if player == shock_player:
                continue
            after, name = before | 1 << player, names[player]
            effect = compute_sums(after) - compute_sums(before)
            if player == len(drivers) or not drivers[player].is_by_product:
                effects[name] += weight * effect
            elif not spec.layout:
                effects[f"own {name}"] += weight * effect
            else:
                change, narrower = changes[player][0], 0.0
                for group, shifter in self._shifters.items():
                    part = effect
                    if (
                        group != "rival"
                    ):  # The mean of moving the group first and of moving it last.
                        first = shifter.shift_units(compute_units(before), change, parameters)
                        last = shifter.shift_units(compute_units(after), -change, parameters)
                        part = (effect + self._sum @ (first - last)) / 2
                    effects[f"{group} {name}"] += weight * (part - narrower)
                    narrower = part
        return effects


def _add_effects(*parts: Effects) -> Effects:
    totals: Effects = {}
    for part in parts:
        totals |= {name: totals.get(name, 0.0) + values for name, values in part.items()}
    return totals
