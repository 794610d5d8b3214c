"""Inputs whose predictions were once silently wrong: lags, left sides and predictive intervals."""

from pathlib import Path

import pandas as pd
import pytest

import choicec
from tests.support import fit_quietly, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
INPUTS = Path(__file__).parent / "inputs"


def fit_input(directory, spec="model.choice"):
    return fit_quietly(choicec.compile(INPUTS / directory / spec))


def test_lag_on_new_data_reads_the_fitted_rows():
    fit = fit_input("lag-ignores-fitted-history")
    predicted = fit.predict(INPUTS / "lag-ignores-fitted-history" / "next_week.csv")
    assert predicted["mean"].item() == pytest.approx(226.2, rel=1e-3)


def test_lag_survives_one_irregular_date():
    coefficients = get_estimates(fit_input("lag-with-one-irregular-date"))
    (lag,) = (value for name, value in coefficients.items() if name.startswith("lag("))
    assert lag == pytest.approx(-0.6, abs=0.04)


def test_a_permanent_rise_carries_through_the_lagged_outcome():
    table = fit_input("lagged-outcome-is-frozen").scenario("rise").set_index("quantity")
    assert table.loc["units", "change"] == pytest.approx(-0.27218, abs=0.03)


@pytest.mark.parametrize("spec", ["model.choice", "reordered.choice"])
def test_the_outcome_does_not_depend_on_the_order_of_operands(spec):
    predicted = fit_input("response-with-two-columns", spec).predict()
    assert predicted["mean"].mean() == pytest.approx(174.03, rel=1e-3)


def test_a_power_of_the_outcome_is_inverted():
    table = fit_input("response-transform-not-inverted").elasticities()
    assert table["estimate"].item() == pytest.approx(-1.8, abs=0.1)


def test_predictive_intervals_under_an_instrument_cover_new_rows():
    new = pd.read_csv(INPUTS / "instrument-predictive-interval" / "new.csv")
    predicted = fit_input("instrument-predictive-interval").predict(new)
    is_covered = new["units"].between(predicted["predictive_lower"], predicted["predictive_upper"])
    assert is_covered.mean() == pytest.approx(0.94, abs=0.035)


def test_a_negative_binomial_at_the_poisson_limit_predicts():
    first = fit_input("negative-binomial-at-poisson-limit").predict().iloc[0]
    assert first["mean"] == pytest.approx(5.24, abs=0.01)
    assert 0 <= first["predictive_lower"] <= 2 and 8 <= first["predictive_upper"] <= 11
