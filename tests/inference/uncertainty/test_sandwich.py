"""Written `cluster` statements and sampling weights, against other tools' sandwich errors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import choicec
from tests import samples
from tests.samples import SALES, WIDE
from tests.support import fit_quietly, fit_spec, get_codes, get_compile_error

FAULTS = Path(__file__).parents[2] / "faults" / "inputs"
PANEL = samples.simulate_panel(groups=40, periods=25)
JUICE_TERMS = "log(price) + deal + feature\npool intercept by store, sku: none\n"
JUICE_TERMS += "pool intercept by week: none\n"


def load_case(reference, name):
    cases = json.loads((reference / "extended.json").read_text())["cases"]
    return next(case for case in cases if case["id"] == name)


def rename_parameters(errors):
    def rename(name):
        kind, _, label = name.partition("_")
        return f"intercept[{label}]" if kind == "asc" else label.replace("log_price", "log(price)")

    return pd.Series(errors).rename(rename)


def assert_errors_match(actual, errors, rtol):
    expected = rename_parameters(errors)
    np.testing.assert_allclose(actual[expected.index], expected, rtol=rtol)


def test_choice_errors_match_r_sandwich(reference):
    case = load_case(reference, "swissmetro_mnl_robust")
    text = (reference / "specs" / "swissmetro_mnl.choice").read_text()
    column = case["cluster_column"]
    fit = fit_spec(f"{text}\ncluster by {column}", reference / case["data"])
    errors = fit.robust_errors()
    assert_errors_match(errors["sd"], case["std_errors"], 1e-3)
    assert_errors_match(errors["by row"], case["robust_std_errors"], 2e-3)
    assert_errors_match(fit.summary()["sd"], case["clustered_std_errors"], 2e-3)
    assert fit_spec(text, reference / case["data"]).cluster_keys == [column]


@pytest.mark.parametrize(
    ("name", "left_side", "family"),
    [("ols", "log(units)", "normal"), ("poisson", "units", "poisson")],
)
def test_fixed_effects_errors_match_fixest(reference, name, left_side, family):
    case = load_case(reference, f"orange_juice_fixed_effects_{name}")
    text = f"{left_side} ~ {JUICE_TERMS}family {family}\ncluster by store, week"
    fit = fit_spec(text, reference / case["data"], draws=20)
    errors, clustered = fit.robust_errors(), case["clustered_std_errors"]
    assert_errors_match(errors["by row"], case["robust_std_errors"], 0.01)
    assert_errors_match(errors["by store"], clustered["store"], 0.01)
    assert_errors_match(errors["by week"], clustered["week"], 0.01)
    assert_errors_match(fit.summary()["sd"], clustered["store_and_week"], 0.02)


@pytest.mark.parametrize(
    ("family", "outcome", "statsmodels_family"),
    [
        ("normal", "y", sm.families.Gaussian()),
        ("poisson", "count", sm.families.Poisson()),
        ("bernoulli", "won", sm.families.Binomial()),
    ],
)
@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_clustered_regressions_match_statsmodels(family, outcome, statsmodels_family, method):
    fit = fit_spec(f"{outcome} ~ x + z\nfamily {family}\ncluster by shop", PANEL, method)
    groups = {"groups": PANEL["shop"].factorize()[0]}
    peer = smf.glm(f"{outcome} ~ x + z", PANEL, family=statsmodels_family)
    expected = peer.fit(cov_type="cluster", cov_kwds=groups).bse
    np.testing.assert_allclose(fit.robust_errors()["by shop"], expected, rtol=5e-3)
    assert fit.summary().loc["x", "sd"] == pytest.approx(expected["x"], rel=0.05)


def test_random_intercepts_within_clusters_match_generalised_least_squares():
    fit = fit_spec("y ~ x + z + (1 | shop)\ncluster by shop", PANEL)
    estimates = fit.summary()["estimate"]
    covariance = estimates["sigma"] ** 2 * np.eye(25) + estimates["sd(intercept|shop)"] ** 2
    design = np.column_stack([np.ones(len(PANEL)), PANEL[["x", "z"]]]).reshape(40, 25, 3)
    residuals = (
        PANEL["y"].to_numpy().reshape(40, 25) - design @ estimates[["intercept", "x", "z"]].values
    )
    weighted = np.linalg.solve(covariance, design)
    bread = np.linalg.inv(np.einsum("gti,gtj->ij", design, weighted))
    influence = np.einsum("gti,gt->gi", weighted, residuals) @ bread
    expected = np.sqrt((influence**2).sum(axis=0) * 40 / 39)
    np.testing.assert_allclose(fit.robust_errors()["by shop"], expected, rtol=5e-3)


def test_instrumented_errors_match_clustered_two_stage_least_squares():
    rng = np.random.default_rng(0)
    shop = np.repeat(np.arange(50), 20)
    z, shock = rng.normal(size=(2, 1000)) + rng.normal(size=(2, 50))[:, shop]
    x = z + shock + rng.normal(size=1000)
    frame = pd.DataFrame({"shop": shop, "z": z, "x": x, "y": shock - x + rng.normal(size=1000)})
    fit = fit_spec("y ~ x\ninstrument x ~ z\ncluster by shop", frame)
    regressors, instruments = sm.add_constant(x), sm.add_constant(z)
    bread = np.linalg.inv(instruments.T @ regressors)
    residuals = frame["y"].to_numpy() - regressors @ bread @ instruments.T @ frame["y"]
    influence = (instruments * residuals[:, None]).reshape(50, 20, 2).sum(axis=1) @ bread.T
    expected = np.sqrt((influence[:, 1] ** 2).sum() * 50 / 49)
    assert fit.robust_errors().loc["x", "by shop"] == pytest.approx(expected, rel=5e-3)


def test_frequency_weights_equal_repeated_rows():
    weighted = fit_spec("count ~ x\nfamily poisson\nweights w\ncluster by shop", PANEL)
    repeated = PANEL.loc[PANEL.index.repeat(PANEL["w"])]
    expected = fit_spec("count ~ x\nfamily poisson\ncluster by shop", repeated).robust_errors()
    columns = ["sd", "reported", "by shop", "by row"]
    np.testing.assert_allclose(weighted.robust_errors()[columns], expected[columns], rtol=1e-3)


@pytest.mark.parametrize("statement", ["sampling_weights 1000 * u", "weights u / 7.5"])
def test_sampling_weights_match_weighted_least_squares_at_any_scale(statement):
    frame = PANEL[["y", "x"]].assign(u=PANEL["w"] ** 3)
    fit = fit_spec(f"y ~ x\n{statement}", frame)
    expected = smf.wls("y ~ x", frame, weights=frame["u"]).fit(cov_type="HC1")
    np.testing.assert_allclose(fit.summary()["estimate"][:2], expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.summary()["sd"][:2], expected.bse, rtol=5e-3)


def test_sampling_weights_are_scaled_within_each_split_group():
    text = 'y ~ x\nsampling_weights w * (1 + 9 * (region == "east"))\ncluster none\n'
    group = fit_spec(text + "split by region", PANEL)["east"]
    alone = fit_spec(text, PANEL[PANEL["region"] == "east"])
    pd.testing.assert_frame_equal(group.summary(), alone.summary())


@pytest.mark.parametrize(
    ("directory", "expected"),
    [("weights-that-sum-to-one", 0.020124), ("overdispersed-poisson", 0.17486)],
)
def test_default_errors_match_the_sandwich(directory, expected):
    fit = fit_quietly(choicec.compile(FAULTS / directory / "model.choice"))
    assert fit.summary().loc["log(price)", "sd"] == pytest.approx(expected, rel=0.03)


def test_cluster_none_keeps_the_likelihoods_errors_and_warns_of_dependence():
    fit = fit_spec("y ~ x\ncluster none", PANEL)
    expected = smf.ols("y ~ x", PANEL).fit().bse
    np.testing.assert_allclose(fit.summary()["sd"][:2], expected, rtol=2e-3)
    assert get_codes(fit) == ["too-narrow"] and "shop" in fit.diagnostics[0].message
    assert fit.cluster_keys == [] and "unadjusted_posterior" not in fit.idata


@pytest.mark.parametrize(
    ("text", "frame", "code"),
    [
        (SALES + "utility ~ price\ncluster by sku", samples.simulate_market(), "bad-cluster"),
        ("y ~ x\nlet high = y > 0\ncluster by high", PANEL, "bad-cluster"),
        ("y ~ x\nkeep t == 1\ncluster by t", PANEL, "bad-cluster"),
        ("y ~ x\ncluster by shops", PANEL, "unknown-column"),
        ("y ~ x\ncluster by shop", PANEL.assign(shop=PANEL["shop"][1:]), "missing-value"),
        ("y ~ x\ncluster by shop, t, w, kind, region", PANEL, "limit"),
        ("y ~ x\nweights w\nsampling_weights w", PANEL, "duplicate-statement"),
        (
            WIDE + "utility ~ price\nclasses 2 by person\nsampling_weights w",
            samples.simulate_wide(),
            "not-supported",
        ),
        (
            WIDE + "utility ~ price + (0 + price | person)\nweights w / 2",
            samples.simulate_wide(),
            "not-supported",
        ),
        (
            WIDE + "utility ~ price\nclasses 2 by person\ncluster by id",
            samples.simulate_wide(),
            "bad-cluster",
        ),
    ],
)
def test_invalid_statements_are_refused(text, frame, code):
    assert get_compile_error(text, frame).code == code
