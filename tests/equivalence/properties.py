"""The equivalences that every accepted combination of features must satisfy."""

import random
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicec
from choicec.analysis.evaluation.fitted_volumes import compute_fitted_volumes
from tests.equivalence.datasets import CASE_KEYS, pivot_to_wide, simulate_panel
from tests.equivalence.features import (
    MODELS,
    PRODUCTS,
    STORES,
    apply_actions,
    build_statements,
    select_fitted_rows,
)
from tests.equivalence.glm import GLM_FAMILIES, add_lagged_column, fit_display_coefficient
from tests.equivalence.results import (
    DRAW_COUNT,
    assert_answers_equal,
    collect_answers,
    fit_equivalent,
    fit_features,
    fit_statements,
    get_group_fits,
    get_prediction_column,
)
from tests.support import get_codes

PROPERTIES = {}
"""Each property's function of a `Features`, and the options that it is limited to."""


def register_property(**allowed):
    def register(function):
        PROPERTIES[function.__name__.removeprefix("assert_")] = function, allowed
        return function

    return register


def get_models(*kinds):
    return [model for model, (kind, _, _) in MODELS.items() if kind in kinds]


def drop_unavailable_rows(features, data):
    return data[data["listed"] == 1] if features.availability else data


@register_property(lag=(None, "price"))
def assert_scenario_equals_edited_data(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    rows = data[select_fitted_rows(features, data)] if features.keep == "store" else data
    edited = apply_actions(features, rows)
    if features.action == "remove" and features.kind == "sales":
        # A market keeps its total, which new data give in the sales column.
        totals = rows.groupby(CASE_KEYS)["units"].transform("sum")
        edited = edited.assign(units=totals * (edited["sku"] == "cherry"))
    expected = fit.predict(edited)
    column = get_prediction_column(expected)
    expected = expected[column].reindex(rows.index, fill_value=0)
    actual = fit.predict(rows, scenario="change")[column].reindex(rows.index, fill_value=0)
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)
    if not features.lag:
        in_sample = fit.predict(scenario="change")[column]
        # Fitted rows also know their first-stage residual and, under `log_share`, their shock.
        if not features.instrument and features.model != "log_share":
            np.testing.assert_allclose(in_sample, expected[in_sample.index], rtol=1e-8, atol=1e-10)
    weights = rows["copies"] if features.weights == "frequency" else 1
    is_inside = rows["sku"] != ("damson" if features.category == "outside" else "")
    price = apply_actions(features, rows)["price"].reindex(rows.index, fill_value=0)
    values = {"units": 1, "revenue": price, "profit": price - rows["cost"]}
    table = fit.scenario("change", data=rows)
    totals = table[table["alternative"].isna()].groupby("quantity")["scenario"].sum()
    assert "units" in totals or features.kind == "choice"
    for quantity in (
        totals.index.intersection(list(values)) if features.weights != "sampling" else ()
    ):
        total = (expected * weights * is_inside * values[quantity]).sum()
        assert totals[quantity] == pytest.approx(total, rel=1e-6), quantity


# An ordered response has no quantity to anchor, so its baseline is the prediction.
@register_property(
    models=[x for x in get_models("regression", "sales") if x != "ordered"],
    weights=(None, "frequency"),
)
def assert_baseline_equals_actual_units(features):
    data = simulate_panel(features)
    table = fit_features(features, data).scenario("change")
    rows = data[select_fitted_rows(features, data)]
    rows = rows[rows["sku"] != "damson"] if features.category == "outside" else rows
    units = rows["units"] * (rows["copies"] if features.weights else 1)
    baselines = table[table["quantity"] == "units"]
    assert baselines.loc[baselines["alternative"].isna(), "baseline"].sum() == pytest.approx(
        units.sum(), rel=1e-6
    )
    if features.kind == "sales":
        expected = units.groupby(rows["sku"]).sum()
        actual = baselines.groupby("alternative")["baseline"].sum()[expected.index]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


