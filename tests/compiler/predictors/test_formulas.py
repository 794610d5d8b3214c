"""Term expansion and factor coding, against the answers stored from R."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import build_model_matrix

STORED = json.loads((Path(__file__).parent / "answers" / "model_matrices.json").read_text())
DATA = pd.DataFrame(STORED["data"])


def convert_r_column_name(name):
    """R's `fb:x` is `f:x[b]`."""
    parts = [re.fullmatch(r"([fgh])(\w)|(.*)", part).groups() for part in name.split(":")]
    levels = ",".join(level for _, level, _ in parts if level)
    term = ":".join(factor or other for factor, _, other in parts)
    return (f"{term}[{levels}]" if levels else term).replace("(Intercept)", "intercept")


@pytest.mark.parametrize("formula", STORED["answers"])
def test_columns_match_r(formula):
    actual, expected = build_model_matrix(f"y ~ {formula}", DATA), STORED["answers"][formula]
    np.testing.assert_allclose(list(actual.values()), expected["columns"], atol=1e-8)
    if not re.search(r"\w\(", formula):
        assert list(actual) == list(map(convert_r_column_name, expected["names"]))


def test_last_cell_is_omitted_beside_an_intercept_as_in_r():
    cells = list(build_model_matrix("y ~ 0 + f:g", DATA))
    assert list(build_model_matrix("y ~ f:g", DATA)) == ["intercept", *cells[:-1]]


def test_numbers_as_levels_sort_by_value():
    assert list(build_model_matrix("y ~ C(k)", DATA)) == ["intercept", "k[10]", "k[30]"]
    assert list(build_model_matrix("y ~ C(k, ref = 10)", DATA)) == ["intercept", "k[2]", "k[30]"]


def test_boolean_term_is_single_column():
    columns = build_model_matrix("let big = x > 0\ny ~ big + flag", DATA.assign(flag=DATA["z"] > 0))
    assert list(columns) == ["intercept", "big", "flag"]
    assert (columns["big"] == (DATA["x"] > 0)).all() and (columns["flag"] == (DATA["z"] > 0)).all()


def test_fourier_counts_dates_in_days():
    dates = pd.date_range("2020-01-01", periods=len(DATA), freq="11D")
    columns = build_model_matrix(
        "y ~ 0 + fourier(d, period = 365.25, order = 2)", DATA.assign(d=dates)
    )
    angle = 2 * np.pi * (dates - pd.Timestamp("1970-01-01")).days.to_numpy() / 365.25
    expected = [np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]
    np.testing.assert_allclose(list(columns.values()), expected, atol=1e-9)
