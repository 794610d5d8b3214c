"""Estimates depend on the observations, and not on their layout or order."""

import numpy as np
import pandas as pd
import pytest

from tests import samples
from tests.nested_choices import LONG_DATA, NESTED, WIDE_DATA
from tests.samples import LONG, SALES, WIDE
from tests.support import fit_spec, get_estimates


def test_coefficients_are_shared_by_name_and_not_by_position():
    lines = "a ~ price_a + time_a\nb ~ time_b + price_b\nc ~ price_c + time_c\nd ~ time_d + price_d"
    expected = get_estimates(fit_spec(WIDE + "utility ~ price + time", WIDE_DATA))
    assert get_estimates(fit_spec(WIDE + lines, WIDE_DATA)) == pytest.approx(expected)


def test_estimates_are_invariant_to_row_order_and_id_format():
    expected = get_estimates(fit_spec(LONG + NESTED, LONG_DATA))
    shuffled = LONG_DATA.sample(frac=1, random_state=0)
    for ids in (shuffled["id"] * 7 + 100, "case " + shuffled["id"].astype(str)):
        assert get_estimates(fit_spec(LONG + NESTED, shuffled.assign(id=ids))) == pytest.approx(
            expected
        )


def test_ragged_padded_and_wide_data_have_equal_likelihoods():
    ragged = fit_spec(LONG + NESTED.replace("available av", ""), LONG_DATA[LONG_DATA["av"] == 1])
    for fit in (fit_spec(LONG + NESTED, LONG_DATA), fit_spec(WIDE + NESTED, WIDE_DATA)):
        assert fit.log_likelihood == pytest.approx(ragged.log_likelihood, abs=1e-9)


def test_estimates_are_invariant_to_unordered_category_order():
    frame = samples.simulate_panel()
    reordered = frame.assign(kind=pd.Categorical(frame["kind"], ["r", "unused", "q", "p"]))
    assert get_estimates(fit_spec("y ~ kind", reordered)) == get_estimates(
        fit_spec("y ~ kind", frame)
    )


def test_zero_sales_are_observed_and_absent_rows_are_unavailable():
    frame = pd.DataFrame({"week": [1, 1, 2, 2], "sku": list("abab"), "units": [3, 1, 4, 0]})
    text = SALES.replace("store, ", "") + "family multinomial\nutility ~ 1"
    assert get_estimates(fit_spec(text, frame))["intercept[b]"] == pytest.approx(
        np.log(1 / 7), abs=1e-5
    )
    assert get_estimates(fit_spec(text, frame[:3]))["intercept[b]"] == pytest.approx(
        -1.0986, abs=1e-4
    )
