"""The optimiser finds the highest of several maxima."""

import numpy as np
import pandas as pd
import pytest

from tests.support import fit_spec


def simulate_nested_sales(seed, week_count=30, dissimilarity=0.15):
    rng = np.random.default_rng(seed)
    price = rng.uniform(1, 3, (week_count, 6))
    utility = rng.normal(0, 1, 6) + 2 - 1.5 * price + rng.normal(0, 0.2, price.shape)
    weight = np.exp(utility / dissimilarity).reshape(week_count, 2, 3)
    nest_sum = weight.sum(axis=2, keepdims=True)
    nest_weight = nest_sum**dissimilarity
    share = weight / nest_sum * nest_weight / (1 + nest_weight.sum(axis=1, keepdims=True))
    nest_price = price.reshape(weight.shape)
    columns = {
        "week": np.repeat(np.arange(week_count), 6),
        "sku": np.tile(list("ABCDEF"), week_count),
        "nest": np.tile(list("xxxyyy"), week_count),
        "price": price.ravel(),
        "units": 1e6 * share.ravel(),
        "cost": (price + rng.normal(0, 0.3, price.shape)).ravel(),
        "rival_price": (nest_price.sum(axis=2, keepdims=True) - nest_price).ravel(),
    }
    return pd.DataFrame(columns).assign(size=1e6)


def test_unbounded_lambda_is_not_trapped_at_zero():
    text = (
        "sales units of sku per week\nmarket_size size\nfamily log_share\ncluster none\n"
        "utility ~ log(price) | 0\ninstrument price ~ cost + rival_price + rival_price:nest\n"
        "nests unbounded { x { A, B, C }, y { D, E, F } }\n"
    )
    fit = fit_spec(text, simulate_nested_sales(seed=6))
    # The local maximum with both lambdas at 0 is -941.6.
    assert fit.log_likelihood == pytest.approx(-911.6, abs=0.1)


def test_five_latent_classes_reach_one_maximum_in_any_term_order():
    data = pd.read_csv("specs/data/crackers.csv").groupby("personId").head(8)
    header = "choice choice among sunshine, keebler, nabisco, private\nclasses 5 by personId\n"
    first, second = (
        fit_spec(f"{header}utility ~ {terms}\ncluster none", data).log_likelihood
        for terms in ("price + disp", "disp + price")
    )
    assert first == pytest.approx(second, abs=0.1)
