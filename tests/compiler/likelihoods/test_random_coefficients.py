"""Random coefficients on aggregate sales, against PyBLP's estimates and a plain NumPy oracle."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.stats import norm

import choicec
from choicec.analysis.markets.bertrand import BertrandGame
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.likelihoods.random_coefficients.consumers import ShareInversion
from tests.nevo import DIRECTORY, HEADER, INSTRUMENTS, read_products
from tests.support import (
    build_design,
    compile_text,
    compute_numerical_gradient,
    fit_spec,
    get_codes,
    get_compile_error,
)

NEVO = f"""{HEADER}consumers "{(DIRECTORY / "nevo_agents.csv").as_posix()}"
utility ~ prices + sugar:(income + age) + mushy:(income + age) + income + age +
  prices:(income + income_squared + child)
pool intercept, prices, sugar, mushy by consumer: partial
instrument prices ~ {INSTRUMENTS}
scenario merger {{
  firm_ids = 1 where firm_ids == 2
  equilibrium
}}
"""
LAYOUT = "sales share of product per market\nmarket_size 1\n"
NESTED = """nests { ab { a, b }, cd { c, d }, e }
utility ~ 0 + price + x + price:income
pool x by consumer: partial
"""
NESTS = np.array([0, 0, 1, 1, 2])
TRUTH = {"price": -1.5, "x": 1.0, "sd(x|consumer)": 1.2, "price:income": 0.5}
TRUTH |= {"lambda[ab]": 0.6, "lambda[cd]": 0.8}
AGENTS = pd.DataFrame(
    {
        "weights": [0.1, 0.2, 0.3, 0.25, 0.15],
        "nodes0": [-1.8, -0.5, 0.1, 0.9, 1.4],
        "income": [0.5, -1.5, 1.0, -1.0, 1.2],
    }
)


def compute_shares(delta, market):
    """Return the shares of one `market` under `TRUTH`, at the mean utilities `delta`."""
    lambdas, is_member = np.array([0.6, 0.8, 1.0]), np.eye(3)[NESTS]
    tastes = 1.2 * np.outer(AGENTS["nodes0"], market["x"])
    tastes += 0.5 * np.outer(AGENTS["income"], market["price"])
    powers = np.exp((np.asarray(delta) + tastes) / lambdas[NESTS])
    sums = powers @ is_member
    nest_shares = sums**lambdas / (1 + (sums**lambdas).sum(axis=1, keepdims=True))
    return AGENTS["weights"].to_numpy() @ (powers * (nest_shares / sums)[:, NESTS])


def simulate_markets(market_count):
    rng, (market, product) = np.random.default_rng(0), np.divmod(np.arange(5 * market_count), 5)
    x, z, shock, noise = rng.normal(size=(4, len(market)))
    price = 1.5 + 0.5 * z + 0.2 * shock + 0.1 * noise
    frame = pd.DataFrame({"market": market, "product": np.array([*"abcde"])[product], "x": x})
    frame = frame.assign(z=z, price=price, delta=x - 1.5 * price + 0.2 * shock)
    shares = [compute_shares(rows["delta"], rows) for _, rows in frame.groupby("market")]
    partner = np.arange(len(frame)) + np.array([1, -1, 1, -1, 0])[product]
    rivals = {"rival_x": x[partner] * (product < 4), "rival_z": z[partner] * (product < 4)}
    return frame.assign(share=np.concatenate(shares), is_ab=1.0 * (product < 2), **rivals)


@pytest.fixture
def nested_text(tmp_path):
    AGENTS.to_csv(tmp_path / "agents.csv", index=False)
    return f'{LAYOUT}consumers "{(tmp_path / "agents.csv").as_posix()}"\n{NESTED}' + (
        "instrument price ~ z + I(z^2) + I(x^2) + x:z + (rival_x + rival_z) * is_ab +"
        " I(market_sum(x)) + I(market_sum(z)) + I(x * market_sum(x))\n"
    )


def fix_parameters(text):
    return text + "".join(f"fix {name} = {value}\n" for name, value in TRUTH.items())


def test_nevo_with_demographics_matches_pyblp():
    fit = fit_spec(NEVO, read_products(), "gmm", draws=4)
    estimates, errors = fit.summary()["estimate"], fit.robust_errors()["by row"]
    for name, estimate, error in [
        ("prices", -62.729895, 14.803214),
        ("sd(intercept|consumer)", 0.5580936, 0.1625326),
        ("sd(sugar|consumer)", -0.0057836, 0.0135045),
        ("prices:income", 588.32509, 270.44101),
        ("age:mushy", -1.3533932, 0.6671086),
    ]:
        assert abs(estimates[name] - estimate) < 1e-4 * error
        assert errors[name] == pytest.approx(error, rel=0.01)
    assert fit.fitted.result.gmm.objective == pytest.approx(4.5615142)
    with pytest.warns(choicec.SpecWarning):
        costs, prices = fit.marginal_costs()["estimate"], fit.predict(scenario="merger")["price"]
    assert list(costs[:3]) == pytest.approx([0.0359252, 0.08665348, 0.08938191], rel=1e-5)
    assert list(prices[:3]) == pytest.approx([0.08537608, 0.12705453, 0.14748225], rel=1e-5)


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
def test_compiled_equilibrium_equals_the_general_solver(monkeypatch):
    text = f"""{LAYOUT}consumers {{ points: 5 }}
        roles {{ owner: is_ab, cost: cost }}
        utility ~ 0 + price + log(price) + x
        pool x, price by consumer: partial
        fix price = -2
        fix log(price) = -1
        fix sd(price|consumer) = 0.2
        scenario merger {{
          is_ab = 1 for c
          equilibrium
        }}"""
    fit = fit_spec(text, simulate_markets(10).assign(cost=0.5).query("price > 0.5"), draws=4)
    compiled = fit.predict(scenario="merger")
    monkeypatch.setattr(BertrandGame, "_is_logit_mixture", lambda self, batch: False)
    assert compiled["price"].tolist() == pytest.approx(
        fit.predict(scenario="merger")["price"].tolist()
    )


@pytest.mark.parametrize(
    ("formula", "first_stage", "expected", "codes"),
    [
        ("0 + prices", "0", [-35.150680, 29.540040, 0.0721541], []),
        ("0 + one + prices + sugar + mushy", "1", [-11.281535, 0, 0.0483671], ["sd-at-zero"]),
    ],
)
def test_nevo_with_quadrature_matches_pyblp(formula, first_stage, expected, codes):
    text = f"""{HEADER}consumers
        let one = 1
        utility ~ {formula}
        pool prices, sugar by consumer: partial
        instrument prices ~ {first_stage} + {INSTRUMENTS}
        allow unused-definition"""
    fit = fit_spec(text, read_products(), "gmm", draws=4)
    names = ["prices", "sd(prices|consumer)", "sd(sugar|consumer)"]
    assert list(fit.summary()["estimate"][names]) == pytest.approx(expected, rel=1e-5)
    assert get_codes(fit) == codes


@pytest.mark.parametrize("method", ["gmm", "laplace"])
def test_nested_market_with_demographics_is_recovered(nested_text, method):
    table = fit_spec(nested_text, simulate_markets(150), method, draws=100).summary()
    for name, value in TRUTH.items():
        assert abs(table["estimate"][name] - value) < 3 * table["sd"][name] < 0.6, name


def test_log_density_includes_the_jacobian(nested_text):
    data = simulate_markets(8)
    design = build_design(nested_text.partition("(rival_x")[0] + "rival_z", data)
    values = dict.fromkeys(design.parameters.names, 0.0) | TRUTH | {"sigma": 0.3}
    pointwise = next(LoweredDesign(design).compute_pointwise_logp(np.array([[*values.values()]])))
    market = data[:5]

    def compute_log_ratios(delta):
        shares = compute_shares(delta, market)
        return np.log(shares / (1 - shares.sum()))

    jacobian = compute_numerical_gradient(compute_log_ratios, market["delta"].to_numpy())
    shocks = market["delta"] - market["x"] + 1.5 * market["price"]
    expected = norm.logpdf(shocks, scale=0.3).sum() - np.linalg.slogdet(jacobian)[1]
    assert pointwise[:5].sum() == pytest.approx(expected, abs=1e-6)
    program = LogPosterior(LoweredDesign(design), priors=True).program
    point = np.random.default_rng(0).normal(0, 0.3, program.size)
    gradient = compute_numerical_gradient(lambda x: program(x)[0], point)
    assert program(point)[1] == pytest.approx(gradient, rel=1e-5, abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*outside-range")
def test_queries_match_the_oracle_after_the_agent_file_is_gone(nested_text, tmp_path):
    data = simulate_markets(20)
    fit_spec(fix_parameters(nested_text), data, "gmm", draws=4).save(tmp_path / "fit.nc")
    (tmp_path / "agents.csv").unlink()
    fit = choicec.load_fit(tmp_path / "fit.nc")

    def compute_units(price_factor=1.0, shift=0.0):
        """Return each product's units after `a` has its price scaled and its utility shifted."""
        units, is_changed = 0, np.arange(5) == 0
        for _, rows in data.groupby("market"):
            change = rows["price"] * (price_factor - 1) * is_changed
            delta = rows["delta"] - 1.5 * change + shift * is_changed
            units += compute_shares(delta, rows.assign(price=rows["price"] + change))
        return units

    base, products = compute_units(), [*"abcde"]
    table = fit.elasticities().query("changed == 'a'").set_index("responding")["estimate"]
    expected = np.log(compute_units(1 + 1e-6) / base) / 1e-6
    assert list(table[products]) == pytest.approx(expected, rel=1e-4)
    table = fit.diversion().query("removed == 'a'").set_index("gaining")["estimate"]
    assert list(table[products[1:]]) == pytest.approx(
        (compute_units(shift=-99) - base)[1:] / base[0]
    )
    table = (
        fit.scenario("price *= 1.01 for a").query("quantity == 'units'").set_index("alternative")
    )
    assert list(table["scenario"][products]) == pytest.approx(compute_units(1.01))
    new = data[:5].drop(columns="share").assign(market=99)
    expected = compute_shares(new["x"] - 1.5 * new["price"], new)
    assert list(fit.predict(new)["probability"][:5]) == pytest.approx(expected)


