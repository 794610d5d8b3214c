"""Likelihood-ratio tests between nested maximum likelihood fits."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from choicec.analysis.evaluation.fit_statistics import (
    compute_log_likelihood,
    count_free_parameters,
)
from choicec.compiler.arrays import Floats
from choicec.storage.fit_context import FittedModel

_NULL_VALUES = {"intercept": 0.0, "coefficient": 0.0, "param": 0.0, "cor": 0.0, "lambda": 1.0}
"""By role, the value at which a parameter drops out. Without an sd or a class, other parameters
are unidentified or on a boundary, and the statistic is not chi-squared."""
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class _RatioTest:
    statistic: float
    df: int
    design_effect: float


def tabulate_ratio_tests(models: Mapping[str, list[FittedModel]]) -> tuple[pd.DataFrame, list[str]]:
    """Test each of `models` against the largest other one nested in it. Return the table by model,
    which has no columns if no pair is nested, and its notes.
    """
    eligible = {name: fits for name, fits in models.items() if all(map(_has_maximum, fits))}
    counts = {
        name: sum(count_free_parameters(fit.design) for fit in fits)
        for name, fits in (eligible if len(eligible) > 1 else {}).items()
    }
    records: dict[str, dict[str, object]] = {}
    notes = []
    for full, restricted in permutations(sorted(counts, key=lambda name: -counts[name]), 2):
        df = counts[full] - counts[restricted]
        if full in records or df <= 0:
            continue
        if test := _test_models(eligible[full], eligible[restricted], df):
            records[full] = {
                "lr_against": restricted,
                "lr_statistic": test.statistic,
                "lr_df": test.df,
                "lr_p_value": float(chdtrc(test.df, test.statistic / test.design_effect)),
            }
            if test.design_effect > 1 + 1e-6:
                notes.append(
                    f"`{full}` has robust errors, so its likelihood-ratio p-value is that of the "
                    f"statistic over a design effect of {test.design_effect:.3g} (Rao-Scott)."
                )
    return pd.DataFrame.from_dict(records, orient="index"), notes


def _has_maximum(fitted: FittedModel) -> bool:
    """Whether `fitted` maximises a likelihood that is not a quasi-likelihood."""
    is_converged = all(x.code != "not-converged" for x in fitted.result.diagnostics)
    is_quasi = fitted.design.likelihoods[0].tempering_position is not None
    return fitted.result.method == "mle" and is_converged and not is_quasi


def _test_models(
    full_fits: list[FittedModel], restricted_fits: list[FittedModel], df: int
) -> _RatioTest | None:
    if [fit.group for fit in full_fits] != [fit.group for fit in restricted_fits]:
        return None
    statistic, variance_ratios = 0.0, []
    for full, restricted in zip(full_fits, restricted_fits, strict=True):
        if not _is_nested(full, restricted):
            return None
        statistic += 2 * (
            (full.result.log_likelihood or 0) - (restricted.result.log_likelihood or 0)
        )
        variance_ratios += list(_compute_variance_ratios(full, restricted))
    design_effect = max(float(np.mean(variance_ratios)), 1.0) if variance_ratios else 1.0
    return _RatioTest(max(statistic, 0.0), df, design_effect)


def _is_nested(full: FittedModel, restricted: FittedModel) -> bool:
    """Whether `full` attains the likelihood of `restricted` within its own constraints, when the
    parameters that `restricted` lacks take their null values.

    Equal names alone would accept another link, offset or definition of a column.
    """
    estimate = restricted.result.table["estimate"]
    restricted_values = dict(zip(restricted.result.names, estimate, strict=True))
    point = np.array(
        [
            restricted_values.get(name, _NULL_VALUES.get(variable.role, np.nan))
            for variable in full.result.variables
            for name in variable.names
        ]
    )
    if np.isnan(point).any() or not restricted_values.keys() <= set(full.result.names):
        return False
    design, constraints = full.design, full.design.constraints
    values = design.parameters.expand_draws(point[None])[0]
    required = constraints.fixed | {a: values[b] for a, b in constraints.tied_to.items()}
    is_on_boundary = any(
        variable.role not in _NULL_VALUES
        and variable.role != "effect"
        and restricted_values[name] == 0
        for variable in restricted.result.variables
        for name in variable.names
    )
    if is_on_boundary or not np.allclose(values[list(required)], list(required.values())):
        return False
    expected = compute_log_likelihood(restricted.design, restricted.result.names, estimate)
    attained = compute_log_likelihood(design, full.result.names, point)
    return abs(attained - expected) <= _TOLERANCE * abs(expected)


def _compute_variance_ratios(full: FittedModel, restricted: FittedModel) -> Floats:
    """Return the reported variance over the likelihood's own, for each tested parameter."""
    parameters, constraints = restricted.design.parameters, restricted.design.constraints
    free_names = np.array(parameters.names)[constraints.is_free(parameters.reported)]
    table = full.result.table
    own_sd = table.get("unadjusted_sd", table["sd"])
    is_tested = ~np.isin(full.result.names, free_names) & (own_sd > 0)
    return np.asarray((table["sd"][is_tested] / own_sd[is_tested]) ** 2)
