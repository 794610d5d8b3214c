"""Lags on new data and of the outcome, against recursions written out in NumPy."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests import samples
from tests.support import build_model_matrix, fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
LAG = "lag(log(units), along = week, by = store)"
MODEL = f"keep week > 1\nlog(units) ~ log(price) + {LAG}\n"


def simulate_panel(store_count=4, week_count=60):
    rng = np.random.default_rng(3)
    price = rng.lognormal(0.5, 0.2, (week_count, store_count))
    logs = np.full(price.shape, 4.0)
    for week in range(1, week_count):
        logs[week] = rng.normal(2 - np.log(price[week]) + 0.6 * logs[week - 1], 0.3)
    week, store = np.divmod(np.arange(price.size), store_count)
    columns = {
        "week": week + 1,
        "store": store,
        "price": price.ravel(),
        "units": np.exp(logs).ravel(),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


PANEL = simulate_panel()
UNITS, PRICES = (PANEL.pivot_table(x, "week", "store").to_numpy() for x in ("units", "price"))


@pytest.fixture(scope="module")
def fit():
    optimize = "optimize best {\n maximize revenue\n price within 10%\n}"
    return fit_spec(MODEL + optimize, PANEL, draws=2000)


def get_coefficients(fit):
    values = get_estimates(fit)
    (persistence,) = (value for name, value in values.items() if "lag(" in name)
    return values["intercept"], values["log(price)"], persistence, values["sigma"]


def test_temporary_price_effect_decays_geometrically(fit):
    _, slope, persistence, _ = get_coefficients(fit)
    table = fit.scenario("price *= 1.2 where week == 10", by="week", draws=3)
    units = table[table["quantity"] == "units"]
    weeks = np.arange(2, 61)
    effects = (weeks >= 10) * slope * np.log(1.2) * persistence ** (weeks - 10.0)
    assert units["baseline"].to_numpy() == pytest.approx(UNITS[1:].sum(axis=1))
    assert units["change"].to_numpy() == pytest.approx(np.expm1(effects), abs=1e-10)


def test_elasticities_give_the_short_and_the_long_run(fit):
    _, slope, persistence, _ = get_coefficients(fit)
    row = fit.elasticities(draws=3).iloc[0]
    assert row["short_run"] == pytest.approx(slope)
    assert row["long_run"] == pytest.approx(slope / (1 - persistence), rel=0.04)


def test_the_optimiser_counts_later_periods():
    data = PANEL.assign(cost=1.0)
    text = MODEL + "roles { cost: cost }\noptimize best {\n maximize profit\n price within 50%\n}"
    fit = fit_spec(text, data)
    _, slope, persistence, _ = get_coefficients(fit)
    exponents = slope * np.cumsum(persistence ** np.arange(59))[:, None]
    grid = np.linspace(0.5, 1.5, 1001)
    profits = [(UNITS[1:] * x**exponents * (PRICES[1:] * x - 1)).sum() for x in grid]
    multiplier = fit.optimize("best", draws=3).prices["multiplier"].item()
    assert multiplier == pytest.approx(grid[np.argmax(profits)], abs=2e-3)


@pytest.mark.parametrize("columns", [{}, {"units": np.nan}])
def test_forecast_uses_predicted_outcomes_as_lags(fit, columns):
    intercept, slope, persistence, sigma = get_coefficients(fit)
    plan = pd.DataFrame({"week": np.arange(61, 69), "store": 2, "price": 1.5, **columns})
    centers, variances = [np.log(UNITS[-1, 2])], [0.0]
    for _ in plan.index:
        centers.append(intercept + slope * np.log(1.5) + persistence * centers[-1])
        variances.append(sigma**2 + persistence**2 * variances[-1])
    means = np.exp(np.array(centers) + np.array(variances) / 2)[1:]
    assert fit.predict(plan, draws=3)["mean"].to_numpy() == pytest.approx(means)
    logs = np.log(fit.predictive_draws(plan).to_numpy())
    assert logs.std(axis=0) == pytest.approx(np.sqrt(variances[1:]), rel=0.1)
    assert np.corrcoef(logs[:, -2:].T)[0, 1] == pytest.approx(persistence, abs=0.06)


def test_saved_fit_preserves_lag_history(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    plan = pd.DataFrame({"week": [61, 62, 61], "store": [0, 0, 3], "price": 1.5})
    assert (
        choicec.load_fit(tmp_path / "fit.nc")
        .predict(plan, draws=5)
        .equals(fit.predict(plan, draws=5))
    )


def test_a_gap_after_the_fitted_rows_is_an_error(fit):
    with pytest.raises(choicec.SpecError, match="no earlier value"):
        fit.predict(pd.DataFrame({"week": [63], "store": 0, "price": 1.5}))


def test_a_nonlinear_lag_with_an_interaction_is_simulated_exactly():
    term = "sqrt(lag(units, n = 2, along = week, by = store))"
    fit = fit_spec(f"keep week > 2\nlog(units) ~ log(price) + {term}:price", PANEL)
    _, slope, weight, _ = get_coefficients(fit)
    units = UNITS.copy()
    for week in range(2, 60):
        lagged = 1.1 * np.sqrt(units[week - 2]) - np.sqrt(UNITS[week - 2])
        units[week] *= np.exp(slope * np.log(1.1) + weight * PRICES[week] * lagged)
    assert fit.scenario("price *= 1.1", draws=3)["scenario"].iloc[0] == pytest.approx(
        units[2:].sum()
    )


@pytest.mark.parametrize(
    "statements", ["nests by brand", "nests by brand\ntotal ~ inclusive_value"]
)
def test_lagged_sales_equal_predicting_week_by_week(statements):
    data = samples.simulate_market(stores=2, weeks=8).query("sku != 'p00'")
    term = "lag(log1p(units), along = week, by = (store, sku), fill = 5)"
    text = f"sales units of sku per store, week\nutility ~ log(price) + {term}\nfix {term} = 0.4\n"
    fit = fit_spec(text + statements, data)
    before, edited = fit.predict(draws=2)["units"], data.astype({"units": float})
    edited.loc[(data["sku"] == "p01") & (data["week"] == 3), "price"] *= 1.5
    after = before.copy()
    for week in range(3, 9):
        rows = data["week"] == week
        after[rows] = fit.predict(edited, draws=2)["units"][rows]
        edited.loc[rows, "units"] *= (after / before)[rows]
    predicted = fit.predict(scenario="price *= 1.5 for p01 where week == 3", draws=2)
    assert predicted["units"].to_numpy() == pytest.approx(after.to_numpy())


@pytest.mark.parametrize(
    "formula", [f"log(units) ~ log(price) + poly({LAG}, 2)", f"I(log(units) - {LAG}) ~ log(price)"]
)
def test_a_lagged_outcome_that_cannot_be_simulated_is_refused_in_scenarios(formula):
    fit = fit_spec(f"keep week > 1\n{formula}", PANEL)
    with pytest.raises(choicec.SpecError, match="simulated forwards"):
        fit.scenario("price *= 1.1")


@pytest.mark.parametrize(
    ("frequency", "moved_days"), [("7D", 1), ("7D", -2), ("14D", 3), ("MS", 9), ("QE", -4)]
)
def test_shifted_date_maps_to_same_period(frequency, moved_days):
    dates = pd.Series(pd.date_range("2020-01-01", periods=12, freq=frequency))
    dates[5] += pd.Timedelta(days=moved_days)
    data = pd.DataFrame({"date": dates, "x": np.arange(12.0) + 1, "y": np.arange(12.0) % 5})
    column = build_model_matrix("let v = lag(x, along = date, fill = 0)\ny ~ 0 + v", data)["v"]
    assert column.tolist() == list(range(12))
