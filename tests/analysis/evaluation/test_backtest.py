"""Backtests and `holdout` scores against independent pandas and statsmodels computations."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import typer
from typer.testing import CliRunner

import choicec
from choicec.analysis.evaluation import scoring, targets
from choicec.analysis.evaluation.folds import plan_folds
from choicec.cli import backtest_command
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

POISSON = "units ~ log(price) + deal + sku + store\nfamily poisson\n"
SALES = "sales units of sku per store, week\nutility ~ log(price) + deal\n"
SETTINGS = {"method": "mle", "draws": 100, "chains": 2, "progress": False}
WINDOWS = [(23, 26), (27, 30)]


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    keys = pd.MultiIndex.from_product([["north", "south"], range(1, 31), list("abc")])
    data = keys.to_frame(index=False, name=["store", "week", "sku"])
    data["price"] = rng.uniform(1, 3, len(data))
    data["deal"] = rng.integers(0, 2, len(data))
    level = data["sku"].map({"a": 5, "b": 4.5, "c": 5.5}) + 0.3 * (data["store"] == "north")
    level += rng.normal(0, 0.2, len(data))
    data["units"] = rng.poisson(np.exp(level - 1.5 * np.log(data["price"]) + 0.3 * data["deal"]))
    return data.sample(frac=1, random_state=0)


def run_backtest(text, data, **options):
    options = {"horizon": 4, "folds": 2} | SETTINGS | options
    return choicec.backtest(choicec.parse(text), data, **options)


def get_scores(table, model, level):
    return table.set_index(["model", "level"]).loc[model, level]


def forecast_windows(data, forecast, windows=WINDOWS):
    """Return the rows of `windows`, with `forecast(history, future)` in `predicted`."""
    parts = []
    for fold, (first, last) in enumerate(windows):
        history, future = data[data["week"] < first], data[data["week"].between(first, last)]
        parts.append(future.assign(fold=fold, predicted=np.asarray(forecast(history, future))))
    return pd.concat(parts)


def assert_scores_match(table, model, level, rows):
    keys = {"row": ["store", "week", "sku"], "total": []}.get(level, level.split(", "))
    sums = rows.groupby(["fold", *keys])[["units", "predicted"]].sum()
    errors, scores = sums["predicted"] - sums["units"], get_scores(table, model, level)
    assert scores["wmape"] == pytest.approx(errors.abs().sum() / sums["units"].sum(), abs=1e-5)
    assert scores["bias"] == pytest.approx(errors.sum() / sums["units"].sum(), abs=1e-5)
    assert scores["count"] == len(sums)


def forecast_poisson(history, future, formula="units ~ np.log(price) + deal + sku + store"):
    return smf.poisson(formula, history).fit(disp=0).predict(future)


def forecast_naive(history, future):
    recent = history[history["week"] > history["week"].max() - 4]
    means = recent.groupby(["store", "sku"])["units"].mean().rename("mean")
    return future.join(means, on=["store", "sku"])["mean"]


def forecast_log_log(history, future):
    fit = smf.ols("np.log(units) ~ np.log(price) + deal + sku:store", history).fit()
    sums = history.assign(fitted=np.exp(fit.predict(history))).groupby(["store", "sku"])
    ratios = (sums["units"].sum() / sums["fitted"].sum()).rename("ratio")
    return np.exp(fit.predict(future)) * future.join(ratios, on=["store", "sku"])["ratio"]


def rescale_to_markets(rows):
    markets = rows.groupby(["store", "week"])
    factors = markets["units"].transform("sum") / markets["predicted"].transform("sum")
    return rows.assign(predicted=rows["predicted"] * factors)


def test_regression_and_baselines_match_statsmodels_at_every_level(panel):
    table = run_backtest(POISSON, panel)
    assert set(table["level"]) >= {"row", "sku, week", "store, week", "sku", "week", "total"}
    forecasts = {"model": forecast_poisson, "naive": forecast_naive, "log-log": forecast_log_log}
    for model, forecast in forecasts.items():
        rows = forecast_windows(panel, forecast)
        for level in table["level"].unique():
            assert_scores_match(table, model, level, rows)
    assert get_scores(table, "log-log", "row")["coverage"] > 0.8


def test_coverage_follows_the_interval_mass(panel):
    table = run_backtest(
        "log(units) ~ log(price) + deal + sku + store", panel, horizon=15, folds=1, interval=0.5
    )
    assert get_scores(table, "model", "row")["coverage"] == pytest.approx(0.5, abs=0.15)


def test_sales_baselines_are_given_the_same_market_totals(panel):
    def forecast_shares(history, future):
        formula = "units ~ np.log(price) + deal + sku + store:C(week)"
        effects = smf.poisson(formula, history).fit(disp=0).params
        intercepts = future["sku"].map(lambda sku: effects.get(f"sku[T.{sku}]", 0))
        slopes = effects["np.log(price)"] * np.log(future["price"]) + effects["deal"] * future.deal
        return np.exp(intercepts + slopes)

    table = run_backtest(SALES + "family multinomial", panel)
    assert set(table["level"]) == {"row", "sku, week", "sku"}
    assert any("total units are taken as known" in note for note in table.attrs["notes"])
    forecasts = {"model": forecast_shares, "naive": forecast_naive, "log-log": forecast_log_log}
    for model, forecast in forecasts.items():
        rows = rescale_to_markets(forecast_windows(panel, forecast))
        for level in table["level"].unique():
            assert_scores_match(table, model, level, rows)


@pytest.mark.parametrize("statement", ["market_size 2000", "total ~ inclusive_value"])
def test_forecast_market_totals_are_scored(panel, statement):
    table = run_backtest(SALES + statement, panel)
    assert 0 < get_scores(table, "model", "total")["wmape"] < 0.2
    assert_scores_match(table, "naive", "total", forecast_windows(panel, forecast_naive))


def test_split_groups_are_summed_together(panel):
    def forecast(history, future):
        return forecast_poisson(history, future, "units ~ sku / (np.log(price) + store)")

    text = "units ~ log(price) + store\nfamily poisson\nsplit by sku"
    table = run_backtest(text, panel, by=[["week"], ["sku", "store"]])
    assert list(table["level"].unique()) == ["row", "week", "sku, store", "total"]
    for level in table["level"].unique():
        assert_scores_match(table, "model", level, forecast_windows(panel, forecast))


def test_choices_are_scored_as_counts(panel):
    is_chosen = panel["units"] == panel.groupby(["store", "week"])["units"].transform("max")
    data = panel.assign(units=is_chosen.astype(int))
    text = "choice units of sku per store, week\nutility ~ deal"

    def forecast(history, future):
        return fit_spec(text, history).predict(future)["probability"]

    table = run_backtest(text, data)
    assert_scores_match(table, "model", "sku, week", forecast_windows(data, forecast))
    naive = rescale_to_markets(
        forecast_windows(
            data,
            lambda h, f: f["sku"].map(h[h.week > h.week.max() - 4].groupby("sku").units.mean()),
        )
    )
    assert_scores_match(table, "naive", "sku", naive)


def test_lagged_choice_is_scored_one_period_ahead(panel):
    is_chosen = panel["units"] == panel.groupby(["store", "week"])["units"].transform("max")
    data = panel.assign(units=is_chosen.astype(int))
    text = "choice units of sku per store, week\n"
    text += "utility ~ deal + lag(units, along = week, by = (store, sku), fill = 0)"
    rows = forecast_windows(
        data, lambda h, f: fit_spec(text, h).predict(f)["probability"], [(23, 23), (27, 27)]
    )
    assert_scores_match(run_backtest(text, data), "model", "sku, week", rows)


def test_weights_and_keep_apply_to_the_scored_rows(panel):
    data = panel.assign(copies=np.where(panel["store"] == "north", 2, 1))
    table = run_backtest(POISSON + "weights copies\nkeep price < 2.8", data)
    repeated = data[data["price"] < 2.8].pipe(lambda x: x.loc[x.index.repeat(x["copies"])])
    rows = forecast_windows(repeated.reset_index(drop=True), forecast_poisson)
    assert_scores_match(table, "model", "sku, week", rows)


LAG = "log(1 + lag(units, along = week, by = (store, sku), fill = 50))"


@pytest.mark.parametrize(
    "text",
    [
        "let demand = units / mean(units, by = sku)\ndemand ~ scale(price) + sku",
        "units ~ log(price) + sku\nkeep price < mean(price) + sd(units) / 100",
        f"log(units) ~ log(price) + sku + {LAG}",
        f"log(units) ~ log(price) + sku + {LAG}\nkeep week != 28",
        f"units ~ log(price) + sku + {LAG}\nfamily poisson\nsplit by store",
        f"sales units of sku per store, week\nutility ~ log(price) + {LAG}",
    ],
)
def test_forecasts_do_not_depend_on_the_outcomes_being_forecast(panel, monkeypatch, text):
    forecasts = []

    def record_forecast(model, level, actual, *forecast):
        forecasts.append(np.concatenate(forecast))
        return sum_errors(model, level, actual, *forecast)

    sum_errors = scoring._sum_errors
    monkeypatch.setattr(scoring, "_sum_errors", record_forecast)
    is_future, altered = panel["week"] > 26, panel.copy()
    if text.startswith("sales"):  # Market totals are known, so only the shares change.
        markets = panel[is_future].groupby(["store", "week"])["units"]
        altered.loc[is_future, "units"] = markets.transform(np.roll, 1)
    else:
        altered.loc[is_future, "units"] *= 7
    for data in (panel, altered):
        run_backtest(text, data, folds=1, by=[])
    half = len(forecasts) // 2
    np.testing.assert_allclose(np.concatenate(forecasts[:half]), np.concatenate(forecasts[half:]))


def test_outcome_in_a_predictor_is_disclosed(panel):
    data = panel.assign(revenue=panel["price"] * panel["units"]).drop(columns="price")
    text = "let price = revenue / units\nlog(units) ~ log(price) + sku"
    assert "may be optimistic" in run_backtest(text, data).attrs["notes"][-1]
    assert not targets.find_concurrent_outcome_uses(choicec.parse(f"units ~ {LAG}"))


@pytest.mark.parametrize(
    "text",
    [
        POISSON,
        SALES,
        SALES + "nests { pair { a, c }, b }",
        "let demand = units / mean(units, by = sku)\ndemand ~ log(price)",
        "units ~ log(price)\npool intercept by store, sku: none",
        "units ~ log(price)\nsplit by sku",
    ],
)
def test_product_launched_in_the_horizon_is_not_scored(panel, text):
    table = run_backtest(text, panel[(panel["sku"] != "c") | (panel["week"] > 28)], folds=1)
    assert set(table.loc[table["level"] == "row", "count"]) == {16}
    assert "Not scored, by any model: 4 rows" in table.attrs["notes"][-1]


def test_dates_and_year_first_labels_order_the_periods(panel):
    expected = run_backtest(POISSON, panel, by=[])
    dates = pd.Timestamp("2023-11-06") + pd.to_timedelta(7 * panel["week"], unit="D")
    for weeks in (dates, dates.dt.strftime("%G-W%V")):
        pd.testing.assert_frame_equal(
            run_backtest(POISSON, panel.assign(week=weeks), by=[]), expected
        )


def test_week_of_the_year_is_not_taken_for_the_time(panel):
    data = panel.assign(year=2020 + panel["week"] // 8, week=panel["week"] % 8)
    folds = run_backtest(POISSON, data, horizon=1, folds=1).attrs["folds"]
    assert folds == [{"fold": 1, "start": "2023", "end": "2023"}]


@pytest.mark.parametrize(
    ("period_count", "horizon", "fold_count", "expected"),
    [(156, None, None, (117, 3)), (12, None, None, (6, 3)), (3, None, None, (2, 1)),
     (30, 13, None, (17, 1)), (30, None, 5, (15, 5))],
)  # fmt: skip
def test_default_folds_end_at_the_last_period(period_count, horizon, fold_count, expected):
    folds = plan_folds(period_count, horizon, fold_count)
    assert (folds[0].first_period, len(folds)) == expected
    assert folds[-1].last_period == period_count - 1


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        (POISSON, {"horizon": 15}, "bad-option"),
        (POISSON, {"folds": 0}, "bad-option"),
        (POISSON, {"horizon": 1.5}, "bad-option"),
        (POISSON, {"by": 3}, "bad-option"),
        (POISSON, {"by": "region"}, "unknown-column"),
        (POISSON, {"along": "weak"}, "unknown-column"),
        (POISSON, {"along": "store"}, "wrong-type"),
        (SALES, {"along": "price"}, "varies-within-case"),
        ("units ~ log(price) + C(week)", {}, "unseen-level"),
    ],
)
def test_bad_input_is_refused(panel, text, options, code):
    with pytest.raises(choicec.SpecError) as caught:
        run_backtest(text, panel, **options)
    assert caught.value.diagnostics[0].code == code


def test_command_scores_several_specs(panel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("data.csv", index=False)
    (tmp_path / "counts.choice").write_text(POISSON)
    (tmp_path / "shares.choice").write_text(SALES)
    app = typer.Typer()
    app.command()(backtest_command.backtest)
    arguments = "counts.choice shares.choice --data data.csv --method mle --draws 50 --horizon 4"
    arguments += " --folds 2 --by sku,week --by store"
    result = CliRunner().invoke(app, [*arguments.split(), "--format", "json"])
    record = json.loads(result.stdout)
    table = pd.DataFrame(record["rows"]).query("spec == 'counts'")
    assert_scores_match(table, "model", "sku, week", forecast_windows(panel, forecast_poisson))
    assert record["folds"][0] == {"spec": "counts", "fold": 1, "start": "23", "end": "26"}
    wmape = get_scores(table, "model", "store")["wmape"]
    assert f"{wmape:.1%}" in CliRunner().invoke(app, arguments.split()).stdout


def test_holdout_scores_match_statsmodels_live_and_saved(panel, tmp_path):
    fit = fit_spec(POISSON + "holdout week > 26", panel, draws=100)
    table = fit.holdout_scores()
    forecasts = {"model": forecast_poisson, "naive": forecast_naive, "log-log": forecast_log_log}
    for model, forecast in forecasts.items():
        rows = forecast_windows(panel, forecast, WINDOWS[1:])
        assert_scores_match(table, model, "sku, week", rows)
    fit.save(tmp_path / "fit.nc")
    saved = choicec.load_fit(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(saved.holdout_scores(), table)


def test_holdout_of_a_new_store_falls_back_on_product_means(panel):
    fit = fit_spec('units ~ log(price) + sku\nholdout store == "south"', panel, draws=100)
    means = panel[panel["store"] == "north"].groupby("sku")["units"].mean()
    rows = panel[panel["store"] == "south"].assign(fold=0, predicted=lambda x: x["sku"].map(means))
    assert_scores_match(fit.holdout_scores(), "naive", "row", rows)


def test_holdout_of_one_split_group_equals_its_rows_alone(panel):
    text = SALES + "holdout week > 26\n"
    group = fit_spec(text + "split by store", panel, draws=100)["south"]
    alone = fit_spec(text, panel[panel["store"] == "south"], draws=100)
    tables = [fit.holdout_scores("sku").drop(columns="coverage") for fit in (group, alone)]
    pd.testing.assert_frame_equal(*tables, atol=1e-6)
    assert "Not scored" not in tables[0].attrs["notes"][-1]


def test_report_omits_volumes_that_the_outcome_does_not_define(panel, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("data.csv", index=False)
    (tmp_path / "m.choice").write_text(
        'data "data.csv"\nabs(units - 50) ~ price\nholdout week > 26'
    )
    assert run("run", "m.choice", "--method", "mle", "--draws", 20).exit_code == 0
    assert "Actual against fitted" not in (tmp_path / "m.html").read_text()


def test_run_shows_holdout_scores_and_fitted_volumes(panel, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("data.csv", index=False)
    (tmp_path / "m.choice").write_text(f'data "data.csv"\n{POISSON}holdout week > 26')
    arguments = "m.choice", "--method", "mle", "--draws", 50
    record = json.loads(run("run", *arguments, "--format", "json").stdout)
    table = pd.DataFrame(record["holdout"]["rows"])
    assert_scores_match(
        table, "model", "row", forecast_windows(panel, forecast_poisson, WINDOWS[1:])
    )
    wmape, page = get_scores(table, "model", "row")["wmape"], (tmp_path / "m.html").read_text()
    assert f"{wmape:.1%}" in run("fit", *arguments).stdout
    assert f"<td>{wmape:.1%}</td>" in page
    # A Poisson regression with an intercept for each product matches each product's total.
    total = panel.query("week <= 26 and sku == 'c'")["units"].sum()
    assert f"<td>{total}</td><td>{total}</td><td>+0.0%</td>" in page
