"""Prior densities match PyMC and are unchanged by internal reparameterisation."""

from unittest import mock

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from choicec.compiler.backends.tape.prior_logpdfs import LOG_DENSITIES
from choicec.compiler.expressions.symbolic import create_constant
from choicec.compiler.selection import row_selection
from choicec.dsl.registry.distributions import DISTRIBUTIONS
from tests import gallery, samples
from tests.support import (
    build_design,
    compile_text,
    disable_pytensor_compilation,
    fit_quietly,
    fit_spec,
    get_compile_error,
    get_estimates,
)

D = samples.simulate_panel()
PRIOR_EXPRESSIONS = [
    "Normal(-1, 0.5)",
    "Normal(tau = 4)",
    "StudentT(3, 1, sigma = 2)",
    "StudentT(nu = 3, lam = 4)",
    "Cauchy(-1, 2)",
    "Laplace(1, 2)",
    "Logistic(1, 2)",
    "Gumbel(1, 2)",
    "HalfNormal(2)",
    "HalfStudentT(nu = 10, sigma = 5)",
    "HalfCauchy(2)",
    "Exponential(2)",
    "Exponential(scale = 2)",
    "Gamma(3, 5)",
    "Gamma(mu = 2, sigma = 3)",
    "InverseGamma(3, 2)",
    "InverseGamma(mu = 2, sigma = 3)",
    "LogNormal(1, 2)",
    "Weibull(2, 3)",
    "Beta(2, 5)",
    "Beta(mu = 0.3, sigma = 0.1)",
    "Beta(mu = 0.3, nu = 8)",
    "Kumaraswamy(2, 3)",
    "LogitNormal(1, 2)",
    "Uniform(-1, 3)",
    "TruncatedNormal(1, 2, lower = 0)",
    "TruncatedNormal(1, 2, upper = 1)",
    "TruncatedNormal(9, 1, lower = 0, upper = 1)",
]


def test_every_distribution_has_test_case():
    assert {text.partition("(")[0] for text in PRIOR_EXPRESSIONS} == DISTRIBUTIONS.keys() - {"LKJ"}


@pytest.mark.parametrize("text", PRIOR_EXPRESSIONS)
def test_prior_density_matches_pymc(text):
    prior = build_design(f"y ~ 0 + x\nprior x ~ {text}", D).assignments[0].prior
    name, *arguments = text.replace("(", ", ").removesuffix(")").split(", ")
    pairs = [argument.rpartition(" = ") for argument in arguments]
    distribution = getattr(pm, name).dist(
        *(float(x) for key, _, x in pairs if not key), **{k: float(x) for k, _, x in pairs if k}
    )
    x = np.array([0.05, 0.4, 0.9])
    with disable_pytensor_compilation():
        expected = pm.logp(distribution, x).eval()
    actual = LOG_DENSITIES[prior.distribution](create_constant(x), **prior.arguments).values
    np.testing.assert_allclose(np.broadcast_to(actual, 3), expected, rtol=1e-6)


def sample_prior(text, frame):
    """Return prior draws, by sampling the posterior with negligible observation weights."""
    with mock.patch.object(
        row_selection, "_compute_sampling_weight_scales", lambda _, w, __: 0 * w
    ):
        model = compile_text(text + "\nweights 1e-13\ncluster none", frame)
    return fit_quietly(model, "nuts", draws=1500, chains=2).draws()


def matches_distribution(draws, distribution):
    return stats.kstest(draws, distribution.cdf).statistic < 0.05


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_regression_prior_draws_match_declared_priors(family):
    draws = sample_prior(
        f"""family {family}
        y ~ x + I(t + 100) + log(price) + (1 + x + z | region)
        prior intercept ~ Normal(3, 2)
        prior x ~ Normal(-1, 0.5)
        prior I(t + 100) ~ Uniform(0.1, 0.3)
        prior log(price) ~ -Gamma(3, 2)
        prior sd(x | region) ~ Exponential(2)
        prior cor(region) ~ LKJ(3)
        prior sigma ~ LogNormal(0, 0.3)""",
        D,
    )
    assert matches_distribution(draws["intercept"], stats.norm(3, 2))
    assert matches_distribution(draws["x"], stats.norm(-1, 0.5))
    assert matches_distribution(draws["I(t + 100)"], stats.uniform(0.1, 0.2))
    assert matches_distribution(-draws["log(price)"], stats.gamma(3, scale=0.5))
    assert matches_distribution(draws["sd(x|region)"], stats.expon(scale=0.5))
    assert matches_distribution(draws["sigma"], stats.lognorm(0.3))
    assert matches_distribution(
        (draws["x[east]"] - draws["x"]) / draws["sd(x|region)"], stats.norm()
    )
    for pair in ("intercept,x", "intercept,z", "x,z"):
        assert matches_distribution((draws[f"cor({pair}|region)"] + 1) / 2, stats.beta(3.5, 3.5))


