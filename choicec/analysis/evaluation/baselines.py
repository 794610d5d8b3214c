"""Reference forecasts: each series' recent mean, and a log-log regression."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Floats, Ints


@dataclass(frozen=True)
class Observations:
    """Rows of a panel. The history and the targets of a forecast share their codes."""

    series: Ints
    product: Ints
    period: Ints
    weights: Floats
    regressors: Floats
    """[row, regressor], with the log price first; no columns where there is no price."""


@dataclass(frozen=True)
class BaselineForecast:
    mean: Floats
    variance: Floats
    """Of each row's error. Errors are treated as independent."""


def forecast_naive(
    history: Observations, outcome: Floats, targets: Observations, window: int | None
) -> BaselineForecast:
    """Predict each series' mean `outcome` over its last `window` periods, or all if None."""
    weights = history.weights
    if window is not None:
        age = pd.Series(history.period).groupby(history.series).rank("dense", ascending=False)
        weights = weights * (age.to_numpy() <= window)
    mean = _average_by_series(history, outcome, weights, targets)
    deviations = outcome - _average_by_series(history, outcome, history.weights, history)
    variance = _average_by_series(history, deviations**2, history.weights, targets)
    return BaselineForecast(mean, variance * (1 + 1 / window if window else 1))


def forecast_shares(
    history: Observations, chosen: Floats, targets: Observations, cases: Ints, window: int | None
) -> BaselineForecast:
    """Predict each alternative's recent share, renormalised within each of `cases`."""
    naive = forecast_naive(history, chosen, targets, window)
    shares = scale_to_totals(naive, cases, np.ones(int(cases.max()) + 1)).mean
    return BaselineForecast(shares, shares * (1 - shares))


def forecast_log_log(
    history: Observations, outcome: Floats, targets: Observations
) -> BaselineForecast:
    """Regress the log of positive `outcome` on the regressors, with an intercept for each series.

    Each series is retransformed so that its fitted total, zeros included, equals its actual total.
    """
    weights = history.weights * (outcome > 0)
    columns = np.column_stack([np.log(np.where(outcome > 0, outcome, 1.0)), history.regressors])
    means = np.column_stack([_average_by_series(history, x, weights, history) for x in columns.T])
    centred = (columns - means) * np.sqrt(weights)[:, None]
    # A regressor that is constant within series leaves only rounding error, which gets no slope.
    norms = np.linalg.norm(centred[:, 1:], axis=0)
    scales = np.where(norms > 1e-9 * np.linalg.norm(history.regressors, axis=0), norms, np.inf)
    slopes = np.linalg.lstsq(centred[:, 1:] / scales, centred[:, 0], rcond=1e-8)[0] / scales
    offset = np.mean(history.regressors @ slopes)
    fitted_lift, lift = (np.exp(x.regressors @ slopes - offset) for x in (history, targets))

    def compute_base(rows: Observations) -> Floats:
        actual = _average_by_series(history, outcome, history.weights, rows)
        return actual / _average_by_series(history, fitted_lift, history.weights, rows)

    squares = (outcome / fitted_lift - compute_base(history)) ** 2
    variance = _average_by_series(history, squares, history.weights, targets)
    return BaselineForecast(compute_base(targets) * lift, variance * lift**2)


def scale_to_totals(forecast: BaselineForecast, cases: Ints, totals: Floats) -> BaselineForecast:
    """Rescale the rows of each case to sum to its entry in `totals`."""
    mean = np.maximum(forecast.mean, 1e-12)
    sums = np.bincount(cases, mean)[cases]
    shares, factors = mean / sums, totals[cases] / sums
    # The delta method: a row's error moves its own share, and the other rows' errors the sum.
    total_variance = np.bincount(cases, forecast.variance)[cases]
    variance = forecast.variance * (1 - 2 * shares) + shares**2 * total_variance
    return BaselineForecast(mean * factors, np.maximum(variance, 0) * factors**2)


def _average_by_series(
    history: Observations, values: Floats, weights: Floats, targets: Observations
) -> Floats:
    """A series without history gets its product's mean, and a new product the overall mean."""
    means = np.full(len(targets.series), np.average(values, weights=weights))
    pairs = (history.product, targets.product), (history.series, targets.series)
    for codes, target_codes in pairs:
        size = int(target_codes.max()) + 1
        sums, counts = (np.bincount(codes, x, size) for x in (weights * values, weights))
        np.divide(
            sums[target_codes], counts[target_codes], out=means, where=counts[target_codes] > 0
        )
    return means
