"""`family ordered`, and the probit link."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import choicec
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from tests.compiler.backends.test_pymc_model import compute_tape_and_pymc_logp
from tests.support import (
    compile_text,
    compute_numerical_gradient,
    disable_pytensor_compilation,
    fit_spec,
    get_codes,
    get_compile_error,
    get_estimates,
    lower_spec,
)

LEVELS = ["Low", "Medium", "High"]
ERRORS = {"logit": stats.logistic, "probit": stats.norm}
each_link = pytest.mark.parametrize("link", ERRORS)


def format_family(link="logit"):
    return f'family ordered(link = {link}, levels = ("Low", "Medium", "High"))\n'


def simulate_ratings(row_count=600):
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=row_count), rng.choice(list("pq"), row_count)
    person = np.arange(row_count) // 12
    latent = x + 0.5 * (kind == "q") + rng.normal(size=person[-1] + 1)[person]
    code = np.searchsorted([-0.5, 1.0], latent + rng.logistic(size=row_count))
    columns = {"y": np.take(LEVELS, code), "code": code, "x": x, "kind": kind, "person": person}
    return pd.DataFrame(columns | {"w": rng.integers(1, 4, row_count)})


RATINGS = simulate_ratings()


@each_link
def test_estimates_equal_statsmodels(link):
    fit = fit_spec(format_family(link) + "y ~ x + kind\ncluster none", RATINGS, draws=20)
    columns = np.column_stack([RATINGS["x"], RATINGS["kind"] == "q"])
    model = OrderedModel(RATINGS["code"].to_numpy(), columns, distr=link)
    expected = model.fit(method="newton", disp=False)
    cutpoints = model.transform_threshold_params(expected.params)[1:-1]
    table = fit.summary()
    assert list(table.index) == ["x", "kind[q]", "cutpoint[1]", "cutpoint[2]"]
    assert list(table["estimate"]) == pytest.approx([*expected.params[:2], *cutpoints], abs=1e-4)
    assert list(table["sd"][:3]) == pytest.approx(expected.bse[:3], rel=1e-3)
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-6)


@each_link
def test_log_likelihood_and_gradient_are_accurate_in_the_tails(link):
    data = pd.DataFrame({"y": LEVELS * 5, "x": np.repeat([-60.0, -36, 0, 9, 60], 3)})
    code, errors = np.arange(15) % 3, ERRORS[link]
    bounds = np.array([-np.inf, -0.5, 1.0, np.inf])[[code, code + 1]] - data["x"].to_numpy()
    far, near = errors.logcdf(np.where(bounds.sum(axis=0) > 0, -bounds[::-1], bounds))
    values = {"x": 1.0, "cutpoint[1]": -0.5, "cutpoint[2]": 1.0}
    actual = compile_text(format_family(link) + "y ~ x", data).log_likelihood(values)
    assert actual == pytest.approx((near + np.log1p(-np.exp(far - near))).sum(), rel=1e-11)
    program = LogPosterior(lower_spec(format_family(link) + "y ~ x", data), priors=False).program
    point = np.array([40.0, 0.1, 0.1])
    expected = compute_numerical_gradient(lambda x: program(x)[0], point)
    assert program(point)[1] == pytest.approx(expected, rel=1e-5)


@each_link
@pytest.mark.parametrize(
    "text",
    [
        "y ~ x + (1 + x | person)\nweights w",
        "y ~ kind\npool intercept by person: partial\nprior cutpoint ~ StudentT(4, 0, 3)",
        "y ~ 1",
    ],
)
def test_pymc_equals_tape(link, text):
    with disable_pytensor_compilation():
        model = compile_text(format_family(link) + text, RATINGS[:120])
        tape, pymc = compute_tape_and_pymc_logp(model)
    assert tape == pytest.approx(pymc, abs=1e-4)


def test_pymc_starts_at_a_finite_density_and_follows_new_data():
    model = compile_text(format_family() + "y ~ x", RATINGS[:40]).pymc
    with disable_pytensor_compilation():
        assert np.isfinite(model.compile_logp()(model.initial_point()))
        fixed = pm.do(model, {"x": 1.0, "cutpoint": np.array([-1.0, 1.0])})
        column = next(variable.name for variable in fixed.data_vars if variable.name[0] == "x")
        pm.set_data({column: np.ones(40)}, model=fixed)
        expected = np.diff([0, *special.expit([-2.0, 0.0]), 1])
        assert fixed["probability"].eval()[0] == pytest.approx(expected)


def test_a_column_far_from_zero_changes_only_the_cutpoints():
    near, far = (
        get_estimates(fit_spec(format_family() + "y ~ x", RATINGS.assign(x=x), "laplace"))
        for x in (RATINGS["x"], RATINGS["x"] + 1e5)
    )
    assert far["x"] == pytest.approx(near["x"], abs=0.01)
    assert far["cutpoint[2]"] - 1e5 * far["x"] == pytest.approx(near["cutpoint[2]"], abs=0.02)


@pytest.mark.parametrize("method", ["mle", "nuts"])
def test_person_effects_are_recovered(method):
    fit = fit_spec(format_family() + "y ~ x + kind + (1 | person)", RATINGS, method, chains=2)
    table = fit.summary()
    assert not get_codes(fit)
    truth = {"x": 1, "cutpoint[1]": -0.5, "cutpoint[2]": 1, "sd(intercept|person)": 1}
    for name, value in truth.items():
        assert abs(table["estimate"][name] - value) < 3 * table["sd"][name] < 1


def test_numeric_responses_need_no_levels_and_two_levels_are_a_bernoulli():
    ordered = get_estimates(
        fit_spec("family ordered(link = probit)\nI(code > 0) ~ 0 + kind", RATINGS)
    )
    binary = get_estimates(fit_spec("family bernoulli(link = probit)\nI(code > 0) ~ kind", RATINGS))
    expected = {"kind[q]": binary["kind[q]"], "cutpoint[1]": -binary["intercept"]}
    assert ordered == pytest.approx(expected, abs=1e-5)


def test_predictions_give_each_level_and_the_mean_score():
    fit = fit_spec(format_family() + "y ~ x\nholdout person < 5", RATINGS, draws=2000)
    estimates, row = get_estimates(fit), fit.predict(pd.DataFrame({"x": [0.5]})).iloc[0]
    cutpoints = np.array([estimates["cutpoint[1]"], estimates["cutpoint[2]"]])
    expected = np.diff([0, *special.expit(cutpoints - 0.5 * estimates["x"]), 1])
    assert [row[f"probability[{x}]"] for x in LEVELS] == pytest.approx(expected, abs=0.005)
    assert row["mean"] == pytest.approx(expected @ [1, 2, 3], abs=0.005)
    assert "y" not in set(fit.holdout_scores()["level"])


def test_a_scenario_labels_the_summed_score_with_the_outcome():
    fit = fit_spec(format_family() + "y ~ x", RATINGS, "mle")
    row = fit.scenario("x += 1").iloc[0]
    expected = fit.predict(RATINGS.assign(x=RATINGS["x"] + 1))["mean"].sum()
    assert row["quantity"] == "y" and row["scenario"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "terms", "expected_ending"),
    [
        ({}, "x", "has person 2"),
        ({"person": "Resp ID", "code": "task"}, "x", "has Resp ID 2, task {code}"),
        ({"person": "judge"}, "x + (1 | judge)", "has judge 2"),
        ({"person": "judge"}, "x", "which `levels` lacks"),
    ],
)
def test_an_unknown_level_names_the_respondent(names, terms, expected_ending):
    data = RATINGS.assign(y=RATINGS["y"].mask(RATINGS.index == 30, "Unsure")).rename(columns=names)
    error = get_compile_error(f"{format_family()}y ~ {terms}", data)
    assert error.message.endswith(expected_ending.format(code=RATINGS["code"][30]))


def test_simulation_writes_labels_and_needs_increasing_cutpoints():
    spec, values = choicec.parse(format_family() + "y ~ x"), {"x": 1e3, "cutpoint[1]": 0}
    data = choicec.simulate(spec, values | {"cutpoint[2]": 1e3}, pd.DataFrame({"x": [-1, 0.5, 2]}))
    assert list(data["y"]) == LEVELS
    with pytest.raises(choicec.SpecError, match="do not increase"):
        choicec.simulate(spec, values | {"cutpoint[2]": -1}, RATINGS)


@pytest.mark.parametrize(
    ("text", "code", "phrase"),
    [
        ('family ordered(levels = ("Low", "High"))\ny ~ x', "unknown-label", "`Medium` in"),
        ('family ordered(levels = ("Low", "Low"))\ny ~ x', "bad-argument", "twice"),
        ("family ordered\ny ~ x", "bad-argument", "order is not known"),
        ("family ordered\nx ~ w", "bad-value", "600 distinct values"),
        ("family ordered(levels = (-1, 0, 1, 2))\ncode ~ x", "unidentified", "never `-1`"),
        ("family ordered\ncode ~ x + I(0 * x + 1)", "unidentified", "cutpoint"),
        ("family ordered\ncode ~ x\nfix cutpoint[1] = 0", "bad-constraint", "together"),
        ("family ordered\ncode ~ x\nprior cutpoint ~ HalfNormal(1)", "bad-prior", "real line"),
        ("family ordered\ncode ~ x\npool intercept by kind: none", "bad-pooling", "duplicate"),
        ("family ordered\ncode ~ x\ninstrument x ~ w", "not-supported", "instrument"),
        ("family ordered\ncode ~ lag(code, along = x, fill = 0)", "not-supported", "lag"),
    ],
)
def test_invalid_input_is_refused(text, code, phrase):
    error = get_compile_error(text, RATINGS)
    assert error.code == code and phrase in error.message
