"""The `marginal_costs` query."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from choicec.analysis.markets.bertrand import BertrandGame
from choicec.analysis.markets.equilibrium import (
    check_costs,
    find_solved_draws,
    select_draws,
)
from choicec.analysis.markets.market_demand import MarketDemand
from choicec.analysis.prediction.row_predictions import build_row_labels, get_source_rows
from choicec.analysis.queries.draw_table import DrawTable

if TYPE_CHECKING:
    from choicec.analysis.analysis_context import AnalysisContext


def evaluate_marginal_costs(context: AnalysisContext) -> DrawTable:
    data = context.baseline
    game = BertrandGame(MarketDemand(data, context.posterior, is_local=True))
    posterior = select_draws(game.demand, context.posterior)
    batches = (batch for _, batch in game.demand.iterate_batches(posterior))
    results = ((game.solve_costs(x), game.compute_own_elasticities(x)) for x in batches)
    costs, elasticities = map(np.hstack, zip(*results, strict=True))
    elasticities = posterior.summariser.compute_estimate(elasticities.T)
    solved, diagnostics = find_solved_draws(data, posterior, costs, "marginal costs", None)
    posterior, costs = replace(posterior, values=posterior.values[solved]), costs[:, solved]
    diagnostics += check_costs(game, posterior, costs, None)
    positions, sum_rows = game.free[game.variables.first], game.variables.sum
    prices = sum_rows(game.demand.prices[game.free]) / sum_rows(np.ones(len(game.free)))
    order = np.argsort(data.rows.source[data.index[positions]], kind="stable")
    rows = data.index[positions[order]]
    labels = build_row_labels(data, rows)
    is_pooled = data.spec.kind == "choice"
    labels = labels[["alternative"]].reset_index(drop=True) if is_pooled else labels
    assert data.owners is not None
    labels = labels.assign(owner=data.owners.to_texts()[rows])

    def build_summary(table: DrawTable) -> pd.DataFrame:
        columns = table.build_columns()
        margins = 1 - columns["estimate"] / prices[order]
        return labels.assign(
            price=prices[order], **columns, margin=margins, elasticity=elasticities[order]
        )

    return DrawTable(
        labels,
        costs[positions[order]].T,
        posterior,
        context.notes,
        [x for x in diagnostics if x.code not in data.spec.allowed_codes],
        use_median=True,
        build_summary=build_summary,
        source_rows=None if is_pooled else get_source_rows(data, rows),
    )
