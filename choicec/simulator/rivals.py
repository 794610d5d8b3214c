"""Rivals' price responses, as assignments, so that a scenario's text holds them."""

from collections.abc import Collection, Sequence

import pandas as pd

from choicec.analysis.markets.equilibrium import Equilibrium
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.simulator.actions import Assignment, Changes, create_input_error
from choicec.simulator.baseline import Baseline, summarize_prices
from choicec.simulator.state import ScenarioState

_EQUILIBRIUM_DRAW_COUNT = 20
_FACTOR_DECIMALS = 4


def compute_responses(
    baseline: Baseline, state: ScenarioState, changes: Changes, own_products: Collection[str]
) -> tuple[Assignment, ...]:
    """Return the price changes of the rivals whose prices `changes` does not set."""
    price = baseline.catalog.price_column
    fixed = {*own_products, *changes.removed}
    fixed |= {x.product for x in changes.assignments if x.column == price}
    rivals = [name for name in baseline.products if name not in fixed]
    if state.rivals == "fixed" or price is None or not rivals or not changes.products:
        return ()
    datasets = baseline.apply_changes(changes)
    match state.rivals:
        case "follow":
            prices = summarize_prices(baseline.catalog, datasets)["mean"]
            own_changes = (prices / baseline.price_summary["mean"] - 1).reindex([*own_products])
            factors = pd.Series(1 + state.follow_fraction * own_changes.mean(), rivals)
        case "nash":
            # Today's prices may be no equilibrium, so only the difference is a response.
            before, after = (
                _solve_prices(baseline, x, rivals) for x in (baseline.datasets, datasets)
            )
            factors = (after / before).reindex(rivals)
    return tuple(
        Assignment(str(product), price, f"*= {factor!r}")
        for product, factor in factors.dropna().round(_FACTOR_DECIMALS).items()
        if factor != 1
    )


def _solve_prices(
    baseline: Baseline, datasets: Sequence[ScenarioData], rivals: list[str]
) -> pd.Series[float]:
    """Return each product's mean price when the owners of `rivals` set Bertrand-Nash prices."""
    if baseline.catalog.spec.layout is None:
        message = "a best response needs a `choice` or `sales` model"
        raise create_input_error(message, "Let rivals follow instead.")
    solved = []
    for group, data in zip(baseline.groups, datasets, strict=True):
        free_rows = data.rows.products.recode_to_levels(rivals) >= 0
        if free_rows[data.index].any():
            posterior = group.posterior.thin_draws(_EQUILIBRIUM_DRAW_COUNT)
            data = Equilibrium(data, posterior, None, free_rows).get_estimated_data()
        solved.append(data)
    return summarize_prices(baseline.catalog, solved)["mean"]
