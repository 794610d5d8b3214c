"""Every gallery model is fitted by every method, and the estimates agree."""

import numpy as np
import pytest

import choicec
from choicec.inference.preconditioning import build_preconditioner
from tests import gallery
from tests.support import compile_text, fit_quietly, get_codes, get_estimates

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("name", gallery.NAMES)
def test_the_samplers_gradient_matches_finite_differences(name):
    geometry = build_preconditioner(compile_text(*gallery.get_example(name))._get_single_lowered())
    program = geometry.density.program.apply_whitening(geometry.build_whitening())
    z, direction = np.random.default_rng(0).normal(0, 0.5, (2, program.size))
    forward, backward = (program(z + step * direction)[0] for step in (1e-4, -1e-4))
    assert program(z)[1] @ direction == pytest.approx(
        (forward - backward) / 2e-4, rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize("name", gallery.NAMES)
def test_a_model_is_explained_fitted_saved_and_simulated(name, tmp_path):
    model = compile_text(*gallery.get_example(name))
    assert set(get_codes(model)) <= {"few-levels"}
    assert model.parameters[0] in str(model)

    sampled = fit_quietly(model, "nuts", draws=300, chains=1)
    posterior = sampled.summary(effects=False)
    assert sampled.divergences == 0
    for method, tolerance in {"laplace": 1.5, "mle": 3.5}.items():
        fit = fit_quietly(model, method, draws=500, chains=1)
        distance = (fit.summary(effects=False)["estimate"] - posterior["estimate"]).abs()
        assert (distance.dropna() <= tolerance * posterior["sd"][distance.notna()] + 1e-12).all()
        assert not {"separation", "not-converged"} & set(get_codes(fit))

    sampled.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert loaded.summary().equals(sampled.summary())
    assert loaded.fitted.design.parameters.names == model.parameters

    again = choicec.compile(model.spec, model.simulate(get_estimates(sampled), seed=1))
    assert np.isfinite(again.log_likelihood(get_estimates(sampled)))
