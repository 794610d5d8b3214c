"""Small simulated panels that suit every generated spec."""

import numpy as np
import pandas as pd

from tests.equivalence.features import PRODUCTS, STORES

CASE_KEYS = ["store", "week"]
_CASE_COLUMNS = ["region", "income", "visits", "copies", "survey_weight"]
_ATTRIBUTES = ["price", "cost", "display", "deal", "freight", "tariff", "listed", "acv"]


def simulate_panel(features):
    """Return one row for each store, week and product, with the outcome in `units`."""
    rng = np.random.default_rng(features.data_seed)
    week_count = 80 if features.kind == "choice" else 14
    shape = len(STORES), week_count, len(PRODUCTS)
    index = pd.MultiIndex.from_product([STORES, range(1, week_count + 1), PRODUCTS])
    data = index.to_frame(index=False, name=[*CASE_KEYS, "sku"])
    case_shape, store_shape = (*shape[:2], 1), (shape[0], 1, 1)
    columns = {name: rng.normal(size=shape) for name in ("display", "freight", "tariff")}
    shock = rng.normal(0, 0.2, shape)
    cost_shifter = 0.15 * columns["freight"] + 0.1 * columns["tariff"]
    price = 2 * np.exp(cost_shifter + 0.2 * shock + rng.normal(0, 0.1, shape))
    listed = (rng.random(shape) < 0.85) | (np.arange(shape[2]) >= 2)
    columns |= {
        "region": np.array(["coast", "inland"] * 3).reshape(store_shape),
        "segment": np.array(["soft", "soft", "stone", "stone"]),
        "price": price,
        "cost": rng.uniform(0.5, 1, shape),
        "deal": rng.integers(0, 2, shape),
        "listed": listed.astype(int),
        "acv": listed * rng.uniform(0.5, 1, shape),
        "income": rng.normal(size=case_shape),
        "visits": rng.integers(900, 1100, case_shape),
        "copies": rng.integers(1, 4, case_shape),
        "survey_weight": rng.uniform(0.5, 2, case_shape),
    }
    slopes = (-5 if features.pricing else -2) + rng.normal(0, 0.5, store_shape)
    utility = slopes * np.log(price / 2) + 0.3 * columns["display"] + 0.3 * columns["deal"] + shock
    utility += rng.normal(0, 0.4, (shape[0], 1, shape[2])) + rng.normal(0, 0.3, store_shape)
    availability = {"binary": listed, "fractional": columns["acv"]}.get(features.availability, 1)
    weights = availability * np.exp(utility / np.array([0.7, 0.7, 1, 1]))
    nest_sums = weights[..., :2].sum(axis=2, keepdims=True)
    weights[..., :2] *= np.where(nest_sums > 0, nest_sums, 1) ** (0.7 - 1)
    if features.kind == "choice":
        units = rng.multinomial(1, weights / weights.sum(axis=2, keepdims=True))
    else:
        shares = weights / (20 + weights.sum(axis=2, keepdims=True))
        units = (1 + rng.poisson(0.8 * columns["visits"] * shares)) * (weights > 0)
    if features.model == "ordered":
        units = 1 + np.searchsorted([-1.0, 0.0, 1.0], utility + rng.logistic(size=shape))
    if features.model in ("rank", "best_worst"):
        columns |= _simulate_later_choices(units, np.where(weights > 0, utility, -np.inf), rng)
    if features.pricing:
        columns["firm"] = np.array(["Us", "Them", "Us", "Other"])
    if features.pricing == "range":  # At these margins, delisting can gain.
        columns["cost"] = price * rng.uniform(0.3, 1.05, shape[2])
    for name, values in (columns | {"units": units}).items():
        values = np.round(values, 4) if values.dtype.kind == "f" else values
        data[name] = np.broadcast_to(values, shape).ravel()
    return data


def _simulate_later_choices(units, utility, rng):
    """Return the top three ranks, and the worst product, given that `units` marks the best."""
    scores = np.where(units == 1, np.inf, utility + rng.gumbel(size=units.shape))
    rank = np.argsort(np.argsort(-scores)) + 1
    is_available = utility > -np.inf
    return {
        "rank": np.where(is_available & (rank <= 3), rank, np.nan),
        "worst": 1 * (rank == is_available.sum(axis=2, keepdims=True)),
    }


def pivot_to_wide(data):
    """Return one row for each choice, with a column for each attribute and product."""
    cases = data[data["units"] == 1].rename(columns={"sku": "chosen"})
    attributes = data.pivot(index=CASE_KEYS, columns="sku", values=_ATTRIBUTES).astype(float)
    attributes.columns = [f"{attribute}_{product}" for attribute, product in attributes.columns]
    wide = cases[[*CASE_KEYS, *_CASE_COLUMNS, "chosen"]].join(attributes, on=CASE_KEYS)
    return wide.reset_index(drop=True)
