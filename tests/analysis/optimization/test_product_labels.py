"""Shelf prices of regressions whose products are only a grouping column."""

import numpy as np
import pytest

import choicec
from tests.equivalence.datasets import simulate_panel
from tests.equivalence.features import Features
from tests.support import fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
DATA = simulate_panel(Features(pricing="shelf"))
ROLES = "roles { cost: cost, owner: firm }\n"
REGRESSION = f"{ROLES}log(units) ~ log(price) + sku + store\n"


def fit_block(model, *lines, data=DATA):
    return fit_spec(f"{model}optimize best {{\n{'\n'.join(lines)}\n}}", data, draws=4, chains=1)


def compute_markup_price(slope, rows):
    """Return the optimal uniform price at the constant elasticity `slope`."""
    weights = rows["units"] * rows["price"] ** -slope
    return np.average(rows["cost"], weights=weights) * slope / (1 + slope)


@pytest.mark.parametrize("products", ["", " for apple, cherry"])
@pytest.mark.parametrize("period", ["", " where week > 6"])
def test_regression_has_one_shelf_price_for_each_product(products, period):
    lines = f"maximize profit for Us{period}", f"price between 0.5 and 3{products}"
    fit = fit_block(REGRESSION, *lines)
    result, slope = fit.optimize("best"), get_estimates(fit)["log(price)"]
    rows = DATA[DATA["week"] > 6] if period else DATA
    expected = {x: compute_markup_price(slope, rows[rows["sku"] == x]) for x in ("apple", "cherry")}
    actual = result.prices.set_index("alternative")["optimum"].to_dict()
    assert actual == pytest.approx(expected, rel=1e-4)
    units = result.outcomes.query("quantity == 'units'").set_index("alternative")["baseline"]
    assert units["apple"] == pytest.approx(rows.loc[rows["sku"] == "apple", "units"].sum())


def test_rules_name_the_products_of_a_saved_regression(tmp_path):
    fit_block(
        REGRESSION,
        "maximize profit for Us",
        "price between 0.5 and 3",
        'subject to price("apple") + 0.5 <= price("cherry")',
        'subject to change(units, best, for = "apple") <= 1',
        'subject to margin(for = "cherry") >= 0.25',
    ).save(tmp_path / "fit.nc")
    result = choicec.load_fit(tmp_path / "fit.nc").optimize("best")
    assert np.diff(result.prices["optimum"]).item() == pytest.approx(0.5, abs=1e-5)
    units = result.outcomes.query("quantity == 'units'").set_index("alternative")
    assert units.loc["apple", "change"] == pytest.approx(1, abs=1e-4)


def test_label_of_both_a_product_and_an_owner_is_reported():
    model = f"{ROLES}sales units of sku per store, week\nmarket_size visits\nutility ~ price\n"
    data = DATA.replace({"Us": "apple", "Them": "berry"})
    fit = fit_block(model, "maximize profit for apple, berry", "price within 5%", data=data)
    (note,) = fit.optimize("best").notes
    assert note.startswith("`apple` is both a product and an owner")
