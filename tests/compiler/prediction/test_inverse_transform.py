"""Left sides are inverted to their outcome, and log responses get the right mean by series."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import choicec
from choicec.compiler.prediction.inverse_transform import build_outcome_transform
from tests.support import build_design, fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"price": RNG.lognormal(0.5, 0.2, 200), "size": RNG.uniform(900, 1100, 200)})
DATA["units"] = np.exp(RNG.normal(6 - 1.8 * np.log(DATA["price"]), 0.05))
DATA["share"], DATA["other"] = DATA["units"] / 1000, RNG.normal(size=200)


@pytest.mark.parametrize(
    ("left", "outcome"),
    [
        ("log(share / (1 - share))", "share"),
        ("I(log(share) - log(1 - share))", "share"),
        ("log(units / (size - units))", "units"),
        ("I(-1000 / units)", "units"),
        ("I((units^0.3 - 1) / 0.3)", "units"),
        ("log(units + sqrt(units^2 + 1))", "units"),
        ("log(-log(1 - share))", "share"),
        ("scale(log10(size * units))", "units"),
        ("I(2^share)", "share"),
        ("logistic(share)", "share"),
    ],
)
def test_a_monotone_left_side_is_inverted(left, outcome):
    design = build_design(f"{left} ~ log(price)", DATA)
    response, t = build_outcome_transform(design.scope), design.likelihoods[0].response
    assert response.name == outcome
    assert response.invert_left_side(t) == pytest.approx(DATA[outcome].to_numpy(), rel=1e-8)
    slopes = (response.invert_left_side(t + 1e-6) - response.invert_left_side(t - 1e-6)) / 2e-6
    assert response.compute_log_jacobian(t) == pytest.approx(-np.log(np.abs(slopes)), abs=1e-4)


@pytest.mark.parametrize("left", ["log(share / (1 - share))", "I(-1000 / units)"])
def test_elasticities_are_those_of_the_outcome(left):
    table = fit_spec(f"{left} ~ price", DATA).elasticities(draws=3)
    assert table["estimate"].item() == pytest.approx(-1.8, rel=0.2)


def test_a_logit_predicts_the_mean_share_and_a_reciprocal_the_median():
    fit = fit_spec("log(share / (1 - share)) ~ other", DATA)
    values = get_estimates(fit)
    normal = stats.norm(values["intercept"] + values["other"] * DATA["other"][0], values["sigma"])
    assert fit.predict(draws=3)["mean"][0] == pytest.approx(normal.expect(expit), rel=1e-6)
    assert "median" in fit_spec("I(1 / units) ~ price", DATA).predict(draws=3)


@pytest.mark.parametrize("left", ["abs(other)", "I(other^2)", "log(share + size)"])
def test_non_invertible_response_fits_but_rejects_queries(left):
    fit = fit_spec(f"{left} ~ price", DATA)
    for query in (fit.predict, fit.elasticities, lambda: fit.scenario("price *= 1.1")):
        with pytest.raises(choicec.SpecError) as caught:
            query()
        assert caught.value.diagnostics[0].code == "bad-outcome"


def test_a_let_that_cannot_be_inverted_is_the_outcome():
    predicted = fit_spec("let both = share + size\nlog(both) ~ price", DATA).predict(draws=3)
    assert predicted.attrs["quantity"] == "both"
    assert predicted["mean"].mean() == pytest.approx(
        (DATA["share"] + DATA["size"]).mean(), rel=1e-3
    )


@pytest.mark.parametrize(
    "text",
    [
        "log(units) ~ log(price) + sku",
        "log10(units) ~ log(price) + (1 | sku)",
        "units ~ log(price) + sku\nfamily lognormal",
    ],
)
def test_series_totals_are_unbiased_under_heteroscedastic_skewed_errors(text, tmp_path):
    rng, sku = np.random.default_rng(1), np.repeat(np.arange(6), 300)
    price = rng.lognormal(0, 0.2, len(sku))
    errors = (rng.gamma(4, 0.5, len(sku)) - 2) * np.linspace(0.1, 0.9, 6)[sku]
    units = np.exp(4 + 0.3 * sku - 2 * np.log(price) + errors)
    data = pd.DataFrame({"sku": [f"p{x}" for x in sku], "price": price, "units": units})
    fit = fit_spec(text, data)
    predicted = fit.predict(draws=200)
    totals = predicted.groupby("sku")["mean"].sum()
    assert totals.to_dict() == pytest.approx(data.groupby("sku")["units"].sum().to_dict(), rel=0.03)
    is_covered = data["units"].between(predicted["predictive_lower"], predicted["predictive_upper"])
    assert is_covered.groupby(data["sku"]).mean().between(0.87, 0.995).all()
    fit.save(tmp_path / "fit.nc")
    alone = choicec.load_fit(tmp_path / "fit.nc").predict(data.iloc[[5]], draws=200)
    assert alone["mean"].item() == pytest.approx(predicted["mean"][5])
