"""Sums of units, revenue and profit at trial prices, from one scenario for each trial."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy import sparse

from choicec.analysis.optimization.assortment import Changes
from choicec.analysis.optimization.search_space import SearchSpace
from choicec.analysis.prediction.lagged_terms import find_outcome_lags
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries.query_evaluator import QuantitySum
from choicec.analysis.queries.substitution import (
    FINITE_DIFFERENCE_STEP,
    compute_utility_slopes,
    is_separable,
    perturb_column,
)
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.dsl.ir.expressions import Name

_SETUP_COST = 200_000
_SIMULATION_COST = 5


class TrialSums(Protocol):
    @property
    def cost(self) -> int:
        """The work of one `compute_sums`, in closed-form evaluations of one row in one draw."""

    def compute_sums(self, x: Floats | None, changes: Changes) -> Floats:
        """Return the sums by [draw, sum] at the multipliers `x`, or with None in the baseline."""

    def differentiate(self, x: Floats, changes: Changes, sum_count: int) -> Floats:
        """Return the derivatives of the first `sum_count` sums, by [draw, sum, variable]."""


class ScenarioSums:
    """The `TrialSums` of any model."""

    def __init__(
        self, space: SearchSpace, posterior: Posterior, sums: Sequence[QuantitySum]
    ) -> None:
        self._space, self._posterior, self._sums = space, posterior, sums
        self.cost = _SETUP_COST + len(space.data.index) * (len(posterior) + 20)
        self.cost *= _SIMULATION_COST if find_outcome_lags(space.data.spec) else 1

    def compute_sums(self, x: Floats | None, changes: Changes) -> Floats:
        space = self._space
        data = (
            space.remove_absent(space.data, changes)
            if x is None
            else space.apply_choice(x, changes)
        )
        return self._compute_sums(data, len(self._sums))

    def differentiate(self, x: Floats, changes: Changes, sum_count: int) -> Floats:
        data = self._space.apply_choice(x, changes)
        slopes = np.zeros((len(self._posterior), sum_count, len(x)))
        for name, mapping in self._space.variables.columns.items():
            log_slopes = mapping.compute_log_slopes(x, np.arange(len(data.rows)))
            if is_separable(data):
                self._add_row_derivatives(slopes, data, Name(name=name), log_slopes[data.index])
                continue
            by_variable = log_slopes.T.tocsr()
            for index in np.unique(log_slopes.indices):
                sides = perturb_column(data, Name(name=name), by_variable[[index]].toarray()[0])
                up, down = (self._compute_sums(side, sum_count) for side in sides)
                slopes[:, :, index] = (up - down) / (2 * FINITE_DIFFERENCE_STEP)
        return slopes

    def _compute_row_weights(self, projection: Projection, sum_count: int) -> Floats:
        data, sums = projection.data, self._sums[:sum_count]
        weights = [
            x.select_rows(data)[data.index] * projection.get_unit_values(x.quantity) for x in sums
        ]
        return np.asarray(np.array(weights) * projection.row_weights)

    def _compute_sums(self, data: ScenarioData, sum_count: int) -> Floats:
        if not len(data.index):
            return np.zeros((len(self._posterior), sum_count))
        projection = Projection(data, self._posterior)
        weights = self._compute_row_weights(projection, sum_count)
        return np.array([weights @ projection.compute_rates(x) for x in projection])

    def _add_row_derivatives(
        self, slopes: Floats, data: ScenarioData, column: Name, log_slopes: sparse.csr_array
    ) -> None:
        """In a separable model, one perturbation of all rows gives every variable's derivative."""
        posterior, sum_count, step = self._posterior, slopes.shape[1], 2 * FINITE_DIFFERENCE_STEP
        projection, moved = Projection(data, posterior), np.flatnonzero(np.diff(log_slopes.indptr))
        up, down = (Projection(x, posterior) for x in perturb_column(data, column, data.inside))
        weights, high, low = (
            self._compute_row_weights(x, sum_count) for x in (projection, up, down)
        )
        reweighted, by_variable = (high - low)[:, moved] / step, log_slopes[moved].T.tocsr()
        substitution = projection.response_model.demand and projection.build_substitution()
        derivatives = (
            compute_utility_slopes(data, posterior, column, moved)
            if substitution
            else ((a.rate - b.rate)[None, moved] / step for a, b in zip(up, down, strict=True))
        )
        for table, prediction, derivative in zip(slopes, projection, derivatives, strict=True):
            rates = projection.compute_rates(prediction)
            for row, weight, reweight in zip(table, weights, reweighted, strict=True):
                adjoint = (
                    substitution.compute_utility_adjoint(prediction, weight * rates, moved)
                    if substitution
                    else weight[moved]
                )
                row += by_variable @ ((adjoint * derivative).sum(axis=0) + reweight * rates[moved])
