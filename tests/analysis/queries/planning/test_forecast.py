"""`forecast` against `predict`, `backtest` and the stated rules of completion."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests.scanner_panel import REGRESSION, ROLES, SALES, ScannerPanel
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
DATA = ScannerPanel().to_frame()
HISTORY, FUTURE = DATA[DATA["week"] <= 52], DATA[DATA["week"] > 52]
PLAN = FUTURE.drop(columns="units")
CLOSED = f"sales units of sku per store, week\nutility ~ log(price) + deal\n{ROLES}"
SPLIT = "split by sku\nlog(units) ~ store + log(price) + deal\n" + ROLES


def fit_history(text, data=HISTORY):
    return fit_spec(text, data, "laplace", draws=100, chains=1)


@pytest.fixture(scope="module")
def sales_fit():
    return fit_history(SALES)


@pytest.mark.parametrize("text", [SALES, REGRESSION, SPLIT], ids=["sales", "regression", "split"])
def test_forecast_sums_the_predicted_rows(text):
    fit = fit_history(text)
    predicted = fit.predict(PLAN)
    rows = PLAN.assign(units=predicted["units" if "units" in predicted else "mean"])
    rows = rows.eval(
        "volume = units * size\nrevenue = units * price\nprofit = revenue - units * cost"
    )
    quantities = ["units", "volume", "revenue", "profit"]
    expected = rows.groupby(["owner", "week"], as_index=False)[quantities].sum()
    actual = fit.forecast(PLAN, by=["owner", "week"])
    assert list(actual.columns[:5]) == ["owner", "week", "units", "lower", "upper"]
    pd.testing.assert_frame_equal(actual[expected.columns], expected)


@pytest.mark.parametrize("text", [SALES, SPLIT], ids=["sales", "split"])
def test_backtest_scores_the_same_forecast(text):
    settings = {"method": "laplace", "seed": 1, "draws": 100, "chains": 1}
    scores = choicec.backtest(
        choicec.parse(text), DATA, horizon=8, folds=1, by="sku,week", **settings
    )
    score = scores.set_index(["model", "level"]).loc["model", "sku, week"]
    forecast = fit_history(text).forecast(PLAN, by="sku,week")
    actual = FUTURE.groupby(["sku", "week"])["units"].sum().to_numpy()
    assert np.abs(forecast["units"] - actual).sum() / actual.sum() == pytest.approx(score["wmape"])
    is_covered = (forecast["lower"] <= actual) & (actual <= forecast["upper"])
    assert is_covered.mean() == pytest.approx(score["coverage"])


def test_interval_of_a_sum_carries_the_shared_weekly_shock():
    rng, (store, week) = np.random.default_rng(0), np.indices((20, 80)).reshape(2, -1)
    units = 100 + rng.normal(0, 10, 80)[week] + rng.normal(0, 5, len(week))
    fit = fit_history(
        "units ~ 1 + (1 | store)", pd.DataFrame({"store": store, "week": week, "units": units})
    )
    total = fit.forecast(pd.DataFrame({"week": [80]})).iloc[0]
    sd = np.hypot(20 * 10, np.sqrt(20) * 5)
    assert total["upper"] - total["lower"] == pytest.approx(2 * 1.88 * sd, rel=0.25)


def test_omitted_columns_follow_the_stated_rule():
    history = HISTORY.assign(cost=lambda x: x["cost"] + (x["week"] == 52))
    history.loc[history["week"] == 52, "deal"] = 1
    fit = fit_history(SALES, history)
    actual = fit.forecast(PLAN[["store", "week", "sku", "price"]], by="sku")
    expected = fit.forecast(PLAN.assign(deal=0, cost=PLAN["cost"] + 1), by="sku")
    pd.testing.assert_frame_equal(actual, expected)
    assert "median over its last 13 fitted periods: deal." in actual.attrs["notes"][0]
    assert "last fitted value: cost, size." in actual.attrs["notes"][1]


def test_omitted_stores_and_rivals_are_carried_forward(sales_fit):
    plan = pd.DataFrame({"sku": "a", "week": [53, 54], "price": [1.5, 2.0]})
    full = PLAN[PLAN["week"] <= 54].assign(deal=0, price=lambda x: 2 * x["cost"])
    full.loc[(full["sku"] == "a") & (full["week"] == 53), "price"] = 1.5
    expected = sales_fit.forecast(full, by="sku,week").head(2)
    actual = sales_fit.forecast(plan, by="sku,week")
    pd.testing.assert_frame_equal(actual, expected)
    assert "The plan omits b, c, d" in actual.attrs["notes"][1]


def test_plan_by_owner_selects_its_products(sales_fit):
    plan = pd.DataFrame({"owner": ["us", "them"], "week": 53, "deal": [1, 0]})
    full = PLAN.loc[PLAN["week"] == 53, ["store", "sku", "week", "owner"]]
    expected = sales_fit.forecast(full.assign(deal=(full["owner"] == "us") * 1), by="sku")
    pd.testing.assert_frame_equal(sales_fit.forecast(plan, by="sku"), expected)


def test_lagged_outcome_in_the_plan_is_not_read():
    lag = "lag(log(units), along = week, by = (store, sku))"
    fit = fit_history(f"keep week > 1\nlog(units) ~ sku + log(price) + {lag}")
    expected = fit.forecast(PLAN, by="week")
    pd.testing.assert_frame_equal(fit.forecast(FUTURE.assign(units=1), by="week"), expected)
    assert expected["units"].sum() == pytest.approx(fit.predict(PLAN)["mean"].sum())


def test_market_totals_are_trailing_means_with_their_past_errors():
    fit = fit_history(CLOSED)
    totals = HISTORY.groupby("week")["units"].sum()
    forecast = fit.forecast(PLAN, by="week").iloc[0]
    assert forecast["units"] == pytest.approx(totals.tail(13).mean())
    assert forecast["upper"] - forecast["lower"] == pytest.approx(3.76 * totals.std(), rel=0.35)
    assert fit.forecast(FUTURE)["units"].item() == pytest.approx(FUTURE["units"].sum())


def test_planned_price_replaces_a_derived_price():
    history = HISTORY.assign(revenue=HISTORY["price"] * HISTORY["units"]).drop(columns="price")
    formula = "log(units) ~ sku + store + log(price)"
    derived = fit_history(f"let price = revenue / units\nlet promo = deal > 0\n{formula}", history)
    expected = fit_history(formula).forecast(PLAN)[["units", "revenue"]].to_numpy()
    assert derived.forecast(PLAN)[["units", "revenue"]].to_numpy() == pytest.approx(
        expected, rel=1e-5
    )
    with pytest.raises(choicec.SpecError, match="the plan sets `promo`"):
        derived.forecast(PLAN.assign(promo=1))


@pytest.mark.parametrize(
    ("plan", "by", "code"),
    [
        (PLAN.head(0), None, "no-data"),
        (PLAN.drop(columns="week"), None, "unknown-column"),
        (PLAN.drop(columns="store"), None, "duplicate-row"),
        (PLAN.assign(price=np.nan), None, "missing-value"),
        (pd.DataFrame({"sku": ["z"], "week": 53}), None, "unseen-level"),
        (pd.DataFrame({"brand": ["x"], "week": 53}), None, "unknown-column"),
        (PLAN.rename(columns={"price": "prices"}), None, "unknown-column"),
        (PLAN, "region", "unknown-column"),
        (PLAN, "units", "bad-option"),
        (PLAN, 3, "bad-option"),
    ],
)
def test_bad_plan_is_refused(sales_fit, plan, by, code):
    with pytest.raises(choicec.SpecError) as caught:
        sales_fit.forecast(plan, by=by)
    assert caught.value.diagnostics[0].code == code


def test_outside_good_has_no_row():
    fit = fit_spec(f"{CLOSED}outside d", HISTORY)
    assert fit.forecast(PLAN, by="sku", draws=2)["sku"].tolist() == ["a", "b", "c"]
