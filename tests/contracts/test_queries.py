"""Every registered query, on every kind of model, answers consistently or is refused."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest

import choicec
from choicec.analysis import estimates
from choicec.analysis.queries.registry import QUERIES
from tests import gallery
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")

QUESTIONS = """
scenario rise { price *= 1.05 }
ask own = elasticity(price)
expect P(own < 10) > 0.5
"""
OWNERS = "let maker = alternative\nroles { owner: maker }"
BLOCKS = """
decompose growth {{
  start {time} <= 5
  end {time} > 5
}}
promotion cuts {{ price = max(price, 2.5) }}
"""
MODELS = {
    "regression": ("log response", "", "a"),
    "split regression": ("log response", "split by w", "a"),
    "choice": ("nested", OWNERS, "a"),
    "classes": ("classes", OWNERS, "a"),
    "sales": ("total", "roles { owner: brand }", "p03"),
    "split sales": ("sales", "split by store\nroles { owner: brand }", "p03"),
}
"""A gallery example, extra statements and a product."""
REFUSED = {
    (method, kind)
    for method in ("people", "willingness_to_pay_distribution")
    for kind in MODELS
    if kind != "classes"
}
"""Refusals that `model_kinds` does not imply."""


def get_arguments(method, product, plan="plan.csv"):
    """Return the required arguments of `method`."""
    arguments = {"scenario": ["rise"], "consumer_surplus": ["rise"], "launch": [product]}
    arguments["forecast"] = [plan]
    return arguments.get(method, [])


@pytest.fixture(scope="module", params=MODELS)
def example(request, tmp_path_factory):
    name, statements, product = MODELS[request.param]
    text, data = gallery.get_example(name)
    if "choice" not in text:
        statements += BLOCKS.format(time="week" if "sales" in text else "t")
    fit = fit_spec(f"{text}\n{statements}{QUESTIONS}", data, "laplace", draws=8, chains=1)
    path = tmp_path_factory.mktemp("queries") / "fit.nc"
    fit.save(path)
    return request.param, product, fit, choicec.load_fit(path), path


@pytest.mark.parametrize("method", QUERIES)
def test_query_answers_or_is_refused(example, method):
    kind, product, fit, loaded_fit, _ = example
    plan = gallery.get_example(MODELS[kind][0])[1].tail(48)
    record, arguments = QUERIES[method], get_arguments(method, product, plan)
    query = getattr(fit, method)
    if fit.spec.kind not in record.model_kinds or (method, kind) in REFUSED:
        with pytest.raises(choicec.SpecError) as caught:
            query(*arguments)
        assert [(x.code, bool(x.hint)) for x in caught.value.diagnostics] == [
            ("misplaced-statement", True)
        ]
        return
    summary = query(*arguments)
    assert len(summary) and {"notes", "diagnostics"} <= summary.attrs.keys()
    pd.testing.assert_frame_equal(
        getattr(loaded_fit, method)(*arguments), summary, check_exact=True
    )
    if "by_draw" not in inspect.signature(query).parameters:
        return
    draws = query(*arguments, by_draw=True).to_numpy()
    assert draws.shape == (8, len(summary))
    assert (summary["lower"] >= draws.min(axis=0)).all()
    assert (summary["upper"] <= draws.max(axis=0)).all()
    if method == "forecast":  # Its draws are outcomes, and its estimate is the mean of their means.
        return
    column = record.estimate_column or ("probability" if fit.spec.layout else "mean")
    is_mean, is_median = (
        np.isclose(summary[column], centre, rtol=1e-9, atol=1e-12)
        for centre in (draws.mean(axis=0), np.median(draws, axis=0))
    )
    assert (is_mean | is_median).all()


@pytest.mark.parametrize("example", ["classes"], indirect=True)
@pytest.mark.parametrize("method", [name for name, record in QUERIES.items() if record.command])
def test_command_prints_the_rows_of_its_method(example, method, run):
    _, product, fit, _, path = example
    record, arguments = QUERIES[method], get_arguments(method, product)
    if fit.spec.kind not in record.model_kinds:
        with pytest.raises(choicec.SpecError, match="does not apply to a choice model"):
            run(record.command, path, *arguments)
        return
    rows = json.loads(run(record.command, path, *arguments, "--format", "json").stdout)["rows"]
    expected = getattr(fit, method)(*arguments)[record.estimate_column]
    assert [row[record.estimate_column] for row in rows] == pytest.approx(list(expected))


@pytest.mark.parametrize("example", ["sales"], indirect=True)
def test_wide_answer_stores_a_subset_of_draws_and_averages_all(example, monkeypatch):
    fit = example[2]
    monkeypatch.setattr(estimates, "_STORED_CELLS", 1)
    monkeypatch.setattr(estimates, "_MIN_STORED_DRAWS", 2)
    summary, draws = fit.diversion(), fit.diversion(by_draw=True).to_numpy()
    assert summary["estimate"].to_numpy() == pytest.approx(draws.mean(axis=0))
    assert np.isin(summary[["lower", "upper"]], draws[[0, -1]]).all()
