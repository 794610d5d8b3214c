"""The query methods of a fit. Under `split by`, the groups' results are concatenated."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import pandas as pd

from choicec.analysis.queries.registry import QUERIES
from choicec.compiler.data.readers import read_table
from choicec.compiler.pipeline import add_group_prefix
from choicec.dsl.diagnostics import Diagnostic, SpecWarning, attach_source_context, create_error
from choicec.dsl.ir.spec import Spec
from choicec.storage.fit_context import FittedModel
from choicec.storage.input_paths import attach_input_paths

if TYPE_CHECKING:
    from choicec.analysis.analysis_context import AnalysisContext


class QueryMixin:
    """Each query returns a DataFrame with intervals, or the draws if `by_draw=True`.

    `data` replaces the fitted rows. `draws` is the number of posterior draws to use.
    """

    spec: Spec
    _parts: list[FittedModel]
    _is_split = False
    _cached_contexts: dict[str | None, AnalysisContext] | None = None

    def predict(
        self,
        data: object = None,
        *,
        scenario: str | None = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Each row's mean, or each alternative's probability and units. No outcome is needed."""
        return self._run_query("predict", data, draws, by_draw, scenario=scenario)

    def predictive_draws(self, data: object = None, *, draws: int | None = None) -> pd.DataFrame:
        """Return posterior predictive draws: one row per draw, one column per row of `data`."""
        return self._run_query("predictive_draws", data, draws, by_draw=True)

    def scenario(
        self,
        name: str,
        *,
        by: str | None = None,
        where: str | None = None,
        data: object = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """`name` is a scenario of the spec, a `.choice` file with one `scenario` block, or actions
        such as `"price *= 1.05 for a"`. The condition `where` selects the cases to simulate.

        `change` is relative, `lower` and `upper` are its interval, and a total has no alternative.
        """
        return self._run_query("scenario", data, draws, by_draw, where, name=name, by=by)

    def elasticities(
        self,
        of: str | None = None,
        *,
        by: str | None = None,
        among: Sequence[str] | None = None,
        data: object = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Return the elasticity of each product's units with respect to each product's column `of`,
        by default the price.

        `among` limits the table to those products. `by` instead gives one elasticity for each level
        of that column, when `of` changes for all products at once.
        """
        return self._run_query("elasticities", data, draws, by_draw, of=of, by=by, among=among)

    def diversion(
        self, *, data: object = None, draws: int | None = None, by_draw: bool = False
    ) -> pd.DataFrame:
        """Return diversion ratios: the fraction of a removed product's units that each other
        product gains.
        """
        return self._run_query("diversion", data, draws, by_draw)

    def willingness_to_pay(
        self, price: str | None = None, *, draws: int | None = None, by_draw: bool = False
    ) -> pd.DataFrame:
        """Return the willingness to pay for one unit of each other term, in the units of
        `price`.
        """
        return self._run_query("willingness_to_pay", None, draws, by_draw, price_column=price)

    def willingness_to_pay_distribution(
        self, price: str | None = None, *, draws: int | None = None, by_draw: bool = False
    ) -> pd.DataFrame:
        """Return percentiles, across people, of the willingness to pay for each other term."""
        method = "willingness_to_pay_distribution"
        return self._run_query(method, None, draws, by_draw, price_column=price)

    def importances(self, *, draws: int | None = None, by_draw: bool = False) -> pd.DataFrame:
        """Return each level's zero-centred `part_worth`, and its attribute's `importance`."""
        return self._run_query("importances", None, draws, by_draw)

    def consumer_surplus(
        self,
        scenario: str,
        price: str | None = None,
        *,
        data: object = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Return the change in consumer surplus under `scenario`, in the units of `price`."""
        return self._run_query(
            "consumer_surplus", data, draws, by_draw, scenario=scenario, price_column=price
        )

    def marginal_costs(
        self, *, data: object = None, draws: int | None = None, by_draw: bool = False
    ) -> pd.DataFrame:
        """Return the marginal cost of each product in each market that makes the observed prices
        a Bertrand-Nash equilibrium between the owners in `roles`.
        """
        return self._run_query("marginal_costs", data, draws, by_draw)

    def people(self, *, draws: int | None = None, by_draw: bool = False) -> pd.DataFrame:
        """Return individual-level coefficients and, under latent classes, class membership
        probabilities.
        """
        return self._run_query("people", None, draws, by_draw)

    def launch(
        self,
        products: str | Sequence[str],
        *,
        by: str | None = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Return the source of volume of `products`, or of the products that a scenario adds or
        removes.

        `by` is `"product"`, for each other product's loss, or a column such as the week.
        """
        return self._run_query("launch", None, draws, by_draw, products=products, by=by)

    def ask(
        self, question: str | None = None, *, draws: int | None = None, by_draw: bool = False
    ) -> pd.DataFrame:
        """The spec's `ask`s, or one question, such as `"P(elasticity(price) < -1)"`."""
        return self._run_query("ask", None, draws, by_draw, question=question)

    def forecast(
        self,
        plan: object,
        by: str | Sequence[str] | None = None,
        *,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Return the units, revenue and profit of `plan`, summed by the columns `by`, with
        predictive intervals.

        `plan` is a table, a path or the name of a `forecast` block. Omitted columns are carried
        forward, as the result's notes say.
        """
        table = self._run_query("forecast", None, draws, by_draw, plan=plan, by=by)
        return attach_input_paths(table, self._parts[0].study, plan)

    def decompose(
        self,
        name: str | None = None,
        *,
        start: str | None = None,
        end: str | None = None,
        by: str | Sequence[str] | None = None,
        of: str | None = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Split the change in units from the rows where `start` holds to those where `end` does
        by driver. The rows sum to the actual change.

        The arguments override those of the `decompose` block `name`. `of` may be `"volume"`.
        """
        arguments: dict[str, Any] = {"name": name, "start": start, "end": end, "by": by, "of": of}
        return self._run_query("decompose", None, draws, by_draw, **arguments)

    def promotions(
        self,
        name: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        draws: int | None = None,
        by_draw: bool = False,
    ) -> pd.DataFrame:
        """Return each promotion's base and incremental units, their sources, and its profit.

        `name` is a `promotion` block, or its lines, such as `"deal = 0"`. `by` sums the events.
        """
        return self._run_query("promotions", None, draws, by_draw, name=name, by=by)

    def expectations(self) -> pd.DataFrame:
        """Return whether each `expect` statement holds, and the values that it compared."""
        return self._run_query("expectations", None, None, by_draw=False)

    def optimize(self, name: str, *, data: object = None, draws: int | None = None) -> Any:
        """A `Recommendation`; under `split by`, a dict of them by group."""
        from choicec.analysis.queries.recommendations import build_recommendation

        with attach_source_context(self.spec):
            recommendations = {
                group: build_recommendation(context, name)
                for group, context in self.get_contexts(data, draws).items()
            }
        self._emit_warnings(
            [
                add_group_prefix(x, group)
                for group, recommendation in recommendations.items()
                for x in recommendation.diagnostics
            ]
        )
        return recommendations if self._is_split else next(iter(recommendations.values()))

    def get_contexts(
        self, data: object = None, draws: int | None = None
    ) -> dict[str | None, AnalysisContext]:
        """Return each group's analysis context for `data` and `draws`.

        The default contexts are cached.
        """
        from choicec.analysis.analysis_context import AnalysisContext, AnalysisContextGroup
        from choicec.analysis.prediction.projection import Posterior
        from choicec.analysis.scenarios.scenario_data import ScenarioData

        is_default = data is None and draws is None
        if is_default and self._cached_contexts is not None:
            return self._cached_contexts
        designs = {fitted.group: fitted.design for fitted in self._parts}
        baselines = (
            {group: ScenarioData.from_design(design) for group, design in designs.items()}
            if data is None
            else ScenarioData.from_new_data(designs, read_table(self.spec, data), self._is_split)
        )
        has_all_groups = self._is_split or self._parts[0].group is None
        contexts: dict[str | None, AnalysisContext] = {}
        group = AnalysisContextGroup(
            contexts.values, has_all_groups and not self._parts[0].study.failures
        )
        for part in self._parts:
            if part.group in baselines:
                posterior, table_cache = Posterior.from_fit(part, draws), part.study.market_tables
                contexts[part.group] = AnalysisContext(
                    baselines[part.group], posterior, table_cache, group
                )
        self._cached_contexts = contexts if is_default else self._cached_contexts
        return contexts

    def _run_query(
        self,
        method: str,
        data: object,
        draws: int | None,
        /,
        by_draw: bool,
        case_condition: str | None = None,
        **arguments: Any,
    ) -> pd.DataFrame:
        """Evaluate the query that is registered as `method`, with `arguments`, for each group."""
        from choicec.analysis.filtered_contexts import filter_contexts
        from choicec.analysis.queries.draw_table import stack_groups

        record = QUERIES[method]
        if self.spec.kind not in record.model_kinds:
            message = f"`{method}` does not apply to a {self.spec.kind} model"
            hint = f"Use a {' or '.join(record.model_kinds)} model."
            raise create_error("misplaced-statement", None, message, hint)
        with attach_source_context(self.spec):
            evaluate = record.load_function()
            contexts = self.get_contexts(
                data, record.default_draw_count if draws is None else draws
            )
            if case_condition is not None:
                contexts = filter_contexts(contexts, case_condition)
            inputs = {None: list(contexts.values())} if record.is_joint else contexts
            results = ((group, evaluate(x, **arguments)) for group, x in inputs.items())
            tables = ((group, table) for group, table in results if table is not None)
            if (first := next(tables, None)) is None:
                message = "those products are never on offer"
                raise create_error("unknown-label", None, message, "Name others.")
            if self._is_split and not record.is_joint:
                frame = stack_groups(chain([first], tables), by_draw)
            else:
                frame = first[1].to_frame(by_draw)
        self._emit_warnings(frame.attrs["diagnostics"], stacklevel=4)
        return attach_input_paths(frame, self._parts[0].study, data)

    def _emit_warnings(self, diagnostics: list[Diagnostic], stacklevel: int = 3) -> None:
        for diagnostic in diagnostics:
            warnings.warn(diagnostic.render(self.spec.sources), SpecWarning, stacklevel=stacklevel)
