"""`pool sigma by g`, and likewise `alpha` and `concentration`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import choicec

SIGMAS = np.array([0.1, 0.15, 0.2, 0.3, 0.45, 0.7])
SALES = "sales units of sku per store, week\nutility ~ x"


@pytest.fixture(scope="module")
def data():
    """In each store, y has sd `SIGMAS`; alpha is 1 / sd^2, and the concentration 10 / sd^2."""
    rng = np.random.default_rng(0)
    store, week, sku = np.indices((len(SIGMAS), 50, 3))
    x, sd = rng.normal(0, 0.5, sku.shape), SIGMAS[store]
    weights = rng.gamma(special.softmax(-x, axis=2) * 10 / sd**2)
    columns = {"store": store, "week": week, "sku": sku, "x": x, "y": rng.normal(1 - x, sd)}
    columns["count"] = rng.poisson(rng.gamma(1 / sd**2, sd**2 * np.exp(6 - x)))
    columns["units"] = rng.multinomial(20_000, weights / weights.sum(axis=2, keepdims=True))
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def compile_spec(data, *statements):
    return choicec.compile(choicec.parse("\n".join([*statements, "cluster none"])), data=data)


def get_levels(fit, name):
    return fit.summary()["estimate"][[f"{name}[{store}]" for store in range(6)]].to_numpy()


def test_unpooled_sigma_gives_weighted_least_squares(data):
    fit = compile_spec(data, "y ~ x", "pool sigma by store: none").fit("mle")
    sigma, columns = get_levels(fit, "sigma")[data["store"]], np.vander(data["x"], 2)
    slopes = np.linalg.lstsq(columns / sigma[:, None], data["y"] / sigma)[0]
    residuals = data["y"] - columns @ slopes
    assert np.allclose(fit.summary()["estimate"][["x", "intercept"]], slopes, atol=1e-5)
    assert np.allclose(sigma**2, (residuals**2).groupby(data["store"]).transform("mean"), rtol=1e-3)
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(residuals, 0, sigma).sum())


def test_unpooled_concentration_matches_scipy(data):
    statements = SALES, "family dirichlet_multinomial", "pool concentration by store: none"
    fit = compile_spec(data, *statements).fit("mle")
    rows = data.sort_values(["store", "week", "sku"])
    shares = fit.predict(rows)["probability"].to_numpy().reshape(-1, 3)
    alpha = shares * get_levels(fit, "concentration")[rows["store"].to_numpy()[::3], None]
    units = rows["units"].to_numpy().reshape(-1, 3)
    expected = stats.dirichlet_multinomial.logpmf(units, alpha, 20_000)
    assert fit.log_likelihood == pytest.approx(expected.sum())


@pytest.mark.parametrize("mode", ["none", "partial"])
@pytest.mark.parametrize(
    ("model", "name", "expected"),
    [
        ("y ~ x", "sigma", SIGMAS),
        ("count ~ x\nfamily negative_binomial", "alpha", 1 / SIGMAS**2),
        (SALES, "concentration", 10 / SIGMAS**2),
        (f"{SALES}\nfamily log_share", "sigma", SIGMAS * np.sqrt(0.36)),
    ],
)
def test_levels_are_recovered_and_set_the_predictive_sd(
    data, model, name, expected, mode, tmp_path
):
    fit = compile_spec(data, model, f"pool {name} by store: {mode}").fit(
        "laplace", draws=50, seed=0
    )
    assert np.abs(np.log(get_levels(fit, name) / expected)).max() < 0.45
    fit.save(tmp_path / "fit.nc")
    draws = choicec.load_fit(tmp_path / "fit.nc").predictive_draws(data.assign(x=0.0))
    sds = draws.std().groupby(data["store"].to_numpy()).mean()
    assert np.ptp(np.log(sds / SIGMAS)) < 0.4


def test_partial_sigma_beside_a_drift_in_every_row(data):
    drift = np.cumsum(np.random.default_rng(1).normal(0, 0.05, (6, 150)), axis=1)
    period = 3 * data["week"] + data["sku"]
    data = data.assign(period=period, y=data["y"] + drift[data["store"], period])
    statements = "pool intercept by store along period: random_walk", "pool sigma by store: partial"
    fit = compile_spec(data, "y ~ x", *statements).fit("mle", draws=50)
    assert np.allclose(get_levels(fit, "sigma"), SIGMAS, rtol=0.2)
    assert fit.summary()["estimate"]["sd(sigma|store)"] == pytest.approx(0.65, abs=0.15)


def test_unseen_level_has_a_finite_mean_on_the_log_scale(data):
    data = data[data["store"].isin([0, 3, 5])].assign(volume=lambda rows: np.exp(rows["y"]))
    fit = compile_spec(data, "log(volume) ~ x", "pool sigma by store: partial").fit(
        "laplace", seed=0
    )
    mean = fit.predict(pd.DataFrame({"store": [99], "x": [0.0]}))["mean"].item()
    assert np.exp(0.95) < mean < np.exp(1 + SIGMAS[-1] ** 2 / 2)


def test_unseen_level_needs_partial_pooling(data):
    partial, unpooled = (
        compile_spec(data, "y ~ x", f"pool sigma by store: {mode}").fit("mle")
        for mode in ("partial", "none")
    )
    plan = pd.DataFrame({"store": [99], "x": [0.0]})
    assert SIGMAS[2] < partial.predictive_draws(plan).std().item() < SIGMAS[-1]
    with pytest.raises(choicec.SpecError, match=r"sigma\[99\]"):
        unpooled.predict(plan)


@pytest.mark.parametrize(
    ("statements", "code"),
    [
        ("y ~ x\npool sigma along week: ar1", "bad-pooling"),
        ("y ~ x\npool sigma by store: partial(negative)", "bad-pooling"),
        ("y ~ x\npool sigma by store: none\npool sigma by sku: none", "bad-pooling"),
        ("y ~ x\nfamily student_t\npool nu by store: none", "bad-pooling"),
        ("y ~ x\npool alpha by store: none", "unknown-parameter"),
        (f"{SALES}\npool concentration by sku: none", "varies-within-case"),
    ],
)
def test_invalid_pooling_is_rejected(data, statements, code):
    with pytest.raises(choicec.SpecError) as failure:
        compile_spec(data, statements)
    assert [diagnostic.code for diagnostic in failure.value.diagnostics] == [code]