def test_inversion_converges_at_extreme_tastes_and_reports_failure(nested_text):
    inversion = build_design(nested_text, simulate_markets(20)).outcome.inversion
    delta, _ = inversion.evaluate(np.array([15.0, 10.0, 0.05, 0.05]))
    values = np.ones(inversion.consumers.positions.max() + 1)
    values[inversion.positions] = 15.0, 10.0, 0.05, 0.05
    shares = inversion.consumers.compute_choices(values, delta)[0][inversion.consumers.inside_rows]
    assert np.log(shares) == pytest.approx(inversion.log_shares, abs=1e-9)
    assert inversion.evaluate(np.array([np.nan, 0.0, 0.5, 0.5])) is None


def test_a_search_without_a_converged_inversion_is_an_error(nested_text, monkeypatch):
    monkeypatch.setattr(ShareInversion, "evaluate", lambda self, values: None)
    with pytest.raises(choicec.SpecError, match="did not converge"):
        compile_text(nested_text, simulate_markets(20)).fit("gmm")


@pytest.mark.parametrize("options", ["", "{ points: 20 }", "{ draws: 2000 }"])
def test_integration_rules_agree_with_dense_quadrature(options):
    data = simulate_markets(4)
    text = f"{LAYOUT}consumers {options}\nutility ~ 0 + price\npool x by consumer: partial"
    delta = build_design(text, data).outcome.inversion.evaluate(np.array([0.7]))[0]
    grid, market = np.linspace(-6, 6, 201), data[:5]

    def compute_errors(candidate):
        powers = np.exp(candidate + 0.7 * np.outer(grid, market["x"]))
        shares = norm.pdf(grid) * 0.06 @ (powers / (1 + powers.sum(axis=1, keepdims=True)))
        return np.log(shares / market["share"])

    assert delta[:5] == pytest.approx(root(compute_errors, np.zeros(5)).x, abs=2e-3)


