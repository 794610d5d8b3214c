"""The prices that an `optimize` block sets, as multipliers of their means in the data."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from choicec.analysis.optimization.objective import Objective, check_ownership
from choicec.analysis.scenarios import action_checks
from choicec.analysis.scenarios.actions import select_action_rows
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import Labels, combine_labels
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st

PRICE_DECIMALS = 10
"""Rounding to these turns a mean times a multiplier back into the written shelf price."""
_MAX_GRID_SIZE = 10_000


@dataclass(frozen=True)
class ColumnMap:
    """Each row's value of a column is multiplied by `constant + matrix @ x`."""

    constant: Floats
    matrix: sparse.csr_array
    shelf_rows: Bools

    def compute_factors(self, x: Floats) -> Floats:
        return np.asarray(self.constant + self.matrix @ x)

    def compute_log_slopes(self, x: Floats, rows: Ints) -> sparse.csr_array:
        """Return the derivatives of the log factors of `rows`, by [row, variable]."""
        return sparse.csr_array(self.matrix[rows] / self.compute_factors(x)[rows, None])


@dataclass(frozen=True)
class DecisionVariables:
    labels: pd.DataFrame
    means: Floats
    """Of each variable's column, over its rows."""
    lower: Floats
    upper: Floats
    columns: dict[str, ColumnMap]
    unmatched: dict[int, SpecError]
    """By index, the directives that match no row. They may match in another `split by` group."""
    notes: list[str]
    grids: dict[int, Floats] = field(default_factory=dict)
    """The values that `ends in` allows, by variable."""

    def __len__(self) -> int:
        return len(self.means)

    @property
    def start(self) -> Floats:
        return np.ones(len(self)).clip(self.lower, self.upper)

    def apply_multipliers(self, data: ScenarioData, x: Floats) -> ScenarioData:
        for name, mapping in self.columns.items():
            column = ex.Name(name=name)
            data = data.scale_column(column, mapping.compute_factors(x))
            if mapping.shelf_rows.any() and not data.factors:  # A threshold needs the exact price.
                prices = data.scope.evaluate_numbers(column).round(PRICE_DECIMALS)
                data = data.assign_column(column, prices, mapping.shelf_rows)
        return data

    def add_followers(
        self, data: ScenarioData, column: str, own_rows: Bools, rival_rows: Bools, fraction: float
    ) -> DecisionVariables:
        """Make `column` in `rival_rows` move by `fraction` of its mean relative change over
        `own_rows` in the same case. The rows of a regression are one case.
        """
        mapping, case = self.columns[column], data.rows.case * (data.spec.layout is not None)
        counts, rows = np.bincount(case, own_rows), np.arange(len(case))
        averages = sparse.csr_array((own_rows / np.maximum(counts, 1)[case], (case, rows)))
        follow = sparse.csr_array((fraction * rival_rows, (rows, case)))
        constant = mapping.constant + follow @ (averages @ (mapping.constant - 1))
        matrix = sparse.csr_array(mapping.matrix + follow @ (averages @ mapping.matrix))
        matrix.eliminate_zeros()
        return replace(
            self,
            columns=self.columns | {column: replace(mapping, constant=constant, matrix=matrix)},
        )


