"""The `scenario` query."""

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.markets.equilibrium import get_equilibrium
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.scenarios import contrasts
from choicec.analysis.scenarios.quantities import describe_omitted_revenue
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir import statements as st


def evaluate_scenario(context: AnalysisContext, name: str, by: str | None = None) -> DrawTable:
    data, posterior = context.get_scenario_data(name), context.posterior
    contrast = contrasts.compute_contrast(context.baseline, data, posterior, by, context.sum_cache)
    equilibrium = get_equilibrium(data)
    subject = "Rivals" if isinstance(context.find_statement(name), st.Optimize) else "Owners"
    return DrawTable(
        contrast.labels,
        contrast.change,
        posterior,
        context.notes
        + describe_omitted_revenue(data)
        + (equilibrium.describe_solution(subject) if equilibrium else []),
        _check_scenario(context, name),
        build_summary=lambda _: contrast.to_table(posterior.summariser),
    )


def _check_scenario(context: AnalysisContext, name: str) -> list[Diagnostic]:
    statement, data = context.find_statement(name), context.get_scenario_data(name)
    diagnostics = []
    if equilibrium := get_equilibrium(data):
        data, diagnostics = equilibrium.get_estimated_data(), [*equilibrium.solution.diagnostics]
    diagnostics += contrasts.check_price_range(data, statement.name if statement else None)
    if isinstance(statement, st.Optimize):
        diagnostics += context.get_optimum(name).diagnostics
    return [x for x in diagnostics if x.code not in context.spec.allowed_codes]
