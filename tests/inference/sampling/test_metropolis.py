"""Metropolis is exact on densities of known distribution, and its pilot rejects unsuitable ones."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.sampling import metropolis
from choicec.inference.sampling.metropolis_pilot import StudentProposal, fit_proposal

SIZE = 5


class CountingDensity:
    def __init__(self, log_density):
        self.size, self._log_density = SIZE, log_density
        self.value_count = self.gradient_count = 0

    def compute_value(self, z):
        self.value_count += 1
        return float(self._log_density(z))

    def __call__(self, z):
        self.gradient_count += 1
        return float(self._log_density(z)), approx_fprime(z, self._log_density, 1e-6)


def build_log_gamma(shape):
    """Independent logs of Gamma(`shape`) variables, whitened at their mode."""
    root = np.sqrt(shape)
    return CountingDensity(lambda z: (root * z - shape * np.expm1(z / root)).sum())


def build_mixture(weight, mean, sds):
    """A standard normal, mixed with `weight` of another normal."""

    def compute_log_density(z):
        other = -0.5 * (((z - mean) / sds) ** 2).sum() - np.log(sds).sum()
        return np.logaddexp(np.log1p(-weight) - 0.5 * z @ z, np.log(weight) + other)

    return CountingDensity(compute_log_density)


def sample_draws(density, draw_count=1000):
    settings, rng = Sampling(draws=draw_count), np.random.default_rng(1)
    with np.errstate(all="ignore"):
        return metropolis.sample_metropolis(density, np.eye(SIZE), settings, rng, lambda _: None)


@pytest.mark.parametrize(("shape", "is_thinned"), [(60, False), (5, True)])
def test_draws_follow_a_skewed_distribution(shape, is_thinned):
    z, statistics = sample_draws(build_log_gamma(shape), 2500)
    assert (statistics["acceptance_rate"] % 1 > 0).any() == is_thinned
    gamma_draws = shape * np.exp(z.ravel() / np.sqrt(shape))
    assert stats.kstest(gamma_draws, stats.gamma(shape).cdf).statistic < 0.008
    assert stats.skew(z.ravel()) == pytest.approx(stats.loggamma(shape).stats("s"), abs=0.06)


def test_near_normal_density_costs_less_than_one_evaluation_per_effective_draw():
    density = build_log_gamma(400)
    ess = summarize_draws(sample_draws(density)[0], 0.9)["ess_bulk"].min()
    assert density.value_count + density.gradient_count < ess
    assert density.gradient_count < 100


def test_pilot_corrects_the_mean_and_scale_of_the_laplace_approximation():
    density = CountingDensity(lambda z: -0.5 * (((z - 0.4) / 1.3) ** 2).sum())
    proposal, acceptance_rate = fit_proposal(density, np.eye(SIZE))
    np.testing.assert_allclose(proposal.mean, 0.4, atol=1e-4)
    np.testing.assert_allclose(proposal.factor, 1.3 * np.eye(SIZE), atol=1e-4)
    assert acceptance_rate > 0.95


@pytest.mark.parametrize(
    ("weight", "mean", "sds"),
    [
        pytest.param(0.01, 0, [10, 1, 1, 1, 1], id="heavy tail"),
        pytest.param(0.3, [0, 0, 0, -40, 0], [1] * SIZE, id="second mode on an axis"),
        pytest.param(0.3, [14, -9, 0, 11, 0], [1] * SIZE, id="second mode off the axes"),
    ],
)
def test_pilot_rejects_mass_that_its_draws_never_reach(weight, mean, sds):
    density = build_mixture(weight, np.array(mean), np.array(sds, float))
    assert fit_proposal(density, np.eye(SIZE)) is None


def test_pilot_rejects_a_strongly_skewed_density():
    assert fit_proposal(build_log_gamma(0.7), np.eye(SIZE)) is None


def test_pilot_rejects_a_density_that_is_not_finite_near_its_mode():
    density = CountingDensity(lambda z: -0.5 * z @ z if z[0] < 1 else -np.inf)
    with np.errstate(all="ignore"):
        assert fit_proposal(density, np.eye(SIZE)) is None


def test_long_rejection_run_discards_the_draws(monkeypatch):
    too_narrow = StudentProposal(np.zeros(SIZE), 0.4 * np.eye(SIZE), 200.0)
    monkeypatch.setattr(metropolis, "fit_proposal", lambda *_: (too_narrow, 0.9))
    assert sample_draws(build_log_gamma(400)) is None
