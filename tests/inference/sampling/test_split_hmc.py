"""Split HMC against NUTS, and the posteriors that it declines."""

import numpy as np
import pytest

from choicec.dsl.registry.settings import Sampling
from choicec.inference.sampling import split_hmc
from tests.inference.crossed_data import simulate_crossed
from tests.support import fit_spec, lower_spec

SPEC = "count ~ x + (1 | rater) + (1 | item)\nfamily negative_binomial\ncluster none\n"


@pytest.fixture(autouse=True)
def allow_small_data(monkeypatch):
    monkeypatch.setattr(split_hmc, "MIN_ROW_COUNT", 0)


def test_draws_match_nuts():
    frame, rng = simulate_crossed(), np.random.default_rng(0)
    preconditioner = split_hmc.build_marginal_preconditioner(lower_spec(SPEC, frame))
    points, statistics = split_hmc.sample_split_hmc(preconditioner, Sampling(), rng, lambda _: None)
    draws = preconditioner.density.compute_parameters(points.reshape(-1, points.shape[2]))
    expected = fit_spec(SPEC, frame, "nuts", target_accept=0.8).summary()
    expected = expected.loc[preconditioner.density.design.parameters.names]
    assert statistics["n_steps"].max() <= 3
    assert (np.abs(draws.mean(axis=0) - expected["estimate"]) / expected["sd"]).max() < 0.15
    np.testing.assert_allclose(draws.std(axis=0), expected["sd"], rtol=0.1)


@pytest.mark.parametrize("settings", [{"item_sd": 0.0}, {"item_count": 2, "rater_count": 60}])
def test_poorly_determined_sd_is_left_to_nuts(settings):
    lowered = lower_spec(SPEC, simulate_crossed(**settings))
    assert split_hmc.build_marginal_preconditioner(lowered) is None
