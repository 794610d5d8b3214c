"""The `predict` and `predictive_draws` queries."""

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.markets.equilibrium import list_equilibrium_warnings
from choicec.analysis.prediction.row_predictions import (
    get_source_rows,
    iterate_row_draws,
    predict_rows,
)
from choicec.analysis.queries.draw_table import DrawTable


def evaluate_predictions(context: AnalysisContext, scenario: str | None) -> DrawTable:
    data = context.get_scenario_data(scenario) if scenario else context.baseline
    return DrawTable(
        *iterate_row_draws(data, context.posterior, noise=False),
        context.posterior,
        build_summary=lambda table: predict_rows(data, table.posterior),
        source_rows=get_source_rows(data),
        diagnostics=list_equilibrium_warnings(data),
    )


def evaluate_outcomes(context: AnalysisContext) -> DrawTable:
    data, posterior = context.baseline, context.posterior
    labels, draws = iterate_row_draws(data, posterior, noise=True)
    return DrawTable(labels, draws, posterior, source_rows=get_source_rows(data))
