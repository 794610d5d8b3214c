"""`scale` and `wtp_space`, against NumPy, PyMC and the equivalent models in preference space."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import choicec
from choicec.inference.results import list_variables
from tests.support import (
    compile_text,
    disable_pytensor_compilation,
    fit_spec,
    get_compile_error,
    get_estimates,
)

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

CHOICE = "choice chosen of item per person, task\ncluster none\n"
UTILITY = "utility ~ price + zoom\n"
LAYOUTS = {
    "logit": CHOICE,
    "rank": "rank rank of item per person, task\ncluster none\n",
    "best_worst": "best_worst chosen, worst of item per person, task\ncluster none\n",
    "nests": CHOICE + "nests unbounded { pair { a, b }, c }\n",
    "outside": CHOICE + "outside c\navailable stock\n",
    "classes": CHOICE + "classes 2 by person\n",
}


def simulate_tasks(person_count, zoom_sd=0.0, log_price_sd=0.0, log_scale=0.0):
    """Willingness to pay for `zoom` has mean 1.5, and the price coefficient has median -1."""
    rng, rows = np.random.default_rng(0), np.arange(person_count * 24)
    person = rows // 24
    data = pd.DataFrame(
        {"person": person, "task": rows // 3 % 8, "item": [*"abc"] * (len(rows) // 3)}
    )
    data["price"], data["zoom"] = rng.uniform(1, 5, len(rows)), rng.normal(size=len(rows))
    data["wave"], data["age"] = person % 2, rng.normal(size=person_count)[person]
    data["stock"] = np.where(data["item"] == "a", rng.choice([0.5, 1], len(rows)), 1)
    money = (1.5 + zoom_sd * rng.normal(size=person_count))[person] * data["zoom"] - data["price"]
    scale = np.exp(log_price_sd * rng.normal(size=person_count)[person] + log_scale * data["wave"])
    data["rank"] = (-scale * money - rng.gumbel(size=len(rows))).groupby(rows // 3).rank()
    return data.assign(chosen=data["rank"] == 1, worst=data["rank"] == 3)


@pytest.fixture(scope="module")
def tasks():
    return simulate_tasks(60, zoom_sd=1.0, log_scale=0.5)


@pytest.mark.parametrize("column", ["wave", "age"])
def test_scaled_log_likelihood_and_queries_match_numpy(tasks, column):
    fit = fit_spec(f"{CHOICE}utility ~ price + zoom | 0\nscale ~ {column}", tasks, draws=20)
    price, zoom, slope = get_estimates(fit).values()

    def compute_logp(data):
        utility = np.exp(slope * data[column]) * (price * data["price"] + zoom * data["zoom"])
        return log_softmax(utility.to_numpy().reshape(-1, 3), axis=1).ravel()

    assert list(get_estimates(fit)) == ["price", "zoom", f"scale:{column}"]
    assert fit.log_likelihood == pytest.approx(compute_logp(tasks) @ tasks["chosen"])
    assert fit.willingness_to_pay()["estimate"].item() == pytest.approx(-zoom / price)
    predicted = fit.predict(scenario=f"{column} = 2")["probability"].to_numpy()
    assert predicted == pytest.approx(np.exp(compute_logp(tasks.assign(**{column: 2}))))
    shares, is_a = np.exp(compute_logp(tasks)), tasks["item"] == "a"
    slopes = np.exp(slope * tasks[column]) * price * tasks["price"] * (1 - shares)
    expected = np.average(slopes[is_a], weights=shares[is_a])
    assert fit.elasticities()["estimate"].iloc[0] == pytest.approx(expected, rel=1e-5)


def test_small_reference_group_does_not_diverge_to_an_infinite_scale(tasks):
    text = f"{CHOICE}let late = person > 2\nutility ~ price + zoom | 0\nscale ~ late"
    estimates = get_estimates(fit_spec(text, tasks, draws=20))
    assert abs(estimates["scale:late"]) < 1.5 and estimates["price"] < -0.2


@pytest.mark.parametrize("layout", LAYOUTS)
def test_wtp_space_reparameterises_preference_space(tasks, layout):
    text = LAYOUTS[layout] + UTILITY + "scale ~ wave"
    plain, money = (fit_spec(text + extra, tasks, draws=20) for extra in ("", "\nwtp_space price"))
    assert money.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-5)
    expected = plain.willingness_to_pay().set_index("term")["estimate"]
    assert money.summary()["estimate"][expected.index].to_numpy() == pytest.approx(
        expected, abs=2e-3
    )
    for query, column in (
        (lambda fit: fit.willingness_to_pay(), "estimate"),
        (lambda fit: fit.elasticities(), "estimate"),
        (lambda fit: fit.consumer_surplus("zoom += 1 for a"), "estimate"),
        (lambda fit: fit.importances(), "importance"),
    ):
        actual = query(money)[column].to_numpy()
        assert actual == pytest.approx(query(plain)[column].to_numpy(), rel=1e-3, abs=2e-3)


@pytest.mark.parametrize("layout", ["logit", "best_worst", "outside", "classes"])
def test_pymc_follows_the_fast_path_and_its_data(tasks, layout):
    import pymc as pm

    text = f"{LAYOUTS[layout]}{UTILITY}scale ~ age + offset(wave / 4)\nwtp_space price"
    data = tasks.head(240)
    model = compile_text(text, data).pymc
    changed = data.assign(age=data["age"] * 2, price=data["price"] ** 0.5)
    for table in (data, changed):
        pm.set_data({name: table[name].to_numpy() for name in ("age", "price")}, model=model)
        rng = np.random.default_rng(0)
        with disable_pytensor_compilation():
            point = {k: rng.normal(0, 0.5, v.shape) for k, v in model.initial_point().items()}
            outputs = model.replace_rvs_by_values([*model.free_RVs, *model.deterministics])
            evaluate = model.compile_fn(outputs, inputs=model.value_vars)
            names = [x.name for x in (*model.free_RVs, *model.deterministics)]
            values = dict(zip(names, evaluate(point), strict=True))
            actual = model.compile_fn(model.observedlogp, inputs=model.value_vars)(point)
        fast = compile_text(text, table)
        design = fast._get_single_lowered().design
        variables = list_variables(design)
        reported = np.concatenate([np.ravel(values[x.name]) for x in variables])
        expected = fast._get_single_lowered().compute_log_likelihood(reported[None])
        assert actual == pytest.approx(expected)


def test_simulated_likelihood_equals_that_of_preference_space(tasks):
    text = f"{LAYOUTS['best_worst']}utility ~ price + zoom | 0\npool zoom by person: partial\n"
    plain, money = (fit_spec(text + x, tasks, draws=128) for x in ("", "wtp_space price"))
    expected, actual = get_estimates(plain), get_estimates(money)
    assert money.log_likelihood == pytest.approx(plain.log_likelihood, abs=0.05)
    for name in ("zoom", "sd(zoom|person)"):
        assert actual[name] == pytest.approx(-expected[name] / expected["price"], rel=0.01)


@pytest.mark.parametrize("method", ["mle", "nuts"])
def test_mixed_wtp_space_recovers_the_truth(method, tmp_path):
    text = f"""{CHOICE}utility ~ price + zoom | 0
