"""Refuses group effects whose variances the data cannot separate from the residual variance."""

from collections import defaultdict
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import is_constant_within_groups
from choicec.compiler.parameters.constraints import Constraints
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.dsl.diagnostics import create_error

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood

_MAX_COLUMNS = 12


def validate_variance_components(
    regression: RegressionLikelihood, groupings: list[RandomEffectGroup], constraints: Constraints
) -> None:
    dispersion = list(regression.dispersion.values())[:1]
    if regression.distribution.support.is_discrete or dispersion[0] in constraints.fixed:
        return
    by_group: dict[frozenset[str], list[RandomEffectGroup]] = defaultdict(list)
    for grouping in (grouping for grouping in groupings if not grouping.time_series):
        if any(effect in regression.predictor.effects for effect in grouping.effects):
            by_group[grouping.group.columns].append(grouping)
    for same_group in by_group.values():
        effects = [
            effect
            for grouping in same_group
            for effect in grouping.effects
            if effect in regression.predictor.effects
            and constraints.is_free(effect.sd.positions).all()
        ]
        if effects:
            _validate_group(regression, same_group, effects)


def _validate_group(
    regression: RegressionLikelihood,
    groupings: list[RandomEffectGroup],
    effects: list[RandomEffect],
) -> None:
    name, effect = groupings[0].group.name, effects[0]
    codes = groupings[0].group.labels.codes
    level = codes[codes >= 0]  # An outside good has no level, and no row in `regression`.
    sizes = np.bincount(level, regression.weights)
    has_intercept = any(e.term.is_intercept and len(e.sd.labels) == 1 for e in effects)
    if has_intercept and sizes.max() <= 1 < sizes.sum():
        if not regression.is_gaussian:
            return
        message = f"every group has one row, so `{effect.sd.name}` cannot be told from `sigma`"
        raise create_error(
            "unidentified", effect.sd.node, message, "Remove it, or `fix` one of them."
        )
    is_constant = has_intercept and not regression.predictor.offsets and sizes.max() > 1
    if is_constant and is_constant_within_groups(level, len(sizes), regression.response):
        message = (
            f"`{regression.name}` is constant within each level of `{name}`, so the intercepts "
            "by that group leave no residual variance"
        )
        hint = f"Fit one row for each level of `{name}`, without the group term."
        raise create_error("unidentified", effect.sd.node, message, hint)
    column_count = sum(len(e.sd.labels) for e in effects)
    is_saturated = 1 < sizes.max() <= column_count <= _MAX_COLUMNS
    if not (regression.is_gaussian and is_saturated and regression.weights.max() <= 1):
        return
    if _spans_identity(regression, groupings, effects, level):
        message = (
            f"each level of `{name}` has at most {sizes.max():g} rows for {column_count} varying "
            "coefficients, so their covariance cannot be told from `sigma`"
        )
        hint = "Let fewer terms vary by the group, or `fix` `sigma` or one `sd(...)`."
        raise create_error("unidentified", effect.sd.node, message, hint)


def _spans_identity(
    regression: RegressionLikelihood,
    groupings: list[RandomEffectGroup],
    effects: list[RandomEffect],
    level: Ints,
) -> bool:
    """Whether some admissible covariance S gives `Z S Z' = I` in every group.

    A multiple of S can then be exchanged for residual variance with no change in the likelihood.
    """
    columns: list[Floats] = []
    pairs: list[tuple[int, int]] = []
    for grouping in groupings:
        start = len(columns)
        for effect in (effect for effect in grouping.effects if effect in effects):
            columns += list(_build_columns(regression, effect))
        indexes = range(start, len(columns))
        is_correlated = grouping.correlation is not None
        pairs += (
            combinations_with_replacement(indexes, 2)
            if is_correlated
            else [(i, i) for i in indexes]
        )
    order = np.argsort(level, kind="stable")
    z, level = np.array(columns)[:, order], level[order]
    # Each row is paired with itself, and with each later row of its group.
    lags = range(int(np.bincount(level).max()))
    starts = [np.flatnonzero(level[lag:] == level[: len(level) - lag]) for lag in lags]
    first = np.concatenate(starts)
    second = np.concatenate([rows + lag for lag, rows in enumerate(starts)])
    features = np.column_stack(
        [z[i, first] * z[j, second] + z[j, first] * z[i, second] for i, j in pairs]
    )
    features /= np.maximum(np.linalg.norm(features, axis=0), 1e-300)
    identity = (first == second).astype(float)
    residuals = identity - features @ np.linalg.lstsq(features, identity, rcond=1e-14)[0]
    return bool(np.abs(residuals).max() < 1e-5)


def _build_columns(regression: RegressionLikelihood, effect: RandomEffect) -> Floats:
    """Return the values of the columns that `effect` multiplies, as [column, row]."""
    row_count = len(regression.weights)
    columns = np.zeros((len(effect.sd.labels), row_count))
    for piece in regression.predictor.effects[effect]:
        member = piece.get_indexes(row_count) - effect.block.start
        rows = np.flatnonzero(member >= 0)
        columns[effect.column[member[rows]], rows] += piece.get_values(row_count)[rows]
    return columns
