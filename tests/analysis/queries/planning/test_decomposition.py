"""`decompose` against brute-force Shapley values and simulated drivers."""

from itertools import permutations

import numpy as np
import pytest

from choicec.analysis.queries.planning.share_shifts import ShareShifter
from tests import gallery, oracle, samples
from tests.scanner_panel import CROSS, REGRESSION, ROLES, SALES, ScannerPanel
from tests.support import build_design, fit_spec, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
PERIODS = {"start": "week <= 30", "end": "week > 30"}


def compute_shapley_values(changes, evaluate):
    """`evaluate` maps a sum of `changes` to a number."""
    values, orders = dict.fromkeys(changes, 0.0), list(permutations(changes))
    for order in orders:
        total = 0 * changes[order[0]]
        for name in order:
            values[name] += (evaluate(total + changes[name]) - evaluate(total)) / len(orders)
            total = total + changes[name]
    return values


def test_regression_equals_brute_force_shapley_values():
    panel = ScannerPanel()
    fit = fit_spec("log(units) ~ sku + store + log(price) + deal", panel.to_frame())
    estimates, logs = get_estimates(fit), np.log(panel.units)
    effects = {
        "price": estimates["log(price)"] * np.log(panel.price),
        "deal": estimates["deal"] * panel.deal,
    }
    effects["unexplained"] = logs - sum(effects.values())
    changes = {name: x[:, 30:] - x[:, :30] for name, x in effects.items()}
    expected = compute_shapley_values(changes, lambda x: np.exp(logs[:, :30] + x).sum())
    assert fit.decompose(**PERIODS).set_index("driver")["estimate"].to_dict() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("start", ["log(units) ~ sku + ", f"{samples.SALES}utility ~ "])
def test_interaction_is_shared_whatever_its_centring(start):
    data = ScannerPanel().to_frame()
    data["deal"] = np.roll(data["deal"], 12) | data["deal"]
    plain, centred = (
        fit_spec(f"{start}{price} * deal", data).decompose(**PERIODS, by="sku", draws=2)
        for price in ("log(price)", "center(log(price))")
    )
    assert not plain["driver"].str.contains(":").any()
    assert centred["estimate"].to_numpy() == pytest.approx(plain["estimate"].to_numpy(), abs=0.5)


def test_share_shifts_match_the_nested_logit_oracle():
    data = samples.simulate_market(1, 10).query("week == 10 and sku not in ('p00', 'p01')")
    tree = samples.build_market_tree()
    tree["g0"]["b0"] = {"p02": None}
    text = f"{samples.SALES}utility ~ price\nnests by segment > brand"
    design = build_design(text, samples.simulate_market(1, 10).query("sku not in ('p00', 'p01')"))
    lambdas = {"g0": 0.8, "g1": 0.7, "b0": 0.8, "b1": 0.5, "b2": 0.4, "b3": 0.6}
    parameters = np.zeros(design.parameters.size)
    parameters[design.tree.lambdas] = [lambdas[x[-1]] if x else 1 for x in design.tree.nests]
    parameters[0] = 0.6
    utility, change = np.random.default_rng(0).normal(size=(2, len(data)))

    def compute_units(values):
        arguments = (
            tree,
            dict(zip(data["sku"], values, strict=True)),
            lambdas,
            dict.fromkeys(data["sku"], 1),
        )
        logs = oracle.compute_log_probabilities(*arguments)
        return np.exp(
            [logs[x] + 0.6 * oracle.compute_inclusive_value(*arguments) for x in data["sku"]]
        )

    codes, groups = np.arange(len(data)), np.arange(len(data)) % 3
    shifter = ShareShifter(design.tree, 0, codes, codes * 0, groups)
    expected = [compute_units(utility + change * (groups == groups[x]))[x] for x in codes]
    assert shifter.shift_units(compute_units(utility), change, parameters) == pytest.approx(
        expected
    )


def test_simulated_own_sibling_and_rival_effects_are_recovered():
    panel = ScannerPanel(store_count=6)
    factors = np.where(np.arange(60)[:, None] < 30, 1, [1.1, 0.9, 0.8, 1])
    panel.deal[:, 30:], panel.price[:, 30:] = panel.deal[:, :30], panel.price[:, :30]
    unchanged_price, panel.price = panel.price, panel.price * factors
    panel.units = np.random.default_rng(1).poisson(panel.compute_units(panel.price, panel.deal))
    fit = fit_spec(SALES, panel.to_frame(), "laplace", draws=40, chains=1)
    table = fit.decompose(**PERIODS, by="sku").query("sku == 'a'").set_index("driver")["estimate"]
    masks = {"own": [1, 0, 0, 0], "sibling": [0, 1, 0, 0], "rival": [0, 0, 1, 1]}
    expected = compute_shapley_values(
        {name: np.log(factors) * mask for name, mask in masks.items()},
        lambda x: panel.compute_units(unchanged_price * np.exp(x), panel.deal)[:, 30:, 0].sum(),
    )
    actual = {name: table[f"{name} price"] + table[f"{name} lagged price"] for name in masks}
    assert actual == pytest.approx(expected, rel=0.12)
    assert "own deal" not in table


