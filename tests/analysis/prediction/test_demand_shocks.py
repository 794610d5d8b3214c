"""Scenarios in fitted rows start from the observed outcomes and keep each row's demand shock."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from tests import gallery, samples
from tests.support import fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
MARKET = samples.simulate_market()
RISE = "price *= 1.2 for p01"
OVERLAPPING = """nests overlapping { x { p00, p01, p02, p03 }, y { p03, p04, p05 } }
fix allocation[x/p03] = 0.5"""


def get_units(table, column):
    rows = table[(table["quantity"] == "units") & table["alternative"].notna()]
    return rows.set_index("alternative")[column].drop("outside", errors="ignore")


def get_total(table, column, quantity="units"):
    return table[table["alternative"].isna() & (table["quantity"] == quantity)][column].item()


def compute_nested_units(data, coefficients, factors):
    """Return each row's units after its price is multiplied by `factors`, with nests by brand."""
    market, nest = [data["store"], data["week"]], [data["store"], data["week"], data["brand"]]
    scale = data["brand"].map(lambda brand: coefficients[f"lambda[{brand}]"])
    weights = data["units"] * factors ** (coefficients["log(price)"] / scale)
    nest_units = data["units"].groupby(nest).transform("sum")
    nest_weights = weights.groupby(nest).transform("sum")
    units = weights / nest_weights * nest_units * (nest_weights / nest_units) ** scale
    growth = units.groupby(market).transform("sum") / data["units"].groupby(market).transform("sum")
    return units * growth ** (coefficients.get("total:inclusive_value", 0.0) - 1)


@pytest.mark.parametrize("total", ["", "total ~ inclusive_value + holiday"])
def test_a_nested_scenario_matches_the_closed_form(total):
    data = MARKET[MARKET.groupby(["store", "week"])["units"].transform("min") > 0]
    fit = fit_spec(f"{gallery.DEMAND}nests by brand\n{total}", data)
    expected = compute_nested_units(
        data, get_estimates(fit), np.where(data["sku"] == "p01", 1.2, 1.0)
    )
    table = fit.scenario(RISE, draws=3)
    assert get_units(table, "scenario").to_dict() == pytest.approx(
        expected.groupby(data["sku"]).sum().to_dict(), rel=1e-8
    )
    revenue = (data["units"] * data["price"]).sum()
    assert get_total(table, "baseline", "revenue") == pytest.approx(revenue, rel=1e-10)


@pytest.mark.parametrize(
    "statements",
    [
        "",
        "family multinomial",
        "family dirichlet_multinomial\nnests by segment > brand",
        "market_size size",
        "total ~ inclusive_value",
        "instrument price ~ cost",
        OVERLAPPING,
    ],
)
def test_every_draw_has_the_observed_baseline_despite_zero_sales(statements):
    is_zero = (np.random.default_rng(0).random(len(MARKET)) < 0.1) | (
        (MARKET["week"] == 2) & (MARKET["store"] == 1)
    )
    data = MARKET.assign(units=MARKET["units"].where(~is_zero, 0))
    fit = fit_spec(gallery.DEMAND + statements, data, "laplace", draws=20)
    table = fit.scenario("price *= 0.8 for p01 where units == 0")
    actual = data.groupby("sku")["units"].sum()
    assert get_units(table, "baseline").to_dict() == pytest.approx(actual.to_dict(), rel=1e-8)
    unchanged = fit.scenario("price *= 1.000000001 for p01")
    for column in ("scenario_lower", "scenario_upper"):
        assert get_units(unchanged, column).to_dict() == pytest.approx(actual.to_dict(), rel=1e-6)
    if statements in ("", "market_size size"):
        assert 0 < get_units(table, "change")["p01"] < 0.2


