"""NUTS recovers true parameters, summaries match ArviZ, and optimised densities equal
unoptimised ones.
"""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from benchmarks.support import variety
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.likelihoods.regression.packing import has_sufficient_statistics
from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.driver import fit_model
from tests import gallery, oracle, samples
from tests.support import build_design, fit_spec, get_codes, get_estimates

P = samples.simulate_panel()


@pytest.mark.parametrize(("chains", "draws"), [(4, 500), (2, 101)])
def test_summaries_match_arviz(chains, draws):
    noise = np.random.default_rng(0).normal(size=(chains, draws + 9, 4))
    values = noise[:, 9:].copy()
    values[..., 1] = sum(noise[:, lag : lag + draws, 1] for lag in range(10))
    values[..., 2] = np.exp(values[..., 2] + 0.3 * np.arange(chains)[:, None])
    values[..., 3] -= 0.6 * noise[:, 8:-1, 3]
    actual, array = summarize_draws(values, 0.94), xr.DataArray(values, dims=["chain", "draw", "x"])
    np.testing.assert_allclose(actual["ess_bulk"], az.ess(array, method="bulk"), rtol=1e-6)
    # Two draws tie around the median. ArviZ averages their ranks, which moves the fourth decimal.
    np.testing.assert_allclose(actual["r_hat"], az.rhat(array), atol=2e-4)
    np.testing.assert_allclose(np.c_[actual["lower"], actual["upper"]], az.hdi(array, prob=0.94))


def test_nuts_recovers_a_tree_of_four_levels():
    rng = np.random.default_rng(3)
    tree = {"a": None, "b": None}
    for level, label in zip((4, 3, 2, 1), "cdef", strict=True):
        tree = {f"n{level}": tree, label: None}
    lambdas, labels = {"n1": 0.8, "n2": 0.6, "n3": 0.45, "n4": 0.3}, oracle.list_leaves(tree)
    intercepts, x = np.array([0.5, 0.4, 0.3, 0.2, 0.1, 0]), rng.normal(size=(2000, 6))
    frame = pd.DataFrame(x, columns=[f"x_{label}" for label in labels])
    frame["choice"] = [
        samples.sample_choice(rng, tree, dict(zip(labels, row, strict=True)), None, lambdas)
        for row in intercepts - 0.8 * x
    ]
    text = f"choice choice among {', '.join(labels)}\nutility ~ x\nnests {oracle.format_tree(tree)}"
    result = fit_spec(text, frame, "nuts")
    truth = {f"lambda[{name}]": value for name, value in lambdas.items()} | {"x": -0.8}
    truth |= {f"intercept[{a}]": value for a, value in zip("abcde", intercepts, strict=False)}
    table = result.summary().loc[list(truth)]
    assert ((table["estimate"] - pd.Series(truth)).abs() < 3 * table["sd"]).all()
    assert table["sd"].max() < 0.15 and not result.diagnostics


def test_nuts_recovers_an_overdispersed_market_and_its_growth():
    text = gallery.DEMAND + "nests by segment > brand\ntotal ~ inclusive_value"
    result = fit_spec(text, samples.simulate_market(4, 26), "nuts")
    truth = {"log(price)": -1.5, "feature": 0.3, "concentration": 800, "total:alpha": 200}
    truth |= {"lambda[g0]": 0.8, "lambda[g1/b2]": 0.55, "total:inclusive_value": 0.6}
    table = result.summary().loc[list(truth)]
    assert ((table["estimate"] - pd.Series(truth)).abs() < 3 * table["sd"]).all()
    assert result.divergences == 0 and "too-narrow" not in get_codes(result)


def test_intervals_have_nominal_coverage():
    rng, covered = np.random.default_rng(0), []
    text = (
        "y ~ x\nprior intercept ~ Normal(0, 1)\nprior x ~ Normal(0, 1)\nprior sigma ~ Gamma(9, 9)"
    )
    for seed in range(60):
        truth, x = np.append(rng.normal(size=2), rng.gamma(9, 1 / 9)), rng.normal(size=8)
        frame = pd.DataFrame({"x": x, "y": rng.normal(truth[0] + truth[1] * x, truth[2])})
        table = fit_spec(text, frame, "nuts", seed=seed, chains=1, interval=0.8).summary()
        covered += list((table["lower"] < truth) & (truth < table["upper"]))
    assert np.mean(covered) == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize(
    "name", ["ols", "bases", "unpooled", "signed", "log_share", "nested instrument"]
)
def test_sufficient_statistics_preserve_density(name):
    design = build_design(*gallery.get_example(name))
    assert has_sufficient_statistics(design.likelihoods[0])
    fast, plain = (
        LogPosterior(LoweredDesign(design, forms), True).program for forms in (True, False)
    )
    x = np.random.default_rng(0).normal(0, 0.2, fast.size)
    assert fast(x)[0] == pytest.approx(plain(x)[0], rel=1e-10)
    np.testing.assert_allclose(fast(x)[1], plain(x)[1], rtol=1e-7, atol=1e-7)


