"""Nested logit probabilities in limiting cases: extreme utilities, and empty or single nests."""

import numpy as np
import pandas as pd
import pytest

from choicec.compiler.backends.tape.log_posterior import LogPosterior
from tests.nested_choices import NESTED, WIDE_DATA
from tests.samples import WIDE
from tests.support import compile_text, disable_pytensor_compilation, fit_spec


def compute_probabilities(utilities, scale):
    """Return the probabilities of a, b and c under the nests {a, b} and {c}."""
    text = "choice choice among a, b, c\nutility ~ offset(v) | 0\nnests { ab { a, b }, only { c } }"
    columns = {f"v_{label}": [value] for label, value in zip("abc", utilities, strict=True)}
    frames = (pd.DataFrame(columns | {"choice": [label]}) for label in "abc")
    return np.exp([compile_text(text, f).log_likelihood({"lambda[ab]": scale}) for f in frames])


def test_nest_share_depends_on_member_utilities():
    assert compute_probabilities((0, 0, -3), 0.5)[2] == pytest.approx(0.034, abs=5e-4)
    assert compute_probabilities((-5, -5, -3), 0.5)[2] > 0.8


def test_lambdas_of_one_give_multinomial_logit():
    flat = fit_spec(WIDE + "available av\nutility ~ price + time", WIDE_DATA)
    nested = fit_spec(WIDE + NESTED + "fix lambda = 1", WIDE_DATA)
    assert nested.log_likelihood == pytest.approx(flat.log_likelihood, abs=1e-9)


@pytest.mark.parametrize("utilities", [(1000, -1000, 999), (-1000, -1000, -1000), (1000,) * 3])
def test_probabilities_do_not_overflow(utilities):
    assert compute_probabilities(utilities, 0.01).sum() == pytest.approx(1, abs=1e-12)


def test_unavailable_nest_does_not_contribute_to_the_likelihood():
    row_mask = (WIDE_DATA["id"] % 2 == 0) & WIDE_DATA["choice"].isin(["a", "b"])
    frame = WIDE_DATA.copy()
    frame.loc[row_mask, ["av_c", "av_d", "price_c", "price_d"]] = 0, 0, np.nan, np.inf
    model = compile_text(WIDE + NESTED, frame)
    program = LogPosterior(model._get_single_lowered(), priors=True).program
    value, gradient = program(np.zeros(program.size))
    assert np.isfinite(value) and np.isfinite(gradient).all()

    values = dict.fromkeys(model.parameters, 0.5)
    other_rows = compile_text(WIDE + NESTED, frame[~row_mask]).log_likelihood(values)
    utility_difference = (
        WIDE_DATA["price_a"] + WIDE_DATA["time_a"] - WIDE_DATA["price_b"] - WIDE_DATA["time_b"]
    )[row_mask]
    within = -np.logaddexp(
        0, np.where(WIDE_DATA["choice"][row_mask] == "a", -utility_difference, utility_difference)
    ).sum()
    assert model.log_likelihood(values) == pytest.approx(other_rows + within)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "JAX"])
def test_unavailable_nest_has_a_finite_pymc_gradient(mode):
    frame = WIDE_DATA.head(40).copy()
    row_mask = frame["choice"].isin(["a", "b"])
    frame.loc[row_mask, ["av_c", "av_d", "price_c", "price_d"]] = 0, 0, np.nan, np.inf
    with disable_pytensor_compilation():
        model = compile_text(WIDE + NESTED, frame).pymc
        evaluate_density = model.compile_fn([model.logp(), model.dlogp()], mode=mode)
        value, gradient = evaluate_density(model.initial_point())
    assert row_mask.any() and np.isfinite(value) and np.isfinite(gradient).all()


def test_single_child_nest_has_no_lambda():
    model = compile_text(
        WIDE + "utility ~ price\nnests { x { y { a, b } }, z { c }, d }", WIDE_DATA
    )
    assert [name for name in model.parameters if "lambda" in name] == ["lambda[y]"]
