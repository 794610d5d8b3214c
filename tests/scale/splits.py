"""A small `split by` model and assertions on its fits."""

import pandas as pd

from tests import samples
from tests.support import fit_spec

SPLIT = (
    "split by shop\nholdout t > 18\n"
    "y ~ scale(x) + lag(z, along = date, by = shop, fill = 0) + log(price)\n"
)
QUICK = {"method": "nuts", "chains": 2, "draws": 100, "tune": 100}
SHOPS = [f"s{number:02}" for number in range(12)]


def fit_split(text=SPLIT, data=None, **settings):
    return fit_spec(text, samples.simulate_panel() if data is None else data, **QUICK | settings)


def assert_identical(fit, other):
    assert list(fit) == list(other) and fit.diagnostics == other.diagnostics
    pd.testing.assert_frame_equal(fit.summary(), other.summary(), check_exact=True)
    for group in fit:
        assert fit[group].idata.equals(other[group].idata)
        assert fit[group].holdout_log_density == other[group].holdout_log_density
