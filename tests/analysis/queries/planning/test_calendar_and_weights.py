"""Planning answers when the spec has weights or calendar columns, and for sparse plans."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests.scanner_panel import PROMOTION, REGRESSION, SALES, ScannerPanel
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
DATA = (
    ScannerPanel(week_count=32)
    .to_frame()
    .assign(
        year=lambda x: 2024 + (x["week"] > 10),
        month=lambda x: (x["week"] // 2) % 12 + 1,
        zone=lambda x: np.where(x["store"] == "s0", 3, 1),
        display=lambda x: np.where(x["deal"] == 1, "aisle", "none"),
    )
)
HISTORY, PLAN = DATA[DATA["week"] <= 30], DATA[DATA["week"] > 30].drop(columns="units")
STATIC = "log(units) ~ sku + store + log(price) + deal"
PERIODS = {"start": "week <= 15", "end": "week > 15"}


def forecast_total(fit, plan):
    return fit.forecast(plan, draws=2)["units"].item()


@pytest.mark.parametrize(
    "weights", ["weights 0.9 ^ (30 - week)", "weights 1 + (week > 20)", "sampling_weights zone"]
)
def test_recency_and_sampling_weights_scale_no_total(weights):
    fit = fit_spec(f"{REGRESSION}{weights}\n{PROMOTION}", HISTORY)
    assert forecast_total(fit, PLAN) == pytest.approx(fit.predict(PLAN)["mean"].sum())
    drivers = fit.decompose(**PERIODS, draws=2).set_index("driver")["estimate"]
    assert drivers.sum() == pytest.approx(HISTORY["units"] @ np.sign(HISTORY["week"] - 15.5))
    assert "distribution" not in drivers
    total = fit.promotions(by=[], draws=2).iloc[0]
    assert total["base"] + total["incremental"] == pytest.approx(HISTORY["units"] @ HISTORY["deal"])
    assert total["incremental"] == pytest.approx(
        fit_spec(REGRESSION + PROMOTION, HISTORY).promotions(by=[], draws=2)["incremental"].item(),
        rel=0.03,
    )


def test_frequency_weights_of_a_series_are_carried_forward():
    fit = fit_spec(f"{REGRESSION}weights zone", HISTORY)
    expected = fit.predict(PLAN)["mean"].to_numpy() @ PLAN["zone"]
    assert forecast_total(fit, PLAN.drop(columns="zone")) == pytest.approx(expected)


@pytest.mark.parametrize("term", ["year", "fourier(month, period = 12, order = 1)"])
def test_weekly_rows_keep_weekly_periods_beside_a_coarser_column(term):
    fit = fit_spec(f"{STATIC} + {term}", HISTORY)
    drivers = set(fit.decompose(**PERIODS, draws=2)["driver"])
    assert drivers == {"price", "deal", "trend and season", "unexplained"}
    actual, expected = (
        x.promotions("deal = 0", draws=2)[["sku", "start", "end"]]
        for x in (fit, fit_spec(STATIC, HISTORY))
    )
    pd.testing.assert_frame_equal(actual, expected)
    with pytest.raises(choicec.SpecError, match="time is not carried forward"):
        fit.forecast(PLAN.drop(columns=["year", "month"]))


def test_text_predictor_is_carried_forward_as_its_mode():
    history = HISTORY.assign(display=HISTORY["display"].mask(HISTORY["week"] == 30, "aisle"))
    fit = fit_spec("log(units) ~ sku + store + log(price) + display", history)
    expected = forecast_total(fit, PLAN.assign(display="none"))
    assert forecast_total(fit, PLAN.drop(columns="display")) == pytest.approx(expected)


def test_product_stays_on_offer_in_the_weeks_that_a_plan_omits():
    fit = fit_spec(SALES, HISTORY)
    sparse = pd.DataFrame({"sku": ["a", "b"], "week": [31, 32], "price": [1.5, 3.0]})
    complete = pd.concat([sparse, sparse.assign(week=[32, 31], price=[2.0, 3.5])])
    actual, expected = (fit.forecast(x, by="sku,week", draws=2) for x in (sparse, complete))
    np.testing.assert_allclose(actual["units"], expected["units"].iloc[[0, 3]])


def test_absent_rows_stay_absent_if_the_history_lacks_rows_too():
    fit, plan = fit_spec(SALES, HISTORY.drop(HISTORY.index[-6])), PLAN.iloc[1:]
    assert forecast_total(fit, plan) == pytest.approx(fit.predict(plan)["units"].sum())


def test_numeric_zone_selects_series_and_a_comment_is_ignored():
    fit = fit_spec(REGRESSION, HISTORY)
    plan = pd.DataFrame({"sku": ["a"], "week": 31, "price": 1.5})
    expected = forecast_total(fit, plan.assign(store="s0"))
    assert forecast_total(fit, plan.assign(zone=3, comment="Easter")) == pytest.approx(expected)


def test_promotion_that_adds_availability_has_no_discount():
    fit = fit_spec(f"{SALES}available listed", HISTORY.assign(listed=1))
    events = fit.promotions('listed = 0 where sku == "a" and week == 9', draws=2)
    assert events[["base", "spend"]].to_numpy().tolist() == [[pytest.approx(0, abs=1e-6), 0]]


def test_decompose_refuses_random_coefficients():
    text = """sales units of sku per store, week
market_size 50000
family log_share
consumers
utility ~ price
pool price by consumer: partial
instrument price ~ deal + month
"""
    fit = fit_spec(text, HISTORY[HISTORY["store"] == "s0"])
    with pytest.raises(choicec.SpecError, match=r"not-supported.*consumers"):
        fit.decompose(**PERIODS)
