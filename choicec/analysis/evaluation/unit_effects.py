"""Integrates out, for leave-one-out scores, the effects that only one left-out unit informs.

With such effects z and the other parameters t, the joint posterior draws satisfy
E[q(z | t) / (p(y | z, t) p(z))] = E[1 / p(y | t)] for any density q (Gelfand and Dey, 1994). Taking
for q a normal approximation of z's conditional posterior gives importance weights close to those of
the integrated likelihood, with no further evaluation of the likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints, split_draws
from choicec.compiler.backends.tape.prior_logpdfs import HALF_LOG_TAU
from choicec.compiler.data.values import select_group_values
from choicec.compiler.design import Design
from choicec.compiler.parameters.processes.correlated import factor_correlations
from choicec.compiler.predictors.pooling import RandomEffectGroup

_DRAWS_PER_REGRESSOR = 20
_VARIANCE_FACTOR = 0.9
"""Narrows q, since tails heavier than the posterior's would make the weights unstable."""


@dataclass(frozen=True)
class _UnitEffects:
    """Some effects that each belong to one unit."""

    positions: Ints
    unit: Ints
    values: Floats
    """By [draw, effect]."""
    is_standard_normal: bool
    """Whether `values` have a standard normal prior; otherwise the prior is flat."""


def integrate_unit_effects(
    log_densities: Sequence[Array], design: Design, draws: Floats, row_unit: Ints
) -> None:
    """Add log p(z) - log q(z | t) to each of `log_densities`, by [draw, unit], in place.

    `draws` follow the design's reported parameters. `row_unit` gives each row's unit, or -1 for a
    row that stays in the data when its unit is left out.
    """
    parts = [
        *_find_market_intercepts(design, draws, row_unit),
        *(
            part
            for grouping in design.predictors.groupings
            if not grouping.time_series
            for part in _find_group_effects(design, grouping, draws, row_unit)
        ),
    ]
    if not parts:
        return
    unit, values = np.concatenate([p.unit for p in parts]), np.hstack([p.values for p in parts])
    has_prior = np.concatenate([np.full(len(p.unit), p.is_standard_normal) for p in parts])
    regressors = _select_regressors(design, draws, np.concatenate([p.positions for p in parts]))
    order, effect_counts = np.argsort(unit, kind="stable"), np.bincount(unit)
    starts = np.cumsum(effect_counts) - effect_counts
    for effect_count in np.unique(effect_counts[effect_counts > 0]).tolist():
        units = np.flatnonzero(effect_counts == effect_count)
        for chunk in split_draws(len(units), effect_count * len(draws)):
            members = order[starts[units[chunk], None] + np.arange(effect_count)]
            scores = values[:, members]
            log_prior = ((-(scores**2) / 2 - HALF_LOG_TAU) * has_prior[members]).sum(axis=2)
            log_ratio = log_prior - _compute_log_q(scores, regressors)
            for log_density in log_densities:
                log_density[:, units[chunk]] += log_ratio


def _find_owners(level: Ints, level_count: int, row_unit: Ints) -> Ints:
    """For each level, the unit of all its rows, or -1. Rows with `level` -1 have no level."""
    used = level >= 0
    owner, differs = select_group_values(row_unit[used], level[used], level_count)
    is_shared = np.bincount(level[used], differs, level_count) > 0
    return np.where(is_shared, -1, owner)


def _get_draws(design: Design, draws: Floats, positions: Ints) -> Floats:
    """The draws at `positions`, and 0 at any that is not reported."""
    reported = design.parameters.reported
    columns = np.minimum(np.searchsorted(reported, positions), len(reported) - 1)
    return np.where(reported[columns] == positions, draws[:, columns], 0.0)


def _find_market_intercepts(design: Design, draws: Floats, row_unit: Ints) -> list[_UnitEffects]:
    """Those of `log_share` with no outside good. The score is then of shares within a market."""
    parts = []
    for term in design.likelihoods[0].predictor.terms:
        if term.prefix == "market" and term.block:
            market = term.pieces[0].get_indexes(len(row_unit)) - term.block.start
            owner = _find_owners(market, len(term.block.labels), row_unit)
            positions = term.block.positions[owner >= 0]
            values = _get_draws(design, draws, positions)
            parts += [_UnitEffects(positions, owner[owner >= 0], values, False)] * bool(values.size)
    return parts


