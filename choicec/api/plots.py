"""`fit.plot`: each method returns a Matplotlib figure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from choicec.analysis import plots
from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.evaluation import predictive_checks
from choicec.analysis.evaluation.fitted_volumes import compute_fitted_volumes
from choicec.analysis.evaluation.plots import plot_fitted_volumes
from choicec.analysis.plots import Figure
from choicec.analysis.queries.conjoint import plots as conjoint_plots
from choicec.analysis.queries.elasticities import resolve_price_column
from choicec.analysis.queries.planning.plots import plot_waterfall
from choicec.analysis.queries.timelines import compute_timeline, find_time_column
from choicec.dsl.diagnostics import attach_source_context, create_error

if TYPE_CHECKING:
    from choicec.api.fit import Fit


class Plots:
    def __init__(self, fit: Fit) -> None:
        self._fit, self._design = fit, fit.fitted.design

    @property
    def _context(self) -> AnalysisContext:
        return next(iter(self._fit.get_contexts().values()))

    def tree(self) -> Figure:
        self._context.require_alternatives("a nest tree")
        return plots.plot_nest_tree(self._design, self._fit.summary())

    def coefficients(self) -> Figure:
        result, summary = self._fit.fitted.result, self._fit.summary()
        roles = ("intercept", "coefficient", "cutpoint", "param", "effect")
        names = [
            name
            for variable in result.variables
            if variable.role in roles
            for name in variable.names
        ]
        return plots.plot_coefficients(summary.loc[names or summary.index])

    def importances(self) -> Figure:
        return conjoint_plots.plot_importances(self._fit.importances())

    def part_worths(self) -> Figure:
        return conjoint_plots.plot_part_worths(self._fit.importances())

    def willingness_to_pay_distribution(self, price: str | None = None) -> Figure:
        table = self._fit.willingness_to_pay_distribution(price)
        return conjoint_plots.plot_wtp_distribution(table)

    def elasticities(self, of: str | None = None) -> Figure:
        """Plot the elasticity matrix for the column `of`, limited to the largest products."""
        column = resolve_price_column(self._context.baseline, of).name
        table = self._fit.elasticities(column, among=self.list_largest_products())
        return plots.plot_elasticity_heat_map(
            table.fillna({"responding": "all", "changed": "all"}), column
        )

    def scenario(self, name: str) -> Figure:
        """The relative change in each share."""
        return plots.plot_changes(self._fit.scenario(name), name)

    def over_time(self, scenario: str, by: str | None = None, of: str | None = None) -> Figure:
        """Actual against counterfactual units of an alternative, nest or owner, or of all."""
        with attach_source_context(self._fit.spec):
            by = by or find_time_column(self._context.baseline)
            if by is None:
                raise create_error(
                    "unknown-column", None, "no column looks like a time", 'Name one: `by="week"`.'
                )
            return plots.plot_time_series(
                compute_timeline(self._context, scenario, by, of), scenario, of or "all products"
            )

    def decompose(
        self, name: str | None = None, *, start: str | None = None, end: str | None = None
    ) -> Figure:
        """The waterfall chart of `fit.decompose`, over all the selected rows."""
        return plot_waterfall(self._fit.decompose(name, start=start, end=end, by=[]))

    def fitted_volumes(self) -> Figure:
        """Actual against fitted volume for each product, in total and over time."""
        return plot_fitted_volumes(compute_fitted_volumes([self._fit.fitted]))

    def posterior_predictive(self) -> Figure:
        tables = predictive_checks.compute_predictive_check(self._design, self._context.posterior)
        return plots.plot_predictive_check(tables, "model", self._outcome_name)

    def prior_predictive(self) -> Figure:
        prior = predictive_checks.draw_prior_parameters(
            self._design, self._fit.interval, self._fit.seed or 0
        )
        return plots.plot_predictive_check(
            predictive_checks.compute_predictive_check(self._design, prior),
            "prior",
            self._outcome_name,
        )

    def shrinkage(self, term: str, **others: Fit) -> Figure:
        """Plot the level estimates of `term` in this fit and in the named fits `others`."""
        fits = others if self._fit in others.values() else {"this fit": self._fit, **others}
        return plots.plot_shrinkage({name: fit.summary() for name, fit in fits.items()}, term)

    def list_largest_products(self) -> list[str] | None:
        shares = self._design.shares
        if shares is None:
            return None
        labels = shares.rows.alternatives
        unit_totals = np.bincount(labels.codes, shares.counts, len(labels.levels))
        return [
            labels.levels[code]
            for code in np.argsort(-unit_totals, kind="stable")[: plots.MAX_ROWS]
        ]

    @property
    def _outcome_name(self) -> str:
        return self._design.build_response_model().transform.name
