"""`pool ... along`, against dense Gaussian-process algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import choicec

SD, RHO, SIGMA = 0.2, 0.8, 0.3
PROCESSES = ["random_walk", "ar1"]


def compute_covariance(process, data, sd=SD, rho=RHO):
    """Return the drift's covariance between the rows of `data`."""
    week = data["week"].to_numpy()
    is_same_series = np.equal.outer(data["sku"].to_numpy(), data["sku"].to_numpy())
    if process == "ar1":
        return is_same_series * sd**2 / (1 - rho**2) * rho ** np.abs(np.subtract.outer(week, week))
    age = (data["week"] - data.groupby("sku")["week"].transform("min") + 1).to_numpy()
    return is_same_series * sd**2 * np.minimum.outer(age, age)


def simulate_panel(process, series_count=3, week_count=24):
    """Return series with gaps and different first weeks, in shuffled rows."""
    rng = np.random.default_rng(1)
    sku, week = np.indices((series_count, week_count)).reshape(2, -1)
    data = pd.DataFrame({"sku": np.array(list("abcdefghijklmnop"))[sku], "week": week})
    data = data[(week >= sku) & (week % 7 != 5)].sample(frac=1, random_state=0)
    data = data.reset_index(drop=True).assign(x=rng.normal(size=len(data)))
    covariance = compute_covariance(process, data) + SIGMA**2 * np.eye(len(data))
    return data.assign(y=rng.multivariate_normal(1 - data["x"], covariance))


def build_spec(process, *statements):
    lines = ["y ~ x", f"pool intercept by sku along week: {process}", "cluster none", *statements]
    return choicec.parse("\n".join(lines))


def build_fixed_spec(process):
    statements = [
        "pool intercept by sku: complete",
        "fix intercept = 1",
        "prior x ~ Normal(-1, 0.001)",
    ]
    statements += [f"fix sigma = {SIGMA}", f"fix sd(intercept | sku:week) = {SD}"]
    statements += [f"fix rho(intercept | sku:week) = {RHO}"] * (process == "ar1")
    return build_spec(process, *statements)


@pytest.mark.parametrize("process", PROCESSES)
def test_mle_matches_dense_marginal_likelihood(process):
    data = simulate_panel(process, series_count=5, week_count=30)
    columns = np.column_stack([pd.get_dummies(data["sku"]), data["x"]]).astype(float)

    def compute_deviance(scales):
        covariance = compute_covariance(process, data, scales[0], scales[2])
        covariance += scales[1] ** 2 * np.eye(len(data))
        weighted = np.linalg.solve(covariance, columns)
        slopes = np.linalg.solve(columns.T @ weighted, weighted.T @ data["y"])
        return -stats.multivariate_normal.logpdf(data["y"], columns @ slopes, covariance)

    expected = optimize.minimize(compute_deviance, [SD, SIGMA, RHO], bounds=[(0.01, 0.99)] * 3)
    fit = choicec.compile(build_spec(process, "pool intercept by sku: none"), data=data).fit("mle")
    estimates = fit.summary()["estimate"]
    assert fit.log_likelihood == pytest.approx(-expected.fun, abs=1e-3)
    assert estimates["sd(intercept|sku:week)"] == pytest.approx(expected.x[0], abs=0.005)
    if process == "ar1":
        assert estimates["rho(intercept|sku:week)"] == pytest.approx(expected.x[2], abs=0.01)


@pytest.mark.parametrize("process", PROCESSES)
def test_forecast_matches_conditional_normal(process):
    data = simulate_panel(process)
    plan = pd.DataFrame(
        {"sku": list("aaabbbzz"), "week": [24, 25, 36, 12, 30, 19, 24, 28], "x": 0.0}
    )
    covariance = compute_covariance(process, pd.concat([data, plan], ignore_index=True))
    past, future = slice(len(data)), slice(len(data), None)
    gain = np.linalg.solve(
        covariance[past, past] + SIGMA**2 * np.eye(len(data)), covariance[past, future]
    ).T
    mean = 1 + gain @ (data["y"] - 1 + data["x"])
    expected = covariance[future, future] - gain @ covariance[past, future]
    expected += SIGMA**2 * np.eye(len(plan))
    fit = choicec.compile(build_fixed_spec(process), data=data).fit("laplace", seed=0)
    draws = fit.predictive_draws(plan).to_numpy()
    sds = np.sqrt(np.diag(expected))
    assert np.abs((draws.mean(axis=0) - mean) / sds).max() < 0.1
    assert np.abs((np.cov(draws.T) - expected) / np.outer(sds, sds)).max() < 0.12
    alone, together = fit.predict(plan.iloc[[2]]), fit.predict(plan).iloc[[2]]
    assert alone["mean"].item() == pytest.approx(together["mean"].item())


@pytest.mark.parametrize("process", PROCESSES)
def test_pymc_prior_matches_dense_density(process):
    import pymc as pm

    data = simulate_panel(process, series_count=2, week_count=8).sort_values(["sku", "week"])
    model = choicec.compile(build_fixed_spec(process), data=data).pymc
    states = pm.draw(model["intercept|sku:week"], 4000, 0, mode="FAST_COMPILE")
    expected = compute_covariance(process, data)
    assert np.abs(np.cov(states.T) - expected).max() < 0.1 * expected.max()


