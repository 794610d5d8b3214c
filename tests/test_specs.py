"""The shipped specs have no diagnostics, converge at default settings, and recover their true
parameters.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicec
from specs import simulate

SPECS = Path(__file__).parent.parent / "specs"
STUDIES = ("toothpaste", "market", "substitutes", "panel")
SPEC_NAMES = sorted(
    path.relative_to(SPECS).with_suffix("").as_posix() for path in SPECS.rglob("*.choice")
)
SAMPLED = [n for n in SPEC_NAMES if n.startswith(("heating", "crackers", *STUDIES))]
PRODUCTS = ("large", "medium", "small")
CROSS = "cross(log(price), of = product, per = date)"


@cache
def fit_shipped_spec(name):
    with warnings.catch_warnings(action="ignore", category=choicec.SpecWarning):
        return choicec.compile(SPECS / f"{name}.choice").fit(seed=1, progress=False)


def load_truth(study):
    return json.loads((SPECS / study / "truth.json").read_text())


def assert_recovers(summary, truth):
    truth = pd.Series(truth)
    table = summary.loc[truth.index]
    assert ((table["estimate"] - truth) / table["sd"]).abs().max() < 3.5
    assert truth.between(table["lower"], table["upper"]).mean() >= 2 / 3


def summarize_substitutes_fit(variant, product):
    fit = fit_shipped_spec(f"substitutes/{variant}")
    return (fit[product] if variant == "local" else fit).summary()


def compute_seasonal_rmse(variant, product):
    """The root mean square, over a year, of the fitted log season less the true one."""
    estimate = summarize_substitutes_fit(variant, product)["estimate"]
    days = (pd.Timestamp("2021-01-01") - pd.Timestamp(0)).days + np.arange(365)
    season = sum(
        estimate[f"fourier(date, period = 365.25, order = 5)[{wave.__name__}{k}]"]
        * wave(2 * np.pi * k * days / 365.25)
        for k in range(1, 6)
        for wave in (np.sin, np.cos)
    )
    return np.sqrt(np.mean((season - load_truth("substitutes")["season_by_day"][product]) ** 2))


@pytest.mark.parametrize("name", SPEC_NAMES)
def test_shipped_spec_has_no_diagnostics(name):
    assert choicec.check(SPECS / f"{name}.choice") == []


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.slow
def test_shipped_spec_converges(name):
    fit = fit_shipped_spec(name)
    assert [diagnostic.message for diagnostic in fit.diagnostics] == []
    assert fit.summary()["r_hat"].max() <= 1.01
    groups = fit.values() if isinstance(fit, choicec.SplitFit) else [fit]
    assert sum(group_fit.divergences for group_fit in groups) == 0


@pytest.mark.parametrize("name", simulate.STUDIES)
def test_shipped_data_match_generator(name):
    table, truth = simulate.STUDIES[name]()
    written = pd.read_csv(SPECS / name)
    pd.testing.assert_frame_equal(table.reset_index(drop=True), written, check_dtype=False)
    generated, shipped = (
        pd.json_normalize(x).iloc[0] for x in (truth, load_truth(Path(name).parent))
    )
    assert list(generated.index) == list(shipped.index)
    np.testing.assert_allclose(np.hstack([*generated]), np.hstack([*shipped]), atol=1e-9)


@pytest.mark.parametrize("name", ["toothpaste/nested", "market/market", "panel/within"])
def test_recovers_its_parameters(name):
    assert_recovers(fit_shipped_spec(name).summary(), load_truth(Path(name).parent)["parameters"])


def test_the_plain_logit_recovers_a_market_without_segments():
    table, truth = simulate.simulate_toothpaste(lambdas=(1, 1))
    fit = choicec.compile(SPECS / "toothpaste/logit.choice", table).fit(seed=1, progress=False)
    expected = {name: x for name, x in truth["parameters"].items() if not name.startswith("lambda")}
    assert_recovers(fit.summary(), expected)


@pytest.mark.parametrize("variant", ["local", "shared_season", "global"])
def test_the_substitutes_recover_their_elasticities(variant):
    tables, truth = [], {}
    for product, elasticities in load_truth("substitutes")["elasticities"].items():
        own_price_name = "log(price)" if variant == "local" else f"log(price)[{product}]"
        names = [
            own_price_name if other == product else f"{CROSS}[{product},{other}]"
            for other in PRODUCTS
        ]
        labels = [f"{product},{other}" for other in PRODUCTS]
        tables.append(summarize_substitutes_fit(variant, product).loc[names].set_axis(labels))
        truth |= dict(zip(labels, elasticities.values(), strict=True))
    assert_recovers(pd.concat(tables), truth)


def test_shared_season_lowers_rmse_for_noisy_product_and_raises_it_for_atypical():
    assert compute_seasonal_rmse("global", "small") < 0.8 * compute_seasonal_rmse("local", "small")
    assert compute_seasonal_rmse("global", "medium") > 1.25 * compute_seasonal_rmse(
        "local", "medium"
    )


def test_clustered_errors_do_not_remove_the_naive_elasticitys_bias():
    fit = fit_shipped_spec("panel/naive")
    naive = fit.summary().loc["log(price)"]
    assert "store" in fit.cluster_keys
    assert naive["estimate"] == pytest.approx(-2.8, abs=0.02)
    assert -3.1 < naive["lower"] < naive["upper"] < -2.5


def test_a_standardised_coefficient_shows_its_elasticity():
    row = fit_shipped_spec("panel/standardised").summary().loc["scale(log(price), by = series)"]
    elasticity = fit_shipped_spec("panel/within").summary().loc["log(price)", "estimate"]
    assert elasticity / row["estimate"] == pytest.approx(22, abs=1)
    assert row["per_unit"] == pytest.approx(elasticity, abs=0.02)
    assert row["per_unit_of"] == "log(price)"


@pytest.mark.parametrize("brand", ["Sparkle", "Gentle"])
def test_only_nested_logit_covers_true_cannibalisation(brand):
    truth = load_truth("toothpaste")["launches"][brand]["cannibalisation"]
    logit, nested = (
        fit_shipped_spec(f"toothpaste/{name}")
        .launch(brand, draws=200)
        .set_index("source")
        .loc["own products"]
        for name in ("logit", "nested")
    )
    assert nested["fraction_lower"] < truth < nested["fraction_upper"]
    assert logit["fraction_upper"] < truth
