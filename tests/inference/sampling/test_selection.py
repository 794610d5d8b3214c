"""The default method selects a sampler, reports it, and is reproducible on any number of cores."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicec
from benchmarks.support.datasets import simulate_nested_choices
from choicec.inference.sampling import selection
from choicec.report.text import build_fit_record, format_method_summary
from tests.inference.crossed_data import simulate_crossed
from tests.inference.sampling.panels import HEADER, UTILITY, simulate_panel
from tests.support import fit_spec

NESTED = simulate_nested_choices(1700, 6)
CASES = {
    "metropolis": (NESTED.spec, NESTED.frame),
    "gibbs": (HEADER + UTILITY + "pool price, time by person: partial", simulate_panel()),
    "split_hmc": (
        "count ~ x + (1 | rater) + (1 | item)\nfamily negative_binomial",
        simulate_crossed(5000),
    ),
}


@pytest.mark.parametrize("sampler", CASES)
def test_sampler_is_reported_and_saved(sampler, tmp_path):
    fit = fit_spec(*CASES[sampler], "nuts", draws=100)
    fit.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert (loaded.method, loaded.sampler, loaded.divergences) == ("nuts", sampler, 0)
    assert format_method_summary(loaded).lower().startswith(sampler.replace("_", " "))
    assert build_fit_record(loaded)["sampler"] == sampler


@pytest.mark.parametrize("sampler", CASES)
def test_draws_depend_on_the_seed_and_not_on_the_core_count(sampler, monkeypatch):
    def sample_draws(core_count, seed):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", core_count)
        return fit_spec(*CASES[sampler], "nuts", seed=seed, draws=50).draws()

    first = sample_draws(1, seed=5)
    assert first.equals(sample_draws(2, seed=5)) and not first.equals(sample_draws(1, seed=6))


def test_metropolis_posterior_matches_nuts():
    metropolis, nuts = (
        fit_spec(*CASES["metropolis"], "nuts", seed=1, chains=2, **settings)
        for settings in ({}, {"target_accept": 0.8})
    )
    assert (metropolis.sampler, nuts.sampler) == ("metropolis", "nuts")
    assert stats.ks_2samp(metropolis.draws(), nuts.draws()).statistic.max() < 0.07


def test_nuts_runs_for_a_large_data_set_with_a_skewed_posterior():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.poisson(2, 10_000), "rare": np.arange(10_000) < 3})
    frame.loc[frame["rare"], "y"] = 0
    fit = fit_spec("y ~ rare\nfamily poisson", frame, "nuts", draws=50, chains=1)
    assert fit.sampler == "nuts"


@pytest.mark.parametrize("sampler", CASES)
def test_nuts_runs_when_the_convergence_checks_fail(sampler, monkeypatch):
    monkeypatch.setattr(selection, "_MIN_CHECKED_DRAWS", 20)
    assert fit_spec(*CASES[sampler], "nuts", draws=20, chains=2).sampler == "nuts"
