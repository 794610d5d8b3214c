"""A generated spec's model, fitted independently with statsmodels."""

import numpy as np
import scipy.linalg
import statsmodels.api as sm
import statsmodels.formula.api as smf

GLM_FAMILIES = {
    "identity": sm.families.Gaussian(),
    "log": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "binomial": sm.families.Binomial(),
    "multinomial": sm.families.Poisson(),
    "choice": sm.families.Poisson(),
}


def add_lagged_column(features, data):
    series = data.groupby(["store", "sku"])
    data["lagged"] = {
        None: 0.0,
        "price": series["price"].shift(fill_value=0),
        "outcome": np.log1p(series["units"].shift(fill_value=1)),
    }[features.lag]


def fit_display_coefficient(features, rows):
    """Fit a GLM. A multinomial logit is a Poisson regression with an intercept for each case."""
    weights = {"frequency": rows["copies"], "sampling": rows["survey_weight"]}.get(features.weights)
    rows = rows.assign(weight=1.0 if weights is None else weights)
    sums = rows.assign(value=rows["price"] * rows["weight"]).groupby("sku")[["value", "weight"]]
    rows["relative"] = rows["price"] * sums.transform("sum").eval("weight / value")
    rows["phase"] = 2 * np.pi * rows["week"] / 7
    log_price = np.log(rows["price"])
    rows["centred"] = log_price - np.average(log_price, weights=rows["weight"])
    powers = rows[["price"]].to_numpy() ** [1, 2]
    rows[["linear", "square"]] = powers - np.average(powers, axis=0, weights=rows["weight"])
    price = {
        "log": "np.log(price)",
        "linear": "price",
        "scale": "centred",
        "poly": "(linear + square)",
    }.get(features.price, features.price)
    is_regression = features.kind == "regression"
    by_product = "" if is_regression else ":sku"
    terms = [
        f"{price}:store" if features.pooling == "fixed_slopes" else price,
        "display + lagged + sku",
        f"store{by_product}" if features.pooling == "fixed_intercepts" else None,
        None if is_regression else "store:C(week)",
        {
            "deal": "deal",
            "by_product": "deal:sku",
            "income": f"income{by_product}",
            "interaction": "deal + deal:income",
            "seasonal": f"(np.sin(phase) + np.cos(phase)){by_product}",
        }.get(features.covariate),
    ]
    outcome = {
        "log": np.log(rows["units"].clip(lower=1)),
        "binomial": np.column_stack([rows["units"], rows["visits"] - rows["units"]]),
    }.get(features.model, rows["units"])
    design = smf.ols(f"units ~ {' + '.join(filter(None, terms))}", rows)
    matrix = design.exog
    # Pivoted QR finds a full-rank set of columns among the redundant dummies.
    triangle, pivots = scipy.linalg.qr(matrix, mode="r", pivoting=True)
    columns = list(pivots[np.abs(np.diag(triangle)) > 1e-8])
    model = sm.GLM(
        np.asarray(outcome),
        matrix[:, columns],
        family=GLM_FAMILIES[features.model],
        freq_weights=rows["weight"].to_numpy(),
        offset=np.log(rows["acv"].to_numpy()) if features.availability == "fractional" else None,
    )
    position = columns.index(design.exog_names.index("display"))
    return model.fit(tol=1e-10).params[position]
