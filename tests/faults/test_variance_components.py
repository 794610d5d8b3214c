"""Variances that the data do not identify are refused, and fixed effects use degrees of freedom."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import norm

import choicec
from tests.support import compile_text, fit_quietly, fit_spec, get_codes, get_compile_error

INPUTS = Path(__file__).parent / "inputs"
MARKETS = "sales units of sku per store, week\nfamily multinomial\n"


def simulate_panel(wave_count):
    rng, index = np.random.default_rng(0), np.arange(40 * wave_count)
    frame = pd.DataFrame({"person": index // wave_count, "wave": index % wave_count})
    frame["x"], frame["trait"] = rng.normal(size=len(frame)), rng.normal(size=40)[frame["person"]]
    return frame.assign(y=frame["trait"] + rng.normal(size=len(frame)))


def simulate_category():
    """Products and the category have weekly shocks; `total:inclusive_value` is 0.3."""
    rng, shape = np.random.default_rng(1), (6, 30, 4)
    log_price = rng.normal(0, 0.15, shape[1:]) + rng.normal(0, 0.05, shape)
    weights = np.exp(-2.5 * log_price + rng.normal(0, 0.3, shape[1:]))
    means = np.exp(6 + 0.3 * np.log(weights.sum(axis=2)) + rng.normal(0, 0.25, shape[1]))
    totals = rng.poisson(rng.gamma(200, means / 200))
    units = rng.multinomial(totals, weights / weights.sum(axis=2, keepdims=True))
    frame = pd.DataFrame(np.indices(shape).reshape(3, -1).T, columns=["store", "week", "sku"])
    return frame.assign(price=np.exp(log_price).ravel(), units=units.ravel())


def test_log_share_standard_error_matches_least_squares():
    fit = fit_quietly(choicec.compile(INPUTS / "log-share-mle-error" / "model.choice"))
    assert fit.summary().loc["log(price)", "sd"] == pytest.approx(0.28159, rel=1e-3)


def test_short_panel_standard_error_matches_least_squares():
    frame = simulate_panel(2)
    expected = smf.ols("y ~ x + C(person)", frame).fit()
    fit = fit_spec("y ~ x\npool intercept by person: none\ncluster none", frame)
    assert fit.summary().loc["x", "sd"] == pytest.approx(expected.bse["x"], rel=1e-3)
    assert fit.summary().loc["sigma", "estimate"] == pytest.approx(expected.scale**0.5, rel=1e-3)
    assert fit.log_likelihood == pytest.approx(expected.llf)


@pytest.mark.parametrize("group_term", ["1 + wave", "1 + I(wave + 2020)", "0 + C(wave)"])
def test_two_correlated_effects_with_two_waves_are_refused(group_term):
    diagnostic = get_compile_error(f"y ~ wave + ({group_term} | person)", simulate_panel(2))
    assert diagnostic.code == "unidentified" and "`sigma`" in diagnostic.message


@pytest.mark.parametrize(
    ("text", "wave_count"),
    [
        ("y ~ wave + (1 + wave | person)", 3),
        ("y ~ wave + (1 + wave || person)", 2),
        ("y ~ x + (1 + x | person)", 2),
        ("y ~ wave + (1 + wave | person)\nfix sigma = 1", 2),
    ],
)
def test_identified_effects_are_accepted(text, wave_count):
    assert "sd(intercept|person)" in compile_text(text, simulate_panel(wave_count)).parameters


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_response_constant_within_groups_is_named(family):
    diagnostic = get_compile_error(f"trait ~ x + (1 | person)\nfamily {family}", simulate_panel(3))
    assert "`trait` is constant within each level of `person`" in diagnostic.message


def test_demand_shocks_beside_inclusive_value_need_shocks_to_the_total():
    frame = simulate_category()
    text = MARKETS + "utility ~ log(price) + (1 | sku:week)\ntotal ~ inclusive_value"
    assert "Add `(1 | week)` to `total`" in get_compile_error(text, frame).hint
    row = fit_spec(text + " + (1 | week)", frame).summary().loc["total:inclusive_value"]
    assert abs(row["estimate"] - 0.3) < 2 * row["sd"] < 0.35


def test_cbind_suggests_trials():
    with pytest.raises(choicec.SpecError) as caught:
        compile_text("cbind(wins, losses) ~ x", simulate_panel(2).assign(wins=1, losses=2))
    assert "binomial(trials = wins + losses)" in caught.value.diagnostics[0].hint


def test_never_chosen_needs_intercepts():
    frame = simulate_category().assign(units=lambda frame: frame["units"] * (frame["sku"] > 0))
    assert "never-chosen" in get_codes(compile_text(MARKETS + "utility ~ log(price)", frame))
    assert "never-chosen" not in get_codes(
        compile_text(MARKETS + "utility ~ log(price) | 0", frame)
    )


def test_held_out_log_shares_are_scored_within_markets():
    frame = pd.read_csv(INPUTS / "log-share-mle-error" / "data.csv")
    text = (
        "sales units of sku per week\nfamily log_share\nutility ~ log(price)\nholdout week > 50\n"
    )
    fixed = "fix log(price) = -2\nfix intercept = 0.1\nfix sigma = 0.3"
    fit = fit_spec(text + fixed, frame)
    errors = np.log(frame["units"] * frame["price"] ** 2) - 0.1 * (frame["sku"] == "B")
    deviations = (errors - errors.groupby(frame["week"]).transform("mean"))[frame["week"] > 50]
    expected = norm.logpdf(deviations * 2**0.5, scale=0.3).sum()
    assert fit.holdout_log_density == pytest.approx(expected)


def test_statistics_by_alternative_ignore_the_outside_good():
    frame = simulate_category()
    text = MARKETS + "market_size 5000\nutility ~ I(price / mean(price, by = alternative))"
    fit = fit_spec(text, frame)
    np.testing.assert_allclose(fit.predict(frame)["probability"], fit.predict()["probability"])