def test_a_changed_agent_file_changes_the_data_hash(nested_text, tmp_path):
    data = simulate_markets(20)
    before = fit_spec(fix_parameters(nested_text), data, "gmm", draws=4).hashes
    AGENTS.assign(income=-AGENTS["income"]).to_csv(tmp_path / "agents.csv", index=False)
    assert fit_spec(fix_parameters(nested_text), data, "gmm", draws=4).hashes != before


@pytest.mark.parametrize(
    ("old", "new", "agents", "message"),
    [
        ("market_size 1", "", AGENTS, "needs an outside good"),
        ("market_size 1", "market_size 1\nfamily multinomial", AGENTS, "needs `family log_share`"),
        ("partial", "partial(negative)", AGENTS, "independent and normal"),
        ("+ x +", "+ x + (0 + price | consumer) +", AGENTS, "needs a column"),
        ("+ x +", "+ lag(share, along = market, by = product, fill = 0) +", AGENTS, "a lag"),
        ("ab { a, b }, cd { c, d }", "abc { ab { a, b }, c }, d", AGENTS, "one level"),
        ("price:income", "I(price / income)", AGENTS, "reads both"),
        ("pool x", "pool x, price", AGENTS, "not nodes1"),
        ("", "", AGENTS.assign(market=0), "no consumers for 19 cases"),
        ("", "", AGENTS.assign(weights=-1.0), "zero or more"),
        ("", "", AGENTS.assign(income=1.0), "does not differ"),
        ("", "", AGENTS.assign(x=range(5)), "both the data and the consumers"),
    ],
)
def test_bad_input_is_refused(nested_text, tmp_path, old, new, agents, message):
    agents.to_csv(tmp_path / "agents.csv", index=False)
    assert message in get_compile_error(nested_text.replace(old, new), simulate_markets(20)).message
