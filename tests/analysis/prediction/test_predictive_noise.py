"""Predictive intervals of rows and of sums cover new periods when rows share shocks."""

import numpy as np
import pandas as pd
import pytest

from choicec.compiler.prediction.variance_components import (
    Panel,
    ShockSampler,
    VarianceComponent,
    estimate_components,
)
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
SHAPE = 80, 12, 6
WEEK, STORE, SKU = (x.ravel() for x in np.indices(SHAPE))
SALES = "sales units of sku per store, week\nutility ~ log(price)\n"


def simulate_sales(shared_sd, own_sd):
    rng = np.random.default_rng(2)
    price = rng.lognormal(0, 0.2, len(WEEK))
    shocks = rng.normal(0, shared_sd, (SHAPE[0], SHAPE[2]))[WEEK, SKU]
    logs = 5 - 2 * np.log(price) + shocks + rng.normal(0, own_sd, len(WEEK))
    labels = {"week": WEEK, "store": STORE, "sku": [f"p{x}" for x in SKU]}
    return pd.DataFrame({**labels, "price": price, "units": rng.poisson(np.exp(logs))})


def compute_coverage(draws, data, by):
    sums = draws.T.set_axis(data.index).groupby([data[name] for name in by]).sum()
    lower, upper = np.quantile(sums, [0.03, 0.97], axis=1)
    return data.groupby(by)["units"].sum().between(lower, upper).mean()


@pytest.mark.parametrize(
    "text",
    [
        "log(units) ~ log(price) + sku + C(store)",
        "units ~ log(price) + sku + C(store)\nfamily negative_binomial",
        "units ~ log(price) + sku + C(store)\nfamily poisson",
        SALES,
        SALES + "total ~ inclusive_value",
        SALES + "family log_share",
    ],
)
def test_intervals_of_sums_include_shared_shocks(text):
    data = simulate_sales(0.3, 0.2)
    fit, new = fit_spec(text, data[data["week"] < 50], draws=200), data[data["week"] >= 50]
    draws = fit.predictive_draws(new)
    assert 0.87 < compute_coverage(draws, new, ["sku", "week"]) < 0.99
    predicted = fit.predict(new)
    is_covered = new["units"].between(predicted["predictive_lower"], predicted["predictive_upper"])
    assert 0.89 < is_covered.mean() < 0.98


def test_variance_components_are_recovered_without_false_positives():
    rng, panel = np.random.default_rng(0), Panel([STORE, SKU], WEEK)
    assert estimate_components(rng.standard_normal(len(WEEK)), panel) == []
    truth = [
        VarianceComponent((1,), 0.0, 0.3),
        VarianceComponent((0, 1), 0.9, 0.4),
        VarianceComponent(None, 0.0, 0.3),
    ]
    components = estimate_components(ShockSampler(truth, panel).draw_errors(rng), panel)
    for expected in truth:
        variance = sum(x.variance for x in components if x.columns == expected.columns)
        assert variance == pytest.approx(expected.variance, abs=0.1)


@pytest.mark.parametrize(
    "text", [SALES, SALES + "total ~ inclusive_value", "log(units) ~ log(price)\nfamily student_t"]
)
def test_a_dispersion_at_its_limit_gives_finite_intervals(text):
    data = simulate_sales(0.0, 0.0).query("week < 10")
    predicted = fit_spec(text, data, draws=200).predict()
    is_covered = data["units"].between(predicted["predictive_lower"], predicted["predictive_upper"])
    assert 0.89 < is_covered.mean() < 0.98


def test_split_groups_have_independent_noise():
    data = simulate_sales(0.0, 0.3).query("week < 5 and sku in ('p0', 'p1')")
    draws = fit_spec("log(units) ~ log(price)\nsplit by sku", data, draws=200).predictive_draws()
    assert abs(np.corrcoef(draws["p0"].iloc[:, 0], draws["p1"].iloc[:, 0])[0, 1]) < 0.3
