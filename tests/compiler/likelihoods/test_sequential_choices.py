"""`rank`, `best_worst`, and choices with no column of alternatives."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import log_softmax, logsumexp

import choicec
from tests.compiler.backends.test_pymc_model import compute_tape_and_pymc_logp
from tests.support import (
    compile_text,
    disable_pytensor_compilation,
    fit_quietly,
    fit_spec,
    get_compile_error,
    get_estimates,
)

RANK = "rank rank of item per person, task\n"
BEST_WORST = "best_worst best, worst of item per person, task\n"
UTILITY = "utility ~ x + z | 0\n"
LAYOUTS = {"rank": RANK, "best_worst": BEST_WORST}
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def simulate_survey(person_count=12, task_count=3, sd=0.0):
    """Tasks of 3 to 5 of 7 items, with the top 1 to 5 ranked, from coefficients 1 and -0.5."""
    rng, tasks = np.random.default_rng(0), []
    for person in range(person_count):
        slope = rng.normal(1, sd)
        for task in range(task_count):
            size = rng.integers(3, 6)
            x, z = rng.normal(size=(2, size))
            utility = slope * x - 0.5 * z
            rank = np.argsort(np.argsort(-utility - rng.gumbel(size=size))) + 1
            worst = np.argmax(np.where(rank == 1, -np.inf, rng.gumbel(size=size) - utility))
            columns = {"item": rng.permutation(list("abcdefg"))[:size], "x": x, "z": z}
            columns |= {"rank": np.where(rank <= rng.integers(1, 6), rank, np.nan)}
            columns |= {"best": 1 * (rank == 1), "worst": 1 * (np.arange(size) == worst)}
            tasks.append(pd.DataFrame({"person": person, "task": task, "w": task + 1} | columns))
    return pd.concat(tasks, ignore_index=True)


SURVEY = simulate_survey()


def compute_task_logp(layout, task, utility):
    if layout == BEST_WORST:
        is_other = task["best"] == 0
        worst = log_softmax(-utility[is_other]) @ task["worst"][is_other]
        return log_softmax(utility) @ task["best"] + worst
    ranks = task["rank"].fillna(np.inf)
    return sum(
        utility[ranks == rank].iloc[0] - logsumexp(utility[ranks >= rank])
        for rank in task["rank"].dropna()
    )


def compute_person_logp(layout, rows, slope):
    return sum(
        compute_task_logp(layout, task, slope * task["x"] - 0.5 * task["z"]) * task["w"].iloc[0]
        for _, task in rows.groupby("task")
    )


@each_layout
def test_log_likelihood_equals_the_sequential_logit(layout):
    expected = sum(compute_person_logp(layout, rows, 0.8) for _, rows in SURVEY.groupby("person"))
    model = compile_text(layout + UTILITY + "weights w", SURVEY.sample(frac=1, random_state=0))
    assert model.log_likelihood({"x": 0.8, "z": -0.5}) == pytest.approx(expected, rel=1e-10)


@each_layout
def test_latent_classes_mix_whole_responses(layout):
    expected = sum(
        logsumexp([compute_person_logp(layout, rows, slope) for slope in (1, -1)], b=0.5)
        for _, rows in SURVEY.groupby("person")
    )
    text = layout + UTILITY + "weights w\nclasses 2 by person\npool z by class: complete"
    values = {"x[class1]": 1, "x[class2]": -1, "z": -0.5, "membership:intercept[class2]": 0}
    assert compile_text(text, SURVEY).log_likelihood(values) == pytest.approx(expected, rel=1e-10)


@each_layout
@pytest.mark.parametrize(
    "options",
    [
        "weights w\nclasses 2 by person",
        "pool x by person: partial",
        "available 1 / w\ninstrument x ~ I(x > 0)",
    ],
)
def test_pymc_equals_tape(layout, options):
    with disable_pytensor_compilation():
        tape, pymc = compute_tape_and_pymc_logp(compile_text(layout + UTILITY + options, SURVEY))
    assert tape == pytest.approx(pymc, abs=1e-4)


@each_layout
def test_pymc_draws_distinct_offered_items_in_order_of_utility(layout):
    model = compile_text(layout + UTILITY, SURVEY).pymc
    with disable_pytensor_compilation():
        steep = pm.do(model, {"x": 1e6, "z": 0.0})
        drawn = pm.draw(steep[model.observed_RVs[0].name], random_seed=0)
    for picks, (_, task) in zip(drawn, SURVEY.groupby(["person", "task"]), strict=True):
        items = list(task.sort_values("x", ascending=False)["item"])
        expected = items[: task["rank"].count()] if layout == RANK else [items[0], items[-1]]
        assert ["abcdefg"[code] for code in picks if code >= 0] == expected


@each_layout
def test_person_level_coefficients_are_recovered_also_as_a_param(layout):
    data = simulate_survey(100, 6, sd=0.7)
    table = fit_spec(layout + UTILITY + "pool x by person: partial", data, draws=64).summary()
    for name, value in {"x": 1.0, "z": -0.5, "sd(x|person)": 0.7}.items():
        assert abs(table["estimate"][name] - value) < 3 * table["sd"][name] < 0.5
    text = "utility ~ z + offset(b * x) | 0\nparam b ~ Normal(0, 2)\npool b by person: partial"
    estimates = get_estimates(fit_spec(layout + text, data, draws=64))
    assert estimates["sd(b|person)"] == pytest.approx(table["estimate"]["sd(x|person)"], abs=0.02)


@each_layout
def test_a_shelf_gets_logit_shares(layout):
    fit = fit_spec(layout + UTILITY, SURVEY, draws=4000)
    shelf = pd.DataFrame({"item": ["a", "c", "g"], "x": [0.2, 0.0, -0.3], "z": [0.0, 0.1, 0.0]})
    estimates = get_estimates(fit)
    expected = np.exp(log_softmax(shelf["x"] * estimates["x"] + shelf["z"] * estimates["z"]))
    assert fit.predict(shelf)["probability"].to_numpy() == pytest.approx(expected, abs=0.005)


def test_an_empty_best_or_worst_cell_is_unpicked():
    sparse = SURVEY.replace({"best": {0: np.nan}, "worst": {0: np.nan}})
    expected, actual = (
        compile_text(BEST_WORST + UTILITY, data).log_likelihood({"x": 0.8, "z": -0.5})
        for data in (SURVEY, sparse)
    )
    assert actual == expected


def test_rankings_are_not_compared_with_their_first_choices():
    choice = "choice best of item per person, task\n"
    fits = {text[:4]: fit_spec(text + UTILITY, SURVEY, draws=50) for text in (RANK, choice)}
    with pytest.raises(choicec.SpecError, match="not-comparable"):
        choicec.compare(fits)


@pytest.mark.parametrize(
    ("layout", "columns", "problem"),
    [
        (RANK, {"rank": [1, 2, 2]}, "ranks are tied"),
        (RANK, {"rank": [1, 3, np.nan]}, "ranks have a gap"),
        (RANK, {"rank": [2, 3, np.nan]}, "ranks have a gap"),
        (RANK, {"rank": [1, 0, 0]}, "not a whole number from 1"),
        (RANK, {"rank": [1, 2.5, 2.5]}, "not a whole number from 1"),
        (RANK, {"rank": [np.nan] * 3}, "no alternative is ranked"),
        (RANK + "available x != 9\n", {"rank": [1, 2, 3], "x": [0, 1, 9]}, "not available"),
        (BEST_WORST, {"best": [1, 0, 0], "worst": [1, 0, 0]}, "both best and worst"),
        (BEST_WORST, {"best": [1, 1, 0], "worst": [0, 0, 1]}, "several items are best"),
        (BEST_WORST, {"best": [1, 0, 0], "worst": [0, 0, 0]}, "no item is worst"),
        (BEST_WORST, {"best": [2, 0, 0], "worst": [0, 0, 1]}, "not 1 or 0"),
    ],
)
def test_an_invalid_response_names_the_person_and_task(layout, columns, problem):
    task = pd.DataFrame(
        {"person": 77, "task": 2, "item": list("abc"), "x": 0.0, "z": 0.0} | columns
    )
    error = get_compile_error(layout + UTILITY, pd.concat([SURVEY, task], ignore_index=True))
    assert problem in error.message and "person 77, task 2" in error.message


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (RANK + UTILITY + "nests { ab { a, b }, c, d, e, f, g }", "not-supported"),
        (RANK + BEST_WORST + UTILITY, "duplicate-statement"),
        ("best_worst best, best of item per person, task\n" + UTILITY, "bad-choice"),
        ("choice best per person, task\nutility ~ x + (1 | person)", "misplaced-statement"),
        ("choice best per person, task\nutility ~ x | w", "misplaced-statement"),
        ("choice best per person, task\nutility ~ x\nreference 1", "misplaced-statement"),
    ],
)
def test_an_unsupported_combination_is_refused(text, code):
    assert get_compile_error(text, SURVEY).code == code


@pytest.mark.parametrize("layout", [RANK, BEST_WORST, "choice best of item per person, task\n"])
def test_unlabelled_alternatives_have_no_intercepts_and_no_order(layout, tmp_path):
    expected = get_estimates(fit_spec(layout + UTILITY + "keep person > 0", SURVEY, draws=20))
    shuffled = SURVEY.drop(columns="item").sample(frac=1, random_state=0)
    text = layout.replace(" of item", "") + "utility ~ x + z\nkeep person > 0"
    fit = fit_quietly(compile_text(text, shuffled), draws=20)
    assert get_estimates(fit) == pytest.approx(expected, abs=1e-5)
    fit.save(tmp_path / "fit.nc")
    assert choicec.load_fit(tmp_path / "fit.nc").predict().equals(fit.predict())


def test_unlabelled_group_terms_have_no_intercepts():
    model = compile_text("choice best per person, task\nutility ~ x + (x | person)", SURVEY)
    assert not [name for name in model.parameters if "intercept" in name]
