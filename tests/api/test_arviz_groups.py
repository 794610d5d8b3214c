"""ArviZ works directly on `fit.idata`, and agrees with `choicec.compare`."""

import arviz_stats as az
import numpy as np
import pytest
from scipy import stats

import choicec
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from tests import gallery, samples
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")

SPECS = {
    "widened, log outcome": ("log(volume) ~ x\ncluster by shop", samples.simulate_panel),
    "frequency weights": ("weights w\nfamily poisson\nwon ~ x", samples.simulate_panel),
    "sampling weights": (
        gallery.WIDE + "sampling_weights w\nutility ~ price",
        samples.simulate_wide,
    ),
    "weighted choices": (gallery.LONG + "weights w\nutility ~ price", samples.simulate_long),
    "classes": (gallery.WIDE + "utility ~ price | 0\nclasses 2 by person", samples.simulate_wide),
    "sales": (gallery.SALES + "utility ~ log(price) | 0", samples.simulate_market),
    "log_share": (gallery.DEMAND + "family log_share\nmarket_size size", samples.simulate_market),
}


@pytest.mark.parametrize("name", SPECS)
def test_loo_agrees_with_compare_and_predictive_draws_match_the_data(name):
    text, sample = SPECS[name]
    fit = fit_spec(text, sample(), "nuts" if name == "classes" else "laplace", draws=250, chains=2)
    expected, actual = choicec.compare({"only": fit}).loc["only"], az.loo(fit.idata)
    assert actual.elpd == pytest.approx(expected["elpd"], abs=0.5 if expected["bad_k"] else 0.05)
    if name != "sampling weights":
        assert actual.se == pytest.approx(expected["se"], rel=0.03)
    ((variable, observed),) = fit.idata["observed_data"].items()
    drawn = fit.idata["posterior_predictive"][variable]
    assert drawn.shape[2:] == observed.shape and drawn.size == 500 * observed.size
    assert float(drawn.mean()) == pytest.approx(float(observed.mean()), rel=0.1)
    assert np.corrcoef(drawn.mean(["chain", "draw"]).values.flat, observed.values.flat)[0, 1] > 0.1


def test_the_log_likelihood_is_that_of_the_unadjusted_draws():
    frame = samples.simulate_panel()
    idata = fit_spec("y ~ x\ncluster by shop", frame, "laplace", draws=20, chains=1).idata
    draw = idata["unadjusted_posterior"].isel(chain=0, draw=7)
    mean = float(draw["intercept"]) + float(draw["x"]) * frame["x"]
    expected = stats.norm.logpdf(frame["y"], mean, float(draw["sigma"]))
    assert idata["log_likelihood"]["y"][0, 7].values == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore:Not all models have the same observed data")
def test_arviz_compares_models_of_transformed_outcomes_as_compare_does():
    fits = {
        text: fit_spec(text, samples.simulate_panel(), "laplace", draws=250, chains=2)
        for text in ("log(volume) ~ x", "family gamma\nvolume ~ x + log(price)")
    }
    expected = choicec.compare(fits)
    actual = az.compare({name: fit.idata for name, fit in fits.items()}, round_to="none")
    assert list(actual.index) == list(expected.index)
    assert actual["elpd_diff"].values == pytest.approx(expected["difference"].values, abs=0.1)
    assert actual["dse"].values == pytest.approx(expected["difference_se"].values, rel=0.02)


def test_log_likelihood_group_is_computed_lazily(monkeypatch, tmp_path):
    fit, calls = fit_spec("y ~ x", samples.simulate_panel(), draws=20), []
    pointwise = LoweredDesign.compute_pointwise_logp
    monkeypatch.setattr(
        LoweredDesign, "compute_pointwise_logp", lambda *a: calls.append(a) or pointwise(*a)
    )
    copy = fit.idata.copy(deep=True)
    fit.save(tmp_path / "fit.nc")
    assert "log_likelihood" in copy and not calls
    assert np.isfinite(fit.idata["log_likelihood"]["y"]).all() and len(calls) == 1
    assert copy["log_likelihood"].equals(fit.idata["log_likelihood"]) and len(calls) == 1
