"""The intervals of `init`'s product elasticities when stores share prices and weekly shocks."""

import numpy as np
import pandas as pd
import pytest

import choicec
from choicec.api.starter.generator import generate_starter_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
SKUS = np.array(list("abcdefgh"))


def simulate_chain():
    """Return the rows of 20 stores, and each product's true elasticity."""
    rng, (store, week, sku) = np.random.default_rng(0), np.indices((20, 60, 8)).reshape(3, -1)
    elasticities, log_price = rng.normal(-2, 0.7, 8), rng.normal(0, 0.2, (60, 8))[week, sku]
    shocks = rng.normal(0, 0.15, (60, 8))[week, sku] + rng.normal(0, 0.25, len(sku))
    levels = 6 + rng.normal(0, 0.5, (20, 8))[store, sku]
    units = np.exp(levels + elasticities[sku] * log_price + shocks).round()
    columns = {"store": store + 1, "week": week + 1, "sku": SKUS[sku], "units": units}
    return pd.DataFrame(columns | {"price": 2 * np.exp(log_price)}), elasticities


def generate_text(data, directory):
    data.to_csv(directory / "sales.csv", index=False)
    return generate_starter_spec(directory / "sales.csv", directory).text


def test_elasticity_errors_allow_for_shared_weekly_shocks(tmp_path):
    data, elasticities = simulate_chain()
    model = choicec.compile(choicec.parse(generate_text(data, tmp_path)), data)
    summary = model.fit("laplace", draws=100, chains=1, seed=1).summary()
    slopes = summary.loc[[f"relative_price[{sku}]" for sku in SKUS]]
    assert np.sqrt((((slopes["estimate"] - elasticities) / slopes["sd"]) ** 2).mean()) < 1.7


def test_constant_price_keeps_partial_pooling(tmp_path):
    data = simulate_chain()[0]
    data.loc[data["sku"] == "a", "price"] = 2.0
    assert "pool relative_price, last_price" in generate_text(data, tmp_path)