def test_nested_logit_prior_draws_match_declared_priors():
    draws = sample_prior(
        gallery.WIDE
        + gallery.DEEP
        + """utility ~ price + time

        prior intercept ~ Normal(1, 2)
        prior intercept[b] ~ Normal(-3, 1)
        prior price ~ Normal(-1, 0.5)
        prior time ~ -LogNormal(0, 0.5)
        prior lambda ~ Beta(2, 2)
        prior lambda(ab) ~ Beta(8, 2)""",
        samples.simulate_wide(),
    )
    assert matches_distribution(draws["intercept[a]"], stats.norm(1, 2))
    assert matches_distribution(draws["intercept[b]"], stats.norm(-3, 1))
    assert matches_distribution(draws["price"], stats.norm(-1, 0.5))
    assert matches_distribution(draws["lambda[abc]"], stats.beta(2, 2))
    assert matches_distribution(draws["lambda[ab]"] / draws["lambda[abc]"], stats.beta(8, 2))
    assert matches_distribution(-draws["time"], stats.lognorm(0.5))


def test_signed_pooling_is_normal_on_the_log_scale():
    text = "y ~ x\npool x by region: partial(negative)\nprior x ~ Normal(-1, 1)"
    draws = sample_prior(text, D)
    assert matches_distribution(draws["x"], stats.truncnorm(-np.inf, 1, -1, 1))
    assert matches_distribution(
        np.log(draws["x[east]"] / draws["x"]) / draws["sd(x|region)"], stats.norm
    )


def test_zero_sum_intercepts_have_declared_marginal_prior():
    text = gallery.WIDE + "reference none\nutility ~ price\nprior intercept ~ Normal(0, 2)"
    draws = sample_prior(text, samples.simulate_wide()).filter(like="intercept")
    np.testing.assert_allclose(draws.sum(axis=1), 0, atol=1e-10)
    assert all(matches_distribution(column, stats.norm(0, 2)) for _, column in draws.items())


def test_params_can_be_the_arguments_of_other_priors():
    draws = sample_prior(
        """y ~ 0 + x + offset(level)
        param a ~ Gamma(30, 10)
        param level[region] ~ Normal(a, 0.5 * sd(z))
        prior x ~ -Beta(a, 2 * a)
        fix sigma = 1""",
        D,
    )
    assert matches_distribution(draws["a"], stats.gamma(30, scale=0.1))
    assert matches_distribution(
        stats.beta.cdf(-draws["x"], draws["a"], 2 * draws["a"]), stats.uniform
    )
    assert draws["level[west]"].corr(draws["a"]) > 0.5


@pytest.mark.parametrize(
    ("name", "changes", "factors"),
    [
        ("weights", {"y": 1e6, "x": 1e-3}, {"x": 1e9, "sigma": 1e6, "sd(intercept|shop)": 1e6}),
        ("poisson", {"x": 1e4}, {"x": 1e-4, "sd(x|shop)": 1e-4, "intercept": 1}),
        ("log link", {"volume": 1e5, "price": 100}, {"x": 1, "log(price)": 1, "sigma": 1e5}),
        ("nested", {f"price_{a}": 1e3 for a in "abcd"}, {"price": 1e-3, "lambda[ab]": 1}),
    ],
)
def test_estimates_are_equivariant_to_units(name, changes, factors):
    text, frame = gallery.get_example(name)
    scaled = frame.assign(**{column: frame[column] * by for column, by in changes.items()})
    before, after = (fit_spec(text, data, "laplace") for data in (frame, scaled))
    for parameter, factor in factors.items():
        assert get_estimates(after)[parameter] / factor == pytest.approx(
            get_estimates(before)[parameter], abs=0.05 * before.summary()["sd"][parameter]
        )


@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        ("prior sigma ~ Normal(0, 1)", "bad-prior", "reaches beyond"),
        ("prior x ~ Normal(0, 0)", "bad-prior", "sigma"),
        ("prior x ~ Uniform(2, 1)", "bad-prior", "lower"),
        ("prior x ~ Normal(z, 1)", "bad-prior", "no single value"),
        ("prior x ~ Normal(0, 1)\nfix x = 1", "bad-prior", "fixed"),
        ("prior x ~ LKJ(2)", "bad-prior", "LKJ"),
        ("prior cor(shop) ~ Normal(0, 1)", "bad-prior", "LKJ"),
        ("prior kind[p] ~ Normal(0, 1)", "unknown-parameter", "kind[p]"),
        ("prior x[s01] ~ Normal(0, 1)", "unknown-parameter", "population"),
        ("prior sd(kind | shop) ~ HalfNormal(1)", "unknown-parameter", "sd(kind"),
        ("fix sigma = -1", "bad-constraint", "positive"),
        ("fix x = z", "bad-constraint", "one number"),
        ("fix cor(shop) = 0.5", "bad-constraint", "cor"),
        ("tie x, sigma", "bad-constraint", "different kinds"),
        ("tie kind\nfix kind[q] = 1\nfix kind[r] = 2", "bad-constraint", "two values"),
    ],
)
def test_invalid_prior_or_constraint_is_rejected(lines, code, words):
    diagnostic = get_compile_error(f"y ~ x + kind + (1 + x | shop)\n{lines}", D)
    assert (diagnostic.code, words in diagnostic.message + diagnostic.hint) == (code, True), (
        diagnostic.message
    )
