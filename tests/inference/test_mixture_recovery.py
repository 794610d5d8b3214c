"""Parameter recovery for random-coefficient and latent class models, on choices simulated in
NumPy.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import choicec
from tests.support import fit_quietly, fit_spec, get_codes, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
SPECS = Path(__file__).parents[2] / "specs"
START = "choice choice among a, b, c\n"
INDIVIDUAL_COUNT, TASK_COUNT = 300, 12
NUTS = {"chains": 2, "draws": 400}


def simulate_choices(coefficients, income=0.0, confounding=0.0):
    """Simulate choices from `coefficients` [person, (price, time)].

    `confounding` is the utility weight of an unobserved quality that also raises price.
    """
    rng, person = np.random.default_rng(2), np.repeat(np.arange(INDIVIDUAL_COUNT), TASK_COUNT)
    cost, time, quality = rng.normal(size=(3, len(person), 3))
    price = 4 + 0.8 * cost + 0.6 * quality
    utility = (
        coefficients[person, :1] * price + coefficients[person, 1:] * time + confounding * quality
    )
    frame = pd.DataFrame(
        {"person": person, "income": np.broadcast_to(income, INDIVIDUAL_COUNT)[person]}
    )
    for name, values in {"price": price, "time": time, "cost": cost}.items():
        frame[[f"{name}_{label}" for label in "abc"]] = values
    chosen = rng.multinomial(1, softmax(utility, axis=1)).argmax(axis=1)
    return frame.assign(choice=np.array(list("abc"))[chosen])


def sample_standard_normals(columns=2):
    return np.random.default_rng(1).normal(size=(INDIVIDUAL_COUNT, columns))


def assert_recovers(fit, truth):
    table = fit.summary().loc[list(truth)]
    assert ((table["estimate"] - pd.Series(truth)) / table["sd"]).abs().max() < 3
    assert table["sd"].max() < 0.3


@pytest.mark.parametrize(("method", "settings"), [("mle", {"draws": 200}), ("nuts", NUTS)])
def test_recovers_correlated_random_coefficients_with_income_interaction(method, settings):
    income, factor = sample_standard_normals(3)[:, 2], np.array([[0.6, 0], [0.4, 0.693]])
    coefficients = (
        [-1, 0.5] + sample_standard_normals(3)[:, :2] @ factor.T + np.outer(income, [0.3, 0])
    )
    text = START + "utility ~ price + time + price:income + (0 + price + time | person) | 0"
    fit = fit_spec(text, simulate_choices(coefficients, income), method, **settings)
    covariance_parameters = {
        "sd(price|person)": 0.6,
        "sd(time|person)": 0.8,
        "cor(price,time|person)": 0.5,
    }
    assert_recovers(fit, {"price": -1, "time": 0.5, "price:income": 0.3} | covariance_parameters)
    individual_estimates = (
        fit.people().query("term == 'time'").astype({"person": int}).sort_values("person")
    )
    assert np.corrcoef(individual_estimates["estimate"], coefficients[:, 1])[0, 1] > 0.8


@pytest.mark.parametrize(("method", "settings"), [("mle", {"draws": 200}), ("nuts", NUTS)])
def test_a_lognormal_price_coefficient_is_negative_for_everyone(method, settings):
    coefficients = np.column_stack(
        [-np.exp(0.5 * sample_standard_normals()[:, 0]), np.full(INDIVIDUAL_COUNT, 0.5)]
    )
    text = START + "utility ~ price + time | 0\npool price by person: partial(negative)"
    fit = fit_spec(text, simulate_choices(coefficients), method, **settings)
    assert_recovers(fit, {"price": -1, "sd(price|person)": 0.5})
    assert (fit.people()["upper"] < 0).all()


def test_willingness_to_pay_space():
    worth = 0.8 + 0.4 * sample_standard_normals()[:, 0]
    text = """param weight ~ LogNormal(0, 1)
        param worth ~ Normal(0, 2)
        pool worth by person: partial
        utility ~ 0 + offset(weight * (worth * time - price))"""
    data = simulate_choices(1.2 * np.column_stack([-np.ones(INDIVIDUAL_COUNT), worth]))
    fit = fit_spec(START + text, data, "nuts", **NUTS)
    assert_recovers(fit, {"weight": 1.2, "worth": 0.8, "sd(worth|person)": 0.4})


@pytest.mark.parametrize(("method", "settings"), [("mle", {}), ("nuts", NUTS | {"chains": 4})])
def test_latent_classes_are_recovered_without_label_switching(method, settings):
    income = sample_standard_normals()[:, 0]
    second = np.random.default_rng(3).random(INDIVIDUAL_COUNT) < expit(-0.8 + income)
    data = simulate_choices(np.where(second[:, None], [-0.2, 1.5], [-1.5, 0.2]), income)
    text = START + "utility ~ price + time | 0\nclasses 2 by person ~ income"
    fit = fit_spec(text, data, method, **settings)
    coefficients = {
        "price[class1]": -1.5,
        "time[class1]": 0.2,
        "price[class2]": -0.2,
        "time[class2]": 1.5,
    }
    assert_recovers(fit, coefficients | {"membership:income[class2]": 1})
    assert "r-hat" not in get_codes(fit)


def test_a_control_function_removes_the_bias_of_an_endogenous_price():
    data = simulate_choices(np.tile([-1, 0.5], (INDIVIDUAL_COUNT, 1)), confounding=0.6)
    text = START + "utility ~ price + time | 0"
    assert get_estimates(fit_spec(text, data))["price"] > -0.7
    assert_recovers(fit_spec(text + "\ninstrument price ~ cost", data), {"price": -1, "time": 0.5})


def test_conjoint_example_recovers_parameters_and_shares():
    truth = json.loads((SPECS / "heterogeneity/truth.json").read_text())
    fit = fit_quietly(choicec.compile(SPECS / "heterogeneity/conjoint.choice"), "nuts", **NUTS)
    assert_recovers(fit, truth["parameters"])
    shares = fit.scenario("shelf", draws=100).query("quantity == 'share'").set_index("alternative")
    assert shares["scenario"][list(truth["shelf"])].to_dict() == pytest.approx(
        truth["shelf"], abs=0.03
    )
