"""A utility of the form `exp(log_scale) * (direct - price_coefficient * money)`.

Under `wtp_space`, `direct` is the price term and `money` is every other term. Otherwise `direct` is
the whole utility. The products are derived parameters, so the logit kernels need no change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.rows import Rows
from choicec.compiler.expressions.symbolic import Symbolic, apply_function, broadcast_to_size
from choicec.compiler.likelihoods.packing import PackedCoefficients
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ZERO, Parameters
from choicec.compiler.predictors.terms import PlannedTerm

type ColumnSummer = Callable[[Sequence[IndexedColumn]], Symbolic]


@dataclass(frozen=True, eq=False)
class ScaledColumns:
    log_scale: list[IndexedColumn]
    direct: list[IndexedColumn]
    money: list[IndexedColumn]
    price_coefficient: list[IndexedColumn]
    """Empty without `wtp_space`."""

    def build_multipliers(self, sum_columns: ColumnSummer) -> tuple[Symbolic, Symbolic]:
        """Return what multiplies `direct`, and what multiplies `money`."""
        scale = apply_function("exp", sum_columns(self.log_scale))
        return scale, scale * -sum_columns(self.price_coefficient)

    def build_utility(self, sum_columns: ColumnSummer) -> Symbolic:
        scale, money_scale = self.build_multipliers(sum_columns)
        return scale * sum_columns(self.direct) + money_scale * sum_columns(self.money)

    def add_products(self, parameters: Parameters, row_count: int) -> list[IndexedColumn]:
        """Return the utility's columns, whose coefficients are added to `parameters`.

        There is one for each distinct pair of multiplier and coefficient, or else for each row if
        those are fewer, as under a continuous term of `scale`.
        """
        groups, first_rows = _group_equal_rows(self.log_scale + self.price_coefficient, row_count)
        multipliers = self.build_multipliers(
            lambda columns: parameters.build_linear_predictor(
                [column.take_rows(first_rows) for column in columns], len(first_rows)
            )
        )
        coefficients = PackedCoefficients()
        merged = [coefficients.merge_columns(columns) for columns in (self.direct, self.money)]
        size, is_zero, products = coefficients.size, coefficients.is_zero(), []
        for multiplier, columns in zip(multipliers, merged, strict=True):
            for column in columns:
                indexes = column.get_indexes(row_count)
                pairs, codes = np.unique(groups * size + indexes, return_inverse=True)
                products.append((multiplier, column, pairs, np.where(is_zero[indexes], -1, codes)))
        if sum(len(pairs) for _, _, pairs, _ in products) > row_count:
            utility = self.build_utility(lambda x: parameters.build_linear_predictor(x, row_count))
            return [IndexedColumn(None, parameters.add_derived(utility))]
        vector, result = coefficients.build_vector(parameters), []
        for multiplier, column, pairs, codes in products:
            positions = parameters.add_derived(multiplier[pairs // size] * vector[pairs % size])
            result.append(IndexedColumn(column.values, np.append(positions, ZERO)[codes]))
        return result


@dataclass(frozen=True, eq=False)
class UtilityScaling:
    """The parts from which a logit's `predictor` was built."""

    utility: Predictor
    """The terms as written, without availability."""
    availability: list[IndexedColumn]
    log_scale: Predictor
    price_term: PlannedTerm | None

    def split_utility(self) -> tuple[Predictor, Predictor]:
        """Return the terms in units of utility, and those in money."""
        if self.price_term is None:
            return self.utility, Predictor([], [], [])
        direct = self.utility.select_terms(lambda term: term is self.price_term)
        money = self.utility.select_terms(lambda term: term is not self.price_term)
        return replace(direct, offsets=[]), money

    def build_columns(
        self,
        rows: Rows,
        list_columns: Callable[[Predictor], list[IndexedColumn]] = lambda x: x.pieces,
    ) -> ScaledColumns:
        direct, money = map(list_columns, self.split_utility())
        price_coefficient = [
            IndexedColumn(None, get_case_positions(column, rows)[rows.case])
            for column in (direct if self.price_term else ())
        ]
        return ScaledColumns(list_columns(self.log_scale), direct, money, price_coefficient)

    def build_term_multiplier(self, parameters: Parameters, rows: Rows) -> Symbolic:
        """Return by row the utility of one unit of any coefficient but the price's."""
        scale, money_scale = self.build_columns(rows).build_multipliers(
            lambda columns: parameters.build_linear_predictor(columns, len(rows))
        )
        return broadcast_to_size(money_scale if self.price_term else scale, len(rows))


def get_case_positions(column: IndexedColumn, rows: Rows) -> Ints:
    """Return each case's coefficient in `column`, or `ZERO` if it applies to none of its rows."""
    return np.maximum.reduceat(column.get_indexes(len(rows)), rows.case_starts)


def _group_equal_rows(columns: list[IndexedColumn], row_count: int) -> tuple[Ints, Ints]:
    """Return a code for each row, equal where all `columns` are, and each code's first row."""
    groups, first_rows = np.zeros(row_count, dtype=np.int64), np.zeros(1, dtype=np.int64)
    for keys in (x for column in columns for x in (column.values, column.index)):
        if isinstance(keys, np.ndarray):
            distinct, codes = np.unique(keys, return_inverse=True)
            pairs = groups * len(distinct) + codes
            _, first_rows, groups = np.unique(pairs, return_index=True, return_inverse=True)
    return groups, first_rows