def bind_decision_variables(
    data: ScenarioData, statement: st.Optimize, objective: Objective
) -> DecisionVariables:
    """Bind the `within`, `between` and `ends in` lines of `statement`.

    One without `for` applies to the objective's products.
    """
    records: list[tuple[str, str | None, str | None]] = []
    numbers: list[Floats] = [np.zeros((3, 0))]
    assignments: dict[str, tuple[Ints, Floats, Bools]] = {}
    unmatched: dict[int, SpecError] = {}
    notes: list[str] = []
    is_eligible = data.available_rows & objective.select_period(data)
    objective_rows = objective.select_rows(data) & is_eligible
    for index, line in enumerate(statement.directives):
        if isinstance(line, st.Objective) and not objective_rows.any():
            unmatched[index] = action_checks.create_unmatched_error(line, "`maximize`")
        if not isinstance(line, st.Lever | st.ShelfPrice):
            continue
        values, name = data.scope.evaluate_numbers(line.column), line.column.name
        row_mask = is_eligible & (
            select_action_rows(data, line.alternatives, None)
            if line.alternatives
            else objective_rows
        )
        if not row_mask.any():
            unmatched[index] = action_checks.create_unmatched_error(line, f"the `{line.kind}` line")
        action_checks.validate_target(data, line.column, row_mask)
        action_checks.validate_differentiable(data, line.column)
        notes += check_ownership(data, line, f"`{name}`", row_mask, objective_rows)
        cells = _label_cells(data, line.by, row_mask)
        codes, count = cells.codes[row_mask], len(data.rows)
        indexes, scales, shelf_rows = assignments.setdefault(
            name, (np.full(count, -1), np.ones(count), np.zeros(count, dtype=bool))
        )
        if (indexes[row_mask] >= 0).any():
            message = f"`{name}` is given two bounds for the same alternative"
            raise create_error("bad-scenario", line, message, "List each alternative once.")
        indexes[row_mask] = len(records) + codes
        for product, _, group in (level.partition("\0") for level in cells.levels):
            records.append((name, product or None, group or None))
        means = np.bincount(codes, values[row_mask]) / np.bincount(codes)
        if isinstance(line, st.Lever):
            change = np.full(len(means), _read_number(line.per_cent) / 100)
            numbers.append(np.array([means, 1 - change, 1 + change]))
            continue
        if not (is_valid := ~row_mask | (values > 0)).all():
            rows_text = data.rows.describe_rows(~is_valid)
            message = f"`between` needs a positive `{name}`, unlike in {rows_text}"
            raise create_error("bad-value", line, message, "Exclude those rows with `available`.")
        scales[row_mask], shelf_rows[row_mask] = means[codes] / values[row_mask], True
        numbers.append(
            np.array([means, *(_read_number(x) / means for x in (line.lower, line.upper))])
        )
    columns = {}
    for name, (indexes, scales, shelf_rows) in assignments.items():
        rows, shape = np.flatnonzero(indexes >= 0), (len(indexes), len(records))
        matrix = sparse.csr_array((scales[rows], (rows, indexes[rows])), shape)
        columns[name] = ColumnMap((indexes < 0).astype(float), matrix, shelf_rows)
    labels = pd.DataFrame(records, columns=["column", "alternative", "group"], dtype=object)
    means, lower, upper = np.hstack(numbers)
    variables = DecisionVariables(labels, means, lower, upper, columns, unmatched, notes)
    for index, line in enumerate(statement.directives):
        if isinstance(line, st.Endings):
            indexes, _, shelf_rows = assignments[line.column.name]
            row_mask = shelf_rows & select_action_rows(data, line.alternatives, None)
            if not row_mask.any():
                unmatched[index] = action_checks.create_unmatched_error(
                    line, "`ends in`, among the prices that `between` sets,"
                )
            _add_grids(variables, line, np.unique(indexes[row_mask]).tolist())
    return variables


def _read_number(node: ex.Expression) -> float:
    return ex.get_literal_number(node) or 0.0


def _label_cells(data: ScenarioData, by: tuple[ex.Name, ...], row_mask: Bools) -> Labels:
    """Label `row_mask` by product and by the columns `by`, with NUL between the two."""
    for column in by:
        data.scope.require_labels(column, row_mask)
    parts = data.products or data.scope.evaluate_groups(()), data.scope.evaluate_groups(by)
    return combine_labels([Labels(np.where(row_mask, x.codes, -1), x.levels) for x in parts], "\0")


def _add_grids(variables: DecisionVariables, line: st.Endings, indexes: list[int]) -> None:
    """Restrict `indexes` to the prices whose last digits are one of the endings of `line`."""
    endings = np.array(list(map(_read_number, line.endings)))
    period = 10.0 ** len(str(int(endings.max())).lstrip("0"))
    for index in indexes:
        mean, name = variables.means[index], variables.labels["alternative"][index]
        subject = f"`{line.column.name}`" + f" of {name}" * (name is not None)
        lower, upper = np.round(
            [variables.lower[index] * mean, variables.upper[index] * mean], PRICE_DECIMALS
        )
        if index in variables.grids:
            message = f"{subject} is given two lists of endings"
            raise create_error("bad-scenario", line, message, "List each alternative once.")
        if (upper - lower) / period * len(endings) > _MAX_GRID_SIZE:
            message = f"{subject} has more than {_MAX_GRID_SIZE:,} prices with these endings"
            raise create_error("limit", line, message, "Narrow `between`, or write longer endings.")
        multiples = period * np.arange(lower // period, upper // period + 1)
        prices = np.unique(np.add.outer(multiples, endings).round(PRICE_DECIMALS))
        if not len(prices := prices[(prices >= lower) & (prices <= upper)]):
            message = f"no {subject} between {lower:g} and {upper:g} has one of these endings"
            raise create_error("infeasible", line, message, "Widen `between`, or add an ending.")
        variables.grids[index] = prices / mean
        variables.lower[index], variables.upper[index] = prices[[0, -1]] / mean
