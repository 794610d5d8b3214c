"""The report's first screen, and its folded tables."""

import pytest

import choicec
from choicec.dsl.ir import statements as st
from choicec.report.findings import describe_scenario
from tests.market_samples import COSTS, SALES, simulate_sales
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ('price *= 1.05 for "Big 64", b', "Raise price by 5% for Big 64, b"),
        ("unit_cost *= 0.9 where week > 3", "Cut unit cost by 10% where week > 3"),
        ("deal = 0\nremove a\nadd c like b", "Set deal to 0; remove a; add c, like b"),
        ("x += 1\n" * 6, "Raise x by 1; " + "raise x by 1; " * 3 + "and 2 more actions"),
    ],
)
def test_scenario_is_described_by_its_actions(actions, expected):
    (scenario,) = choicec.parse(f"scenario s {{\n{actions}\n}}").find_all(st.Scenario)
    assert describe_scenario(scenario) == expected


def test_first_screen_has_the_recommendation_and_long_tables_are_folded(tmp_path):
    spec = f"""{SALES}{COSTS}market_size 5000
        utility ~ log(price)
        scenario s_17 {{ price *= 1.05 for p1 }}
        optimize o_3 {{
          maximize profit for Us
          price within 5% for p0
        }}"""
    fit = fit_spec(spec, simulate_sales(product_count=16, week_count=12), draws=40, chains=1)
    choicec.write_report(fit, tmp_path / "report.html")
    page, best = (tmp_path / "report.html").read_text(), fit.optimize("o_3")
    first_screen = page[page.index("<body>") : page.index("<nav>")]
    price, gain = best.prices.iloc[0], best.gain["estimate"].iloc[1]
    expected_texts = [
        f" p0 by {abs(price['multiplier'] - 1):.1%}",
        f"or {gain:+.1%}",
        "Raise price by 5% for p1",
        "How sure we are",
    ]
    offsets = [first_screen.index(text) for text in expected_texts]
    assert offsets == sorted(offsets)
    assert "s_17" not in first_screen and "o_3" not in first_screen
    assert "<summary>6 more rows</summary>" in page
