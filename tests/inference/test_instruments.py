"""Endogenous prices: least squares is biased, and the joint fit finds the truth."""

import numpy as np
import pandas as pd
import pytest

from tests import oracle
from tests.support import fit_spec, get_codes, get_estimates

SHARES = "sales share of sku per market\nmarket_size 1\nfamily log_share\nutility ~ price + x\n"
TREE = {"n0": dict.fromkeys(range(3)), "n1": dict.fromkeys(range(3, 6)), "outside": None}


def simulate_endogenous_market(scale):
    """Sellers see the demand shock, and raise their prices with it."""
    cost, x, shock, noise = np.random.default_rng(0).normal(0, 0.5, (4, 150, 6))
    price = 3 + cost + 0.8 * shock + 0.3 * noise
    shares = [
        oracle.compute_log_probabilities(
            TREE, dict(enumerate(row), outside=0), {"n0": scale, "n1": scale}
        )
        for row in 1 - price + x + shock
    ]
    in_nest = (x - cost).reshape(150, 2, 3).sum(axis=2).repeat(3, axis=1)
    columns = {"price": price, "cost": cost, "x": x, "rivals": in_nest - (x - cost)}
    columns["share"] = np.exp([[logs[sku] for sku in range(6)] for logs in shares])
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.assign(market=frame.index // 6, sku=frame.index % 6, nest=frame.index % 6 // 3)


def test_one_instrument_gives_two_stage_least_squares():
    frame = simulate_endogenous_market(1.0)
    y = np.log(frame["share"] / (1 - frame.groupby("market")["share"].transform("sum")))
    x, z = (np.c_[frame[[name, "x"]], np.eye(6)[frame["sku"]]] for name in ("price", "cost"))
    estimate = get_estimates(fit_spec(SHARES + "instrument price ~ cost", frame))["price"]
    assert estimate == pytest.approx(np.linalg.solve(z.T @ x, z.T @ y)[0], abs=1e-5)
    assert get_estimates(fit_spec(SHARES, frame))["price"] > -0.7 > -0.9 > estimate


@pytest.mark.parametrize("method", ["mle", "nuts"])
@pytest.mark.parametrize("pooling", ["", "pool price by sku: partial"])
def test_a_nested_model_recovers_price_and_lambda(pooling, method):
    text = SHARES + "nests by nest\ntie lambda by depth\ninstrument price ~ cost + rivals\n"
    fit = fit_spec(text + pooling, simulate_endogenous_market(0.6), method, chains=2, draws=500)
    for name, truth in {"price": -1, "x": 1, "lambda[0]": 0.6}.items():
        row = fit.summary().loc[name]
        assert abs(row["estimate"] - truth) < 3 * row["sd"] < 0.25
    assert "weak-instrument" not in get_codes(fit)
