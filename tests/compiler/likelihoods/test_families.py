"""The sales likelihoods, and regression families in limiting cases, against SciPy."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from choicec.compiler.predictors.design_matrix import compute_linear_predictor
from choicec.compiler.runtime import special_functions as runtime_special_functions
from tests import oracle, samples
from tests.support import build_design, compile_text, get_compile_error

D = samples.simulate_panel()
M = samples.simulate_market(2, 10)
TREE = samples.SALES + "available acv\nutility ~ log(price) | 0\nnests by segment > brand\n"
LAMBDAS = {"g0": 0.9, "g1": 0.7, "b0": 0.5, "b1": 0.8, "b2": 0.3, "b3": 0.7}
VALUES = {"log(price)": -1.2} | {
    f"lambda[{name if name[0] == 'g' else f'g{int(name[1]) // 2}/{name}'}]": value
    for name, value in LAMBDAS.items()
}


@pytest.mark.parametrize(
    ("family", "column", "values", "log_density"),
    [
        ("student_t", "heavy", {"sigma": 2, "nu": 900}, stats.t(900, 0.3, 2).logpdf),
        (
            "negative_binomial",
            "count",
            {"alpha": 0.4},
            stats.nbinom(0.4, 0.4 / (0.4 + np.exp(0.3))).logpmf,
        ),
        ("binomial(trials = 12)", "wins", {}, stats.binom(12, special.expit(0.3)).logpmf),
    ],
)
def test_density_is_accurate_in_limiting_cases(family, column, values, log_density):
    actual = compile_text(f"family {family}\n{column} ~ 1", D).log_likelihood(
        {"intercept": 0.3} | values
    )
    assert actual == pytest.approx(log_density(D[column]).sum(), rel=1e-10)


def test_fractional_trials_are_refused():
    diagnostic = get_compile_error("family binomial(trials = price)\nwon ~ x", D)
    assert diagnostic.code == "bad-value" and "rows" in diagnostic.message


def iterate_markets(tree):
    """Each market's rows, its utilities and availabilities, and the oracle's shares."""
    for _, market in M.groupby(["store", "week"]):
        rows = market.set_index("sku")
        utility = (-1.2 * np.log(rows["price"])).to_dict() | {"outside": 0.0}
        arguments = tree, utility, LAMBDAS, rows["acv"].to_dict() | {"outside": 1}
        yield rows, arguments, np.exp(list(oracle.compute_log_probabilities(*arguments).values()))


def test_market_size_adds_an_outside_good_under_the_root():
    expected = sum(
        stats.dirichlet_multinomial.logpmf([*rows.units, 20_000 - rows.units.sum()], 70 * p, 20_000)
        for rows, _, p in iterate_markets(samples.build_market_tree() | {"outside": None})
    )
    actual = compile_text(TREE + "market_size size", M).log_likelihood(
        VALUES | {"concentration": 70}
    )
    assert actual == pytest.approx(expected, rel=1e-10)


def test_total_is_negative_binomial_in_the_inclusive_value():
    expected = 0.0
    for rows, arguments, p in iterate_markets(samples.build_market_tree()):
        mean = np.exp(
            8 + 0.5 * oracle.compute_inclusive_value(*arguments) + 0.2 * rows.holiday.iloc[0]
        )
        expected += stats.multinomial.logpmf([*rows.units], rows.units.sum(), p)
        expected += stats.nbinom.logpmf(rows.units.sum(), 30, 30 / (30 + mean))
    model = compile_text(TREE + "family multinomial\ntotal ~ inclusive_value + holiday", M)
    total = {"intercept": 8, "inclusive_value": 0.5, "holiday": 0.2, "alpha": 30}
    actual = model.log_likelihood(VALUES | {f"total:{name}": x for name, x in total.items()})
    assert actual == pytest.approx(expected, rel=1e-10)


def test_log_share_inverts_the_tree_exactly():
    shares = [
        p[:-1] for _, _, p in iterate_markets(samples.build_market_tree() | {"outside": None})
    ]
    frame = M.assign(units=np.concatenate(shares))
    text = TREE + "family log_share\nmarket_size 1\ntie lambda by depth\n"
    design = build_design(text + "instrument price ~ cost + feature + market_sum(cost)", frame)
    values = [VALUES.get(name, 0.0) for name in design.parameters.names]
    main, coefficients = (
        design.likelihoods[0],
        design.parameters.expand_draws(np.array([values]))[0],
    )
    np.testing.assert_allclose(
        compute_linear_predictor(main.predictor.pieces, coefficients, len(M)), main.response
    )


@numba.njit
def special_functions(x):
    return (
        runtime_special_functions.exp(x),
        runtime_special_functions.log(x),
        *runtime_special_functions.log_gamma(x),
    )


@given(st.floats(-18, 6.5))
def test_special_functions_match_scipy(log_x):
    x = np.exp(log_x)
    expected = np.exp(x), np.log(x), special.gammaln(x), special.digamma(x)
    assert special_functions(x) == pytest.approx(expected, rel=1e-11, abs=1e-10)
    assert special_functions(-x)[0] == pytest.approx(np.exp(-x), rel=1e-12)