def _find_group_effects(
    design: Design, grouping: RandomEffectGroup, draws: Floats, row_unit: Ints
) -> list[_UnitEffects]:
    """The effects of the levels that lie within one unit, as independent standard normal scores."""
    labels = grouping.group.labels
    owner = _find_owners(labels.codes, len(labels.levels), row_unit)
    if not (owner >= 0).any() or not grouping.effects:
        return []
    positions, units, scores = [], [], []
    for effect in grouping.effects:
        members = np.flatnonzero(owner[effect.level] >= 0)
        positions.append(effect.block.positions[members])
        units.append(owner[effect.level[members]])
        value, base, sd = (
            _get_draws(design, draws, parameter_positions)
            for parameter_positions in (
                positions[-1],
                effect.base[members],
                effect.sd.positions[effect.column[members]],
            )
        )
        with np.errstate(all="ignore"):
            scores.append((np.log(value / base) if effect.sign else value - base) / sd)
    values = np.hstack(scores)
    if grouping.correlation:
        size = sum(len(effect.sd.labels) for effect in grouping.effects)
        correlations = _get_draws(design, draws, grouping.correlation.positions)
        factor = factor_correlations(correlations, size)
        values = np.linalg.solve(factor, values.reshape(len(draws), size, -1)).reshape(values.shape)
    # An sd that is fixed at 0 leaves nothing to integrate.
    is_finite = np.isfinite(values).all(axis=0)
    return [
        _UnitEffects(
            np.concatenate(positions)[is_finite],
            np.concatenate(units)[is_finite],
            values[:, is_finite],
            True,
        )
    ]


def _select_regressors(design: Design, draws: Floats, owned_positions: Ints) -> Floats:
    """An orthonormal basis of the other parameters' draws, with group effects last to get in."""
    blocks = sorted(design.parameters.blocks, key=lambda b: (b.role == "effect", len(b.labels)))
    positions = np.concatenate([block.positions for block in blocks])
    positions = positions[~np.isin(positions, owned_positions)]
    values = _get_draws(design, draws, positions[: len(draws) // _DRAWS_PER_REGRESSOR])
    values = (values - values.mean(axis=0)) / (np.abs(values).max(axis=0) + 1e-300)
    basis, singular_values, _ = np.linalg.svd(values, full_matrices=False)
    informative = singular_values > 1e-9 * np.sqrt(len(draws))
    return np.column_stack([np.full(len(draws), len(draws) ** -0.5), basis[:, informative]])


def _compute_log_q(scores: Floats, regressors: Floats) -> Floats:
    """By [draw, unit], for `scores` by [draw, unit, effect].

    q is a normal linear regression on `regressors`. Each half of the draws is evaluated under the
    fit to the other half, since a q fitted to the same draws would bias the scores down.
    """
    draw_count, unit_count, effect_count = scores.shape
    log_q, is_odd = np.empty((draw_count, unit_count)), np.arange(draw_count) % 2 == 1
    flat = scores.reshape(draw_count, -1)
    for is_training in (is_odd, ~is_odd):
        coefficients = np.linalg.pinv(regressors[is_training]) @ flat[is_training]
        residuals = (flat - regressors @ coefficients).reshape(scores.shape).transpose(1, 2, 0)
        training = residuals[:, :, is_training]
        covariance = training @ training.transpose(0, 2, 1) / training.shape[2]
        # Shrinking the correlations keeps the matrix regular when there are few draws.
        shrinkage = effect_count / (effect_count + training.shape[2])
        covariance *= _VARIANCE_FACTOR * (1 - shrinkage * (1 - np.eye(effect_count)))
        factor = np.linalg.cholesky(covariance + 1e-300 * np.eye(effect_count))
        whitened = np.linalg.inv(factor) @ residuals[:, :, ~is_training]
        normaliser = np.log(np.einsum("ukk->uk", factor)).sum(axis=1) + effect_count * HALF_LOG_TAU
        log_q[~is_training] = -(whitened**2).sum(axis=1).T / 2 - normaliser
    return log_q
