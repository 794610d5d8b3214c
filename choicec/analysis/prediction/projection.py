"""Evaluates a fit's draws on a `ScenarioData`: units by row, and their sums."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import sparse

from choicec.analysis.posterior import Posterior
from choicec.analysis.prediction.dynamics import (
    LagRecursion,
    find_baseline_rows,
    needs_simulation,
    read_observed_outcomes,
)
from choicec.analysis.scenarios.cost_and_volume import require_market_totals
from choicec.analysis.scenarios.quantities import compute_unit_volumes
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats, Ints, split_draws
from choicec.compiler.likelihoods.response_model import (
    Conditioning,
    OutcomeHistory,
    Prediction,
    ResponseModel,
    Substitution,
    Trajectory,
)
from choicec.compiler.prediction.inverse_transform import require_invertible
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.nodes import Node
from choicec.inference.parameter_mapping import ParameterMapper

__all__ = ["Posterior", "Projection"]


class Projection:
    """Predictions for the available rows, `data.index`.

    With `keep_shocks`, fitted rows of a sales model or regression keep their demand shocks, so the
    baseline is as observed. Otherwise, and in new rows, predictions are the model's means.
    """

    def __init__(self, data: ScenarioData, posterior: Posterior, keep_shocks: bool = True) -> None:
        posterior = data.pricing.get_posterior() if data.pricing else posterior
        self.data, self.posterior, self.index = data, posterior, data.index
        self.case, self.keep_shocks = data.design.scope.rows.case, keep_shocks
        self._residuals = posterior.get_residuals(data.fitted)
        self._is_dynamic = needs_simulation(data)
        self._create_matcher().validate_levels()
        if keep_shocks:
            require_invertible(data.spec, self._residuals.model.transform)

    @cached_property
    def conditioning(self) -> Conditioning:
        data, origins, cases = self.data, None, None
        if data.is_fitting_data:
            origins = find_baseline_rows(data)
            cases = np.searchsorted(_get_cases(data.base), _get_cases(data))
        is_calibrated = self.posterior.estimate is not None
        return Conditioning(self._residuals, origins, cases, self.keep_shocks, is_calibrated)

    @cached_property
    def response_model(self) -> ResponseModel:
        return self.data.design.build_response_model().condition_on(self.conditioning)

    def build_substitution(self) -> Substitution:
        demand = self.response_model.demand
        assert demand is not None
        return demand.build_substitution(self.row_weights[demand.design.scope.rows.case_starts])

    @cached_property
    def trajectory(self) -> Trajectory | None:
        """Simulates a lagged outcome forwards; None if the table's lags hold as they are."""
        data, base, estimate = self.data, self._baseline or self, self.posterior.estimate
        if not self._is_dynamic:
            return None
        require_market_totals(data)
        if data.volumes is None:
            message = "a lag of the sales needs each market's units, and the data do not give them"
            raise create_error("unknown-column", None, message, "Add `market_size` or `total`.")
        recursion = LagRecursion(data, self.response_model.transform.name)
        history = OutcomeHistory(
            recursion.periods,
            recursion.simulate_periods,
            read_observed_outcomes(data),
            find_baseline_rows(data),
            self.volumes,
            base.volumes,
            base.case,
            None
            if estimate is None or data.is_fitting_data
            else self._create_matcher()(estimate[None]),
        )
        return self.response_model.build_trajectory(history)

    @cached_property
    def _baseline(self) -> Projection | None:
        base = self.data.baseline
        return None if base is None else Projection(base, self.posterior, self.keep_shocks)

    @cached_property
    def volumes(self) -> Floats:
        """The volume of each available case, or 1 if the data have none."""
        cases = _get_cases(self.data)
        return np.ones(len(cases)) if self.data.volumes is None else self.data.volumes[cases]

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's case weight times its volume, excluding any volume that `total` predicts."""
        require_market_totals(self.data)
        result: Floats = (
            self.data.weights[self.data.rows.case[self.index]] * self.volumes[self.case]
        )
        return result

    def iterate_parameter_chunks(self, extra_size: int) -> Iterator[tuple[slice, Floats]]:
        """Yield each chunk's slice of the draws, and those draws mapped to the parameters of
        `data.design`. The caller holds `extra_size` more values for each draw.
        """
        matcher, values = self._create_matcher(), self.posterior.values
        for chunk in split_draws(len(values), self.data.design.parameters.size + extra_size):
            yield chunk, matcher(values[chunk])

    def _iterate_inputs(self) -> Iterator[tuple[Floats, Floats | None]]:
        size = self.response_model.latent_size + len(self.data.rows) * self._is_dynamic
        for chunk, reported in self.iterate_parameter_chunks(size):
            yield reported, self.response_model.infer_latent(reported, self.posterior.values[chunk])

    def __iter__(self) -> Iterator[Prediction]:
        if self.data.pricing:
            return self.data.pricing.iterate_predictions()
        if self.trajectory is None:
            predict_mean = self.response_model.predict_mean
            return (x for inputs in self._iterate_inputs() for x in predict_mean(*inputs))
        return (prediction for _, paths in self.simulate_chunks() for prediction in paths)

    def simulate_chunks(self) -> Iterator[tuple[list[Prediction], list[Prediction]]]:
        """Yield runs of predictions with the table's lags, and with the simulated ones."""
        trajectory, baselines = self.trajectory, self._baseline and iter(self._baseline)
        assert trajectory is not None
        for inputs in self._iterate_inputs():
            static = list(self.response_model.predict_mean(*inputs))
            baseline = None if baselines is None else list(islice(baselines, len(static)))
            yield static, trajectory.simulate_paths(static, baseline)

    def compute_rates(self, prediction: Prediction) -> Floats:
        return prediction.compute_rates(self.case)

    def get_unit_values(self, quantity: str, node: Node | None = None) -> Floats:
        """Return each row's contribution to `quantity` per unit sold: 1, the size, the price or
        the margin.
        """
        if quantity == "volume":
            return compute_unit_volumes(self.data, node)
        price, cost = (
            (None, None) if quantity in ("share", "units") else (self.data.price, self.data.cost)
        )
        if quantity in ("share", "units"):
            return np.ones(len(self.index))
        if price is None or (quantity == "profit" and cost is None):
            role = "price" if price is None else "cost"
            message = f"{quantity} needs a {role}, and the spec names none"
            raise create_error(
                "unknown-column", node, message, f"Add `roles {{ {role}: column }}`."
            )
        return (price if cost is None or quantity == "revenue" else price - cost)[self.index]

    def compute_group_totals(
        self, groups: Ints, group_count: int, quantities: Sequence[Floats | str]
    ) -> Floats:
        """Return by [draw, quantity, group] the sum of units times each of `quantities`.

        A name stands for its `get_unit_values`. Rows whose entry in `groups` is -1 are excluded.
        """
        if self.data.pricing:
            return self._compute_repriced_totals(groups, group_count, quantities)
        unit_values = [self.get_unit_values(x) if isinstance(x, str) else x for x in quantities]
        model = self.response_model
        if model.is_anchored and self.data.baseline is None and len(self.posterior) > 1:
            first_draw = copy(self)  # The baseline is the observed one in every draw.
            first_draw.posterior = self.posterior.thin_draws(1)
            sums = first_draw.compute_group_totals(groups, group_count, unit_values)
            return np.repeat(sums, len(self.posterior), axis=0)
        used = np.flatnonzero(groups >= 0)
        rows = np.concatenate(
            [
                groups[used] + quantity_index * group_count
                for quantity_index in range(len(unit_values))
            ]
        )
        values = np.concatenate(
            [(unit_value * self.row_weights)[used] for unit_value in unit_values]
        )
        shape = len(unit_values) * group_count, len(groups)
        aggregation = sparse.coo_array((values, (rows, np.tile(used, len(unit_values)))), shape)
        if self._is_dynamic:
            by_row = aggregation.tocsr()
            sums = np.array([by_row @ self.compute_rates(prediction) for prediction in self])
        else:
            sums = np.concatenate(
                [model.compute_sums(aggregation, *x) for x in self._iterate_inputs()]
            )
        return sums.reshape(len(sums), len(unit_values), group_count)

    def _compute_repriced_totals(
        self, groups: Ints, group_count: int, quantities: Sequence[Floats | str]
    ) -> Floats:
        sums = np.empty((len(self.posterior), len(quantities), group_count))
        for table, prediction in zip(sums, self, strict=True):
            assert prediction.price is not None and prediction.cost is not None
            money = {"revenue": prediction.price, "profit": prediction.price - prediction.cost}
            units = self.compute_rates(prediction) * self.row_weights
            for row, x in zip(table, quantities, strict=True):
                values = (
                    (money[x] if x in money else self.get_unit_values(x))
                    if isinstance(x, str)
                    else x
                )
                row[:] = np.bincount(groups + 1, units * values, group_count + 1)[1:]
        return sums

    def compute_total(self, row_mask: Bools, quantity: Floats | str) -> Floats:
        return self.compute_group_totals(row_mask[self.index] - 1, 1, [quantity])[:, 0, 0]

    def _create_matcher(self) -> ParameterMapper:
        return ParameterMapper(self.data.design, self.posterior.names, self.posterior.seed)


def _get_cases(data: ScenarioData) -> Ints:
    """Return the cases of `data.rows` that have an available row."""
    return data.rows.case[data.index[data.design.scope.rows.case_starts]]
