"""The PyMC model is the same model as the tape, and PyMC's own tools work on it."""

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms

from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.expressions.symbolic import concatenate_vectors
from choicec.inference.preconditioning import estimate_tuning
from tests import gallery, samples
from tests.support import compile_text, disable_pytensor_compilation, fit_quietly, fit_spec


@pytest.fixture
def interpreted():
    with disable_pytensor_compilation():
        yield


def compute_tape_and_pymc_logp(model):
    """The tape's density at a point, and PyMC's there plus a numerical Jacobian."""
    plain = LoweredDesign(model._get_single_lowered().design, fast_forms=False)
    density = LogPosterior(plain, True, estimate_tuning(plain, True, sampling=True))
    coordinates, step = density.coordinates, 1e-5
    u = np.random.default_rng(0).normal(0, 0.1, coordinates.size)
    moves = np.eye(len(u)) * step
    forward, backward = (
        PointEvaluator(coordinates, u + h)(concatenate_vectors(coordinates.variables))
        for h in (moves, -moves)
    )
    jacobian = np.linalg.slogdet((forward - backward) / (2 * step))[1]
    bare, evaluate = remove_value_transforms(model.pymc), PointEvaluator(coordinates, u[None])
    assert {variable.name for variable in bare.free_RVs} == {d.name for d in coordinates.variables}
    point = {
        d.name: evaluate(d)[0] if bare[d.name].ndim else evaluate(d)[0, 0]
        for d in coordinates.variables
    }
    return density.program(u)[0], bare.compile_logp()(point) + jacobian


@pytest.mark.parametrize("name", gallery.NAMES)
def test_pymc_logp_matches_tape(name, interpreted):
    tape, pymc = compute_tape_and_pymc_logp(compile_text(*gallery.get_example(name)))
    assert tape == pytest.approx(pymc, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["nested", "mixed, correlated", "total", "market size", "written priors", "binomial"]
)
def test_posterior_predictive_mean_matches_data(name, interpreted):
    model = compile_text(*gallery.get_example(name))
    fit = fit_quietly(model, "laplace", draws=20, chains=1)
    drawn = pm.sample_posterior_predictive(fit.idata, model.pymc, progressbar=False, random_seed=1)
    for variable, values in drawn["posterior_predictive"].items():
        observed = drawn["observed_data"][variable].to_numpy()
        mean = values.mean(["chain", "draw"]).to_numpy()
        assert mean.mean() == pytest.approx(observed.mean(), rel=0.1)
        assert np.corrcoef(mean.ravel(), observed.ravel())[0, 1] > 0.3


def test_an_unavailable_alternative_is_never_drawn(interpreted):
    text, frame = gallery.get_example("nested")
    prior = pm.sample_prior_predictive(20, compile_text(text, frame).pymc, random_seed=1)
    drawn = prior["prior_predictive"]["choice"].to_numpy()[0]
    assert (drawn[:, frame["av_d"] == 0] != 3).all() and (drawn == 3).any()
    assert list(prior["prior"]["lambda"]["lambda_level"]) == ["ab", "cd"]


def test_do_sets_a_coefficient(interpreted):
    frame = samples.simulate_wide()
    model = compile_text(samples.WIDE + "utility ~ price + time\n" + gallery.NESTS, frame)
    steep = pm.do(model.pymc, {"price": -1e5, "time": 0.0, "intercept": np.zeros(3)})
    drawn = pm.sample_prior_predictive(3, steep, random_seed=1)["prior_predictive"]["choice"]
    assert (drawn.to_numpy() == frame.filter(like="price_").to_numpy().argmin(axis=1)).all()


@pytest.mark.slow
def test_pymc_sampler_matches_posterior():
    text, frame = samples.WIDE + "utility ~ price + time\n" + gallery.NESTS, samples.simulate_wide()
    actual = pm.sample(
        500,
        tune=400,
        chains=1,
        model=compile_text(text, frame).pymc,
        random_seed=1,
        progressbar=False,
    )["posterior"]
    expected = fit_spec(text, frame, "nuts").idata["posterior"]
    for name in ("price", "time", "lambda", "intercept"):
        mean, sd = (
            getattr(expected[name], x)(["chain", "draw"]).to_numpy() for x in ("mean", "std")
        )
        assert (abs(actual[name].mean(["chain", "draw"]).to_numpy() - mean) < 0.35 * sd).all()
        assert actual[name].std(["chain", "draw"]).to_numpy() == pytest.approx(sd, rel=0.25)
