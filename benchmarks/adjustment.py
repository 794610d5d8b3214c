"""What clustered errors cost: `python -m benchmarks.adjustment`.

The first table is their share of a default NUTS fit. The second compares two-way clustered
regressions with statsmodels, from a data frame to standard errors.
"""

import warnings
from unittest import mock

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import choicec
from benchmarks.accuracy.dependence import SPECS, simulate_panel
from benchmarks.support import datasets
from benchmarks.support.timing import print_row, time_call
from choicec.inference import driver
from choicec.inference.uncertainty.stretch import Stretch

_INPUTS = ("crackers", "cheese", "juice_slopes", "juice_sales", "electricity")


def measure_share(case):
    """Return the seconds of a NUTS fit from its data frame, and of the adjustment within it."""
    durations = []

    def record_duration(function):
        def wrapper(*arguments):
            result, seconds = time_call(function, *arguments)
            durations.append(seconds)
            return result

        return wrapper

    with (
        mock.patch.object(driver, "compute_adjustment", record_duration(driver.compute_adjustment)),
        mock.patch.object(Stretch, "apply", record_duration(Stretch.apply)),
    ):
        _, seconds = time_call(fit_spec, case.spec, case.frame, "nuts")
    return seconds, sum(durations)


def fit_spec(spec, frame, method, **settings):
    model = choicec.compile(choicec.parse(spec), frame)
    return model.fit(method, seed=1, progress=False, **settings)


def fit_statsmodels(model_name, frame):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": frame[["store", "week"]].to_numpy()}}
    terms = "np.log(price) + product"
    if model_name == "regression":
        return smf.ols(f"np.log(volume) ~ {terms}", frame).fit(**options)
    return smf.glm(f"visits ~ {terms}", frame, family=sm.families.Poisson()).fit(**options)


def main():
    warnings.simplefilter("ignore", choicec.SpecWarning)
    print_row("Input", "NUTS fit", "Adjustment", "Added")
    for name in _INPUTS:
        case = getattr(datasets, name)()
        fit_spec(case.spec, case.frame, "nuts", chains=1, draws=10, tune=10, target_accept=0.8)
        total, adjustment = measure_share(case)
        added = adjustment / (total - adjustment)
        print_row(name, f"{total:.2f} s", f"{adjustment:.3f} s", f"{added:.0%}")
    print_row("Model", "Rows", "choicec", "statsmodels", "Ratio of sds")
    for store_count in (30, 3000):
        frame = simulate_panel(np.random.default_rng(0), store_count, 52, shock_sd=0.15)
        for name in ("regression", "poisson"):
            spec = f"{SPECS[name]}\ncluster by store, week"
            ours = [time_call(fit_spec, spec, frame, "mle") for _ in range(3)]
            theirs = [time_call(fit_statsmodels, name, frame) for _ in range(3)]
            ratio = ours[0][0].summary().loc["log(price)", "sd"] / theirs[0][0].bse["np.log(price)"]
            medians = (pd.Series([s for _, s in runs]).median() for runs in (ours, theirs))
            print_row(name, f"{len(frame):,}", *(f"{s:.3f} s" for s in medians), f"{ratio:.3f}")


if __name__ == "__main__":
    main()