def test_dates_and_numbers_give_the_same_fit(tmp_path):
    data = simulate_panel("ar1")
    plan = pd.DataFrame({"sku": "a", "week": [26, 30], "x": 0.0})
    means = []
    for convert in (
        lambda week: week,
        lambda week: pd.Timestamp("2024-01-07") + pd.to_timedelta(7 * week, unit="D"),
        lambda week: 2000 + week / 12,
        lambda week: 202001 + 100 * (week // 12) + week % 12,
    ):
        model = choicec.compile(build_fixed_spec("ar1"), data=data.assign(week=convert(data.week)))
        model.fit("laplace", seed=0).save(path := tmp_path / f"{len(means)}.nc")
        means.append(
            choicec.load_fit(path).predict(plan.assign(week=convert(plan["week"])))["mean"]
        )
    assert np.ptp(means, axis=0).max() < 0.03


def test_step_merges_periods_backwards_from_the_last():
    data = simulate_panel("ar1")
    plan = pd.DataFrame({"sku": "a", "week": [22, 24, 28, 29], "x": 0.0})
    stepped = choicec.compile(build_spec("ar1(step = 5)"), data=data).fit("mle")
    data, merged_plan = (frame.assign(week=(frame["week"] + 1) // 5) for frame in (data, plan))
    merged = choicec.compile(build_spec("ar1"), data=data).fit("mle")
    assert stepped.log_likelihood == pytest.approx(merged.log_likelihood)
    means = stepped.predict(plan)["mean"]
    assert means[1] == means[2] != means[3]
    assert np.allclose(means, merged.predict(merged_plan)["mean"], atol=0.03)


def test_series_get_pooled_levels_unless_the_spec_gives_them_levels():
    data = simulate_panel("ar1", series_count=5)

    def has_pooled_levels(formula):
        text = f"{formula}\npool intercept by sku along week: ar1"
        return "sd(intercept|sku)" in choicec.compile(choicec.parse(text), data=data).parameters

    assert has_pooled_levels("y ~ x")
    assert not has_pooled_levels("y ~ x + sku")
    assert not has_pooled_levels("y ~ x\npool intercept by sku: none")


def test_sales_model_recovers_a_drifting_price_coefficient():
    rng = np.random.default_rng(0)
    slope = -2 + np.cumsum(rng.normal(0, 0.15, 40))
    price = rng.uniform(1, 2, (40, 6))
    weights = np.exp(slope[:, None] * price)
    units = rng.multinomial(3000, weights / weights.sum(axis=1, keepdims=True))
    week, sku = np.indices(price.shape).reshape(2, -1)
    data = pd.DataFrame({"week": week, "sku": sku, "price": price.ravel(), "units": units.ravel()})
    text = "sales units of sku per week\nutility ~ price\npool price along week: random_walk"
    summary = choicec.compile(choicec.parse(text), data=data).fit("mle").summary()
    path = summary["estimate"][[f"price[{week}]" for week in range(40)]]
    assert np.abs(path - slope).mean() < 0.08


def test_extends_adds_drift_beside_other_pooling(tmp_path):
    (tmp_path / "base.choice").write_text("y ~ x\npool intercept by sku: none\n")
    (tmp_path / "drift.choice").write_text('extends "base.choice"\npool intercept along week: ar1')
    (tmp_path / "plain.choice").write_text('extends "drift.choice"\ndrop pool intercept')
    data = simulate_panel("ar1")
    names = choicec.compile(tmp_path / "drift.choice", data=data).parameters
    assert {"intercept[a]", "rho(intercept|week)"} <= set(names)
    names = choicec.compile(tmp_path / "plain.choice", data=data).parameters
    assert set(names) == {"intercept", "x", "sigma"}


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("pool x by sku: ar1", "bad-pooling"),
        ("pool x along week: partial", "bad-pooling"),
        ("pool x along week: ar1(2)", "bad-pooling"),
        ("pool x along week: ar1(step = 0.5)", "bad-pooling"),
        ("pool x along week: ar1(step = 24)", "unidentified"),
        ("pool x by week along week: ar1", "bad-pooling"),
        ("pool x by sku > x along week: ar1", "bad-pooling"),
        ("pool x along week: ar1\npool x by sku: partial(negative)", "bad-pooling"),
        ("pool x along y: ar1", "bad-value"),
        ("pool x along sku: ar1", "wrong-type"),
        ("pool x along day: ar1", "unknown-column"),
        ("pool x along week: ar1\nkeep week == 3", "unidentified"),
    ],
)
def test_invalid_drift_is_rejected(statement, code):
    with pytest.raises(choicec.SpecError) as failure:
        choicec.compile(choicec.parse(f"y ~ x\n{statement}"), data=simulate_panel("ar1"))
    assert [diagnostic.code for diagnostic in failure.value.diagnostics] == [code]