def test_merging_duplicate_cases_preserves_density():
    frame = samples.simulate_wide().round(0)
    design = build_design(gallery.WIDE + "weights w\nutility ~ price\n" + gallery.NESTS, frame)
    assert LoweredDesign(design).pack_deduplicated(design.shares).lanes.case_count < 0.85 * len(
        frame
    )
    fast, plain = (
        LogPosterior(LoweredDesign(design), True, sampling=x).program for x in (True, False)
    )
    x = np.random.default_rng(0).normal(0, 0.2, fast.size)
    assert fast(x)[0] == pytest.approx(plain(x)[0], rel=1e-12)
    np.testing.assert_allclose(fast(x)[1], plain(x)[1], rtol=1e-9)


@pytest.mark.parametrize("name", ["weights", "holdout", "lognormal", "hierarchy", "crossed"])
def test_marginalised_effects_have_the_posterior_of_sampled_ones(name):
    design, settings = (
        build_design(*gallery.get_example(name)),
        Sampling(seed=1, chains=2, draws=1500),
    )
    assert LoweredDesign(design).integrated
    fast, plain = (
        fit_model(LoweredDesign(design, forms), "nuts", settings, lambda _: None).flat_draws
        for forms in (True, False)
    )
    assert stats.ks_2samp(fast, plain).statistic.max() < 0.09


def test_mle_integrates_crossed_effects_out_exactly():
    result = fit_spec("y ~ x + (1 | shop) + (0 + z | shop) + (0 + x | region:kind)", P)
    coefficients, build_equality_matrix = (
        get_estimates(result),
        lambda labels: np.equal.outer(*[labels.to_numpy(str)] * 2),
    )
    covariance = coefficients["sigma"] ** 2 * np.eye(len(P))
    covariance += build_equality_matrix(P.shop) * coefficients["sd(intercept|shop)"] ** 2
    covariance += (
        build_equality_matrix(P.shop) * np.outer(P.z, P.z) * coefficients["sd(z|shop)"] ** 2
    )
    covariance += (
        build_equality_matrix(P.region + P.kind)
        * np.outer(P.x, P.x)
        * coefficients["sd(x|region:kind)"] ** 2
    )
    expected = stats.multivariate_normal.logpdf(
        P.y, coefficients["intercept"] + coefficients["x"] * P.x, covariance
    )
    assert result.log_likelihood == pytest.approx(expected, abs=1e-5)


def test_laplace_does_not_shrink_sigma_when_coefficients_are_many():
    frame = samples.simulate_panel(60, 3)
    laplace, nuts = (
        get_estimates(fit_spec("y ~ x\npool intercept by shop: none", frame, method))["sigma"]
        for method in ("laplace", "nuts")
    )
    assert laplace == pytest.approx(nuts, rel=0.02)


@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
@pytest.mark.parametrize("text", ["y ~ {}", "family poisson\ncount ~ {} + (1 | shop)"])
def test_quadratic_standard_error_is_invariant_to_centring(text, method):
    frame = samples.simulate_panel(8, 30).eval("year = t + 1990")
    raw, centred = (
        fit_spec(text.format(f"{x} + I({x}^2)"), frame, method).summary()["sd"][f"I({x}^2)"]
        for x in ("year", "t")
    )
    assert raw == pytest.approx(centred, rel=0.08)


def test_group_intercepts_mix_with_uncentred_predictor():
    result = fit_spec("family bernoulli\nwon ~ log(1000 * price) + (1 | shop)", P, "nuts", chains=2)
    assert result.summary()["ess_bulk"].min() > 500


def test_an_effect_for_every_product_and_market_does_not_collapse_the_lambdas():
    text = gallery.SALES + "market_size size\nutility ~ log(price)\nnests by segment > brand\n"
    text += "tie lambda by depth\npool intercept, log(price) by store, week: partial"
    result = fit_spec(
        text, samples.simulate_market(3, 8), "nuts", chains=1, draws=100, target_accept=0.8
    )
    assert 0.3 < get_estimates(result)["lambda[g0/b0]"] < 0.8
    assert result.idata["sample_stats"]["n_steps"].mean() < 100


@pytest.mark.parametrize("kind", ["choices", "counts"])
def test_sorting_cases_by_group_preserves_density(kind):
    case = (
        variety.FAMILIES["mixed"](5)
        if kind == "choices"
        else variety.simulate_regression(9000, "poisson", 40)
    )
    design = build_design(case.spec, case.frame.sample(frac=0.9, random_state=0))
    fast, plain = LoweredDesign(design), LoweredDesign(design, fast_forms=False)
    indexes = fast.pack_optimized(design.likelihoods[0]).predictor.indexes
    assert (indexes[1:] == indexes[:-1]).all(axis=(1, 2)).mean() > 0.8
    programs = [LogPosterior(lowered, priors=True).program for lowered in (fast, plain)]
    x = np.random.default_rng(0).normal(0, 0.1, programs[0].size)
    assert np.hstack(programs[0](x)) == pytest.approx(np.hstack(programs[1](x)), rel=1e-9, abs=1e-9)
