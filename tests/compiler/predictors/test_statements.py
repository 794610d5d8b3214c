"""Statement semantics, checked against equivalent specs."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests import samples
from tests.samples import LONG, SALES, WIDE
from tests.support import compile_text, fit_spec, get_codes, get_estimates

W, L, M, P = (
    samples.simulate_wide(),
    samples.simulate_long(),
    samples.simulate_market(),
    samples.simulate_panel(),
)
CHOICE, DEMAND = WIDE + "utility ~ price + time\n", SALES + "utility ~ log(price) + feature\n"
CODED = W.assign(choice=W["choice"].map({"a": 1, "b": 2, "c": 3, "d": 7}))
DOTTED = W.rename(columns=lambda name: ".".join(name.split("_")[::-1]))
MARKETS = M.groupby(["store", "week"], as_index=False)["units"].sum()
WITH_OUTSIDE = pd.concat([M, MARKETS.assign(sku="none", units=20_000 - MARKETS["units"])])


def format_dummy_terms(column, *alternatives):
    return " + ".join(f'I({column} * (alternative == "{label}"))' for label in alternatives)


EQUIVALENT_SPECS = {
    "coded alternatives": (
        (CHOICE.replace("a, b, c, d", "a = 1, b = 2, c = 3, d = 7"), CODED), (CHOICE, W)),
    "a column pattern": ((CHOICE + 'columns "{alternative}.{attribute}"', DOTTED), (CHOICE, W)),
    "yes and no": (
        (LONG + "utility ~ price + time", L.assign(chosen=np.where(L.chosen, "Yes", "no"))),
        (CHOICE, W)),
    "several keys": (
        ("choice chosen of alt per person, task\nutility ~ price + time", L.assign(task=L.id % 10)),
        (CHOICE, W)),
    "a choice is a sale of one": (
        ("sales chosen of alt per id\nfamily multinomial\nutility ~ price + time", L), (CHOICE, W)),
    "the reference": ((CHOICE + "reference b", W), (CHOICE + "reference none", W)),
    "keep": (
        (CHOICE + "keep income > 5\nkeep w != 2", W), (CHOICE, W.query("income > 5 & w != 2"))),
    "holdout": ((CHOICE + "holdout person < 9", W), (CHOICE, W[W.person >= 9])),
    "weights": ((CHOICE + "weights w - 1", W), (CHOICE, W.loc[W.index.repeat(W.w - 1)])),
    "weights with groups": (
        ("weights w\ny ~ scale(x) + spline(z) + (1 + x | shop)", P),
        ("y ~ scale(x) + spline(z) + (1 + x | shop)", P.loc[P.index.repeat(P.w)])),
    "a map": (
        (WIDE + "let p = { a: price_a, b: price_b, else: price }\nutility ~ p + time", W),
        (CHOICE, W)),
    "chooser terms": (
        (WIDE + "utility ~ price | income", W),
        (WIDE + "utility ~ price + " + format_dummy_terms("income", *"abc"), W)),
    "specific terms": (
        (WIDE + "utility ~ price | 1 | time", W),
        (WIDE + "utility ~ price + " + format_dummy_terms("time", *"abcd"), W)),
    "a term of one alternative": (
        (CHOICE + "b ~ income", W),
        (WIDE + "utility ~ price + time + " + format_dummy_terms("income", "b"), W)),
    "a nest's equation": (
        (CHOICE + "nests { ab { a, b }, c, d }\nab ~ income", W),
        (CHOICE + "nests { ab { a, b }, c, d }\na ~ income\nb ~ income", W)),
    "no intercepts": ((WIDE + "utility ~ price - 1", W), (WIDE + "utility ~ price | 0", W)),
    "an outside good": (
        (CHOICE + "outside d", W), (CHOICE, W.assign(price_d=0, time_d=0))),
    "nests by a column": (
        (LONG + "utility ~ price + time\nnests by pair", L),
        (CHOICE + "nests { ab { a, b }, cd { c, d } }", W)),
    "availability without nests": (
        (DEMAND + "available acv", M),
        (SALES + "available acv > 0\nutility ~ log(price) + feature + offset(log(acv))", M)),
    "market size": ((DEMAND + "market_size size", M), (DEMAND + "outside none", WITH_OUTSIDE)),
    "fix": (("y ~ x + z\nfix x = 0.3", P), ("y ~ z + offset(0.3 * x)", P)),
    "tie": (("y ~ x + z\ntie x, z", P), ("y ~ I(x + z)", P)),
    "tie by depth": (
        (DEMAND + "nests by brand\ntie lambda by depth", M),
        (DEMAND + "nests by brand\ntie lambda(b0), lambda(b1)\ntie lambda(b1), lambda(b2), "
         "lambda(b3)", M)),
    "complete pooling": (("y ~ x\npool x by shop: complete", P), ("y ~ x", P)),
    "no pooling": (("y ~ x\npool intercept, x by shop: none", P), ("y ~ shop * x", P)),
    "partial pooling": (
        ("y ~ x\npool intercept, x by shop: partial", P), ("y ~ x + (1 + x || shop)", P)),
    "correlated pooling": (
        ("y ~ x\npool intercept, x by shop: partial(correlated)", P), ("y ~ x + (x | shop)", P)),
    "a hierarchy": (
        ("y ~ x\npool intercept by region > shop: partial", P), ("y ~ x + (1 | region/shop)", P)),
    "inner labels that repeat": (
        ("y ~ x\npool x by shop > kind: partial", P),
        ("y ~ x + (0 + x | shop) + (0 + x | shop:kind)", P)),
    "combined groups": (
        ("y ~ x\npool x by region, kind: partial", P),
        ("let g = label(region, kind)\ny ~ x + (0 + x | g)", P)),
    "intercepts by brand": (
        (DEMAND + "pool intercept by brand: none", M),
        (SALES + "utility ~ log(price) + feature + brand | 0", M)),
    "a param": (("param b ~ Normal(0, 1)\ny ~ offset(b * x)", P), ("y ~ x", P)),
    "an indexed param": (
        ("param b[region] ~ Normal(0, 1)\ny ~ offset(b * x)", P), ("y ~ region:x", P)),
    "a pooled param": (
        ("param b ~ Normal(0, 1)\npool b by shop: partial\ny ~ offset(b * x)", P),
        ("y ~ x + (0 + x | shop)", P)),
    "a param in a utility": (
        (WIDE + "param b ~ Normal(0, 1)\nutility ~ time + offset(-exp(b) * price)", W),
        (CHOICE, W)),
    "mle ignores priors": (("y ~ x\nprior x ~ -HalfNormal(0.01)", P), ("y ~ x", P)),
}  # fmt: skip


@pytest.mark.parametrize("name", EQUIVALENT_SPECS)
def test_equivalent_specs_have_equal_log_likelihood(name):
    first, second = (fit_spec(*spelling).log_likelihood for spelling in EQUIVALENT_SPECS[name])
    assert first == pytest.approx(second, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "frame", "names"),
    [
        (WIDE + "utility ~ price | income", W, "intercept[a] income[c] price"),
        (LONG + "utility ~ price", L, "intercept[b] intercept[d]"),
        (WIDE + "utility ~ price | area", W, "area[farm,a] area[town,c]"),
        (WIDE + "utility ~ price\nb ~ income", W, "income[b]"),
        (DEMAND + "nests by segment > brand", M, "lambda[g0] lambda[g1/b3] concentration"),
        (DEMAND + "pool log(price) by brand: partial", M, "log(price)[b0] sd(log(price)|brand)"),
        (DEMAND + "total ~ inclusive_value + holiday", M, "total:inclusive_value total:holiday"),
        (DEMAND + "family log_share\nmarket_size size\ninstrument price ~ cost", M, "price:cost"),
        ("y ~ x + (1 + x | shop)", P, "sd(x|shop) cor(intercept,x|shop) x[s00] sigma"),
        ("y ~ x\npool x by region, kind: none", P, "x[east,p]"),
    ],
)
def test_parameters_have_their_documented_names(text, frame, names):
    assert set(names.split()) <= set(compile_text(text, frame).parameters)


def test_least_squares_is_reproduced():
    columns = np.column_stack([np.ones(len(P)), P["x"], np.log(P["price"])])
    solution, (squares,), *_ = np.linalg.lstsq(columns, P["y"])
    errors = np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)) * squares / len(P))
    table = fit_spec("y ~ x + log(price)\ncluster none", P).summary()[:3]
    np.testing.assert_allclose(table["estimate"], solution, atol=1e-6)
    np.testing.assert_allclose(table["sd"], errors, rtol=1e-4)


def test_tied_and_fixed_parameters_appear_under_every_name():
    draws = fit_spec("y ~ x + z + price\ntie x, z\nfix price = -0.25", P, "laplace").draws()
    assert (draws["x"] == draws["z"]).all() and (draws["price"] == -0.25).all()


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_every_draw_satisfies_lambda_ordering(method):
    text = DEMAND + 'available acv\nnests by segment > brand\nfix lambda("g1/b3") = 0.9'
    draws = fit_spec(text, M, method, draws=200, chains=1).draws()
    for segment, brand in (("g0", "b0"), ("g0", "b1"), ("g1", "b2"), ("g1", "b3")):
        child, parent = draws[f"lambda[{segment}/{brand}]"], draws[f"lambda[{segment}]"]
        assert ((child > 0) & (child <= parent) & (parent <= 1)).all()


def test_split_group_matches_separate_fit():
    text = "y ~ scale(x) + kind\nprior kind[r] ~ Normal(0, 1)"
    frame = P[(P["region"] != "west") | (P["kind"] != "r")]
    fits = fit_spec(text + "\nsplit by region", frame)
    assert list(fits) == ["east", "north", "south", "west"]
    alone = fit_spec(text, frame[frame["region"] == "north"])
    assert get_estimates(fits["north"]) == pytest.approx(get_estimates(alone))
    assert fits.summary().loc["north"].equals(fits["north"].summary())


def test_split_partitions_markets_and_nest_trees():
    fits = fit_spec(DEMAND + "nests by brand\nsplit by segment", M)
    alone = fit_spec(DEMAND + "nests by brand", M[M["segment"] == "g1"])
    assert fits["g1"].log_likelihood == pytest.approx(alone.log_likelihood)


def test_held_out_rows_are_scored_by_their_predictive_density():
    fit, held = fit_spec("holdout t > 15\ny ~ x", P, "laplace", draws=100), P[P["t"] > 15]
    intercept, slope, sigma = fit.draws().to_numpy().T[:, :, None]
    scores = (held["y"].to_numpy() - intercept - slope * held["x"].to_numpy()) / sigma
    density = np.exp(-(scores**2) / 2) / sigma / np.sqrt(2 * np.pi)
    assert fit.holdout_log_density == pytest.approx(np.log(density.mean(axis=0)).sum())


@pytest.mark.parametrize(
    ("lines", "term"),
    [("", "scale(x)"), ("pool intercept, v by shop: none", "scale(x, by = shop)")],
)
def test_a_standardised_term_is_also_shown_per_unit(lines, term):
    scaled, raw = (fit_spec(f"let v = {x}\ny ~ v\n{lines}", P).summary() for x in (term, "x"))
    row_mask = scaled["per_unit_of"] == "x"
    assert row_mask.sum() == (12 if lines else 1)
    np.testing.assert_allclose(scaled["per_unit"][row_mask], raw["estimate"][row_mask], atol=1e-5)


def test_extends_replaces_and_drops_statements(tmp_path):
    P.to_csv(tmp_path / "panel.csv", index=False)
    base = 'data "panel.csv"\ny ~ x\npool x by shop: partial\npool intercept by shop: partial'
    (tmp_path / "base.choice").write_text(base)
    (tmp_path / "variants").mkdir()
    variant = tmp_path / "variants" / "local.choice"
    variant.write_text('extends "../base.choice"\npool x by region: none\ndrop pool intercept')
    names = choicec.compile(variant).parameters
    assert names == ["intercept", "x[east]", "x[north]", "x[south]", "x[west]", "sigma"]


def test_keep_warns_when_its_condition_is_missing():
    frame = P.assign(z=P["z"].mask(P["t"] == 1))
    assert get_codes(compile_text("keep z > -9\ny ~ x", frame)) == ["missing-dropped"]
    assert get_codes(compile_text("keep not missing(z) and z > -9\ny ~ z", frame)) == []
