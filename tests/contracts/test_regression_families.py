"""What must hold for every family and link in the registry."""

import pkgutil
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import choicec
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.likelihoods.regression import families
from choicec.compiler.likelihoods.regression import kernel as regression_kernel
from choicec.compiler.likelihoods.regression.registry import get_family
from choicec.compiler.runtime import jit
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.dsl.registry.families import FAMILIES
from tests.compiler.backends.test_pymc_model import compute_tape_and_pymc_logp
from tests.support import (
    compile_text,
    compute_numerical_gradient,
    disable_pytensor_compilation,
    fit_spec,
    get_codes,
    get_compile_error,
    lower_spec,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NAMES = [
    name
    for name, entry in FAMILIES.items()
    if "regression" in entry.models and not entry.has_cutpoints
]
VALUES = {"sigma": 0.7, "nu": 6.5, "alpha": 2.5, "concentration": 5.0, "zero_probability": 0.3}
INVERSE_LINKS = {
    "identity": np.asarray,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
}
ROW_COUNT = 4000


def inflate_zeros(y, log_mass):
    return np.log(0.3 * (y == 0) + 0.7 * np.exp(log_mass))


LOG_DENSITIES = {
    "normal": lambda y, mu, n: stats.norm.logpdf(y, mu, 0.7),
    "student_t": lambda y, mu, n: stats.t.logpdf(y, 6.5, mu, 0.7),
    "lognormal": lambda y, mu, n: stats.lognorm.logpdf(y, 0.7, scale=mu),
    "gamma": lambda y, mu, n: stats.gamma.logpdf(y, 2.5, scale=mu / 2.5),
    "poisson": lambda y, mu, n: stats.poisson.logpmf(y, mu),
    "negative_binomial": lambda y, mu, n: stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + mu)),
    "zero_inflated_poisson": lambda y, mu, n: inflate_zeros(y, stats.poisson.logpmf(y, mu)),
    "zero_inflated_negative_binomial": lambda y, mu, n: inflate_zeros(
        y, stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + mu))
    ),
    "bernoulli": lambda y, mu, n: stats.bernoulli.logpmf(y, mu),
    "binomial": lambda y, mu, n: stats.binom.logpmf(y, n, mu),
    "beta": lambda y, mu, n: stats.beta.logpdf(y, 5 * mu, 5 * (1 - mu)),
}
"""SciPy's, at `VALUES`."""


@dataclass
class Case:
    name: str
    link: str

    @property
    def text(self):
        options = "".join(f", {x} = {x}" for x in FAMILIES[self.name].required_options)
        return f"family {self.name}(link = {self.link}{options})\ny ~ x\n"

    @property
    def values(self):
        return {name: VALUES[name] for name in FAMILIES[self.name].parameters}

    @property
    def truth(self):
        return {"intercept": 0.8, "x": 0.4} | self.values

    @cached_property
    def data(self):
        rng = np.random.default_rng(0)
        trials = rng.integers(1, 12, ROW_COUNT) if "trials" in self.text else 1
        columns = {"x": rng.normal(size=ROW_COUNT), "w": rng.integers(1, 4, ROW_COUNT)}
        frame = pd.DataFrame(columns | {"trials": trials})
        return choicec.simulate(choicec.parse(self.text), self.truth, data=frame, seed=2)

    @cached_property
    def fit(self):
        return fit_spec(self.text, self.data, draws=20)


CASES = [Case(name, link) for name in NAMES for link in FAMILIES[name].links]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}-{case.link}")


def test_registry_lines_and_modules_correspond():
    assert {module.name for module in pkgutil.iter_modules(families.__path__)} == set(NAMES)
    for name in NAMES:
        parameters = tuple(parameter.name for parameter in get_family(name).parameters)
        assert parameters == FAMILIES[name].parameters and len(parameters) <= 2


@pytest.mark.parametrize("name", ["tweedie", "multinomial"])
def test_lookup_raises_without_a_regression_entry(name):
    with pytest.raises(KeyError, match=name):
        get_family(name)


