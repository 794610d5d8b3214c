"""The zero-inflated families, against statsmodels and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.tools.numdiff import approx_hess

import choicec
from tests.support import compile_text, fit_spec, get_codes, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
POISSON, NEGATIVE_BINOMIAL = "zero_inflated_poisson", "zero_inflated_negative_binomial"
each_family = pytest.mark.parametrize("family", [POISSON, NEGATIVE_BINOMIAL])
EQUATION = "units ~ log(price)\n"


@cache
def simulate_sales(family, zero_probability=0.3):
    rng = np.random.default_rng(0)
    week, store = np.divmod(np.arange(1500), 30)
    price = rng.lognormal(0, 0.3, len(week))
    mu = np.exp(1 - 1.5 * np.log(price))
    units = rng.poisson(mu if family == POISSON else rng.gamma(3, mu / 3))
    units *= rng.random(len(week)) >= zero_probability
    return pd.DataFrame({"week": week, "store": store, "price": price, "units": units})


@cache
def fit_sales(family):
    text = f"family {family}\ncluster none\n{EQUATION}"
    return fit_spec(text, simulate_sales(family), draws=200)


def compute_count_means(values, data):
    return np.exp(values["intercept"] + values["log(price)"] * np.log(data["price"].to_numpy()))


@each_family
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fit_equals_statsmodels(family):
    data, fit = simulate_sales(family), fit_sales(family)
    kind = sm.ZeroInflatedPoisson if family == POISSON else sm.ZeroInflatedNegativeBinomialP
    model = kind(data["units"].to_numpy(), sm.add_constant(np.log(data["price"].to_numpy())))
    result = model.fit(disp=False, maxiter=500, gtol=1e-9)
    # Its analytic Hessian for the Poisson omits the block between inflation and coefficients.
    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(result.params, model.loglike))))
    # It estimates the log odds of a structural zero first, and 1 / alpha last.
    probability, coefficients, alpha = (
        special.expit(result.params[0]),
        *np.split(result.params[1:], [2]),
    )
    slopes = [1, 1, *alpha**-2, probability * (1 - probability)]
    table = fit.summary()
    assert fit.log_likelihood == pytest.approx(result.llf, abs=1e-5)
    assert list(table["estimate"]) == pytest.approx([*coefficients, *1 / alpha, probability], 1e-4)
    assert list(table["sd"]) == pytest.approx(np.roll(errors, -1) * slopes, 1e-3)


@each_family
def test_predictions_include_structural_zeros(family):
    data, fit = simulate_sales(family), fit_sales(family)
    values = get_estimates(fit)
    expected = (1 - values["zero_probability"]) * compute_count_means(values, data)
    assert fit.predict()["mean"].to_numpy() == pytest.approx(expected)
    draws, units = fit.predictive_draws().to_numpy(), data["units"]
    assert draws.mean() == pytest.approx(units.mean(), rel=0.02)
    assert draws.var() == pytest.approx(units.var(), rel=0.1)
    assert (draws == 0).mean() == pytest.approx((units == 0).mean(), abs=0.01)


def test_noise_widens_for_overdispersion_and_keeps_structural_zeros():
    data = simulate_sales(NEGATIVE_BINOMIAL)
    draws = fit_spec(f"family {POISSON}\n{EQUATION}", data, draws=200).predictive_draws().to_numpy()
    assert draws.mean() == pytest.approx(data["units"].mean(), rel=0.03)
    assert draws.var() == pytest.approx(data["units"].var(), rel=0.1)
    assert (draws == 0).mean() == pytest.approx((data["units"] == 0).mean(), abs=0.05)


@each_family
def test_scenario_starts_from_observed_units(family):
    fit = fit_sales(family)
    slope = get_estimates(fit)["log(price)"]
    units = fit.scenario("price *= 1.1").set_index("quantity").loc["units"]
    assert units["baseline"] == pytest.approx(simulate_sales(family)["units"].sum())
    assert units["change"] == pytest.approx(1.1**slope - 1)
    assert fit.elasticities("price")["estimate"].item() == pytest.approx(slope, rel=1e-4)


def test_baseline_of_a_zero_is_its_posterior_mean():
    data, fit = simulate_sales(POISSON), fit_sales(POISSON)
    values = get_estimates(fit)
    mu, probability = compute_count_means(values, data), values["zero_probability"]
    count_mass = (1 - probability) * np.exp(-mu)
    expected = (mu * count_mass / (count_mass + probability))[data["units"] == 0].sum()
    table = fit.scenario("price *= 1.1 where units == 0").set_index("quantity")
    change = table["scenario"]["units"] - table["baseline"]["units"]
    assert change == pytest.approx(expected * (1.1 ** values["log(price)"] - 1), rel=0.02)


def test_lagged_forecast_mean_includes_zero_inflation():
    data, lag = simulate_sales(POISSON), "lag(units, along = week, by = store)"
    fit = fit_spec(f"family {POISSON}\nkeep week > 0\nunits ~ {lag}", data, draws=20)
    intercept, slope, probability = get_estimates(fit).values()
    future = pd.DataFrame({"week": [50, 51], "store": 0})
    first, second = fit.predict(future)["mean"]
    assert second == pytest.approx((1 - probability) * np.exp(intercept + slope * first))


def test_holdout_and_compare_use_the_mixture_density():
    data = simulate_sales(POISSON)
    fit = fit_spec(f"family {POISSON}\nholdout week >= 45\n{EQUATION}", data, draws=200)
    values, held_out = get_estimates(fit), data[data["week"] >= 45]
    mass = stats.poisson.pmf(held_out["units"], compute_count_means(values, held_out))
    probability = values["zero_probability"]
    expected = np.log(probability * (held_out["units"] == 0) + (1 - probability) * mass).sum()
    assert fit.holdout_log_density == pytest.approx(expected, abs=0.3)
    plain = fit_spec(f"family poisson\n{EQUATION}", data, draws=200)
    table = choicec.compare({"plain": plain, "inflated": fit_sales(POISSON)})
    assert list(table.index) == ["inflated", "plain"]
    assert table["elpd"]["inflated"] == pytest.approx(fit_sales(POISSON).log_likelihood - 3, abs=1)


@each_family
@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
def test_data_without_excess_zeros_give_the_plain_family(family, method):
    data = simulate_sales(family, 0.0).query("week < 20")
    data = data[(data["units"] > 0) | (data["store"] > 5)]
    fit = fit_spec(f"family {family}\n{EQUATION}", data, method, draws=300, chains=1)
    plain = fit_spec(f"family {family.removeprefix('zero_inflated_')}\n{EQUATION}", data, draws=20)
    assert not set(get_codes(fit)) - {"low-ess", "r-hat"}
    assert get_estimates(fit)["zero_probability"] < 0.02
    assert fit.predict()["mean"].to_numpy() == pytest.approx(plain.predict()["mean"], rel=0.03)
    if method == "mle":  # On its bound, an estimate has no standard error.
        assert fit.log_likelihood == pytest.approx(plain.log_likelihood)
        assert np.isnan(fit.summary()["sd"]["zero_probability"])


def test_prior_fix_and_explanation_apply_to_zero_probability():
    data, text = simulate_sales(POISSON), f"family {POISSON}\n{EQUATION}"
    explanation = str(compile_text(text, data))
    assert "log(mean of units / (1 - zero_probability))" in explanation
    assert "structural zero" in explanation
    fixed = fit_spec(text + "fix zero_probability = 0.1", data, draws=20)
    assert get_estimates(fixed)["zero_probability"] == 0.1
    tight = fit_spec(text + "prior zero_probability ~ Beta(1e5, 9e5)", data, "laplace", draws=20)
    assert get_estimates(tight)["zero_probability"] == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("fix zero_probability = 1", "bad-constraint"),
        ("fix zero_probability = -0.1", "bad-constraint"),
        ("tie alpha, zero_probability", "bad-constraint"),
        ("prior zero_probability ~ HalfNormal(1)", "bad-prior"),
    ],
)
def test_statement_that_leaves_the_unit_interval_is_refused(statement, code):
    text = f"family {NEGATIVE_BINOMIAL}\n{EQUATION}{statement}"
    assert get_compile_error(text, simulate_sales(POISSON)).code == code


def test_simulation_refuses_zero_probability_above_one():
    model = compile_text(f"family {POISSON}\n{EQUATION}", simulate_sales(POISSON))
    with pytest.raises(choicec.SpecError, match=r"`zero_probability` cannot be 1\.5"):
        model.simulate({"intercept": 0, "log(price)": 0, "zero_probability": 1.5})


@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_error_widens_when_structural_zeros_cluster(method):
    data, rng = simulate_sales(POISSON, 0.0), np.random.default_rng(1)
    probabilities = rng.beta(1, 2, 30)
    is_stocked = rng.random(len(data)) > probabilities[data["store"]]
    data = data.assign(units=data["units"] * is_stocked)
    fit = fit_spec(f"family {POISSON}\n{EQUATION}", data, method, draws=300, chains=1)
    expected = probabilities.std() / np.sqrt(30)
    assert fit.summary()["sd"]["zero_probability"] == pytest.approx(expected, rel=0.3)
