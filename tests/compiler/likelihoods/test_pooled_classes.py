"""Latent classes with random coefficients inside them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, logsumexp

import choicec
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from tests.support import (
    build_design,
    compute_numerical_gradient,
    fit_spec,
    get_compile_error,
    get_estimates,
)

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

CLASSES = (
    "choice chosen per person, task\ncluster none\nutility ~ price + zoom\nclasses 2 by person\n"
)
POOLED = CLASSES + "pool zoom by person: partial\n"
TRUTH = {
    "price[class1]": -2.0,
    "price[class2]": -0.3,
    "zoom[class1]": -1.0,
    "zoom[class2]": 2.0,
    "sd(zoom[class1]|person)": 0.5,
    "sd(zoom[class2]|person)": 1.0,
    "share[class1]": 0.65,
}
PERSON_COUNT = 150


@pytest.fixture(scope="module")
def tasks():
    rng, rows = np.random.default_rng(1), np.arange(PERSON_COUNT * 30)
    data = pd.DataFrame({"person": rows // 30, "task": rows // 3 % 10})
    data["price"], data["zoom"] = rng.normal(size=(2, len(rows)))
    is_first = (rng.random(PERSON_COUNT) < 0.65)[data["person"]]
    noise = rng.normal(size=PERSON_COUNT)[data["person"]]
    utility = np.where(is_first, -2.0, -0.3) * data["price"] + rng.gumbel(size=len(rows))
    utility += np.where(is_first, -1 + 0.5 * noise, 2 + noise) * data["zoom"]
    return data.assign(chosen=utility.groupby(rows // 3).rank() == 3, is_first=is_first)


def compute_joint_logp(tasks, values):
    """By [class, person], with Gauss-Hermite quadrature over the coefficient of `zoom`."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    joint = []
    for label in ("class1", "class2"):
        zoom = values[f"zoom[{label}]"] + values[f"sd(zoom[{label}]|person)"] * nodes
        utility = np.outer(zoom, tasks["zoom"]) + values[f"price[{label}]"] * tasks["price"].values
        logp = log_softmax(utility.reshape(60, -1, 3), axis=2).reshape(60, -1)[:, tasks["chosen"]]
        by_person = logp.reshape(60, PERSON_COUNT, -1).sum(axis=2)
        marginal = logsumexp(by_person, axis=0, b=weights[:, None] / weights.sum())
        joint.append(np.log(values[f"share[{label}]"]) + marginal)
    return np.array(joint)


@pytest.mark.parametrize("method", ["mle", "nuts"])
def test_fit_recovers_the_truth_and_matches_quadrature(tasks, method, tmp_path):
    fit = fit_spec(POOLED, tasks, method, draws=200, chains=1)
    summary = fit.summary().loc[list(TRUTH)]
    assert (np.abs(summary["estimate"] - list(TRUTH.values())) < 3 * summary["sd"]).all()
    joint = compute_joint_logp(tasks, get_estimates(fit))
    if method == "mle":
        assert fit.log_likelihood == pytest.approx(logsumexp(joint, axis=0).sum(), abs=0.05)
    fit.save(tmp_path / "fit.nc")
    people = choicec.load_fit(tmp_path / "fit.nc").people().query("term == 'P(class1)'")
    expected = np.exp(log_softmax(joint, axis=0))[0]
    assert np.abs(people["estimate"] - expected).mean() < 0.01
    percentiles = fit.willingness_to_pay_distribution()["estimate"].to_numpy()
    assert percentiles[1] == pytest.approx(-0.57, abs=0.15)


@pytest.mark.parametrize(
    "pooling",
    [
        "pool price, zoom by person: partial(correlated)",
        "pool zoom by person: partial\npool zoom by class: complete",
        "wtp_space price\npool price by person: partial(negative)\npool zoom by person: partial",
    ],
)
def test_simulated_gradient_matches_finite_differences(tasks, pooling):
    lowered = LoweredDesign(build_design(CLASSES + pooling, tasks.head(360)), simulation=(32, 0))
    density = LogPosterior(lowered, priors=False)
    point = np.random.default_rng(0).normal(0, 0.3, density.coordinates.size)
    lowered.simulator.adapt_proposals(density.compute_kernel_inputs(point))
    expected = compute_numerical_gradient(lambda x: density.program(x)[0], point)
    assert density.program(point)[1] == pytest.approx(expected, abs=1e-4)


def test_unsupported_combinations_are_refused(tasks):
    assert get_compile_error(CLASSES + "pool zoom by task: partial", tasks).code == "not-supported"
    with pytest.raises(choicec.SpecError, match="`laplace` cannot fit pooling inside"):
        fit_spec(POOLED, tasks, "laplace")
