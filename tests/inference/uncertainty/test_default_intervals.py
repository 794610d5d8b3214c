"""The keys that the default finds, and the way that they reach every answer."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

import choicec
from benchmarks.accuracy.dependence import SPECS, score_fit, simulate_panel
from tests import gallery, samples
from tests.support import compile_text, fit_spec, get_estimates

SHOCKS = simulate_panel(np.random.default_rng(1), 30, 52, shock_sd=0.3)
PRICE = "log(price)"


def get_key_columns(fit):
    return {key.columns for key in fit.fitted.result.clustering.keys}


@pytest.mark.parametrize("model", ["regression", "poisson", "sales"])
@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
def test_unnamed_store_and_week_shocks_widen_every_method(model, method):
    fit = fit_spec(SPECS[model], SHOCKS, method, chains=1)
    errors = fit.robust_errors().loc[PRICE]
    assert get_key_columns(fit) == {("store",), ("week",)}
    assert 0.9 < errors["reported"] / np.hypot(errors["by store"], errors["by week"]) < 1.35
    assert fit.draws()[PRICE].std() == pytest.approx(errors["reported"], rel=0.1)
    unadjusted = fit.idata["unadjusted_posterior"][PRICE]
    assert float(unadjusted.std()) == pytest.approx(errors["sd"], rel=0.1)
    assert float(unadjusted.mean()) == pytest.approx(
        get_estimates(fit)[PRICE], abs=0.2 * errors["sd"]
    )


def test_keys_are_found_under_names_that_say_nothing():
    frame = SHOCKS.rename(columns={"store": "a", "week": "b"}).sample(frac=1, random_state=0)
    assert get_key_columns(fit_spec(SPECS["regression"], frame)) == {("a",), ("b",)}


def test_a_copy_of_the_outcome_is_no_key():
    frame = pd.DataFrame({"y": np.arange(400) % 20, "x": np.random.default_rng(0).normal(size=400)})
    fit = fit_spec("y ~ x", frame.assign(grade_id=frame["y"] + 100))
    assert fit.cluster_keys == [] and "by grade_id" not in fit.robust_errors()


def test_a_single_persistent_series_is_clustered_in_blocks():
    rng, ratios = np.random.default_rng(0), []
    dates = pd.date_range("2020-01-06", periods=400, freq="7D")
    for _ in range(10):
        x, noise = lfilter([1], [1, -0.8], rng.normal(size=(2, 400)))
        fit = fit_spec("y ~ x", pd.DataFrame({"when": dates, "x": x, "y": x + noise}))
        assert fit.cluster_keys[0].startswith("when in blocks of")
        errors = fit.robust_errors().loc["x"]
        ratios.append(errors["reported"] / errors["sd"])
    assert np.mean(ratios) == pytest.approx(np.sqrt((1 + 0.8**2) / (1 - 0.8**2)), rel=0.15)


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
@pytest.mark.parametrize(("shock_sd", "min_unchanged"), [(0.0, 0.9), (0.3, 0.0)])
def test_intervals_cover_and_leave_independent_data_alone(shock_sd, min_unchanged):
    frames = (simulate_panel(np.random.default_rng(n), 15, 20, shock_sd) for n in range(100))
    covered, ratios = np.array([score_fit(SPECS["regression"], f, 0, "mle") for f in frames]).T
    assert 0.88 <= covered.mean() <= 0.99
    assert (np.abs(ratios - 1) < 0.1).mean() >= min_unchanged


def test_answers_and_saved_fits_use_the_widened_draws(tmp_path, run):
    fit = fit_spec(SPECS["regression"], SHOCKS, "laplace")
    own = fit_spec(SPECS["regression"] + "\ncluster none", SHOCKS, "laplace")
    ratio = fit.summary().loc[PRICE, "sd"] / own.summary().loc[PRICE, "sd"]
    widths = [(e["upper"] - e["lower"]).item() for e in (fit.elasticities(), own.elasticities())]
    assert ratio > 3 and widths[0] / widths[1] == pytest.approx(ratio, rel=0.1)
    fit.save(tmp_path / "fit.nc")
    saved = choicec.load_fit(tmp_path / "fit.nc")
    assert saved.cluster_keys == fit.cluster_keys and saved.idata.identical(fit.idata)
    pd.testing.assert_frame_equal(saved.robust_errors(), fit.robust_errors())
    assert "store" not in saved.fitted.study.table.names


def test_the_commands_and_the_report_name_the_keys(tmp_path, run):
    SHOCKS.to_csv(tmp_path / "data.csv", index=False)
    (spec := tmp_path / "model.choice").write_text(f'data "data.csv"\n{SPECS["regression"]}')
    assert "dependence in the fit: week, store." in run("explain", spec).stdout
    record = json.loads(run("fit", spec, "--method", "mle", "--format", "json").stdout)
    sentence = f"Errors are clustered by {' and '.join(record['cluster_keys'])}."
    assert len(record["cluster_keys"]) == 2
    outputs = "--out", tmp_path / "fit.nc", "--report", tmp_path / "fit.html"
    assert sentence in run("run", spec, "--method", "mle", *outputs).stdout
    assert sentence in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_widened_draws_keep_their_constraints():
    frame = samples.simulate_market(stores=10, weeks=12)
    text = samples.SALES + "utility ~ log(price)\nnests by segment > brand\nfamily multinomial\n"
    fit = fit_spec(text + "prior log(price) ~ -HalfNormal(3)", frame, "laplace")
    draws, errors = fit.draws(), fit.robust_errors()
    assert (errors["reported"] > 1.5 * errors["sd"]).all() and (draws[PRICE] < 0).all()
    assert (draws["lambda[g0/b0]"] <= draws["lambda[g0]"]).all() and draws["lambda[g0]"].max() <= 1


def test_many_fixed_levels_widen_with_the_dispersion():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": np.arange(3000) % 60, "units": 9 * rng.poisson(20, 3000)})
    text = "units ~ x\nfamily poisson\npool intercept by shop: none"
    fit = fit_spec(text, frame.assign(x=rng.normal(size=3000)))
    true_sd = 1 / np.sqrt(20 * 50)
    assert fit.summary().loc["intercept[7]", "sd"] == pytest.approx(true_sd, rel=0.2)
    assert fit.draws()["intercept[7]"].std() == pytest.approx(true_sd, rel=0.2)


@pytest.mark.slow
def test_jax_draws_are_widened_as_the_tapes_are():
    text = SPECS["sales"] + "\nnests { first { a, b }, c, d }"
    tape, jax = (
        fit_spec(text, SHOCKS, "nuts", chains=1, draws=600, backend=backend).summary()
        for backend in ("numba", "jax")
    )
    np.testing.assert_allclose(jax["sd"], tape["sd"], rtol=0.25)
    assert ((jax["estimate"] - tape["estimate"]).abs() < 0.4 * tape["sd"]).all()


@pytest.mark.parametrize("name", ["mixed, correlated", "classes", "control function"])
def test_robust_errors_of_a_right_model_are_near_its_own(name):
    errors = fit_spec(*gallery.get_example(name), draws=200).robust_errors()
    ratios = errors.filter(like="by ").iloc[:, 0] / errors["sd"]
    assert len(ratios) > 3 and 0.75 < ratios.median() < 1.3


def test_the_default_sales_family_matches_each_products_total():
    frame = samples.simulate_market(stores=6, weeks=20)
    noise = np.random.default_rng(0).lognormal(0, 0.2 + 0.8 * (frame["brand"] == "b0"))
    frame["units"] = (frame["units"] * noise).round()
    text = samples.SALES + "utility ~ log(price) + feature\n"
    fit, actual = fit_spec(text, frame), frame.groupby("sku")["units"].sum()
    np.testing.assert_allclose(fit.predict().groupby("alternative")["units"].sum(), actual, 1e-4)
    dirichlet = fit_spec(text + "family dirichlet_multinomial", frame)
    predicted = dirichlet.predict().groupby("alternative")["units"].sum()
    assert (predicted / actual - 1).abs().max() > 0.05
    concentrations = [get_estimates(each)["concentration"] for each in (fit, dirichlet)]
    assert concentrations[0] == pytest.approx(concentrations[1], rel=0.05)
    assert fit.log_likelihood == pytest.approx(
        compile_text(text, frame).log_likelihood(get_estimates(fit))
    )


def test_unused_columns_computed_from_the_outcome_are_no_keys():
    frame = simulate_panel(np.random.default_rng(2), 20, 30, shock_sd=0.0)
    derived = {
        "size_class": pd.qcut(frame["volume"], 10).astype(str),
        "position": frame.groupby("week")["volume"].rank().astype(int),
        "store_revenue": (10 * frame["volume"] * frame["price"]).round(),
    }
    text = SPECS["regression"] + "\nallow between-series"
    expected = fit_spec(text, frame).robust_errors()
    pd.testing.assert_frame_equal(fit_spec(text, frame.assign(**derived)).robust_errors(), expected)
    unkeyed = frame[["volume", "price", "product"]].assign(grade=derived["size_class"])
    assert "by grade" not in fit_spec(text, unkeyed).robust_errors()


def test_every_spelling_of_a_period_gives_the_same_errors():
    frame = simulate_panel(np.random.default_rng(0), 8, 60, shock_sd=0.3, rho=0.8)
    expected = fit_spec(SPECS["regression"], frame).summary()["sd"]
    week = frame.pop("week")
    months = pd.PeriodIndex.from_ordinals(week + 600, freq="M")
    for columns in (
        {"WEEKNUM": "W" + week.astype(str)},
        {"ym": months.strftime("%Y-%m")},
        {"year": months.year, "month": months.strftime("%b")},
    ):
        actual = fit_spec(SPECS["regression"], frame.assign(**columns)).summary()["sd"]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def simulate_store_shocks(slope):
    """Ten stores whose shocks make the slope about ten times less certain than it seems."""
    rng, store = np.random.default_rng(3), np.repeat(np.arange(10), 300)
    x, noise = rng.normal(size=(2, 3000)) + 2 * rng.normal(size=(2, 10))[:, store]
    noise -= np.polyfit(x, noise, 1)[0] * x
    return pd.DataFrame({"store": store, "x": x, "y": slope * x + noise})


def test_a_signed_coefficient_is_truncated_and_does_not_explode():
    frame = simulate_store_shocks(-0.04)
    sd = fit_spec("y ~ x", frame, "laplace").summary().loc["x", "sd"]
    draws = fit_spec("y ~ x\nprior x ~ -HalfNormal(5)", frame, "nuts", chains=1).draws()["x"]
    expected = stats.truncnorm(-np.inf, 0.04 / sd, loc=-0.04, scale=sd)
    assert draws.max() < 0 and draws.mean() == pytest.approx(expected.mean(), rel=0.2)
    assert draws.std() == pytest.approx(expected.std(), rel=0.2)


def test_a_written_prior_is_weighed_against_the_clustered_precision():
    frame = simulate_store_shocks(-0.3)
    sd = fit_spec("y ~ x", frame, "laplace").summary().loc["x", "sd"]
    actual = fit_spec("y ~ x\nprior x ~ Normal(-1, 0.1)", frame, "laplace").summary().loc["x"]
    precision = 1 / sd**2 + 1 / 0.1**2
    assert actual["estimate"] == pytest.approx((-0.3 / sd**2 - 1 / 0.1**2) / precision, abs=0.03)
    assert actual["sd"] == pytest.approx(precision**-0.5, rel=0.1)


@pytest.mark.parametrize(("store_count", "mode"), [(12, "partial"), (120, "none"), (320, "none")])
def test_each_stores_slope_allows_for_serial_dependence(store_count, mode):
    rng, (store, week) = np.random.default_rng(0), np.indices((store_count, 80)).reshape(2, -1)
    x, noise = lfilter([1], [1, -0.6], rng.normal(size=(2, store_count, 80))).reshape(2, -1)
    y = rng.normal(size=store_count)[store] * x + noise
    frame = pd.DataFrame({"store": store, "week": week, "x": x, "y": y})
    result = fit_spec(f"y ~ x\npool x by store: {mode}", frame, "laplace", draws=100).fitted.result
    is_slope = [name.startswith("x[") for name in result.names]
    ratios = (result.table["sd"] / result.table["unadjusted_sd"])[is_slope]
    assert np.sqrt(np.mean(ratios**2)) == pytest.approx(np.sqrt(1.36 / 0.64), rel=0.2)


def test_the_only_id_counts_with_six_levels():
    assert fit_spec("y ~ x", simulate_store_shocks(1).query("store < 6")).cluster_keys == ["store"]


def test_a_column_that_names_the_chosen_alternative_is_no_key():
    frame = samples.simulate_wide()
    frame["upc"] = frame["choice"] + (frame["id"] % 3).astype(str)
    assert "by upc" not in fit_spec(samples.WIDE + "utility ~ price", frame).robust_errors()


@pytest.mark.parametrize("term", ["(1 | item)", "C(item)"])
def test_a_level_without_sales_stays_near_zero(term):
    rng, item = np.random.default_rng(0), np.arange(1200) % 30
    units = 25 * rng.poisson(4 * np.exp(rng.normal(size=30)[item])) * (item != 7)
    frame = pd.DataFrame({"item": item, "x": rng.normal(size=1200), "units": units})
    fit = fit_spec(f"units ~ x + {term}\nfamily poisson", frame, "laplace", draws=200)
    assert fit.predict()["mean"].to_numpy()[item == 7].max() < 0.05 * units.mean()
