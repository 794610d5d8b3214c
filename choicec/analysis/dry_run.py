"""Runs a spec's scenarios and questions before the fit, so that `check` reports their errors."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from choicec.analysis.analysis_context import AnalysisContext, AnalysisContextGroup
from choicec.analysis.estimates import Summariser
from choicec.analysis.markets.equilibrium import Equilibrium, get_equilibrium
from choicec.analysis.prediction.projection import Posterior
from choicec.analysis.queries.registry import QUERIES
from choicec.analysis.scenarios.contrasts import compute_contrast
from choicec.analysis.scenarios.quantities import compute_unit_volumes
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.data.table import Table
from choicec.compiler.design import Design
from choicec.dsl.checks.planning import get_volume_role
from choicec.dsl.ir import statements as st


class _DryRunContext(AnalysisContext):
    """Uses the starting point of each `optimize` block and equilibrium in place of its solution."""

    def get_scenario_data(self, scenario: str) -> ScenarioData:
        if isinstance(statement := self.find_statement(scenario), st.Optimize):
            space = self.get_search_space(statement)
            data = space.remove_absent(space.data, frozenset())
            if space.responding_rows is not None:
                equilibrium = Equilibrium(data, self.posterior, statement, space.responding_rows)
                return equilibrium.get_placeholder_data()
            return data
        data = super().get_scenario_data(scenario)
        if pricing := get_equilibrium(data):
            return pricing.get_placeholder_data()
        return data


def dry_run_queries(
    designs: Sequence[Design], market_tables: dict[str, Table], is_complete: bool = True
) -> None:
    """Evaluate each statement on placeholder draws, in the first of `designs` that it concerns.

    `is_complete` is False if some `split by` groups have no design.
    """

    @cache
    def create_context(index: int) -> AnalysisContext:
        names = designs[index].parameters.names
        posterior = Posterior(names, np.full((2, len(names)), 1e-3), 0, Summariser(0.5, False))
        return _DryRunContext(
            ScenarioData.from_design(designs[index]), posterior, market_tables, group
        )

    def list_contexts() -> Iterator[AnalysisContext]:
        return map(create_context, range(len(designs)))

    group = AnalysisContextGroup(list_contexts, is_complete)
    spec, first_context = designs[0].spec, create_context(0)
    questions = [s.value for s in spec.statements if isinstance(s, st.Ask | st.Expect)]
    if get_volume_role(spec):
        compute_unit_volumes(first_context.baseline, None)
    with np.errstate(all="ignore"):
        for optimize in spec.find_all(st.Optimize):
            concerned = (x for x in list_contexts() if not x.get_search_space(optimize).unmatched)
            next(concerned, first_context).build_optimizer(optimize).validate_rules()
        for scenario in spec.find_all(st.Scenario):
            name = scenario.name.text
            first_context.get_scenario_data(name)
            context = next((x for x in list_contexts() if x.is_affected_by(name)), first_context)
            data = context.get_scenario_data(name)
            compute_contrast(context.baseline, data, context.posterior, None, context.sum_cache)
        for question in questions:
            if match := next((x for x in list_contexts() if x.is_answerable(question)), None):
                match.query_evaluator.evaluate_draws(question)
        for record in (x for x in QUERIES.values() if x.is_joint):
            for name in spec.list_block_names(str(record.statement)):
                record.load_function()(list(list_contexts()), name)
