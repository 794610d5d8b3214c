"""Fitting a generated spec, and comparing what two equivalent fits answer."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests.equivalence.features import PRODUCTS, build_statements
from tests.support import fit_spec

DRAW_COUNT = 40
_RELATIVE_TOLERANCES = {"exact": 1e-6, "simulated": 5e-4, "sd": 0.02}


class RefusedSpec(Exception):
    """`check` gives an error for the combination, so there is nothing to compare."""


def fit_statements(statements, data):
    """Fit by `mle`. An error that `check` does not give too is a failure."""
    text = "\n".join(statements)
    try:
        return fit_spec(text, data, draws=DRAW_COUNT, chains=1)
    except choicec.SpecError as failure:
        if "simulated likelihood" in failure.diagnostics[0].message:  # `check` knows no method.
            raise RefusedSpec(failure.diagnostics[0].message) from None
        diagnostics = choicec.check(choicec.parse(text), data)
        if errors := [x for x in diagnostics if x.severity == "error"]:
            raise RefusedSpec(f"{errors[0].code}: {errors[0].message}") from None
        raise


def fit_features(features, data):
    return fit_statements(build_statements(features), data)


def fit_equivalent(statements, data):
    """Fit a variant of a spec that was accepted, and so must be accepted too."""
    return fit_spec("\n".join(statements), data, draws=DRAW_COUNT, chains=1)


def get_group_fits(fit):
    return dict(fit) if isinstance(fit, choicec.SplitFit) else {None: fit}


def get_prediction_column(predictions):
    return next(x for x in ("units", "probability", "mean", "median") if x in predictions)


def collect_answers(features, fit, display_unit=1.0, original_labels=None):
    """Return the answers that no choice of coding affects, as a Series with a sorted index.

    `display_unit` is the factor that `display` was multiplied by. `original_labels` undoes a
    relabelling. With random effects, predictions average random draws, so are left out.
    """
    original_labels, answers = original_labels or {}, {}
    for group, group_fit in get_group_fits(fit).items():
        group = original_labels.get(group, group) if isinstance(fit, choicec.SplitFit) else ""
        display = group_fit.summary().loc["display"]
        is_simulated = features.has_random_effects and features.kind != "regression"
        name = "simulated" if is_simulated else "exact"
        answers[group, "log_likelihood", name] = group_fit.log_likelihood
        answers[group, "display", "estimate"] = display["estimate"] * display_unit
        answers[group, "display", "sd"] = display["sd"] * display_unit
        if features.has_random_effects:
            continue
        scenario = group_fit.scenario("change").fillna({"alternative": "all"})
        for row in scenario.itertuples():
            product = original_labels.get(row.alternative, row.alternative)
            if product in ("all", *PRODUCTS):
                answers[group, f"{row.quantity} change", product] = row.change
        predictions = group_fit.predict()
        values = np.sort(predictions[get_prediction_column(predictions)].to_numpy())
        for decile, value in enumerate(np.quantile(values, np.linspace(0, 1, 11))):
            answers[group, "prediction decile", str(decile)] = value
    return pd.Series(answers).sort_index()


def assert_answers_equal(actual, expected):
    assert list(actual.index) == list(expected.index)
    for key, value in expected.items():
        relative = _RELATIVE_TOLERANCES.get(key[2], 2e-3)
        assert actual[key] == pytest.approx(value, rel=relative, abs=2e-4, nan_ok=True), key
