"""Target encoding: a category is replaced by its level's effect on log price, estimated out of
fold.

A raw level mean is confounded by the other drivers, so the effects come from an additive model of
all the drivers.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from choicec.comparables.contracts import Contracts, Family
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import Labels

FOLD_COUNT = 5
_PRIOR_CONTRACTS = 5.0
"""A level's effect is shrunk towards 0, which counts as this many contracts."""
_MIN_CONTRACTS_PER_LEVEL = 10
"""On average, in a coarse category."""
_MIN_F_STATISTIC = 3.0
_BACKFIT_ITERATIONS = 3
_MAX_BINS, _CONTRACTS_PER_BIN = 16, 25


def assign_folds(row_count: int, seed: int) -> Ints:
    return np.random.default_rng(seed).permutation(row_count) % FOLD_COUNT


@dataclass(frozen=True)
class FoldSplit:
    """One cross-validation fold. Neither matrix depends on a held-out price."""

    test_mask: Bools
    train: Floats
    test: Floats


class TargetEncoder:
    """Encodes a family's non-constant drivers as numeric columns."""

    def __init__(self, family: Family, folds: Ints) -> None:
        self.names, self.folds = family.varying_drivers, folds
        self.contracts = family.contracts
        self.log_price: Floats = np.log10(family.contracts.price)
        columns = [self.contracts.drivers[name] for name in self.names]
        self.is_category = np.array([isinstance(column, Labels) for column in columns], dtype=bool)
        self._codes = list(map(discretize_column, columns)) if self.is_category.any() else []
        self._effects: dict[frozenset[int], list[Floats]] = {}

    def encode(self, contracts: Contracts, excluded_folds: Collection[int] = ()) -> Floats:
        """Encode `contracts` using no price from `excluded_folds`."""
        matrix = np.empty((len(contracts), len(self.names)))
        for index, name in enumerate(self.names):
            fitted_column, column = self.contracts.drivers[name], contracts.drivers[name]
            if isinstance(fitted_column, Labels) and isinstance(column, Labels):
                codes = (
                    fitted_column.codes
                    if column is fitted_column
                    else column.recode_to_levels(fitted_column.levels)
                )
                matrix[:, index] = self._estimate_level_effects(frozenset(excluded_folds))[index][
                    codes
                ]
            else:
                matrix[:, index] = np.asarray(column)
        return matrix

    def encode_out_of_fold(self, excluded_folds: Collection[int] = ()) -> Floats:
        """Encode each of the family's rows using only the other folds, less `excluded_folds`."""
        matrix = np.empty((len(self.folds), len(self.names)))
        for fold in range(FOLD_COUNT):
            fold_mask = self.folds == fold
            matrix[fold_mask] = self.encode(self.contracts, {fold, *excluded_folds})[fold_mask]
        return matrix

    def build_features(self, excluded_folds: Collection[int] = ()) -> Floats:
        """Return the booster's feature matrix, which uses no price from `excluded_folds`.

        It is `encode_out_of_fold`, except that a level of a low-cardinality category has one code
        in every fold. Level effects near zero change order between folds, so trees could not use
        them to find an interaction.
        """
        matrix = self.encode_out_of_fold(excluded_folds)
        for index in np.flatnonzero(self.is_category).tolist():
            codes = self._codes[index]
            if (codes.max() + 1) * _MIN_CONTRACTS_PER_LEVEL <= len(codes):
                matrix[:, index] = self._rank_levels(index, frozenset(excluded_folds))[codes]
        return matrix

    def _rank_levels(self, index: int, excluded_folds: frozenset[int]) -> Floats:
        """Return the rank of each level of driver `index`: by effect if that is significant.

        Otherwise the order is that of first appearance, since an order that noise in the prices
        had set would let a useless driver beat the probes.
        """
        effects, row_mask = (
            self._estimate_level_effects(excluded_folds),
            ~np.isin(self.folds, list(excluded_folds)),
        )
        parts = [x[codes[row_mask]] for x, codes in zip(effects, self._codes, strict=True)]
        residual = self.log_price[row_mask] - sum(parts)
        first_rows = np.unique(self._codes[index], return_index=True)[1]
        mean_square = len(residual) * parts[index].var() / (len(first_rows) - 1)
        is_significant = mean_square > _MIN_F_STATISTIC * residual.var()
        keys = effects[index][:-1] if is_significant else first_rows
        return np.argsort(np.argsort(keys, kind="stable")).astype(float)

    def build_split(self, fold: int) -> FoldSplit:
        test_mask, matrix = self.folds == fold, self.build_features(excluded_folds={fold})
        return FoldSplit(test_mask, matrix[~test_mask], matrix[test_mask])

    def _estimate_level_effects(self, excluded_folds: frozenset[int]) -> list[Floats]:
        if excluded_folds not in self._effects:
            training_mask = ~np.isin(self.folds, list(excluded_folds))
            # The extra slot is for code -1, a level that this family lacks: it is average.
            sizes = [int(codes.max()) + 2 for codes in self._codes]
            columns = [codes[training_mask] for codes in self._codes]
            self._effects[excluded_folds] = backfit_effects(
                columns, sizes, self.log_price[training_mask]
            )
        return self._effects[excluded_folds]


def discretize_column(column: Floats | Labels) -> Ints:
    """Return the level codes of a categorical `column`, or the quantile bin indexes of a numeric
    one.
    """
    if isinstance(column, Labels):
        return column.codes
    bin_count = min(_MAX_BINS, max(2, len(column) // _CONTRACTS_PER_BIN))
    edges = np.quantile(column, np.arange(1, bin_count) / bin_count, method="lower")
    return np.searchsorted(np.unique(edges), column)


def backfit_effects(columns: list[Ints], sizes: list[int], target: Floats) -> list[Floats]:
    residual = target - target.mean()
    effects = [np.zeros(size) for size in sizes]
    counts = [np.bincount(c, minlength=size) for c, size in zip(columns, sizes, strict=True)]
    # Coarse columns go first, so that a customer does not take its country's effect.
    for index in sorted(range(len(sizes)), key=sizes.__getitem__) * _BACKFIT_ITERATIONS:
        totals = (
            np.bincount(columns[index], residual, sizes[index]) + counts[index] * effects[index]
        )
        updated = totals / (counts[index] + _PRIOR_CONTRACTS)
        residual -= (updated - effects[index])[columns[index]]
        effects[index] = updated
    return effects
