"""Widens the draws of group effects and of many fixed levels, on their own scale.

One factor widens them all. Alone, it would take a level with no sales far beyond its prior, and
under a log link make that level's predicted mean enormous. So it is limited level by level.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.design import Design
from choicec.compiler.predictors.parameter_vector import ZERO, ParameterBlock
from choicec.compiler.predictors.pooling import RandomEffect
from choicec.inference.uncertainty.directions import MAX_LEVEL_COUNT

_MAX_LEVEL_SD = 1.5
"""In units of the link, unless the level's own sd is larger."""
_VARIANCE_DRAW_COUNT = 200


@dataclass(frozen=True)
class TargetDraws:
    """The targets' offsets from their centre, as [draw, direction]."""

    original: Floats
    widened: Floats
    slopes: Floats
    """[direction, reported parameter]."""


def widen_effects(
    design: Design, targets: TargetDraws, factor: float, original: Floats, widened: Floats
) -> None:
    """Fill the effects' columns of `widened`, from the `original` draws of all parameters.

    Each follows the targets linearly, and the rest of its spread grows by at most `factor`.
    """
    level_factors = _compute_level_factors(design, factor, original)
    gains: list[tuple[ParameterBlock, Floats]] = []
    for grouping in design.predictors.groupings:
        for effect in grouping.effects:
            columns = _get_columns(design, effect.block)
            slopes, values = targets.slopes[:, columns], widened[:, columns]
            np.matmul(targets.widened - targets.original, slopes, out=values)
            values += original[:, columns]
            if factor > 1:
                gain = targets.original @ -slopes
                gain += original[:, columns]
                gain -= original[:, columns].mean(axis=0)
                gain *= level_factors[grouping.group.columns][effect.level] - 1
                for parent, parent_gain in gains:
                    if parent.start <= effect.base[0] < parent.start + len(parent.labels):
                        gain = _add_parent_gain(gain, parent_gain[:, effect.base - parent.start])
                gains += [(effect.block, gain)] * effect.has_children
                values += gain
            if effect.sign:
                values[:] = effect.sign * np.abs(values)


def _add_parent_gain(gain: Floats, parent_gain: Floats) -> Floats:
    """Return a child's `gain`, raised so that it widens at least with its parent."""
    variance = (parent_gain**2).sum(axis=0) + 1e-300
    shared = np.clip((gain * parent_gain).sum(axis=0) / variance, 0, 1)
    return np.asarray(gain + (1 - shared) * parent_gain)


def _compute_level_factors(
    design: Design, factor: float, draws: Floats
) -> dict[frozenset[str], Floats]:
    """Return, by group and level, the factor that discounts only the likelihood's precision.

    A level's effects share the smallest of theirs, which keeps their correlations.
    """
    draws, reported = (
        draws[:: max(len(draws) // _VARIANCE_DRAW_COUNT, 1)],
        design.parameters.reported,
    )
    by_group: dict[frozenset[str], list[RandomEffect]] = defaultdict(list)
    for grouping in design.predictors.groupings:
        by_group[grouping.group.columns] += grouping.effects
    factors = {}
    for group, effects in by_group.items():
        factors[group] = np.full(max((e.level.max() for e in effects), default=0) + 1, factor)
        for effect in effects if factor > 1 else ():
            values = draws[:, _get_columns(design, effect.block)]
            bases = draws[:, np.searchsorted(reported, effect.base)] * (effect.base != ZERO)
            deviations = np.log(values / bases) if effect.sign else values - bases
            prior = (draws[:, _get_columns(design, effect.sd)] ** 2).mean(axis=0)[effect.column]
            prior_share = np.minimum(np.nan_to_num(deviations.var(axis=0) / prior, nan=1.0), 1)
            limit = (prior_share + (1 - prior_share) / factor**2) ** -0.5
            np.minimum.at(factors[group], effect.level, limit)
    return factors


def limit_fixed_levels(design: Design, original: Floats, widened: Floats) -> None:
    """Cap the sds of a nonlinear model's many fixed levels, unless slopes vary with them."""
    terms, main = design.predictors.main.terms, design.likelihoods[0]
    is_linear = main.link == "identity"
    large = [term for term in terms if term.block and len(term.block.labels) > MAX_LEVEL_COUNT]
    if is_linear or any(piece.values is not None for term in large for piece in term.pieces):
        return
    for block in (term.block for term in large if term.block and term.block.zero_sum is None):
        columns = _get_columns(design, block)
        before, after = original[:, columns], widened[:, columns]
        offsets = after - after.mean(axis=1, keepdims=True)
        offsets -= offsets.mean(axis=0)
        sds = np.sqrt(np.einsum("dl,dl->l", offsets, offsets) / len(offsets))
        wide = np.flatnonzero(sds > _MAX_LEVEL_SD)
        original_sds = (before[:, wide] - before.mean(axis=1, keepdims=True)).std(axis=0)
        limits = np.clip(original_sds, _MAX_LEVEL_SD, sds[wide])
        after[:, wide] -= offsets[:, wide] * (1 - limits / sds[wide])


def _get_columns(design: Design, block: ParameterBlock) -> slice:
    first = int(np.searchsorted(design.parameters.reported, block.start))
    return slice(first, first + len(block.labels))
