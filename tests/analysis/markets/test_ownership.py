"""A merger changes who sets prices, and not the demand for the acquired products."""

import numpy as np
import pytest

from tests.equivalence.datasets import simulate_panel
from tests.equivalence.features import Features
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
DATA = simulate_panel(Features("sales", pricing="merger")).assign(maker=lambda x: x["firm"])
HEADER = "sales units of sku per store, week\nmarket_size visits\nroles { owner: firm }\n"
MERGERS = [
    'firm = "Us" where firm == "Them"\nequilibrium',
    'firm = "NewCo" where firm != "Other"\nadd elder like damson\nequilibrium',
]


@pytest.mark.parametrize(
    "model",
    [
        "utility ~ log(price)\nnests by COLUMN",
        "utility ~ 0 + COLUMN + log(price)",
        "utility ~ log(price)\npool log(price) by COLUMN: none",
    ],
)
def test_owner_column_in_the_model_equals_a_copy_of_it(model):
    shared, separate = (
        fit_spec(HEADER + model.replace("COLUMN", column), DATA, draws=4, chains=1)
        for column in ("firm", "maker")
    )
    for merger in MERGERS:
        actual, expected = (x.predict(scenario=merger) for x in (shared, separate))
        np.testing.assert_allclose(actual[["price", "units"]], expected[["price", "units"]], 1e-5)
        actual, expected = (x.consumer_surplus(merger)["estimate"] for x in (shared, separate))
        np.testing.assert_allclose(actual, expected, 1e-5)