def test_no_other_module_compares_a_family_name():
    comparison = re.compile(rf"""family[\w.]* (==|!=|in|not in) \(?"({"|".join(NAMES)})\"""")
    paths = Path(choicec.__file__).parent.rglob("*.py", recurse_symlinks=True)
    assert not [path for path in paths if comparison.search(path.read_text(encoding="utf-8"))]


@each_case
def test_density_equals_scipy(case):
    data = case.data
    mu = INVERSE_LINKS[case.link](0.8 + 0.4 * data["x"])
    expected = LOG_DENSITIES[case.name](data["y"], mu, data["trials"]) @ data["w"]
    actual = compile_text(case.text + "weights w", data).log_likelihood(case.truth)
    assert actual == pytest.approx(expected, rel=1e-10)


@each_case
def test_gradient_equals_finite_differences(case):
    lowered = lower_spec(case.text + "weights w", case.data[:300], fast_forms=False)
    program = LogPosterior(lowered, priors=True).program
    point = np.random.default_rng(0).normal(0, 0.3, program.size)
    expected = compute_numerical_gradient(lambda x: program(x)[0], point)
    assert program(point)[1] == pytest.approx(expected, rel=1e-6, abs=1e-5)


@each_case
def test_tape_equals_pymc(case):
    with disable_pytensor_compilation():
        tape, pymc = compute_tape_and_pymc_logp(
            compile_text(case.text + "weights w", case.data[:50])
        )
    assert tape == pytest.approx(pymc, abs=1e-4)


@each_case
def test_mean_and_variance_equal_those_of_draws(case):
    family, draw_count = get_family(case.name), 200_000
    mu = np.full(draw_count, INVERSE_LINKS[case.link](0.8))
    trials = np.full(draw_count, float(case.data["trials"].max()))
    draws = family.sample(mu, trials, case.values, np.random.default_rng(0))
    mean = family.compute_mean(mu, trials, case.values)
    assert family.support.contains(draws, trials).all()
    assert draws.mean() == pytest.approx(mean[0], rel=0.01)
    variance = np.mean(family.compute_variance(mean, trials, case.values))
    assert draws.var() == pytest.approx(variance, rel=0.03)


@each_case
def test_simulation_is_recovered(case):
    table = case.fit.summary()
    assert not get_codes(case.fit)
    for name, value in case.truth.items():
        assert abs(table["estimate"][name] - value) < 3.5 * table["sd"][name]
    assert case.fit.predict()["mean"].mean() == pytest.approx(case.data["y"].mean(), rel=0.02)


@each_case
def test_saved_fit_answers_identically(case, tmp_path):
    case.fit.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert loaded.summary().equals(case.fit.summary())
    assert loaded.predict(draws=3).equals(case.fit.predict(draws=3))
    assert loaded.scenario("x += 1", draws=3).equals(case.fit.scenario("x += 1", draws=3))


@each_case
def test_outcome_outside_the_support_is_refused(case):
    family, data = get_family(case.name), case.data[:50].astype(float)
    for value in (-1.0, 0.0, 0.5, 1.0, 20.0):
        with np.errstate(all="ignore"):
            is_possible = np.isfinite(LOG_DENSITIES[case.name](value, 0.5, data["trials"][0]))
        assert family.support.contains(np.array([value]), data["trials"][0]) == is_possible
        if not is_possible:
            data.loc[0, "y"] = value
            diagnostic = get_compile_error(case.text, data)
            assert diagnostic.code == "bad-value" and case.name in diagnostic.message


def test_each_family_loop_is_vectorised_and_cached_under_its_own_name(tmp_path, monkeypatch):
    monkeypatch.setenv("CHOICEC_CACHE", str(tmp_path))

    def compile_loop(name):
        terms = get_family(name).compute_terms
        loop = jit.specialize(
            regression_kernel._evaluate_block, name, _compute_terms=terms, _is_pooled=False
        )
        return compile_c_function.__wrapped__(loop)

    assert re.search(r"<\d+ x double>", compile_loop("poisson").inspect_llvm())
    assert not compile_loop("normal").cache_hits
    assert compile_loop("poisson").cache_hits
