"""The scales of group effects, measured so that a column's origin does not change them."""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup


@dataclass(frozen=True)
class ColumnMoments:
    """For each column of one effect."""

    mean: Floats
    """Over the rows that the column reaches. It is 0 for a constant column."""
    sd: Floats
    """Over the same rows. For a constant column, its absolute value."""
    total: Floats
    """The weighted sum of the column."""

    @property
    def root_mean_square(self) -> Floats:
        return np.hypot(self.mean, self.sd)


def compute_column_moments(
    effect: RandomEffect, pieces: list[IndexedColumn], weights: Floats, case: Ints | None
) -> ColumnMoments:
    """With `case`, a column whose origin cancels within every case has mean 0."""
    row_count, column_count = len(weights), len(effect.sd.labels)
    members = (
        np.concatenate([piece.get_indexes(row_count) for piece in pieces]) - effect.block.start
    )
    used = members >= 0
    column = effect.column[members[used]]
    values = np.concatenate([piece.get_values(row_count) for piece in pieces])[used]
    entry_weights = np.tile(weights, len(pieces))[used]
    weight_sums = np.bincount(column, entry_weights, column_count)
    total = np.bincount(column, entry_weights * values, column_count).astype(float)
    mean = total / weight_sums
    squares = np.bincount(column, entry_weights * (values - mean[column]) ** 2, column_count)
    sd = np.sqrt(squares / weight_sums)
    is_constant = sd <= 1e-10 * np.abs(mean)
    sd = np.where(is_constant, np.abs(mean), sd)
    cancels = case is not None and all(
        (np.diff(piece.get_indexes(row_count))[np.diff(case) == 0] == 0).all() for piece in pieces
    )
    return ColumnMoments(
        np.where(is_constant | cancels, 0.0, mean), np.where(sd > 0, sd, 1.0), total
    )


def find_correlated_intercept(grouping: RandomEffectGroup) -> RandomEffect | None:
    """The single intercept column of `grouping`, if slopes are correlated with it."""
    intercepts = [effect for effect in grouping.effects if effect.term.is_intercept]
    if grouping.correlation is None or sum(len(e.sd.labels) for e in intercepts) != 1:
        return None
    return intercepts[0]


def order_effects(grouping: RandomEffectGroup) -> list[RandomEffect]:
    """The effects in the order of their Cholesky factor, where a correlated intercept is last.

    The intercept's sd given the slopes does not depend on the origins of their columns.
    """
    intercept = find_correlated_intercept(grouping)
    return sorted(grouping.effects, key=lambda effect: effect is intercept)


def list_sd_positions(effects: list[RandomEffect]) -> Ints:
    return np.concatenate([effect.sd.positions for effect in effects])
