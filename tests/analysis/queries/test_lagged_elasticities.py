"""Closed-form elasticities beside `lag`, against one simulated scenario for each product."""

import numpy as np
import pandas as pd
import pytest

from choicec.analysis.queries import elasticities
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
LAYOUT = "sales units of sku per store, week\nkeep week > 2\nnests by brand\n"
BY = "along = week, by = (store, sku)"


def simulate_sales(product_count):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(2), range(1, 15), range(product_count)])
    data = index.to_frame(index=False, name=["store", "week", "sku"])
    data["price"] = rng.lognormal(0, 0.2, len(data))
    drift = np.sin(data["week"] / 2 + data["sku"])
    data["units"] = rng.poisson(40 * np.exp(drift) / data["price"] ** 2)
    data = data.assign(brand=data["sku"] % 2, sku="p" + data["sku"].astype(str))
    return data.sample(frac=0.95, random_state=0)


@pytest.mark.parametrize(
    ("product_count", "terms"),
    [
        (4, f"lag(log(price), {BY}, fill = 0)\nmarket_size 2000"),
        (4, f"lag(log1p(units), {BY}, fill = 3) + sqrt(lag(units, n = 2, {BY}, fill = 9))"),
        (18, f"lag(log1p(units), {BY}, fill = 3):price\ntotal ~ inclusive_value"),
    ],
)
def test_closed_form_matches_simulated_scenarios(monkeypatch, product_count, terms):
    fit = fit_spec(f"{LAYOUT}utility ~ log(price) + {terms}", simulate_sales(product_count))
    among = ["p0", "p1", "p2", "p9"][: 3 + (product_count > 9)]
    with monkeypatch.context() as patch:
        patch.delattr(elasticities, "_compute_finite_difference_elasticities")
        closed_form = fit.elasticities(draws=2, among=among)
    monkeypatch.setattr(elasticities, "is_separable", lambda *_, **__: False)
    expected = fit.elasticities(draws=2, among=among)
    assert not np.allclose(expected["short_run"], expected["long_run"], atol=1e-3)
    pd.testing.assert_frame_equal(closed_form, expected, atol=1e-6)