@pytest.mark.parametrize("split", ["", "split by sku\n"])
def test_cross_terms_are_split_by_owner(split):
    data = (
        ScannerPanel()
        .to_frame()
        .assign(
            price=lambda x: x["price"].where(
                (x["sku"] == "b") | (x["week"] <= 30), x["price"].shift(120)
            )
        )
    )
    formula = "log(units) ~ store + log(price)" + " + sku" * (not split)
    fit = fit_spec(f"{split}{formula}{CROSS}\n{ROLES}", data)
    table = fit.decompose(**PERIODS, by="sku", draws=2).query("driver != 'unexplained'")
    assert table.loc[table["estimate"] != 0, ["sku", "driver"]].to_numpy().tolist() == [
        ["a", "sibling price"],
        ["b", "own price"],
        ["c", "rival price"],
        ["d", "rival price"],
    ]


@pytest.mark.parametrize(
    "name",
    [
        "weights",
        "binomial",
        "poisson",
        "nonlinear",
        "tree",
        "total by store",
        "market size",
        "instrument",
        "shocks",
        "store intercepts",
    ],
)
def test_rows_sum_to_the_actual_change_in_unequal_periods(name):
    text, data = gallery.get_example(name)
    fit = fit_spec(text, data, "laplace", draws=4, chains=1)
    time, by = ("week", "brand") if fit.spec.layout else ("t", "region")
    outcome = "units" if fit.spec.layout else text.split("~")[0].split()[-1]
    table = fit.decompose(start=f"{time} <= 5", end=f"{time} > 5 and {time} <= 12", by=by)
    signs = np.where(data[time] <= 5, -1, data[time] <= 12) * (
        data["w"] if name == "weights" else 1
    )
    expected = (data[outcome] * signs).groupby(data[by]).sum()
    assert table.groupby(by)["estimate"].sum().to_numpy() == pytest.approx(expected.to_numpy())
    assert "calendar" in set(table["driver"])


def test_nothing_is_unexplained_in_data_without_noise():
    data = samples.simulate_market(2, 14).query("not (store == 2 and week == 9)").copy()
    weights = data["acv"] * np.exp(0.3 * data["feature"]) / data["price"] ** 2
    totals = weights.groupby([data["store"], data["week"]]).transform("sum")
    data["units"] = (1e7 * weights / totals * (1 + data["week"] / 10)).round()
    fit = fit_spec(
        f"{samples.SALES}available acv\nfamily multinomial\nutility ~ log(price) + feature", data
    )
    table = fit.decompose(start="week <= 5", end="week > 5", by="sku", draws=2).set_index(
        ["sku", "driver"]
    )["estimate"]
    assert table.xs("unexplained", level=1).abs().max() < 1e-5 * table.abs().max()
    assert table["p00", "own distribution"] > 0 > table["p05", "rival distribution"]


def test_season_and_volume():
    data = ScannerPanel().to_frame()
    data["units"] = data["units"] * (1 + data["week"] / 100)
    fit = fit_spec(REGRESSION.replace("deal", "deal + week"), data)
    table = fit.decompose(**PERIODS, of="volume", draws=2).set_index("driver")["estimate"]
    volumes = (data["units"] * data["size"]).groupby(data["week"] > 30).sum()
    assert table.sum() == pytest.approx(volumes[True] - volumes[False])
    assert table["trend and season"] == pytest.approx(
        volumes.mean() * np.log(1.455 / 1.155), rel=0.1
    )


@pytest.mark.parametrize(
    ("clauses", "code"),
    [
        ("start week < 9", "bad-scenario"),
        ("start week < 9\nend week > 99", "bad-scenario"),
        ("start week < 9\nend week > 7", "bad-argument"),
        ("start week < 9\nend week > 9\nend week > 10", "duplicate-statement"),
        ("start week < 9\nend week > 9\nof revenue", "bad-argument"),
        ("start week < 9\nend week > 9\nby deal", "bad-argument"),
        ('start week < 9\nend sku == "z"', "unknown-label"),
    ],
)
def test_check_refuses_a_bad_block(clauses, code):
    text = f"{SALES}decompose growth {{\n{clauses}\n}}"
    assert get_compile_error(text, ScannerPanel(2, 20).to_frame()).code == code
