import sys

import numpy as np
import pytest

import choicec

MANY = ", ".join(f"x{number}" for number in range(12))


def build_spec(rules, before=""):
    return choicec.parse(f"{before}\ncomparables price of id {{\n{rules}\n}}")


@pytest.mark.parametrize(
    ("rules", "before", "code", "words"),
    [
        ("top 3", "", "bad-comparables", "no `drivers`"),
        ("drivers a\nadjust a", "", "bad-comparables", "nothing is left"),
        ("drivers a, price", "", "bad-comparables", "is the price"),
        ("drivers a, b", "let b = log(c)\nlet c = price * 2", "bad-comparables", "computed from"),
        ("drivers a\nboundary id", "", "bad-comparables", "names each contract"),
        ("drivers a\nmatch 2 of a, b", "", "bad-comparables", "fraction"),
        ("drivers a\ntop 0", "", "bad-comparables", "`top` cannot be 0"),
        ("drivers a\ntop 2.5", "", "bad-comparables", "`top` cannot be 2.5"),
        (f"drivers a\nmatch 0.5 of {MANY}", "", "limit", "256 ways"),
        ("drivers a, a", "", "duplicate-statement", "twice"),
        ("drivers a\ntop 3\ntop 4", "", "duplicate-statement", "twice"),
        ("drivers a\nlearner { num_leafs: 3 }", "", "bad-option", "no option `num_leafs`"),
        ("drivers a\nlearner { num_leaves: 1 }", "", "bad-option", "cannot be 1"),
        ("drivers a\nlearner { reg_alpha: 1, lambda_l1: 2 }", "", "duplicate-statement", "one"),
        ("drivers a\nboundary b where lg(a) > 1", "", "unknown-function", "`lg`"),
        ("drivers a", "price ~ a", "misplaced-statement", "a formula"),
        ("drivers a", "weights a", "misplaced-statement", "`weights`"),
        ("drivers a", "family gamma", "misplaced-statement", "`family`"),
        ("drivers a", "prior a ~ Normal(0, 1)", "misplaced-statement", "`prior`"),
        ("drivers a", "pool a by b: partial", "misplaced-statement", "`pool`"),
        ("drivers a", "nests by b", "misplaced-statement", "`nests`"),
        ("drivers a", "scenario s { a *= 2 }", "misplaced-statement", "`scenario`"),
        ("drivers a", "sample { draws: 100 }", "misplaced-statement", "`draws`"),
        ("drivers a", "choice c among x, y", "misplaced-statement", "two kinds"),
    ],
)
def test_invalid_spec_reports_diagnostic(rules, before, code, words):
    diagnostics = choicec.check(build_spec(rules, before))
    assert any(
        diagnostic.code == code and words in diagnostic.message and diagnostic.span
        for diagnostic in diagnostics
    ), diagnostics


@pytest.mark.parametrize(
    ("change", "rules", "code", "words"),
    [
        ({"price": 0}, "", "bad-value", "`price` must be above zero, and is not in row 7"),
        ({"price": np.nan}, "", "missing-value", "`price` is missing in row 7"),
        ({"price": np.inf}, "", "not-finite", "row 7"),
        ({"country": None}, "", "missing-value", "`country` is missing in row 7"),
        ({"id": "c00001"}, "", "duplicate-row", "`c00001` is in 2 rows (rows 1, 7)"),
        ({}, "boundary grad", "unknown-column", "`grad`"),
        ({}, 'boundary grade where use == "cats"', "unknown-label", "cats"),
        ({}, "learner { num_leaves: 3 } where volume > 50", "bad-comparables", "part of a family"),
    ],
)
def test_invalid_data_report_diagnostic(simulated, change, rules, code, words):
    table = simulated(60)
    for column, value in change.items():
        table.loc[7, column] = value
    (diagnostic,) = choicec.check(build_spec(f"drivers country\n{rules}", "split by family"), table)
    assert diagnostic.code == code and words in diagnostic.message


def test_keep_removes_bad_prices(simulated, fitted):
    table = simulated(60)
    table.loc[7, "price"] = -3
    assert "c00007" not in set(fitted(table, "drivers country", "keep price > 0").predict()["id"])


def test_undersized_family_is_unpriced_and_others_are_fitted(simulated, fitted, tmp_path):
    table = simulated(100)
    table.loc[:2, "family"] = "soap"
    fitted(table, "drivers country", "split by family").save(tmp_path / "fit.nc")
    fit = choicec.load_fit(tmp_path / "fit.nc")
    assert any(
        "soap: the family has 3 contracts" in diagnostic.message for diagnostic in fit.diagnostics
    )
    prices = fit.predict()
    assert prices["reference_price"].isna().tolist() == [True] * 3 + [False] * 97
    assert set(prices["note"][:3]) == {"family too small"}
    (diagnostic,) = choicec.check(build_spec("drivers country"), table[:5])
    assert diagnostic.code == "no-data" and "5 contracts" in diagnostic.message


def test_a_constant_driver_gets_no_weight(simulated, fitted):
    table = simulated(100).assign(unit="kg", tax=0.2)
    fit = fitted(table, "drivers country, unit\nadjust tax")
    assert fit.weights()["weight"].tolist() == [1, 0, 0]
    assert sum("is constant" in diagnostic.message for diagnostic in fit.diagnostics) == 2
    assert fit.predict().equals(fitted(table, "drivers country").predict())
    assert "constant" in choicec.check(build_spec("drivers unit, tax"), table)[0].message


def test_constant_price_is_every_reference_price(simulated, fitted):
    fit = fitted(simulated(40).assign(price=9.5), "drivers country\nadjust volume")
    assert set(fit.predict()["reference_price"]) == {9.5}
    assert "every price is the same" in fit.diagnostics[0].message


def test_likelihood_operations_are_rejected(simulated, fitted):
    table = simulated(40)
    model, fit = choicec.compile(build_spec("drivers use"), table), fitted(table, "drivers use")
    for attempt in (
        lambda: model.pymc,
        lambda: model.log_likelihood({}),
        lambda: model.simulate({}),
        lambda: model.fit("mle"),
        lambda: model.fit(draws=100),
        lambda: fit.scenario("rise"),
        lambda: fit.elasticities(),
    ):
        with pytest.raises(choicec.SpecError, match="does not apply to a comparables model"):
            attempt()


@pytest.mark.parametrize("module", ["lightgbm", "sklearn"])
def test_missing_extra_error_names_package(simulated, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    (diagnostic,) = choicec.check(build_spec("drivers use"), simulated(40))
    assert diagnostic.code == "missing-extra" and "choicec[comparables]" in diagnostic.hint
