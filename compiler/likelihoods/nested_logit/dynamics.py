"""Multi-period predictions of shares with a lagged outcome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.likelihoods.response_model import OutcomeHistory, Prediction

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


class SharesTrajectory:
    def __init__(self, shares: NestedLogitLikelihood, history: OutcomeHistory) -> None:
        self._shares, self._history, self._volumes = shares, history, history.volumes
        self._observed = np.where(history.origins < 0, np.nan, history.observed)

    def simulate_paths(
        self, static: Sequence[Prediction], baseline: Sequence[Prediction] | None
    ) -> list[Prediction]:
        if baseline is None:
            units = self._compute_units(static)
        else:
            history, case = self._history, self._history.baseline_case
            rates = np.array([x.compute_rates(case) for x in baseline])
            units = (rates * history.baseline_volumes[case])[:, history.origins]
        shocks = np.where(np.isnan(self._observed), 1.0, self._observed / (units + 1e-300))
        return self._propagate_lags(static, shocks)

    def propagate_draws(
        self, static: Sequence[Prediction], paths: Sequence[Prediction], outcomes: Floats
    ) -> Floats:
        is_missing = np.isnan(self._observed)
        if not is_missing.any():
            return outcomes
        units = self._compute_units(paths) + 1e-300
        shocks = np.where(is_missing, outcomes, self._observed) / units
        return outcomes * self._compute_units(self._propagate_lags(static, shocks)) / units

    def _compute_units(self, predictions: Sequence[Prediction]) -> Floats:
        case = self._shares.rows.case
        return np.asarray(
            np.array([x.compute_rates(case) for x in predictions]) * self._volumes[case]
        )

    def _propagate_lags(
        self, predictions: Sequence[Prediction], shocks: Floats
    ) -> list[Prediction]:
        """Return the corrected predictions. The lags read the units times `shocks`."""
        shares, parameters = self._shares, np.array([x.parameters for x in predictions])
        rates, inclusive = (
            np.array(x) for x in zip(*((p.rate, p.linear) for p in predictions), strict=True)
        )
        volumes = np.array(
            [np.ones(len(p.linear)) if p.volume is None else p.volume for p in predictions]
        )

        def simulate_period(rows: Ints, change: Floats, total_change: Floats) -> Floats:
            cases, first_rows, case = np.unique(shares.rows.case[rows], True, True)
            rates[:, rows], gain = self._update_shares(
                parameters, rates[:, rows], change, rows, case
            )
            inclusive[:, cases] += gain
            if shares.total:
                feedback = parameters[:, [shares.inclusive_value]] * gain
                volumes[:, cases] *= np.exp(total_change[:, first_rows] + feedback)
            units = rates[:, rows] * (volumes[:, cases] * self._volumes[cases])[:, case]
            return units * shocks[:, rows]  # type: ignore[no-any-return]

        self._history.simulate_periods(parameters, simulate_period)
        return [
            replace(p, rate=rate, linear=linear, volume=None if p.volume is None else volume)
            for p, rate, linear, volume in zip(predictions, rates, inclusive, volumes, strict=True)
        ]

    def _update_shares(
        self, parameters: Floats, rates: Floats, change: Floats, rows: Ints, case: Ints
    ) -> tuple[Floats, Floats]:
        """Return the shares after utilities rise by `change`, and each inclusive value's rise."""
        tree, draw_count, case_count = self._shares.tree, len(rates), int(case[-1]) + 1
        nest_of = tree.nest_of[self._shares.rows.alternatives.codes[rows]]
        cells = np.arange(draw_count)[:, None] * case_count + case

        def sum_by_case(values: Floats, members: Ints) -> Floats:
            sums = np.bincount(cells[:, members].ravel(), values.ravel(), draw_count * case_count)
            return sums.reshape(draw_count, case_count)

        # `change` holds, for each row, the rise in the value of its highest nest so far.
        change, result, gain = change.copy(), rates.copy(), np.zeros((draw_count, case_count))
        for nest, position in enumerate(tree.lambdas):
            members = np.flatnonzero(nest_of == nest)
            scale, member_rates = parameters[:, [position]], rates[:, members]
            ratios = np.exp(np.clip(change[:, members] / scale, -300, 300))
            growth = (sum_by_case(member_rates * ratios, members) + 1e-300) / (
                sum_by_case(member_rates, members) + 1e-300
            )
            result[:, members] *= ratios / growth[:, case[members]]
            gain = scale * np.log(growth)
            change[:, members] = gain[:, case[members]]
            nest_of[members] = tree.parent[nest] if nest < len(tree.parent) else -1
        return result, gain
