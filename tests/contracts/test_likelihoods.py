"""What must hold for every kind of likelihood in the registry."""

import pickle
import re
from dataclasses import FrozenInstanceError, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicec
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.likelihoods import registry
from choicec.compiler.likelihoods.protocols import Likelihood
from tests.compiler.backends.test_pymc_model import compute_tape_and_pymc_logp
from tests.support import (
    build_design,
    compile_text,
    compute_numerical_gradient,
    disable_pytensor_compilation,
    fit_spec,
)

CHOICE = "choice y of item per task\nutility ~ x | 0\n"
NESTS = "nests { ab { a, b }, cd { c, d } }\n"
INTERCEPTS = {"intercept[b]": 0.5, "intercept[c]": -0.5, "intercept[d]": 1.0}
PERSON_COUNT, TASKS_PER_PERSON, ITEMS = 150, 8, list("abcd")
SMALL_ROW_COUNT = 6 * TASKS_PER_PERSON * len(ITEMS)


@dataclass
class Case:
    text: str
    truth: dict

    @cached_property
    def data(self):
        task = np.repeat(np.arange(PERSON_COUNT * TASKS_PER_PERSON), len(ITEMS))
        rng = np.random.default_rng(0)
        frame = pd.DataFrame({"task": task, "person": task // TASKS_PER_PERSON, "size": 1e6})
        frame = frame.assign(item=np.resize(ITEMS, len(task)), x=rng.normal(size=len(task)))
        return choicec.simulate(choicec.parse(self.text), self.truth, data=frame, seed=2)

    @cached_property
    def fit(self):
        return fit_spec(self.text, self.data, draws=64)

    @cached_property
    def small_design(self):
        return build_design(self.text, self.data[:SMALL_ROW_COUNT])


CASES = {
    "regression": Case("family poisson\ny ~ x", {"intercept": 0.5, "x": 0.4}),
    "ordered": Case(
        "family ordered(levels = (1, 2, 3))\ny ~ x",
        {"x": 0.8, "cutpoint[1]": -1, "cutpoint[2]": 0.5},
    ),
    "nested_logit": Case(CHOICE + NESTS, {"x": 1.0, "lambda[ab]": 0.5, "lambda[cd]": 0.7}),
    "mixed_logit": Case(CHOICE + "pool x by person: partial", {"x": 1.0, "sd(x|person)": 0.7}),
    "latent_class": Case(
        CHOICE + "classes 2 by person",
        {"x[class1]": 1.5, "x[class2]": -1.0, "membership:intercept[class2]": -0.8},
    ),
    "rank": Case("rank y of item per task\nutility ~ x", {"x": 1.0} | INTERCEPTS),
    "best_worst": Case("best_worst y, z of item per task\nutility ~ x", {"x": 1.0} | INTERCEPTS),
    "inverted_shares": Case(
        "sales y of item per task\nmarket_size size\nfamily log_share\nutility ~ x | 0",
        {"x": 0.5, "sigma": 0.3},
    ),
    "random_coefficients": Case(
        "sales y of item per task\nmarket_size size\nconsumers { points: 5 }\nutility ~ x | 0\n"
        "pool x by consumer: partial",
        {"x": 0.5, "sd(x|consumer)": 0.8, "sigma": 0.3},
    ),
}
COMBINED_CASES = {
    "scaled_logit": Case(
        CHOICE + "let late = person < 3 or person > 75\nscale ~ late", {"x": 1.0, "scale:late": 0.5}
    ),
    "pooled_classes": Case(
        CHOICE + "classes 2 by person\npool x by person: partial\nfix sd(x|person) = 0.4",
        {"x[class1]": 1.5, "x[class2]": -1.0, "membership:intercept[class2]": -0.8},
    ),
}
"""Features that apply on top of a registered kind."""
ALL_CASES = CASES | COMBINED_CASES
each_case = pytest.mark.parametrize("case", ALL_CASES.values(), ids=ALL_CASES)


def test_each_registered_kind_has_a_package_and_a_case():
    directory = Path(registry.__file__).parent
    packages = {path.parent.name for path in directory.glob("*/bind.py")} - set(COMBINED_CASES)
    assert packages == {*registry.LIKELIHOOD_KINDS, *registry.STAGE_READERS} == set(CASES)
    for name, case in CASES.items():
        outcome = case.small_design.outcome
        assert type(getattr(outcome, "stages", None) or outcome).__module__.split(".")[-2] == name


def test_a_likelihood_that_lacks_a_method_cannot_be_created():
    with pytest.raises(TypeError, match="add_to_pymc"):
        type("Incomplete", (Likelihood,), {})()


def test_no_other_module_tests_the_kind_of_a_likelihood():
    test = re.compile(
        r"isinstance\([^)]*(Likelihood|InvertedShares)|case \w+Likelihood\(|if design\.shares\b"
        r'|family[\w.]* (==|!=|in|not in) \(?"'
    )
    root = Path(choicec.__file__).parent
    paths = [
        path
        for package in ("compiler", "inference", "execution", "storage")
        for path in (root / package).rglob("*.py")
        if "likelihoods" not in path.relative_to(root).parts
    ]
    assert paths and not [path for path in paths if test.search(path.read_text(encoding="utf-8"))]


@each_case
def test_tape_equals_pymc(case):
    if case is CASES["random_coefficients"]:
        with pytest.raises(choicec.SpecError, match="no PyMC form"):
            _ = compile_text(case.text, case.data[:SMALL_ROW_COUNT]).pymc
        return
    with disable_pytensor_compilation():
        model = compile_text(case.text, case.data[:SMALL_ROW_COUNT])
        tape, pymc = compute_tape_and_pymc_logp(model)
    assert tape == pytest.approx(pymc, abs=1e-4)


@each_case
@pytest.mark.parametrize("simulation", [None, (32, 0)], ids=["exact", "simulated"])
def test_gradient_equals_finite_differences(case, simulation):
    lowered = LoweredDesign(case.small_design, simulation=simulation)
    program = LogPosterior(lowered, priors=True).program
    point = np.random.default_rng(0).normal(0, 0.3, program.size)
    expected = compute_numerical_gradient(lambda x: program(x)[0], point)
    assert program(point)[1] == pytest.approx(expected, rel=1e-5, abs=1e-5)


@each_case
def test_simulation_is_recovered(case):
    table = case.fit.summary()
    for name, value in case.truth.items():
        assert abs(table["estimate"][name] - value) < 3.5 * table["sd"][name] < 1


@each_case
def test_saved_fit_answers_identically(case, tmp_path):
    case.fit.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert loaded.summary().equals(case.fit.summary())
    assert loaded.predict(draws=3).equals(case.fit.predict(draws=3))
    assert loaded.scenario("x *= 2", draws=3).equals(case.fit.scenario("x *= 2", draws=3))


@each_case
def test_design_is_immutable_and_its_detached_copy_pickles_without_other_rows(case):
    designs = [
        build_design(case.text + "\nkeep person < 6\nholdout person == 5", case.data[:row_count])
        for row_count in (SMALL_ROW_COUNT, None)
    ]
    with pytest.raises(FrozenInstanceError):
        designs[0].warnings = []
    small, large = (pickle.dumps(design.detach_from_table()) for design in designs)
    assert len(large) < len(small) + 2 * len(case.data)
    original, copy = (
        LogPosterior(LoweredDesign(design), priors=True).program
        for design in (designs[1], pickle.loads(large))
    )
    point = np.full(original.size, 0.1)
    assert copy(point)[0] == original(point)[0]
