"""The likelihoods and predictions of mixtures, against plain NumPy."""

import numpy as np
import pytest
from scipy.special import softmax

from tests import gallery, samples
from tests.support import compile_text, fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
DATA = samples.simulate_wide()
PRICE, TIME, AVAILABILITY = (DATA.filter(like=f"{x}_").to_numpy() for x in ("price", "time", "av"))
CHOSEN = np.arange(len(DATA)), DATA["choice"].map("abcd".index).to_numpy()
START = gallery.WIDE + "utility ~ price + time | 0\n"


def compute_logit_probabilities(price, time):
    return softmax(np.where(AVAILABILITY, price * PRICE + time * TIME, -np.inf), axis=1)


def compute_individual_likelihoods(probabilities):
    return probabilities[CHOSEN].reshape(-1, 10).prod(axis=1)


def test_cross_nested_probabilities_match_closed_form():
    fit = fit_spec(START + "nests overlapping { x { a, b }, y { b, c, d } }", DATA, "laplace")
    drawn, predicted = fit.draws().iloc[0], fit.predict(by_draw=True, draws=2).iloc[0]
    part = drawn["allocation[x/b]"]
    allocation, lambdas = (
        np.array([[1, part, 0, 0], [0, 1 - part, 1, 1]]),
        drawn.filter(like="lambda"),
    )
    weight = AVAILABILITY * np.exp(drawn["price"] * PRICE + drawn["time"] * TIME)
    inner = [(a * weight) ** (1 / scale) for a, scale in zip(allocation, lambdas, strict=True)]
    joint = sum(
        nest_weights * nest_weights.sum(axis=1, keepdims=True) ** (scale - 1)
        for nest_weights, scale in zip(inner, lambdas, strict=True)
    )
    expected = joint / joint.sum(axis=1, keepdims=True)
    assert predicted.to_numpy() == pytest.approx(expected.ravel())
    model = compile_text(START + "nests overlapping { x { a, b }, y { b, c, d } }", DATA)
    assert model.log_likelihood(drawn.to_dict()) == pytest.approx(np.log(expected[CHOSEN]).sum())


def test_prediction_uses_posterior_class_probabilities_only_for_seen_individuals():
    fit = fit_spec(START + "classes 2 by person", DATA)
    coefficients = get_estimates(fit)
    shares = np.array([coefficients[f"share[class{k}]"] for k in (1, 2)])
    choice_probabilities = np.array(
        [
            compute_logit_probabilities(
                coefficients[f"price[class{k}]"], coefficients[f"time[class{k}]"]
            )
            for k in (1, 2)
        ]
    )
    joint = shares[:, None] * [
        compute_individual_likelihoods(class_probabilities)
        for class_probabilities in choice_probabilities
    ]
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(axis=0)).sum())
    membership = np.repeat(joint / joint.sum(axis=0), 10, axis=1)
    seen, unseen = (fit.predict(DATA.assign(person=DATA["person"] + n)) for n in (0, 1000))
    assert seen["probability"].to_numpy() == pytest.approx(
        np.einsum("kc,kcj->cj", membership, choice_probabilities).ravel()
    )
    assert unseen["probability"].to_numpy() == pytest.approx(
        np.tensordot(shares, choice_probabilities, 1).ravel()
    )


def test_the_simulated_likelihood_matches_quadrature():
    fit = fit_spec(START + "pool price by person: partial", DATA, draws=2000)
    coefficients, (nodes, weights) = get_estimates(fit), np.polynomial.hermite_e.hermegauss(40)
    prices, weights = (
        coefficients["price"] + coefficients["sd(price|person)"] * nodes,
        weights / weights.sum(),
    )
    choice_probabilities = np.array(
        [compute_logit_probabilities(price, coefficients["time"]) for price in prices]
    )
    exact = np.log(
        weights
        @ [
            compute_individual_likelihoods(node_probabilities)
            for node_probabilities in choice_probabilities
        ]
    ).sum()
    assert fit.log_likelihood == pytest.approx(exact, abs=0.02)
    unseen = fit.predict(DATA.assign(person=DATA["person"] + 1000), draws=500)["probability"]
    assert np.abs(unseen - np.tensordot(weights, choice_probabilities, 1).ravel()).mean() < 0.005
