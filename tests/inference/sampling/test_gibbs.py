"""The Gibbs sampler matches independent calculations, known priors and NUTS."""

import numpy as np
import pytest
from scipy import stats

from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.dsl.registry.settings import Sampling
from choicec.inference.preconditioning import build_preconditioner
from choicec.inference.sampling.gibbs import GibbsChain, GibbsSampler
from choicec.inference.sampling.gibbs_model import HierarchicalModel
from choicec.inference.sampling.interweaving_kernel import (
    evaluate_noncentred,
    standardize_coefficients,
)
from tests.inference.sampling.panels import HEADER, UTILITY, simulate_panel
from tests.support import build_design, fit_spec

PANEL = simulate_panel()
POOLING = "pool price by person: partial(negative)\n"
POOLING += "pool time, comfort by person: partial(correlated)\n"
MIXED = HEADER + UTILITY + POOLING
SPECS = {
    "multinomial": MIXED + "weights w",
    "constants": HEADER
    + "utility ~ price + offset(time)\npool intercept by person: partial(correlated)",
    "rank": MIXED.replace("choice chosen", "rank rank") + "weights w",
    "best_worst": MIXED.replace("choice chosen", "best_worst chosen, worst"),
    "nested": MIXED + "weights w\nnests { near { a, b }, c }",
}


def build_model(text, frame=PANEL):
    design = build_design(text, frame)
    preconditioner = build_preconditioner(LoweredDesign(design))
    return design, HierarchicalModel.from_preconditioner(preconditioner)


@pytest.mark.parametrize("name", SPECS)
def test_individual_log_likelihoods_equal_sums_over_cases(name):
    design, model = build_model(SPECS[name])
    point = GibbsChain(model, np.random.default_rng(0)).point
    parameters = model.decode_states(point.state[None])[0]
    case_logp = next(LoweredDesign(design).compute_pointwise_logp(parameters))
    individuals = design.predictors.person.codes[design.scope.rows.case_starts]
    expected = np.bincount(individuals, case_logp * design.outcome.weights)
    np.testing.assert_allclose(point.individual_logp, expected, rtol=1e-5)


@pytest.mark.parametrize("name", SPECS)
def test_noncentred_gradient_matches_finite_differences(name):
    model = build_model(SPECS[name])[1]
    chain, size = GibbsChain(model, np.random.default_rng(0)), model.population_size
    scores = standardize_coefficients(chain.model, chain.point.state)
    centre = chain.point.state[:size] + np.random.default_rng(1).normal(0, 0.3, size)

    def evaluate_density(population):
        chain.point.state[:size], gradient = population, np.empty(size)
        return evaluate_noncentred(chain.model, chain.point, scores, gradient, True), gradient

    expected = [
        (evaluate_density(centre + step)[0] - evaluate_density(centre - step)[0]) / 4e-3
        for step in 2e-3 * np.eye(size)
    ]
    np.testing.assert_allclose(evaluate_density(centre)[1], expected, rtol=2e-3, atol=0.02)


def test_chains_recover_the_prior_when_the_likelihood_is_flat():
    text = f"""{HEADER}utility ~ price + time + comfort | 0
pool price, time, comfort by person: partial(correlated)
prior price ~ Normal(1, 0.5)
prior time ~ Normal(0, 1)
prior comfort ~ Normal(0, 1)
prior cor(person) ~ LKJ(2)
prior sd(price | person) ~ HalfNormal(1)
prior sd(time | person) ~ HalfNormal(0.7)
prior sd(comfort | person) ~ Gamma(5, 5)"""
    shrunk = PANEL.assign(**{name: PANEL[name] / 1e5 for name in ("price", "time", "comfort")})
    design, model = build_model(text, shrunk)
    sampler = GibbsSampler(model, Sampling(draws=1500, chains=2), np.random.default_rng(0))
    sampler.warm_up()
    states = sampler.sample_states(3, lambda _: None).reshape(-1, model.state_size)
    draws = dict(zip(design.parameters.names, model.decode_states(states)[0].T, strict=True))
    correlation = stats.beta(2.5, 2.5, -1, 2)
    for name, expected in {
        "price": stats.norm(1, 0.5),
        "sd(time|person)": stats.halfnorm(0, 0.7),
        "sd(comfort|person)": stats.gamma(5, scale=0.2),
        "cor(price,time|person)": correlation,
        "cor(time,comfort|person)": correlation,
    }.items():
        assert stats.kstest(draws[name], expected.cdf).statistic < 0.05, name


def test_posterior_matches_nuts():
    text = SPECS["multinomial"]
    gibbs, nuts = (
        fit_spec(text, PANEL, "nuts", seed=1, chains=2, **settings)
        for settings in ({}, {"target_accept": 0.9})
    )
    assert (gibbs.sampler, nuts.sampler) == ("gibbs", "nuts")
    assert stats.ks_2samp(gibbs.draws(), nuts.draws()).statistic.max() < 0.09
    assert set(gibbs.idata["posterior"]) == set(nuts.idata["posterior"])


@pytest.mark.parametrize(
    "statement",
    ["fix time = -1", "prior sd(time | person) ~ Uniform(0, 2)", "prior time ~ -HalfNormal(1)"],
)
def test_constrained_population_is_not_supported(statement):
    assert build_model(MIXED + statement)[1] is None


def test_mean_that_is_tied_to_a_common_coefficient_is_not_supported():
    model = build_model(MIXED + "tie comfort, promo")[1]
    assert GibbsSampler(model, Sampling(), np.random.default_rng(0)).warm_up() is None
