"""Optima and equilibria of generated specs, checked by enumerating plain scenarios."""

from itertools import product

import numpy as np
import pytest

from tests.equivalence.datasets import CASE_KEYS, simulate_panel
from tests.equivalence.features import Features, build_statements
from tests.equivalence.properties import get_models, register_property
from tests.equivalence.results import fit_equivalent, fit_features, get_group_fits

_SHELF_PRICES = (1.49, 1.99, 2.49)
_OWN_PRODUCTS = ("apple", "cherry")


def compute_profit_gain(fit, actions, owners=("Us",)):
    table = fit.scenario(actions, by="firm", draws=2).query("quantity == 'profit'")
    rows = table[table["alternative"].isna() & table["firm"].isin(owners)]
    assert len(rows) == len(owners)
    return (rows["scenario"] - rows["baseline"]).sum()


def list_plans(features):
    """Return the scenario text of each plan that the block `plan` allows."""
    if features.pricing == "range":
        return ["price *= 1", *(f'remove where sku == "{x}" and week > 6' for x in _OWN_PRODUCTS)]
    plans, rows = [], "week > 6" + " and listed == 1" * bool(features.availability)
    for apple, cherry in product(_SHELF_PRICES, repeat=2):
        if features.pricing == "shelf" and apple + 0.5 > cherry + 1e-9:
            continue
        actions = [
            f'price = {apple} where sku == "apple" and {rows}',
            f'price = {cherry} where sku == "cherry" and {rows}',
        ]
        if features.pricing == "follow":
            change = f"{apple} * apple_weight + {cherry} * cherry_weight - has_own_product"
            actions.append(f'price *= 1 + 0.5 * ({change}) where firm != "Us" and {rows}')
        plans.append("\n".join(actions))
    return plans


def add_follower_weights(features, data):
    """Add the columns that give each case's mean relative change in the owner's prices."""
    is_own = data["sku"].isin(_OWN_PRODUCTS) & (data["listed"] == 1 if features.availability else 1)
    cases = [data[key] for key in CASE_KEYS]
    counts = is_own.groupby(cases).transform("sum")
    for name in _OWN_PRODUCTS:
        inverse_prices = (is_own & (data["sku"] == name)) / data["price"]
        data[f"{name}_weight"] = inverse_prices.groupby(cases).transform("sum") / counts.clip(1)
    data["has_own_product"] = counts.clip(0, 1)


@register_property(
    models=get_models("sales", "choice"),
    pricing=("shelf", "follow", "range"),
    lag=(None, "price"),
    keep=(None, "weeks", "store"),
    action=("multiply",),
)
def assert_optimum_equals_enumeration(features):
    data = simulate_panel(features)
    add_follower_weights(features, data)
    for fit in get_group_fits(fit_features(features, data)).values():
        expected = max(compute_profit_gain(fit, actions) for actions in list_plans(features))
        actual = fit.optimize("plan", draws=2).gain["estimate"][0]
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6)


def assert_price_is_optimal(fit, column, sku, owners):
    """Assert that the profit of `owners` peaks at the prices in `column`, along that of `sku`."""
    actions = f'price = {column}\nprice *= {{}} where sku == "{sku}" and week > 6'
    for group_fit in get_group_fits(fit).values():
        gains = [
            compute_profit_gain(group_fit, actions.format(x), owners) for x in (0.999, 1, 1.001)
        ]
        assert abs(gains[2] - gains[0]) < -0.1 * np.diff(gains, 2).item(), column


# With random effects, the estimates of costs and prices are not those of any one draw.
@register_property(
    models=get_models("sales"),
    price=("log", "linear", "scale", "relative"),
    pooling=(None, "fixed_slopes", "fixed_intercepts"),
    category=("market_size", "total", "outside"),
    pricing=("merger", "nash"),
    lag=(None,),
    roles=(None,),
    action=("multiply",),
)
def assert_equilibrium_prices_are_best_responses(features):
    data, is_merger = simulate_panel(features), features.pricing == "merger"
    fit = fit_features(features, data)
    if is_merger:
        data["cost"] = fit.marginal_costs(draws=2)["estimate"].reindex(data.index, fill_value=0)
    prices = fit.predict(scenario="merger" if is_merger else "plan", draws=2)["price"]
    data["new_price"] = prices.reindex(data.index).fillna(data["price"])
    fit = fit_equivalent(build_statements(Features(**vars(features) | {"roles": "cost"})), data)
    assert_price_is_optimal(fit, "new_price", "berry", ["Us", "Them"] if is_merger else ["Them"])
    if is_merger:
        assert_price_is_optimal(fit, "price", "apple", ["Us"])
