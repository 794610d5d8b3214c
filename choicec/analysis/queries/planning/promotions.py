"""The `promotions` query: each event against the same periods without it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.evaluation.panel import read_labels
from choicec.analysis.evaluation.predictive_checks import get_observed_outcomes
from choicec.analysis.evaluation.targets import find_outcome_lags
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.planning import promotion_events
from choicec.analysis.queries.planning.fitted_panel import (
    FittedPanel,
    convert_labels,
    find_block,
    get_by_columns,
)
from choicec.analysis.scenarios.actions import apply_scenario
from choicec.analysis.scenarios.quantities import describe_omitted_revenue, list_quantities
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import Dates, Labels, Value, take_rows
from choicec.dsl.diagnostics import attach_source_context, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name

_PARTS = ("event", "pull_forward", "own_products", "rivals")
"""The rows in a run's window: its own, its series in other periods, and other products'."""
_RESULT_COLUMNS = ("start", "end", "base", "incremental", "lower", "upper", "profit", "spend")
_MAX_STORED_CELLS = 25_000_000
_MIN_DRAWS = 100


def evaluate_promotions(
    contexts: Sequence[AnalysisContext],
    name: str | None = None,
    by: str | Sequence[str] | None = None,
) -> DrawTable:
    fitted, spec = FittedPanel(contexts), contexts[0].spec
    if isinstance(name, str) and "=" in name and name not in spec.list_block_names("promotion"):
        spec, name = contexts[0].parse_inline_statements(f"promotion _ {{\n{name}\n}}"), None
    block = find_block(spec, st.Promotion, name)
    with attach_source_context(spec):
        analysis = _PromotionAnalysis(fitted, block, by)
    return DrawTable(
        analysis.labels,
        analysis.iterate_incremental_units(),
        analysis.posteriors[0],
        analysis.describe_method(),
        build_summary=lambda _: analysis.build_summary(),
    )


class _PromotionAnalysis:
    def __init__(
        self, fitted: FittedPanel, block: st.Promotion, by: str | Sequence[str] | None
    ) -> None:
        self._fitted, spec, time_column = fitted, fitted.spec, fitted.time_column
        if time_column is None:
            message = "promotions are runs of periods, and no column looks like a period"
            hint = "Add a column such as `week` or `date`, or compare with a `scenario`."
            raise create_error("unknown-column", block.name, message, hint)
        actions = tuple(x for x in block.clauses if isinstance(x, st.Assign))
        regular = apply_scenario(
            fitted.data, st.Scenario(name=block.name, actions=actions), {}
        ).data
        self._values = {x.column.name: regular.scope.evaluate_expression(x.column) for x in actions}
        differences = [
            _find_differences(fitted.scope.evaluate_expression(Name(name=column)), value)
            for column, value in self._values.items()
        ]
        is_promoted = np.any(differences, axis=0) & fitted.row_mask
        if not is_promoted.any():
            message = "the assignments change no fitted row, so there is no promotion"
            raise create_error("bad-scenario", block.name, message, "Assign the unpromoted values.")
        parts = [part for equation in spec.find_all(st.Equation) for part in equation.parts]
        earlier, self._later_count = promotion_events.compute_lag_reach(spec, parts)
        self._later_count += promotion_events.OUTCOME_LAG_HORIZON * bool(find_outcome_lags(spec))
        self._series = fitted.encode_columns([*fitted.product_columns, *fitted.market_columns])
        markets = (
            fitted.encode_columns(fitted.market_columns) if fitted.has_rivals else self._series
        )
        reach = earlier, self._later_count
        self._runs = runs = promotion_events.find_runs(
            is_promoted, self._series, markets, fitted.panel.period, reach
        )

        default_columns = [*fitted.product_columns, time_column]
        columns = get_by_columns(default_columns if by is None else by, None, _RESULT_COLUMNS)
        self._cells, self.labels = fitted.build_cells(columns, runs.first_rows)
        if by is None:
            order = np.argsort(fitted.panel.period[runs.last_rows], kind="stable")
            last_rows = np.zeros(len(self.labels), dtype=np.int64)
            last_rows[self._cells[order]] = runs.last_rows[order]
            ends = convert_labels(read_labels(fitted.scope, time_column), last_rows)
            self.labels = self.labels.rename(columns={time_column: "start"}).assign(end=ends)

        self._regular, self._is_promoted = regular, is_promoted
        self._quantities = [x for x in list_quantities(regular) if x != "share"]
        spend = block.find_clause("spend")
        self._spend = (
            fitted.scope.require_numbers(spend.value, is_promoted)
            if spend and spend.value
            else None
        )
        width = len(self.labels) * len(_PARTS) * len(self._quantities)
        draw_count = max(_MIN_DRAWS, _MAX_STORED_CELLS // width)
        self.posteriors = [posterior.thin_draws(draw_count) for posterior in fitted.posteriors]

    def describe_method(self) -> list[str]:
        fitted = self._fitted
        notes = [
            "`incremental` is the units sold less `base`, the units without that event. It is the "
            "sum of `pull_forward`, `own_products`, `rivals` and `new_to_category`.",
            *fitted.contexts[0].notes,
            *fitted.describe_weights(),
            *describe_omitted_revenue(self._regular),
        ]
        if not self._later_count:
            notes.append("The model has no `lag`, so it finds no pull-forward.")
        if not fitted.has_rivals:
            notes.append("The model reads no other product's rows, so it finds no effect on them.")
        elif not fitted.data.owners:
            notes.append("With no `owner` role, every other product counts as a rival.")
        if "revenue" in self._quantities and "profit" not in self._quantities:
            notes.append("Profit and return on spend need `roles { cost: column }`.")
        elif "profit" in self._quantities and self._spend is None:
            notes.append("`spend` is the discount on the units sold, which `profit` already bears.")
        return notes

    def _classify_rows(self, run: Ints) -> Ints:
        """Return each row's index by [cell, part], or -1. `run` is the run that affects each."""
        runs, owners = self._runs, self._fitted.data.owners
        promoted_rows = runs.first_rows[run]
        is_same_owner = owners.codes == owners.codes[promoted_rows] if owners else run < 0
        conditions = [
            runs.row_runs == run,
            self._series == self._series[promoted_rows],
            is_same_owner,
        ]
        part = np.select(conditions, range(len(conditions)), len(conditions))
        return np.where(
            (run >= 0) & self._fitted.data.inside, self._cells[run] * len(_PARTS) + part, -1
        )

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        """The effects by [draw, quantity, cell, part], and the units sold by row."""
        fitted, runs, group_count = self._fitted, self._runs, len(self.labels) * len(_PARTS)
        effects = np.zeros((len(self.posteriors[0]), len(self._quantities), group_count))
        projections = [
            Projection(x.baseline, y) for x, y in zip(fitted.contexts, self.posteriors, strict=True)
        ]
        units, run_scales = self._compute_actual_units(projections)
        weights = fitted.selection.weights  # `compute_group_totals` multiplies by these.
        row_scales = fitted.row_counts / np.where(weights > 0, weights, 1.0)
        for batch in range(runs.batches.max() + 1):
            affecting_runs = runs.find_affecting_runs(batch)
            groups = self._classify_rows(affecting_runs)
            scales = row_scales * run_scales[affecting_runs]
            is_undone = self._is_promoted & (runs.batches[runs.row_runs] == batch)
            for baseline in projections:
                index = baseline.data.fitted.index
                if (groups[index] < 0).all():
                    continue
                rows = fitted.selection.get_dependency_rows(index[0])
                rows = np.arange(len(groups)) if rows is None else rows
                data = baseline.data
                for column, value in self._values.items():
                    data = data.assign_column(
                        Name(name=column), take_rows(value, rows), is_undone[rows]
                    )
                for sign, side in ((1, baseline), (-1, Projection(data, baseline.posterior))):
                    unit_values = [
                        side.get_unit_values(x) * scales[rows][side.index] for x in self._quantities
                    ]
                    effects += sign * side.compute_group_totals(
                        groups[rows][side.index], group_count, unit_values
                    )
        effects[np.abs(effects) < 1e-11 * np.abs(effects).max(axis=2, keepdims=True)] = 0
        return effects.reshape(*effects.shape[:2], -1, len(_PARTS)), units

    def _compute_actual_units(self, projections: Sequence[Projection]) -> tuple[Floats, Floats]:
        """Return the units sold by row, and each run's ratio of those to its baseline units.

        The baseline moves units to rows that sold nothing, which would understate a promotion.
        """
        units = np.zeros((2, len(self._series)))
        for projection in projections:
            design = projection.data.fitted
            rates = projection.compute_rates(next(iter(projection)))
            units[:, design.index] = rates * projection.volumes[projection.case]
            if projection.response_model.is_anchored:
                units[0, design.index] = get_observed_outcomes(design)
        units *= self._fitted.row_counts
        rows = self._is_promoted
        actual, baseline = (np.bincount(self._runs.row_runs[rows], x[rows]) for x in units)
        return units[0], np.divide(actual, baseline, out=np.ones(len(actual)), where=baseline != 0)

    def _sum_by_cell(self, values: Floats) -> Floats:
        """Return the sums of `values`, which are by row, over each cell's promoted rows."""
        cells = self._cells[self._runs.row_runs[self._is_promoted]]
        return np.bincount(cells, values[self._is_promoted], len(self.labels)).astype(float)

    def _compute_spend(self, units: Floats) -> Floats | None:
        """Return each cell's `spend`, or else its discount on `units`, which are by row."""
        if self._spend is not None:
            return self._sum_by_cell(self._spend * self._fitted.row_counts)
        if "revenue" not in self._quantities:
            return None
        regular, price = self._regular.price, self._fitted.data.price
        assert regular is not None and price is not None
        is_available = self._regular.selection.availability != 0
        return self._sum_by_cell(np.where(is_available, regular - price, 0.0) * units)

    def iterate_incremental_units(self) -> Iterator[Floats]:
        yield from self._sums[0][:, 0, :, 0]

    def build_summary(self) -> pd.DataFrame:
        effects, row_units = self._sums
        units, spend = self._sum_by_cell(row_units), self._compute_spend(row_units)
        summariser, unit_effects = self.posteriors[0].summariser, effects[:, 0]
        columns = summariser.build_columns(unit_effects[..., 0], "incremental")
        columns = {"base": units - columns["incremental"]} | columns
        measures = {
            name: 0 - unit_effects[..., index] for index, name in enumerate(_PARTS) if index
        }
        net_units = unit_effects.sum(axis=2)
        measures["new_to_category"] = np.where(
            np.abs(net_units) < 1e-9 * np.abs(units), 0.0, net_units
        )
        for index, quantity in enumerate(self._quantities[1:], 1):
            measures[quantity] = effects[:, index, :, :-1].sum(axis=2)
        if "profit" in measures and spend is not None:
            measures["profit"] = measures["profit"] - (0 if self._spend is None else spend)
            measures["return_on_spend"] = measures["profit"] / np.where(spend > 0, spend, np.nan)
        for name, draws in measures.items():
            columns |= summariser.build_columns(draws, name, f"{name}_")
        return self.labels.assign(**columns, **({} if spend is None else {"spend": spend}))


def _find_differences(old: Value, new: Value) -> Bools:
    if isinstance(old, Labels) and isinstance(new, Labels):
        return np.asarray(old.codes != new.recode_to_levels(old.levels))
    numbers = [x.days if isinstance(x, Dates) else np.asarray(x) for x in (old, new)]
    return ~np.isclose(numbers[0], numbers[1], rtol=1e-12, atol=0, equal_nan=True)
