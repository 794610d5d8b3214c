"""Generated specs must answer alike when written, stored or asked in equivalent ways.

CHOICEC_EXAMPLES sets the number of specs for each property, and CHOICEC_SEED the seed:

    CHOICEC_EXAMPLES=500 CHOICEC_SEED=7 pytest tests/equivalence
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, reject, seed, settings

import choicec
from tests.equivalence import pricing_properties  # noqa: F401  It registers its properties.
from tests.equivalence.datasets import simulate_panel
from tests.equivalence.features import (
    MODELS,
    OPTIONS,
    Features,
    build_statements,
    draw_features,
    get_options,
)
from tests.equivalence.properties import PROPERTIES
from tests.equivalence.results import RefusedSpec, collect_answers, fit_features

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

EXAMPLE_COUNT = int(os.environ.get("CHOICEC_EXAMPLES", "4"))
SEED = int(os.environ.get("CHOICEC_SEED", "0"))
MAX_REFUSED_SHARE = 0.5
REGRESSIONS = [
    (
        "column_units_do_not_matter",
        Features(
            "rank",
            pooling="drift",
            availability="binary",
            cluster="store",
            keep="holdout",
            data_seed=5,
        ),
    ),
    ("column_units_do_not_matter", Features("student_t", split="region", instrument="price")),
    (
        "elasticities_equal_finite_differences",
        Features("log_share", nests="written", instrument="price"),
    ),
    (
        "column_units_do_not_matter",
        Features("rank", pooling="fixed_slopes", category="outside", cluster="none"),
    ),
    ("saved_fit_equals_live_fit", Features("sqrt", lag="price")),
    ("scenario_equals_edited_data", Features("sales", price="relative", category="market_size")),
    ("saved_fit_equals_live_fit", Features("log_share", keep="holdout")),
    ("order_does_not_matter", Features("student_t", data_seed=19)),
    ("backtest_equals_refit_on_history", Features("choice", lag="outcome")),
    ("column_units_do_not_matter", Features("log_share", category="market_size", data_seed=3)),
    (
        "scenario_equals_edited_data",
        Features("log_share", category="market_size", consumers="random"),
    ),
]
"""Minimal combinations that once failed."""


@pytest.mark.parametrize(("name", "features"), REGRESSIONS, ids=str)
def test_minimised_failures(name, features):
    PROPERTIES[name][0](features)


@pytest.mark.parametrize("name", PROPERTIES)
def test_generated_specs(name):
    assert_property, allowed = PROPERTIES[name]
    is_refused = []

    @seed(f"{name} {SEED}")
    @settings(max_examples=EXAMPLE_COUNT, suppress_health_check=list(HealthCheck))
    @given(draw_features(**allowed))
    def assert_property_holds(features):
        try:
            assert_property(features)
        except RefusedSpec:
            is_refused.append(True)
            reject()
        is_refused.append(False)

    assert_property_holds()
    assert np.mean(is_refused) <= MAX_REFUSED_SHARE


@pytest.mark.parametrize("model", ["log", "sales", "choice"])
def test_every_option_is_accepted_alone(model):
    for feature in OPTIONS.keys() - {"data_seed"}:
        for option in get_options(model, feature)[1:]:
            features = Features(model, **{feature: option})
            spec = choicec.parse("\n".join(build_statements(features)))
            diagnostics = choicec.check(spec, simulate_panel(features))
            assert not [x.message for x in diagnostics if x.severity == "error"], features


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_accepted(model):
    features = Features(model, category="market_size" if model == "log_share" else None)
    answers = collect_answers(features, fit_features(features, simulate_panel(features)))
    assert answers["", "display", "estimate"] > 3 * answers["", "display", "sd"]