scale ~ wave
wtp_space price
pool zoom by person: partial
pool price by person: partial(negative)"""
    data = simulate_tasks(250, zoom_sd=0.8, log_price_sd=0.5, log_scale=0.4)
    fit = fit_spec(text, data, method, draws=128 if method == "mle" else 300, chains=1)
    truth = {"price": -1, "zoom": 1.5, "scale:wave": 0.4}
    truth |= {"sd(zoom|person)": 0.8, "sd(price|person)": 0.5}
    summary = fit.summary().loc[list(truth)]
    assert (np.abs(summary["estimate"] - list(truth.values())) < 3 * summary["sd"]).all()
    assert (summary["sd"] < 0.2).all()
    fit.save(tmp_path / "fit.nc")
    percentiles = choicec.load_fit(tmp_path / "fit.nc").willingness_to_pay_distribution()
    expected = 1.5 + 0.8 * np.array([-1.28, -0.67, 0, 0.67, 1.28])
    assert percentiles["estimate"].to_numpy() == pytest.approx(expected, abs=0.25)


def test_scale_by_group_matches_the_reference(reference):
    cases = json.loads((reference / "extended.json").read_text())["cases"]
    [case] = [case for case in cases if case["id"] == "swissmetro_scale_by_group"]
    text = """choice CHOICE among train = 1, swissmetro = 2, car = 3
reference swissmetro
available { train: TRAIN_AV, swissmetro: SM_AV, car: CAR_AV }
let time = { train: TRAIN_TT, swissmetro: SM_TT, car: CAR_TT } / 100
let cost = { train: TRAIN_CO * (GA == 0), swissmetro: SM_CO * (GA == 0), car: CAR_CO } / 100
utility ~ time + cost
scale ~ C(GROUP)
cluster none"""
    fit = fit_spec(text, reference / case["data"], draws=20)
    (*estimates, log_scale), (*sds, log_sd) = fit.summary()[["estimate", "sd"]].to_numpy().T
    assert fit.log_likelihood == pytest.approx(case["loglik"], abs=1e-5)
    assert [*estimates, np.exp(log_scale)] == pytest.approx([*case["estimates"].values()], abs=1e-3)
    expected_sds = list(case["std_errors"].values())
    assert [*sds, np.exp(log_scale) * log_sd] == pytest.approx(expected_sds, rel=1e-2)


@pytest.mark.parametrize(
    ("statements", "code"),
    [
        ("scale ~ zoom", "varies-within-case"),
        ("scale ~ 1", "bad-formula"),
        ("scale ~ wave\nkeep wave == 1", "unidentified"),
        ("scale ~ wave + I(1 - wave)", "unidentified"),
        ("scale ~ wave | age", "bad-formula"),
        ("scale ~ wave\nscale ~ age", "duplicate-statement"),
        ("scale ~ age\npool scale:intercept by wave: none", "bad-pooling"),
        ("scale ~ wave\ninstrument price ~ age", "not-supported"),
        ("wtp_space age", "unknown-parameter"),
        ("wtp_space price\npool price by item: none", "varies-within-case"),
    ],
)
def test_invalid_scaling_is_refused(tasks, statements, code):
    assert get_compile_error(CHOICE + UTILITY + statements, tasks).code == code


def test_a_fixed_coefficient_identifies_a_constant_scale(tasks):
    text = f"{CHOICE}utility ~ price + zoom | 0\nkeep wave == 1\n"
    expected = get_estimates(fit_spec(text, tasks))["price"]
    estimates = get_estimates(fit_spec(f"{text}scale ~ wave\nfix price = -1", tasks))
    assert -np.exp(estimates["scale:wave"]) == pytest.approx(expected, rel=1e-4)
