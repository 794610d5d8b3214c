"""Predictions on new data, compared with NumPy implementations."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import choicec
from tests import gallery, oracle, samples
from tests.samples import PAIRS
from tests.support import fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")


def test_probabilities_match_the_oracle_without_an_outcome_or_weights():
    data = samples.simulate_wide()
    fit = fit_spec(gallery.WIDE + "weights w\nutility ~ price + time | 0\n" + gallery.NESTS, data)
    coefficients, new = (
        get_estimates(fit),
        samples.simulate_wide(20, seed=5).drop(columns=["choice", "w"]),
    )
    predicted = fit.predict(new)
    for index, row in new.iterrows():
        utility = {
            x: coefficients["price"] * row[f"price_{x}"] + coefficients["time"] * row[f"time_{x}"]
            for x in "abcd"
        }
        lambdas = {nest: coefficients[f"lambda[{nest}]"] for nest in PAIRS}
        logs = oracle.compute_log_probabilities(
            PAIRS, utility, lambdas, {x: row[f"av_{x}"] for x in "abcd"}
        )
        expected = [np.exp(logs.get(x, -np.inf)) for x in "abcd"]
        assert predicted.loc[index, "probability"].tolist() == pytest.approx(expected)


def test_a_log_response_predicts_its_mean_and_not_its_median():
    data = samples.simulate_panel()
    fit = fit_spec("log(volume) ~ x\ncluster none", data)
    coefficients = get_estimates(fit)
    mean = np.exp(
        coefficients["intercept"] + coefficients["x"] * data["x"] + coefficients["sigma"] ** 2 / 2
    )
    assert fit.predict()["mean"].to_numpy() == pytest.approx(mean)
    drawn = fit.predictive_draws(draws=1000).to_numpy()
    assert drawn.mean() == pytest.approx(mean.mean(), rel=0.02)


def test_single_row_prediction_matches_batch_after_reload(tmp_path):
    data = samples.simulate_panel()
    fit = fit_spec("y ~ scale(log(price)) + poly(scale(x), 2) + spline(z, df = 4) + kind", data)
    fit.save(tmp_path / "fit.nc")
    alone = choicec.load_fit(tmp_path / "fit.nc").predict(data.iloc[[7]].drop(columns="y"))
    assert alone["mean"].item() == pytest.approx(fit.predict()["mean"][7])


def test_prediction_ignores_category_order_and_rejects_unseen_level():
    data = samples.simulate_panel()
    fit = fit_spec("y ~ kind", data)
    recoded = data.assign(kind=pd.Categorical(data["kind"], ["r", "unused", "q", "p"]))
    assert fit.predict(recoded).equals(fit.predict(data))
    with pytest.raises(choicec.SpecError, match=r"(?s)kind.*new|new.*kind"):
        fit.predict(data.assign(kind="new"))


def test_unseen_groups_use_population_distribution():
    data = samples.simulate_panel()
    fit = fit_spec("y ~ x + (1 | shop)", data, "nuts", chains=1, draws=500)
    backwards = fit.predict(data[::-1][:50])
    assert backwards["mean"].to_numpy() == pytest.approx(fit.predict()["mean"][backwards.index])
    pair = fit.predict(pd.DataFrame({"shop": ["s03", "unseen"], "x": 0.0}))
    seen_width, unseen_width = pair["upper"] - pair["lower"]
    assert unseen_width > 3 * seen_width
    assert pair["mean"][1] == pytest.approx(get_estimates(fit)["intercept"], abs=0.1)


def test_split_prediction_preserves_row_order():
    data = samples.simulate_panel().sample(frac=1, random_state=0)
    predicted = fit_spec("y ~ x\nsplit by region", data).predict(data)
    assert predicted.index.equals(data.index)
    east = data[data["region"] == "east"]
    assert predicted["mean"][east.index].to_numpy() == pytest.approx(
        np.polyval(np.polyfit(east["x"], east["y"], 1), east["x"])
    )


def test_loaded_fit_gives_identical_results_in_subprocess(tmp_path):
    fit = fit_spec(*gallery.get_example("total by store"), "nuts", chains=1, draws=100)
    fit.save(tmp_path / "fit.nc")
    answers = "[f.predictive_draws(), f.scenario('remove p01'), f.elasticities('price')]"
    program = f"""import sys, choicec
f = choicec.load_fit(sys.argv[1])
print(*(table.to_csv() for table in {answers}), sep="", end="")"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "fit.nc"], text=True
    )
    here = [fit.predictive_draws(), fit.scenario("remove p01"), fit.elasticities("price")]
    assert printed == "".join(table.to_csv() for table in here)