# Under `consumers`, the sd of `display` is fixed in that column's own units.
@register_property(action=("multiply", "remove"), consumers=(None,))
def assert_column_units_do_not_matter(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    unit, shift = [(1000, 2e4), (1e-3, 0), (1, 2000)][features.data_seed % 3]
    # A shift changes the model where the intercepts cannot absorb it, as under a drifting slope.
    display = data["display"] * unit + shift * (features.pooling != "drift")
    rescaled = data.assign(display=display, freight=data["freight"] / unit)
    if features.covariate != "interaction" and features.pooling != "fixed_intercepts":
        rescaled["income"] = data["income"] * unit + shift
    if features.price != "log" or features.pooling not in ("fixed_slopes", "random_slopes"):
        rescaled[["price", "cost"]] *= 100
    other = fit_equivalent(build_statements(features), rescaled)
    expected, actual = collect_answers(features, fit), collect_answers(features, other, unit)
    if features.instrument:  # The likelihood includes the density of the price.
        expected, actual = (x.drop("log_likelihood", level=1) for x in (expected, actual))
    assert_answers_equal(actual, expected)
    actual_codes, expected_codes = (set(get_codes(x)) for x in (other, fit))
    messages = [x.message for x in (*other.diagnostics, *fit.diagnostics)]
    # After a shift, an intercept is another quantity, with another design effect.
    is_about_intercept = shift and any("too narrow: `intercept" in x for x in messages)
    assert actual_codes ^ expected_codes <= ({"too-narrow"} if is_about_intercept else set()), (
        messages
    )


@register_property()
def assert_order_does_not_matter(features):
    data, statements = simulate_panel(features), build_statements(features)
    fit = fit_statements(statements, data)
    random.Random(features.data_seed).shuffle(statements)
    shuffled = data.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    other = fit_equivalent(statements, shuffled)
    assert_answers_equal(collect_answers(features, other), collect_answers(features, fit))
    if not features.has_random_effects:
        expected, actual = fit.predict(), other.predict()
        column = get_prediction_column(expected)
        np.testing.assert_allclose(actual[column].sort_index(), expected[column], rtol=2e-3)


@register_property(pooling=(None, "fixed_slopes", "fixed_intercepts", "random_slopes"))
def assert_labels_do_not_matter(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    labels = dict(zip(PRODUCTS, ["zeta", "Ünï", "mu", "NA"], strict=True))
    labels |= dict(zip(STORES, ["007", "7", "10", "9", "1e3", "a b"], strict=True))
    labels |= {"coast": "z", "inland": "y", "soft": "b", "stone": "a"}
    statements = [
        re.sub(r"\w+", lambda match: labels.get(match[0], match[0]), statement)
        for statement in build_statements(features)
    ]
    other = fit_equivalent(statements, data.replace(labels))
    original_labels = {new: old for old, new in labels.items()}
    actual = collect_answers(features, other, original_labels=original_labels)
    assert_answers_equal(actual, collect_answers(features, fit))


@register_property(
    models=["choice"],
    nests=(None, "written"),
    pooling=(None, "fixed_slopes", "fixed_intercepts", "random_slopes"),
)
def assert_wide_equals_long(features):
    data = simulate_panel(features)
    expected = collect_answers(features, fit_features(features, data))
    statements = build_statements(features, is_wide=True)
    wide = fit_equivalent(statements, pivot_to_wide(data))
    assert_answers_equal(collect_answers(features, wide), expected)


@register_property(models=get_models("sales", "choice"), availability=("binary",), lag=(None,))
def assert_absent_rows_equal_unavailable_rows(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    statements = [x for x in build_statements(features) if not x.startswith("available")]
    other = fit_equivalent(statements, drop_unavailable_rows(features, data))
    actual, expected = (collect_answers(features, x) for x in (other, fit))
    is_compared = expected.index.get_level_values(1) != "prediction decile"
    assert_answers_equal(actual[is_compared], expected[is_compared])


# The default keys are chosen from the rows of the table, so they may differ when rows repeat.
@register_property(
    models=get_models("regression"),
    weights=("frequency",),
    lag=(None,),
    cluster=("none", "store", "two_way"),
)
def assert_weights_equal_repeated_rows(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    statements = [x for x in build_statements(features) if not x.startswith("weights")]
    other = fit_equivalent(statements, data.loc[data.index.repeat(data["copies"])])
    actual, expected = (collect_answers(features, x) for x in (other, fit))
    is_compared = expected.index.get_level_values(1) != "prediction decile"
    assert_answers_equal(actual[is_compared], expected[is_compared])


@register_property()
def assert_file_format_does_not_matter(features):
    data = simulate_panel(features)
    expected = collect_answers(features, fit_features(features, data))
    writers = {"csv": data.to_csv, "parquet": data.to_parquet, "xlsx": data.to_excel}
    suffix = list(writers)[features.data_seed % len(writers)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"data.{suffix}"
        writers[suffix](path, index=False)
        actual = collect_answers(features, fit_equivalent(build_statements(features), path))
    pd.testing.assert_series_equal(actual, expected, rtol=1e-9)


@register_property()
def assert_saved_fit_equals_live_fit(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    with tempfile.TemporaryDirectory() as directory:
        fit.save(Path(directory) / "fit.nc")
        saved = choicec.load_fit(Path(directory) / "fit.nc")
    new_rows = data[(data["week"] == 14) & (data["store"] == "north")].assign(week=15)
    questions = [
        lambda x: x.summary(),
        lambda x: x.predict(),
        lambda x: x.predict(new_rows),
        lambda x: x.scenario("change"),
        lambda x: x.elasticities(),
    ]
    questions += [lambda x: x.holdout_scores()] * (features.keep == "holdout")
    for ask_question in questions:
        pd.testing.assert_frame_equal(ask_question(saved), ask_question(fit), rtol=1e-9)


@register_property(split=("region",), keep=(None, "weeks", "holdout"))
def assert_split_group_equals_its_rows_alone(features):
    data = simulate_panel(features)
    group = fit_features(features, data)["inland"]
    statements = [x for x in build_statements(features) if not x.startswith("split")]
    alone = fit_equivalent(statements, data[data["region"] == "inland"])
    assert_answers_equal(collect_answers(features, group), collect_answers(features, alone))


@register_property(
    models=list(GLM_FAMILIES),
    price=("log", "linear", "scale", "relative", "poly"),
    pooling=(None, "fixed_slopes", "fixed_intercepts"),
    nests=(None,),
    category=(None,),
    instrument=(None,),
)
def assert_mle_matches_statsmodels(features):
    data = simulate_panel(features)
    fits = get_group_fits(fit_features(features, data))
    add_lagged_column(features, data)
    data = drop_unavailable_rows(features, data[select_fitted_rows(features, data)])
    for group, fit in fits.items():
        rows = data if group is None else data[data["region"] == group]
        actual = fit.summary().loc["display", "estimate"]
        assert actual == pytest.approx(fit_display_coefficient(features, rows), rel=1e-3, abs=1e-5)


@register_property(keep=(None, "weeks", "store"), weights=(None, "frequency"))
def assert_backtest_equals_refit_on_history(features):
    data, statements = simulate_panel(features), build_statements(features)
    # `predict` cannot simulate a choice, nor sales whose market totals it is not given.
    can_simulate = features.kind == "regression" or features.category in ("market_size", "total")
    horizon = 2 if can_simulate or features.lag != "outcome" else 1
    is_future = data["week"] > data["week"].max() - horizon
    fit = fit_statements(statements, data[~is_future])
    future = data[is_future & select_fitted_rows(features, data)]
    spec = choicec.parse("\n".join(statements))
    options = {"method": "mle", "seed": 1, "draws": DRAW_COUNT, "chains": 1, "progress": False}
    level = [*CASE_KEYS, "sku"]
    scores = choicec.backtest(spec, data, horizon=horizon, folds=1, by=level, **options)
    predictions = fit.predict(future.drop(columns="units") if can_simulate else future)
    predicted = predictions[get_prediction_column(predictions)]
    is_scored = (features.kind, features.category) != ("sales", "outside") or future.sku != "damson"
    weights = (future["copies"] if features.weights else 1) * is_scored
    errors = (predicted - future["units"]).abs()
    expected = (weights * errors).sum() / (weights * future["units"]).sum()
    actual = scores.set_index(["model", "level"]).loc[("model", "store, week, sku"), "wmape"]
    is_simulated = features.has_random_effects or features.lag == "outcome"
    assert actual == pytest.approx(expected, rel=0.1 if is_simulated else 1e-6)
    assert scores[["wmape", "bias", "coverage"]].notna().all(axis=None)


@register_property(models=get_models("regression", "sales"), weights=(None, "frequency"))
def assert_planning_answers_agree_with_the_data(features):
    data = simulate_panel(features)
    blocks = [
        "decompose growth {\nstart week <= 6\nend week > 6\n}",
        "promotion cut { price *= 1.2 where week == 6 }",
    ]
    fit = fit_statements([*build_statements(features), *blocks], data)
    with tempfile.TemporaryDirectory() as directory:
        fit.save(Path(directory) / "fit.nc")
        saved = choicec.load_fit(Path(directory) / "fit.nc")
    rows = data[select_fitted_rows(features, data)]
    is_inside = rows["sku"] != ("damson" if features.category == "outside" else "")
    units = rows["units"] * (rows["copies"] if features.weights else 1) * is_inside
    plan = rows[rows["week"] == rows["week"].max()].assign(week=lambda x: x["week"] + 1)
    questions = [
        lambda x: x.decompose(by="sku", draws=2),
        lambda x: x.promotions(draws=2),
        lambda x: x.forecast(plan, by="sku"),
    ]
    changes, events, forecast = answers = [ask_question(fit) for ask_question in questions]
    for ask_question, answer in zip(questions, answers, strict=True):
        pd.testing.assert_frame_equal(ask_question(saved), answer, rtol=1e-9)
    expected = (units * np.where(rows["week"] > 6, 1, -1)).groupby(rows["sku"]).sum()
    actual = changes.groupby("sku")["estimate"].sum()
    np.testing.assert_allclose(actual, expected[actual.index], rtol=1e-6, atol=1e-6)
    promoted_units = (events["base"] + events["incremental"]).sum()
    assert promoted_units == pytest.approx(units[rows["week"] == 6].sum(), rel=0.02)
    if features.lag != "outcome" and "drift" not in str(features.pooling):
        predictions = fit.predict(plan)
        weights = plan["copies"] if features.weights else 1
        expected = (predictions[get_prediction_column(predictions)] * weights).groupby(plan["sku"])
        tolerance = 0.1 if features.has_random_effects else 1e-6
        np.testing.assert_allclose(forecast["units"], expected.sum()[forecast["sku"]], tolerance)


@register_property(weights=(None, "frequency"), action=("multiply",))
def assert_fitted_volumes_sum_predictions(features):
    data = simulate_panel(features)
    fit = fit_features(features, data)
    volumes = compute_fitted_volumes([group.fitted for group in get_group_fits(fit).values()])
    predictions = fit.predict()
    rows = data[select_fitted_rows(features, data)]
    rows = rows.assign(actual=rows["units"], fitted=predictions[get_prediction_column(predictions)])
    weights = rows["copies"] if features.weights else 1
    expected = rows[["actual", "fitted"]].mul(weights, axis=0).groupby(rows["sku"]).sum()
    if (features.kind, features.category) == ("sales", "outside"):
        expected = expected.drop("damson")
    pd.testing.assert_frame_equal(volumes.groupby("sku").sum(), expected, check_dtype=False)


@register_property(
    models=get_models("sales", "choice"),
    lag=(None,),
    pooling=(None, "fixed_slopes", "fixed_intercepts"),
    weights=(None, "frequency"),
    keep=(None, "weeks"),
    split=(None,),
    action=("multiply",),
)
def assert_elasticities_equal_finite_differences(features):
    data = simulate_panel(features)
    fit, step = fit_features(features, data), 1e-5

    def predict_log_totals(factor):
        prices = data["price"] * np.where(data["sku"] == "apple", factor, 1)
        predictions = fit.predict(data.assign(price=prices))
        units = predictions[get_prediction_column(predictions)]
        weighted = units * (data["copies"] if features.weights else 1)
        return np.log(weighted.groupby(data["sku"]).sum()[list(PRODUCTS[:3])])

    expected = (predict_log_totals(1 + step) - predict_log_totals(1 - step)) / (2 * step)
    table = fit.elasticities(data=data).query("changed == 'apple'").set_index("responding")
    np.testing.assert_allclose(table.loc[expected.index, "estimate"], expected, 2e-3, 1e-4)
