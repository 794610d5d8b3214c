"""Model comparison, against exact leave-one-out and simulated truth."""

import numpy as np
import pytest
from scipy import stats

import choicec
from tests import gallery, samples
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
QUICK = {"chains": 1, "draws": 1000}


def compute_exact_loo(x, y):
    """Of a normal regression with flat priors, whose predictive is Student's t."""
    total = 0
    for row in range(len(y)):
        a, b = np.delete(x, row, 0), np.delete(y, row)
        beta, (squares,), *_ = np.linalg.lstsq(a, b)
        df = len(b) - x.shape[1]
        variance = squares / df * (1 + x[row] @ np.linalg.solve(a.T @ a, x[row]))
        total += stats.t.logpdf(y[row], df, x[row] @ beta, np.sqrt(variance))
    return total


@pytest.mark.parametrize(("outlier", "method"), [(0, "loo"), (6, "loo + k-fold")])
def test_elpd_matches_exact_leave_one_out(outlier, method):
    data = samples.simulate_panel(3, 20)
    data.loc[0, ["x", "y"]] += [outlier, 1.5 * outlier]
    scores = choicec.compare({"only": fit_spec("y ~ x", data, "nuts")}).loc["only"]
    exact = compute_exact_loo(np.column_stack([np.ones(60), data["x"]]), data["y"].to_numpy())
    assert scores["elpd"] == pytest.approx(exact, abs=2 if outlier else 0.4)
    assert scores["method"] == method


@pytest.mark.parametrize("holdout", ["", "holdout t > 15\n"])
def test_a_log_response_is_scored_on_the_outcomes_own_scale(holdout):
    texts = {
        "logged": "log(volume) ~ x",
        "family": "family lognormal\nvolume ~ x",
        "raw": "volume ~ x",
    }
    fits = {
        n: fit_spec(holdout + text, samples.simulate_panel(), "nuts", **QUICK)
        for n, text in texts.items()
    }
    table = choicec.compare(fits)
    assert table["elpd"]["logged"] == pytest.approx(table["elpd"]["family"], abs=0.5)
    assert table.index[-1] == "raw" and table["weight"].sum() == pytest.approx(1)


def test_frequency_weights_equal_repeated_rows():
    data = samples.simulate_panel()
    weighted = fit_spec("weights w\ny ~ x", data, "nuts", **QUICK)
    repeated = fit_spec("y ~ x", data.loc[data.index.repeat(data["w"])], "nuts", **QUICK)
    first, second = (choicec.compare({"only": fit})["elpd"].item() for fit in (weighted, repeated))
    assert first == pytest.approx(second, abs=0.5)


def test_compare_rejects_fits_of_different_rows():
    fits = {
        name: fit_spec("y ~ x", samples.simulate_panel()[start:]) for start, name in enumerate("ab")
    }
    with pytest.raises(choicec.SpecError, match="not-comparable"):
        choicec.compare(fits)


def test_sweep_recovers_nesting_order():
    data = samples.simulate_market(stores=4, weeks=20)
    data["brand"] = data["brand"].map({"b0": "x", "b1": "y", "b2": "x", "b3": "y"})
    spec = choicec.parse(gallery.DEMAND + "nests by brand > segment")
    table = choicec.compare(
        choicec.sweep(spec, data, nesting=True, seed=1, progress=False, **QUICK)
    )
    assert table.index.tolist() == ["segment > brand", "brand > segment"]
    assert table["difference"].iloc[1] < -2 * table["difference_se"].iloc[1]


def test_sweep_ranks_complete_pooling_last_for_varying_slopes():
    spec = choicec.parse("y ~ x + log(price) + shop")
    fits = choicec.sweep(
        spec, samples.simulate_panel(), pooling="x by shop", seed=1, progress=False, **QUICK
    )
    assert choicec.compare(fits).index[-1] == "complete"
    assert fits["partial"].plot.shrinkage("x", none=fits["none"]).png()


def test_compare_holds_out_individuals_if_any_model_has_random_coefficients():
    fits = {
        n: fit_spec(*gallery.get_example(n), "nuts", chains=1, draws=200) for n in ("mnl", "mixed")
    }
    table = choicec.compare(fits)
    assert set(table["unit"]) == {"chooser"} and table["method"]["mixed"] == "k-fold"
    assert abs(table["difference"].min()) < 15


def test_compare_rejects_too_few_draws():
    few, enough = (
        fit_spec("y ~ x", samples.simulate_panel(2, 6), draws=count) for count in (24, 25)
    )
    assert np.isfinite(choicec.compare({"only": enough})["elpd"]).all()
    with pytest.raises(choicec.SpecError, match="24 draws are too few"):
        choicec.compare({"only": few})
