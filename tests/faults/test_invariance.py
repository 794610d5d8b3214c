"""A column's units and origin change no estimate, default prior or warning."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import choicec
from choicec.inference.sampling.nuts import sample_prior
from tests.support import build_design, fit_quietly, fit_spec, get_codes, get_estimates

INPUTS = Path(__file__).parent / "inputs"
LOG_SHARE = "sales units of sku per week\nfamily log_share\nutility ~ log(price)\n"


def fit_input(path, method="mle"):
    return fit_quietly(choicec.compile(INPUTS / path), method)


def simulate_panel(origin=0):
    rng = np.random.default_rng(0)
    store, year = np.repeat(np.arange(25), 8), np.tile(np.arange(8), 25) - 3.5
    eta = 1 + rng.normal(0, 0.7, 25)[store] + rng.normal(0.1, 0.15, 25)[store] * year
    columns = {"y": rng.normal(eta, 0.4), "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame({"store": [f"s{i}" for i in store], "year": year + origin, **columns})


@pytest.mark.parametrize("market_growth", [0, 0.2])
def test_log_share_posterior_matches_least_squares(market_growth):
    data = pd.read_csv(INPUTS / "log-share-depends-on-units/data.csv")
    data["units"] *= np.exp(market_growth * data["week"])
    fit = fit_spec(LOG_SHARE, data, "nuts", draws=400, chains=2)
    assert get_estimates(fit)["log(price)"] == pytest.approx(-1.864, abs=0.03)


def test_instrumented_log_share_ignores_units():
    data = pd.read_csv(INPUTS / "log-share-depends-on-units/data.csv")
    data["cost"] = data["price"] * np.exp(np.random.default_rng(0).normal(0, 0.1, len(data)))
    text = LOG_SHARE + "instrument log(price) ~ log(cost)"
    rescaled = data.assign(units=data["units"] * 1e-4, price=data["price"] * 100)
    first, second = (get_estimates(fit_spec(text, each, "laplace")) for each in (data, rescaled))
    assert first["log(price)"] == pytest.approx(second["log(price)"], abs=1e-3)
    assert first["log(price)"] == pytest.approx(
        get_estimates(fit_spec(text, data))["log(price)"], abs=0.03
    )


def test_default_priors_reach_the_outcome_without_an_intercept():
    data = simulate_panel().assign(y=lambda frame: frame["y"] + 1000)
    expected = smf.ols("y ~ 0 + store", data).fit().params["store[s0]"]
    fit = fit_spec("y ~ 0 + store", data, "laplace")
    assert get_estimates(fit)["store[s0]"] == pytest.approx(expected, abs=0.02)


def test_uncentred_independent_slope_reaches_the_highest_maximum():
    fit = fit_input("uncentred-independent-slope/model.choice")
    assert fit.fitted.result.log_likelihood == pytest.approx(-508.9, abs=0.05)


def test_nuts_samples_the_highest_mode_of_an_uncentred_independent_slope():
    fit = fit_input("uncentred-independent-slope/model.choice", "nuts")
    assert get_estimates(fit)["sd(intercept|store)"] < 5


@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_column_far_from_zero_is_not_separation(method):
    assert "separation" not in get_codes(fit_input("false-separation/model.choice", method))


def test_separation_is_found_in_a_column_far_from_zero():
    data = pd.read_csv(INPUTS / "false-separation/data.csv")
    data["y"] = (data["month"] > 202406).astype(int)
    assert "separation" in get_codes(fit_spec("y ~ month\nfamily bernoulli", data))


@pytest.mark.parametrize("method", ["mle", "laplace"])
@pytest.mark.parametrize(("outcome", "family"), [("y", "normal"), ("count", "poisson")])
@pytest.mark.parametrize("origin", [2015, 202400])
def test_correlated_slopes_ignore_the_origin(origin, outcome, family, method):
    text = f"{outcome} ~ year + (1 + year | store)\nfamily {family}"
    centred, shifted = (fit_spec(text, simulate_panel(each), method) for each in (0, origin))
    assert get_codes(shifted) == get_codes(centred) == []
    names = ["year", "sd(year|store)"]
    columns = ["estimate", "sd"]
    np.testing.assert_allclose(
        shifted.summary().loc[names, columns], centred.summary().loc[names, columns], rtol=0.06
    )
    assert np.isfinite(shifted.summary()["sd"]).all()


def test_reported_covariance_of_uncentred_slopes_matches_statsmodels():
    data = simulate_panel(origin=5)
    data["x"] = np.random.default_rng(1).normal(2, 1, len(data))
    data["y"] += np.repeat(np.random.default_rng(2).normal(0, 0.3, 25), 8) * data["x"]
    model = smf.mixedlm("y ~ year + x", data, groups="store", re_formula="~ year + x")
    covariance = model.fit(reml=False, method="bfgs").cov_re.to_numpy()
    sds, values = (
        np.sqrt(np.diag(covariance)),
        get_estimates(fit_spec("y ~ year + x + (1 + year + x | store)", data)),
    )
    names = ["intercept", "year", "x"]
    np.testing.assert_allclose([values[f"sd({name}|store)"] for name in names], sds, rtol=0.01)
    for first, second in zip(*np.triu_indices(3, 1), strict=True):
        expected = covariance[first, second] / (sds[first] * sds[second])
        actual = values[f"cor({names[first]},{names[second]}|store)"]
        assert actual == pytest.approx(expected, abs=0.01)


def test_written_prior_is_on_the_reported_correlation():
    text = "y ~ year + (1 + year | store)\nprior cor(store) ~ LKJ(1)"
    design = build_design(text, simulate_panel(origin=2015).head(32))
    column = design.parameters.names.index("cor(intercept,year|store)")
    correlations = sample_prior(design, 400, seed=0)[:, column]
    assert stats.kstest(correlations, stats.uniform(-1, 2).cdf).statistic < 0.1


def test_maximum_tree_depth_is_reported():
    data = simulate_panel()
    settings = {"draws": 50, "chains": 1}
    assert "tree-depth" not in get_codes(fit_spec("y ~ year", data, "nuts", **settings))
    text = "param a ~ Normal(0, 100)\nparam b ~ Normal(0, 100)\ny ~ offset(a * b * year)"
    fit = fit_spec(text, data, "nuts", target_accept=0.9999, draws=300, chains=1)
    assert "tree-depth" in get_codes(fit)