def test_diversion_without_nests_follows_the_observed_shares():
    data = MARKET[(MARKET["units"] > 0) & (MARKET["sku"] != "p00")]
    table = fit_spec(gallery.DEMAND, data).diversion(draws=2).set_index(["removed", "gaining"])
    units = data.pivot_table("units", ["store", "week"], "sku").fillna(0)
    gained = units["p01"] * units["p02"] / (units.sum(axis=1) - units["p01"])
    assert table.loc[("p01", "p02"), "estimate"] == pytest.approx(gained.sum() / units["p01"].sum())


def test_unavailable_row_gets_predicted_share_when_made_available():
    absent = (MARKET["sku"] == "p01") & (MARKET["week"] > 10)
    data = MARKET.assign(acv=MARKET["acv"].mask(absent, 0), units=MARKET["units"].mask(absent, 0))
    fit = fit_spec(gallery.DEMAND, data)
    table = fit.scenario("acv = 1 for p01", draws=3)
    predicted = fit.predict(scenario="acv = 1 for p01", draws=3)["units"][absent.to_numpy()].sum()
    gain = get_units(table, "scenario") - get_units(table, "baseline")
    assert gain["p01"] == pytest.approx(predicted, rel=1e-4)


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("log(volume)", "normal"),
        ("log(volume)", "student_t"),
        ("volume", "lognormal"),
        ("volume", "gamma"),
        ("volume", "normal(link = log)"),
        ("I(count + 1)", "poisson"),
    ],
)
def test_a_regression_scales_each_observed_outcome(left, family):
    data = samples.simulate_panel()
    fit = fit_spec(f"{left} ~ log(price) + x\nfamily {family}", data)
    factors = np.where(data["x"] > 0, 1.2 ** get_estimates(fit)["log(price)"], 1.0)
    column, shift = ("count", 1) if family == "poisson" else ("volume", 0)
    table = fit.scenario("price *= 1.2 where x > 0", draws=3)
    assert table["baseline"].iloc[0] == pytest.approx(data[column].sum())
    assert table["scenario"].iloc[0] == pytest.approx(
        ((data[column] + shift) * factors - shift).sum()
    )


def test_a_proportion_keeps_its_shock_on_the_logit_scale():
    data = samples.simulate_panel()
    fit = fit_spec("rate ~ x\nfamily beta", data)
    expected = expit(logit(data["rate"]) + get_estimates(fit)["x"]).sum()
    assert fit.scenario("x += 1", draws=3)["scenario"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("outcome", "family"),
    [("count", "poisson"), ("count", "negative_binomial"), ("wins", "binomial(trials = trials)")],
)
def test_zero_counts_respond_and_each_series_keeps_its_total(outcome, family):
    data = samples.simulate_panel()
    fit = fit_spec(f"{outcome} ~ x + shop\nfamily {family}", data)
    table = fit.scenario(f"x += 1 where {outcome} == 0", by="shop", draws=3).set_index("shop")
    assert table["baseline"].to_dict() == pytest.approx(
        data.groupby("shop")[outcome].sum().to_dict()
    )
    assert (table["change"][data["shop"][data[outcome] == 0].unique()] > 0).all()


def test_sparse_counts_give_an_unbiased_response():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    data = pd.DataFrame({"x": x, "units": rng.poisson(np.exp(x - 1))})
    fit, actions = fit_spec("units ~ x\nfamily poisson", data), "x += 1 where x < 0"
    expected = fit.scenario(actions, data=data, draws=2)["change"].item()
    assert fit.scenario(actions, draws=2)["change"].item() == pytest.approx(expected, rel=0.05)


def test_new_rows_and_predict_are_model_means():
    data = samples.simulate_panel()
    fit = fit_spec("log(volume) ~ log(price)", data)
    total = fit.predict(draws=3)["mean"].sum()
    assert total != pytest.approx(data["volume"].sum(), rel=1e-4)
    table = fit.scenario("price *= 1.1", data=data, draws=3)
    assert table["baseline"].iloc[0] == pytest.approx(total)
