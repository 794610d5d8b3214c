"""`compare` matches draws by name, needs one outcome, and integrates out a unit's own effects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import choicec
from tests.support import fit_quietly, fit_spec

INPUTS = Path(__file__).parent / "inputs"


def assert_not_comparable(first, second):
    with pytest.raises(choicec.SpecError) as caught:
        choicec.compare({"first": first, "second": second})
    assert caught.value.diagnostics[0].code == "not-comparable"


def compute_loo(log_likelihood):
    """By plain importance sampling, for `log_likelihood` by [draw, unit]."""
    return (np.log(len(log_likelihood)) - logsumexp(-log_likelihood, axis=0)).sum()


def test_different_choice_columns_are_not_comparable():
    directory = INPUTS / "compare-different-outcomes"
    assert_not_comparable(
        *(
            fit_quietly(choicec.compile(directory / f"{name}.choice"))
            for name in ("first", "second")
        )
    )


def test_different_responses_in_small_units_are_not_comparable():
    data = pd.DataFrame(np.random.default_rng(0).normal(0, 1e-10, (30, 2)), columns=["a", "b"])
    assert_not_comparable(fit_spec("a ~ 1", data), fit_spec("b ~ 1", data))


def test_density_and_probability_of_a_binary_outcome_are_not_comparable():
    data = pd.DataFrame({"y": [0, 1, 1] * 10})
    assert_not_comparable(fit_spec("y ~ 1", data), fit_spec("y ~ 1\nfamily bernoulli", data))


def test_reused_fit_is_matched_by_name(tmp_path):
    directory, path = INPUTS / "reuse-after-reordering", tmp_path / "fit.nc"
    fit = fit_quietly(choicec.compile(directory / "model.choice"))
    fit.save(path)
    reused = choicec.compile(directory / "reordered.choice").reuse(path, "mle", seed=1)
    table = choicec.compare({"fit": fit, "reused": reused})
    np.testing.assert_allclose(table["difference"], 0, atol=1e-3)
    pd.testing.assert_frame_equal(reused.predict(), fit.predict())


def test_row_effects_are_integrated_out():
    rng = np.random.default_rng(0)
    counts = rng.poisson(150 * rng.gamma(2, 0.5, 150))
    data = pd.DataFrame({"y": counts, "row_id": [f"r{index}" for index in range(150)]})
    fit = fit_spec("y ~ (1 | row_id)\nfamily poisson\ncluster none", data, "nuts")
    draws, grid = fit.draws().iloc[::20], np.linspace(-5, 5, 401)
    log_weights = stats.norm.logpdf(grid) + np.log(grid[1] - grid[0])
    integrated = [
        logsumexp(stats.poisson.logpmf(counts[:, None], np.exp(mean + sd * grid)) + log_weights, 1)
        for mean, sd in draws[["intercept", "sd(intercept|row_id)"]].to_numpy()
    ]
    elpd = choicec.compare({"poisson": fit})["elpd"].item()
    assert elpd == pytest.approx(compute_loo(np.array(integrated)), abs=1.5)


def test_market_intercepts_of_log_share_are_integrated_out():
    data = pd.read_csv(INPUTS / "log-share-depends-on-units/data.csv")
    text = "sales units of sku per week\nfamily log_share\nutility ~ log(price) | 0\ncluster none"
    fit = fit_spec(text, data, "nuts")
    slope, sigma = fit.draws()[["log(price)", "sigma"]].to_numpy().T[:, :, None]
    log_units, log_price = np.log(data[["units", "price"]].to_numpy().T).reshape(2, -1, 3)
    squares = 3 * (log_units - slope[:, :, None] * log_price).var(axis=2)
    integrated = -squares / (2 * sigma**2) - np.log(2 * np.pi * sigma**2) - np.log(3) / 2
    elpd = choicec.compare({"log_share": fit})["elpd"].item()
    assert elpd == pytest.approx(compute_loo(integrated), abs=1)
