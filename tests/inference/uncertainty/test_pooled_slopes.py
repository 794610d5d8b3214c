"""Partially pooled slopes of a few products, whose weekly shocks are shared by many stores."""

import numpy as np
import pandas as pd
import pytest

from tests.support import fit_spec

STORE_COUNT, WEEK_COUNT, SKU_COUNT = 25, 60, 8
ROW_SD = 0.25
SPEC = "y ~ x\npool x by sku: partial\npool intercept by sku, store: partial"
SLOPE_NAMES = [f"x[s{sku}]" for sku in range(SKU_COUNT)]


def simulate_sales(shock_sd):
    """Return the table, and each slope's analytic least-squares standard error."""
    rng = np.random.default_rng(0)
    store, week, sku = np.indices((STORE_COUNT, WEEK_COUNT, SKU_COUNT)).reshape(3, -1)
    x, shocks = rng.normal(size=(2, WEEK_COUNT, SKU_COUNT))
    y = rng.normal(0, 0.5, (STORE_COUNT, SKU_COUNT))[store, sku] + rng.normal(0, ROW_SD, len(sku))
    y += (rng.normal(-0.4, 0.2, SKU_COUNT) * x + shock_sd * shocks)[week, sku]
    columns = {"store": store, "week": week, "sku": [f"s{k}" for k in sku], "x": x[week, sku]}
    variances = (shock_sd**2 + ROW_SD**2 / STORE_COUNT) / (WEEK_COUNT * x.var(axis=0))
    return pd.DataFrame(columns | {"y": y}), np.sqrt(variances)


@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
def test_pooled_slopes_allow_for_shared_shocks(method):
    frame, expected_sds = simulate_sales(shock_sd=0.15)
    fit = fit_spec(SPEC, frame, method, chains=1, draws=300)
    ratios = fit.summary().loc[SLOPE_NAMES, "sd"] / expected_sds
    assert ratios.mean() == pytest.approx(1, abs=0.2)


def test_pooled_slopes_are_not_widened_on_independent_data():
    frame, _ = simulate_sales(shock_sd=0.0)
    actual, expected = (
        fit_spec(text, frame, "laplace", draws=100).summary()["sd"]
        for text in (SPEC, SPEC + "\ncluster none")
    )
    np.testing.assert_allclose(actual, expected)
