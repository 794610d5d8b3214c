"""Invalid data and unidentified models raise errors that give the location and cause."""

import numpy as np
import pandas as pd
import pytest

from tests import samples
from tests.samples import LONG, SALES, WIDE
from tests.support import compile_text, get_codes, get_compile_error

W, L, M, P = (
    samples.simulate_wide(60),
    samples.simulate_long(60),
    samples.simulate_market(2, 8),
    samples.simulate_panel(4, 8),
)
CHOICE, DEMAND = WIDE + "utility ~ price\n", SALES + "utility ~ log(price)\n"
SHARES = DEMAND + "family log_share\nmarket_size size\n"


def replace_cells(frame, row, **cells):
    frame = frame.astype(dict.fromkeys(cells, object))
    frame.loc[row, list(cells)] = list(cells.values())
    return frame


CASES = {
    "a product in two nests": (
        DEMAND + "nests by brand", replace_cells(M, 30, brand="b0"), "bad-nest", "row 30"),
    "a product with no nest": (
        DEMAND + "nests by brand", replace_cells(M, 30, brand=None), "missing-value", "row 30"),
    "a repeated row": (DEMAND, replace_cells(M, 1, sku="p01"), "duplicate-row", "rows 0, 1"),
    "negative units": (DEMAND, replace_cells(M, 5, units=-2), "bad-value", "row 5"),
    "fractional units": (DEMAND, replace_cells(M, 5, units=2.5), "bad-value", "log_share"),
    "missing units": (DEMAND, replace_cells(M, 5, units=None), "missing-value", "row 5"),
    "infinite units": (DEMAND, replace_cells(M, 5, units=np.inf), "not-finite", "row 5"),
    "nothing sold": (DEMAND, M.assign(units=0), "no-data", "nothing is sold"),
    "a missing key": (DEMAND, replace_cells(M, 5, week=None), "missing-value", "`week`"),
    "a zero price": (DEMAND, replace_cells(M, 5, price=0), "not-finite", "row 5"),
    "sales off the shelf": (
        DEMAND + "available acv", replace_cells(M, 5, acv=0), "bad-value", "row 5"
    ),
    "ACV in per cent": (
        DEMAND + "available acv", M.assign(acv=100 * M.acv), "bad-value", "acv / 100"),
    "missing ACV": (
        DEMAND + "available acv", replace_cells(M, 5, acv=None), "missing-value", "row 5"
    ),
    "a market too small": (DEMAND + "market_size 100", M, "bad-value", "store 1, week 1"),
    "a size that varies": (DEMAND + "market_size 1e5 * price", M, "varies-within-case", "week 1"),
    "a total by product": (DEMAND + "total ~ feature", M, "varies-within-case", "market_mean"),
    "a key left out": (DEMAND.replace("store, ", ""), M, "duplicate-row", "`per`"),
    "one product a market": (DEMAND.replace("week", "week, sku"), M, "bad-choice", "just one"),
    "a trait beside intercepts": (SALES + "utility ~ brand", M, "unidentified", "| 0"),
    "one nest of everything": (
        DEMAND + "nests by all", M.assign(all="x"), "unidentified", "lambda[x]"),
    "a zero under log_share": (SHARES, replace_cells(M, 5, units=0), "bad-value", "units > 0"),
    "nests with no instrument": (SHARES + "nests by brand", M, "bad-instrument", "instrument"),
    "too few instruments": (
        SHARES + "nests by brand\ninstrument price ~ cost", M, "bad-instrument", "cannot identify"),
    "a term as its own instrument": (
        SHARES + "instrument price ~ price", M, "bad-instrument", "price"),
    "an instrument for no term": (
        SHARES + "instrument feature ~ cost", M, "bad-instrument", "feature"),
    "an unknown choice": (CHOICE, replace_cells(W, 7, choice="e"), "unknown-label", "row 7"),
    "a missing choice": (CHOICE, replace_cells(W, 7, choice=None), "missing-value", "row 7"),
    "an absent column": (CHOICE, W.drop(columns="price_c"), "unknown-column", "price_c"),
    "text among prices": (CHOICE, replace_cells(W, 7, price_b="free"), "wrong-type", "row 7"),
    "a name for two things": (CHOICE, W.assign(price=1.0), "ambiguous-data", "price_a"),
    "another column pattern": (
        CHOICE, W.rename(columns=lambda x: x.replace("_", ".")), "unknown-column", "columns \""),
    "a map with a gap": (
        WIDE + "let v = { a: time_a }\nutility ~ v", W, "missing-value", "b, c, d"),
    "keep within a case": (CHOICE + "keep price < 3", W, "varies-within-case", "available"),
    "negative weights": (CHOICE + "weights w - 2", W, "bad-value", "zero or more"),
    "nothing kept": (CHOICE + "keep income > 99", W, "no-data", "no rows"),
    "nothing held out": (CHOICE + "holdout income > 99", W, "no-data", "held out"),
    "all held out": (CHOICE + "holdout income > -99", W, "no-data", "no rows"),
    "no rows": (CHOICE, W[:0], "no-data", "no rows"),
    "lambdas from shares alone": (
        WIDE + "utility ~ 1\nnests { ab { a, b }, c, d }", W, "unidentified", "vary too little"),
    "ties across parents": (
        CHOICE + "nests { abc { ab { a, b }, c }, d }\ntie lambda(ab), lambda(abc)",
        W, "bad-constraint", "siblings"),
    "a child above its parent": (
        CHOICE + "nests { abc { ab { a, b }, c }, d }\nfix lambda(ab) = 0.9\nfix lambda(abc) = 0.5",
        W, "bad-constraint", "fixed above"),
    "a lambda above 1": (
        CHOICE + "nests { ab { a, b }, c, d }\nfix lambda = 1.2", W, "bad-constraint", "unbounded"),
    "an unknown member": (
        LONG + "utility ~ price\nnests { ab { a, bb }, c, d }", L, "unknown-label", "bb"),
    "an unknown reference": (LONG + "utility ~ price\nreference e", L, "unknown-label", "`e`"),
    "an unknown outside good": (LONG + "utility ~ price\noutside e", L, "unknown-label", "`e`"),
    "an unknown equation": (LONG + "utility ~ price\ne ~ time", L, "unknown-label", "`e`"),
    "an unknown map key": (
        LONG + "utility ~ I({ aa: time, else: 0 })", L, "unknown-label", "aa"),
    "a count as a choice": (
        LONG + "utility ~ price", replace_cells(L, 2, chosen=2), "bad-value", "row 2"),
    "aliased terms": ("y ~ x + z + I(x - z)", P, "unidentified", "x; z; I(x - z)"),
    "a constant term": ("y ~ x + one", P.assign(one=3), "unidentified", "intercept; one"),
    "nested fixed effects": (
        "y ~ region + x\npool intercept by shop: none", P, "unidentified", "region"),
    "a constant outcome": ("y ~ x", P.assign(y=2), "unidentified", "in every row"),
    "fewer rows than terms": ("y ~ x + z + price", P[:3], "unidentified", "aliased"),
    "a group for each row": ("y ~ x + (1 | shop:t)", P, "unidentified", "one row"),
    "none and partial": (
        "y ~ x + (1 | shop)\npool intercept by shop: none", P, "bad-pooling", "already"),
    "one level": ("y ~ kind", P.assign(kind="p"), "unidentified", "one level"),
    "a missing group": ("y ~ (1 | shop)", replace_cells(P, 3, shop=None), "missing-value", "row 3"),
    "an unknown group": ("y ~ x\npool x by shp: partial", P, "unknown-column", "`shop`"),
    "an unknown term": ("y ~ x\npool z by shop: partial", P, "unknown-parameter", "`z`"),
    "pooled twice": (
        "y ~ x + (0 + x | shop)\npool x by shop: partial", P, "bad-pooling", "twice"),
    "a column called sigma": ("y ~ sigma", P.assign(sigma=P.x), "duplicate-statement", "`let`"),
    "a group in which a term is constant": (
        "split by shop\ny ~ x", P.assign(x=P.x.where(P.shop != "s02", 1)), "unidentified", "s02: "),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_invalid_input_reports_expected_diagnostic(name):
    text, frame, code, expected_text = CASES[name]
    diagnostic = get_compile_error(text, frame)
    assert diagnostic.code == code, diagnostic.message
    assert expected_text in f"{diagnostic.message} {diagnostic.hint}"


def test_unlisted_alternative_attaches_to_root_and_warns():
    model = compile_text(LONG + "utility ~ price\nnests { ab { a, b } }", L)
    assert set(get_codes(model)) == {"unlisted-alternative"}
    assert "lambda[ab]" in model.parameters


def test_weak_instrument_warns():
    noise = M.assign(noise=np.random.default_rng(0).normal(size=len(M)))
    assert get_codes(compile_text(SHARES + "instrument price ~ noise", noise)) == [
        "weak-instrument"
    ]
    assert get_codes(compile_text(SHARES + "instrument price ~ cost", noise)) == []


@pytest.mark.parametrize("rows", [9000, 70_000])
def test_large_interaction_has_one_coefficient_per_observed_cell(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.integers(12, size=rows), "h": rng.integers(300, size=rows)})
    frame["y"] = rng.normal(size=rows)
    cell_count = len(frame.groupby(["g", "h"]))
    assert len(compile_text("y ~ C(g) * C(h)", frame).parameters) == cell_count + 1
