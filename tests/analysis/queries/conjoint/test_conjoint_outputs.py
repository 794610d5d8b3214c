"""Importances, part-worths and willingness to pay across people, against NumPy on the draws."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests.support import fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

CHOICE = "choice chosen per person, task\ncluster none\nutility ~ "
PERSON_COUNT = 40


@pytest.fixture(scope="module")
def tasks():
    rng, rows = np.random.default_rng(0), np.arange(PERSON_COUNT * 24)
    data = pd.DataFrame({"person": rows // 24, "task": rows // 3 % 8})
    data["brand"] = rng.choice(["a", "b", "c"], len(rows))
    data["price"], data["zoom"] = rng.integers(1, 5, len(rows)), rng.integers(0, 2, len(rows))
    slopes = rng.normal(1, 1.5, PERSON_COUNT)[data["person"]]
    utility = data["brand"].map({"a": 0, "b": 1, "c": -1}) - data["price"] + slopes * data["zoom"]
    data["rank"] = (-utility - rng.gumbel(size=len(rows))).groupby(rows // 3).rank()
    return data.assign(chosen=data["rank"] == 1, worst=data["rank"] == 3, rating=4 - data["rank"])


@pytest.mark.parametrize(
    "prefix",
    [
        CHOICE,
        "rank rank per person, task\nutility ~ ",
        "best_worst chosen, worst per person, task\nutility ~ ",
        "family ordered\nrating ~ ",
    ],
)
def test_common_coefficients_give_ranges_over_their_sum(tasks, prefix):
    fit = fit_spec(prefix + "brand + price + I(price ^ 2) + zoom", tasks, draws=20)
    coefficients, prices = list(get_estimates(fit).values()), np.arange(1, 5)
    utilities = {
        "brand": np.array([0, *coefficients[:2]]),
        "price": coefficients[2] * prices + coefficients[3] * prices**2,
        "zoom": np.array([0, coefficients[4]]),
    }
    table = fit.importances()
    expected = np.concatenate([values - values.mean() for values in utilities.values()])
    assert table["part_worth"].to_numpy() == pytest.approx(expected)
    ranges = np.array([np.ptp(values) for values in utilities.values()])
    importances = table.groupby("attribute")["importance"].first()
    assert importances.to_numpy() == pytest.approx(ranges / ranges.sum())
    assert list(table["level"]) == list("abc123401")


def test_person_level_outputs_average_over_people(tasks, tmp_path):
    text = CHOICE + "price + zoom + price:brand"
    assert "price:brand" in fit_spec(text, tasks, draws=20).importances().attrs["notes"][-1]
    fit = fit_spec(
        CHOICE + "price + zoom\npool zoom by person: partial", tasks, "laplace", draws=20
    )
    draws = fit.draws()
    zoom, price = draws.filter(regex=r"^zoom\[").to_numpy(), draws[["price"]].to_numpy()
    expected = (np.abs(zoom) / (np.abs(zoom) + 3 * np.abs(price))).mean()
    assert fit.importances()["importance"].iloc[-1] == pytest.approx(expected)
    percentiles = np.percentile(zoom / -price, [10, 25, 50, 75, 90], axis=1, method="inverted_cdf")
    actual = fit.willingness_to_pay_distribution(by_draw=True).to_numpy()
    # At an exact multiple of 1 / 40, rounding may select either adjacent order statistic.
    upper = np.percentile(
        zoom / -price, np.array([10, 25, 50, 75, 90]) + 0.01, 1, method="inverted_cdf"
    )
    assert (np.isclose(actual, percentiles.T) | np.isclose(actual, upper.T)).all()
    choicec.write_report(fit, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(x in page for x in ("Attribute importances", "pay across people", "hit_rate"))


def test_no_choice_rows_are_not_a_level(tasks):
    is_none = tasks.index % 3 == 2
    data = tasks.assign(brand=tasks["brand"].mask(is_none, "none"))
    data.loc[is_none, ["price", "zoom"]] = 0
    table = fit_spec(CHOICE + "brand + price + zoom", data, draws=20).importances()
    assert list(table["level"]) == list("abc123401")


def test_bases_and_coded_factors_are_read_at_their_variable(tasks):
    texts = "brand + price + I(price ^ 2) + zoom", 'C(brand, ref = "b") + poly(price, 2) + C(zoom)'
    expected, actual = (fit_spec(CHOICE + x, tasks, draws=20).importances() for x in texts)
    columns = ["attribute", "level", "part_worth", "importance"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns], atol=1e-4)


def test_nonlinear_price_has_no_distribution(tasks):
    text = CHOICE + "log(price) + zoom\npool zoom by person: partial"
    with pytest.raises(choicec.SpecError, match="one linear coefficient on `price`"):
        fit_spec(text, tasks, "laplace", draws=20).willingness_to_pay_distribution()
