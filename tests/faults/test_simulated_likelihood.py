"""Mixed logit under `mle`: pooled params are integrated, and simulation error stays small."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, logsumexp

import choicec
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from tests.equivalence.datasets import simulate_panel
from tests.equivalence.features import Features
from tests.equivalence.results import fit_features
from tests.support import (
    build_design,
    compute_numerical_gradient,
    fit_quietly,
    fit_spec,
    get_estimates,
)

INPUTS = Path(__file__).parent / "inputs"
HEADER = "choice y among a, b, c\ncluster none\n"
MONEY_METRIC = HEADER + (
    "param scale ~ LogNormal(0, 1)\nparam worth ~ Normal(0, 2)\n"
    "utility ~ offset(scale * (worth * x0 + x1)) | 0\n"
    "pool scale by id: partial(positive)\npool worth by id: partial\n"
)


def simulate_choices(person_count, choice_count, term_count):
    """Returns the table, its attributes by [person, choice, alternative, term], and the choices."""
    rng = np.random.default_rng(0)
    covariance = 0.7 * np.eye(term_count) + 0.3
    tastes = rng.multivariate_normal(np.ones(term_count), covariance / 2, person_count)
    attributes = rng.normal(size=(person_count, choice_count, 3, term_count))
    utility = np.einsum("ntjq,nq->ntj", attributes, tastes)
    chosen = (utility + rng.gumbel(size=utility.shape)).argmax(axis=2)
    columns = {
        f"x{term}_{label}": attributes[:, :, index, term].ravel()
        for term in range(term_count)
        for index, label in enumerate("abc")
    }
    ids, labels = np.repeat(np.arange(person_count), choice_count), np.array(list("abc"))
    return pd.DataFrame({"id": ids, "y": labels[chosen.ravel()], **columns}), attributes, chosen


def test_pooled_param_has_the_likelihood_of_the_pooled_term():
    fit = fit_quietly(choicec.compile(INPUTS / "pooled-param-under-mle/model.choice"), draws=256)
    assert fit.log_likelihood == pytest.approx(-2123.8, abs=0.5)
    assert get_estimates(fit)["sd(b|id)"] == pytest.approx(1.38, abs=0.02)


def test_product_of_pooled_params_matches_quadrature():
    data, attributes, chosen = simulate_choices(40, 8, 2)
    fit = fit_spec(MONEY_METRIC, data)
    values = get_estimates(fit)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    scale = values["scale"] * np.exp(values["sd(scale|id)"] * nodes)[:, None, None, None, None]
    worth = (values["worth"] + values["sd(worth|id)"] * nodes)[:, None, None, None]
    log_shares = log_softmax(scale * (worth * attributes[..., 0] + attributes[..., 1]), axis=-1)
    by_person = (log_shares * np.eye(3)[chosen]).sum(axis=(-1, -2))
    grid_weights = np.outer(weights, weights)[:, :, None] / weights.sum() ** 2
    expected = logsumexp(by_person, b=grid_weights, axis=(0, 1)).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    "text",
    [
        MONEY_METRIC + "nests { first { a, b }, c }",
        HEADER + "utility ~ x0 + x1\npool intercept, x0, x1 by id: partial(correlated)",
        HEADER
        + "param power ~ Normal(1, 1)\nparam slope ~ Normal(0, 1)\npool power by id: partial\n"
        + "utility ~ x1\na ~ offset(slope * abs(x0) ^ power)\npool x1 by id: partial(positive)",
    ],
)
def test_simulated_gradient_matches_finite_differences(text):
    lowered = LoweredDesign(build_design(text, simulate_choices(10, 12, 2)[0]), simulation=(160, 0))
    density = LogPosterior(lowered, priors=False)
    lowered.simulator.adapt_proposals(
        density.compute_kernel_inputs(np.zeros(density.coordinates.size))
    )
    point = np.random.default_rng(0).normal(0, 0.2, density.coordinates.size)
    expected = compute_numerical_gradient(lambda x: density.program(x)[0], point)
    np.testing.assert_allclose(density.program(point)[1], expected, rtol=1e-5, atol=1e-5)


def test_simulation_error_does_not_shrink_standard_errors():
    """With 100 choices a person, tastes are nearly observed, and a correlation's sd is known."""
    data = simulate_choices(25, 100, 3)[0]
    text = HEADER + "utility ~ x0 + x1 + x2 | 0\npool x0, x1, x2 by id: partial(correlated)"
    first, second = (fit_spec(text, data, seed=seed, draws=128).summary() for seed in (1, 2))
    names = first.index[first.index.str.startswith("cor")]
    first, second = first.loc[names], second.loc[names]
    assert (abs(first["estimate"] - second["estimate"]) < 0.1 * first["sd"]).all()
    assert (first["sd"] > (1 - first["estimate"] ** 2) / np.sqrt(25)).all()
    np.testing.assert_allclose(first["sd"], second["sd"], rtol=0.05)


def test_origin_of_a_covariate_does_not_change_its_error_beside_random_intercepts():
    features = Features(model="choice", pooling="random_intercepts", category="outside")
    data = simulate_panel(features)
    expected, actual = (
        fit_features(features, data.assign(display=data["display"] + shift))
        .summary()
        .loc["display"]
        for shift in (0, 20)
    )
    assert actual["estimate"] == pytest.approx(expected["estimate"], abs=0.01 * expected["sd"])
    assert actual["sd"] == pytest.approx(expected["sd"], rel=0.005)
