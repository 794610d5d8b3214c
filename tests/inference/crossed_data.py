"""Simulated ratings with crossed group effects."""

import numpy as np
import pandas as pd


def simulate_crossed(row_count=700, rater_count=45, item_count=30, item_sd=0.4, seed=0):
    rng = np.random.default_rng(seed)
    rater, item = rng.integers([[rater_count], [item_count]], size=(2, row_count))
    x = rng.normal(size=row_count)
    rater_level, rater_slope = rng.normal(0, [[0.6], [0.3]], (2, rater_count))
    item_level = rng.normal(0, item_sd, item_count)
    eta = 1.5 + rater_level[rater] + item_level[item] + (0.4 + rater_slope[rater]) * x
    columns = {"rater": rater, "item": item, "x": x, "y": eta + rng.normal(0, 0.5, row_count)}
    return pd.DataFrame(columns | {"count": rng.poisson(rng.gamma(8, np.exp(eta) / 8))})
