"""The rows that a query is evaluated on: the fitting data, new data, or either after a scenario."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from choicec.analysis.dependencies import expand_name, find_shared_inputs
from choicec.analysis.posterior import Posterior
from choicec.analysis.scenarios.cost_and_volume import (
    compute_market_totals,
    compute_scenario_costs,
    find_assigned_rows,
)
from choicec.analysis.scenarios.derived_table import ColumnReader, DerivedTable, rebind_rows
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.rows import Rows, select_values
from choicec.compiler.data.table import Table, normalize_name
from choicec.compiler.data.values import Labels, Value, find_label, select_group_values, take_rows
from choicec.compiler.design import Design
from choicec.compiler.expressions.expression_evaluator import (
    ExpressionEvaluator,
    FrozenConditions,
    ScenarioChanges,
)
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.likelihoods.response_model import Prediction
from choicec.compiler.pipeline import build_structure, prepare_selection
from choicec.compiler.prediction.series_keys import SeriesKey, find_products
from choicec.compiler.predictors.nest_tree import NestTree, find_alternatives
from choicec.compiler.predictors.price_terms import get_role_column
from choicec.compiler.selection.row_selection import RowSelection, evaluate_per_case, select_rows
from choicec.dsl.checks.nests import list_nest_members
from choicec.dsl.diagnostics import create_error, format_list, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Name, find_names
from choicec.dsl.ir.formula_parts import extract_attribute
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec


class Pricing(Protocol):
    """Prices and costs that differ between draws, as those of an equilibrium do."""

    @property
    def baseline(self) -> ScenarioData:
        """The data to compare with, which have the same draws and costs."""

    def get_posterior(self) -> Posterior: ...

    def iterate_predictions(self) -> Iterator[Prediction]:
        """Yield a prediction, with its `price` and `cost`, for each draw of `get_posterior`."""


@dataclass(frozen=True, eq=False)
class ScenarioData:
    """The rows of a query, including excluded rows, since `lag` and `cross` may read them."""

    fitted: Design
    rows: Rows
    row_mask: Bools
    """The rows that results are about."""
    is_fitting_data: bool
    removed: Bools | None = None
    baseline: ScenarioData | None = None
    origin: Ints | None = None
    """Each row's index in the baseline, or None if the rows are the baseline's."""
    assigned: dict[str, Bools] = field(default_factory=dict)
    """The rows that the scenario has assigned, by `folded` table column."""
    factors: dict[str, Floats] = field(default_factory=dict)
    table_rows: Ints | None = None
    """When it has only one `split by` group's rows, their indexes in the whole table."""
    frozen_lags: bool = False
    """Whether `lag` keeps its baseline value in scenarios, which gives the short-run response."""
    frozen_conditions: FrozenConditions | None = None
    frozen_calls: frozenset[str] = frozenset()
    """See `Changes.frozen_calls`."""
    pricing: Pricing | None = None
    compared_with: ScenarioData | None = None
    """The part of the baseline that results are compared with, if it is not the whole."""
    assigned_owners: Labels | None = None
    """The owners after a merger, if they differ from the owner column that demand reads."""
    product_key: SeriesKey = ()
    """The columns that name the products of a regression whose spec implies none."""

    @classmethod
    def from_design(cls, fitted: Design) -> ScenarioData:
        return cls._from_selection(fitted, fitted.selection, fitted.index, is_fitting_data=True)

    @classmethod
    def from_new_data(
        cls, fits: Mapping[str | None, Design], table: Table, is_split: bool
    ) -> dict[str | None, ScenarioData]:
        """Return the rows of `table` for each `split by` group in `fits`.

        Unless `is_split`, rows of other groups are skipped.
        """
        (name, first), *_ = fits.items()
        table = table.conform_to(first.scope.rows.table)  # 7 is the fitted 007, ACME is Acme.
        selection = prepare_selection(
            first.spec, table, first.scope.state.create_replay_state(first.selection)
        )
        rows, split = selection.scope.rows, first.spec.find_first(st.Split)
        missing_columns = [
            c for c in (split.columns if split else ()) if not selection.scope.has_variable(c.name)
        ]
        if missing_columns and len(fits) > 1:
            raise rows.build_unknown_column_error(missing_columns[0].name, missing_columns[0])
        if missing_columns or not split:
            return {name: cls(first, rows, np.ones(len(rows), dtype=bool), False)}
        groups = dict(selection.iterate_split_groups(np.ones(len(rows), dtype=bool)))
        unmatched_rows = [index for group, index in groups.items() if group not in fits]
        if unmatched_rows and (is_split or len(unmatched_rows) == len(groups)):
            message = (
                "no group that was fitted matches "
                f"{rows.describe_rows(np.concatenate(unmatched_rows))}"
            )
            raise create_error(
                "unseen-level", split, message, "Leave those rows out, or fit with them."
            )
        return {
            group: cls._from_selection(fitted, selection, groups[group], is_fitting_data=False)
            for group, fitted in fits.items()
            if group in groups
        }

    @classmethod
    def _from_selection(
        cls, fitted: Design, selection: RowSelection, index: Ints, is_fitting_data: bool
    ) -> ScenarioData:
        """Return the data for the cases of `index`, with only the rows that affect them, so that
        memory does not grow with the number of groups.
        """
        rows, table_rows = selection.scope.rows, None
        if (relevant_rows := selection.get_dependency_rows(index[0])) is not None:
            rows, index = rows.take_rows(relevant_rows), np.searchsorted(relevant_rows, index)
            table_rows, source = np.unique(rows.source, return_inverse=True)
            rows = rebind_rows(rows, DerivedTable(rows.table, table_rows, {}), table_rows, source)
        row_mask = np.bincount(rows.case[index], minlength=rows.case_count).astype(bool)[rows.case]
        return cls(fitted, rows, row_mask, is_fitting_data, table_rows=table_rows)

    @property
    def spec(self) -> Spec:
        return self.fitted.spec

    @property
    def base(self) -> ScenarioData:
        return self.baseline or self

    @property
    def origins(self) -> Ints:
        return np.arange(len(self.rows)) if self.origin is None else self.origin

    @cached_property
    def selection(self) -> RowSelection:
        if self.is_fitting_data and self.baseline is None and self.table_rows is None:
            return self.fitted.selection
        changes = (
            None
            if self.baseline is None
            else ScenarioChanges(
                self.baseline.scope,
                self.origins,
                self.factors,
                self.frozen_calls,
                self.frozen_conditions,
            )
        )
        present = self.row_mask if self.removed is None else self.row_mask & ~self.removed
        selection = select_rows(self.spec, self.rows, self._state, present, changes)
        if "lag" in self.spec.functions and not self.row_mask.all():
            # `lag` may read a `market_mean` of rows that `keep` excludes, so they stay available.
            available, scope = self.spec.find_first(st.Available), selection.scope
            is_available = (
                scope.evaluate_numbers(available.value) != 0 if available else ~self.row_mask
            )
            is_available = is_available if self.removed is None else is_available & ~self.removed
            scope.is_available = np.where(self.row_mask, selection.availability != 0, is_available)
        return selection

    @property
    def scope(self) -> ExpressionEvaluator:
        return self.selection.scope

    @cached_property
    def index(self) -> Ints:
        """The indexes of the selected, available rows."""
        return np.flatnonzero(self.row_mask & (self.selection.availability != 0))

    @cached_property
    def design(self) -> Design:
        if not len(self.index):
            raise create_error(
                "no-data", None, "no alternative is available", "Remove fewer alternatives."
            )
        return build_structure(self.selection, self.index, self._state, None, observed=False)

    @property
    def _state(self) -> LearnedState:
        history = None if self.is_fitting_data else self.fitted.selection
        return self.fitted.scope.state.create_replay_state(history, self.frozen_lags)

    @cached_property
    def inside(self) -> Bools:
        return np.ones(len(self.rows), dtype=bool) if self.rows.inside is None else self.rows.inside

    @property
    def outside(self) -> str | None:
        """The label of the outside good."""
        rows = self.rows
        return None if rows.outside is None else rows.alternatives.levels[rows.outside]

    @cached_property
    def products(self) -> Labels | None:
        key = self.product_key
        return self.scope.evaluate_groups(key) if key else find_products(self.scope)

    def derive_scenario(self, **fields: object) -> ScenarioData:
        return replace(self, baseline=self.base, pricing=None, **fields)  # type: ignore[arg-type]

    def get_comparable_baseline(self, baseline: ScenarioData) -> ScenarioData:
        return self.pricing.baseline if self.pricing else self.compared_with or baseline

    def select_rows(self, label: str, node: Node | None = None) -> Bools:
        """Return the row mask of the alternative, nest or owner `label`, or raise at `node`."""
        products, owners = self.products, self.owners
        if products and (code := find_label(label, products.levels)) is not None:
            return np.asarray(products.codes == code)
        tree: NestTree | None = self.fitted.shares.tree if self.fitted.shares else None
        fitted_levels = self.fitted.scope.rows.alternatives.levels if tree else ()
        if tree and (nest_members := find_alternatives(label, fitted_levels, tree)) is not None:
            return np.isin(self.rows.alternatives.recode_to_levels(fitted_levels), nest_members)
        if owners and (code := find_label(label, owners.levels)) is not None:
            return np.asarray(owners.codes == code) & self.inside
        if self._is_in_another_group(label):
            return np.zeros(len(self.rows), dtype=bool)
        if products is None and owners is None:
            message = f"this regression has no products to find `{label}` among"
            raise create_error(
                "unknown-label", node, message, f'Select rows with `where column == "{label}"`.'
            )
        valid_labels = [
            *(products.levels if products else ()),
            *(tree.members if tree else ()),
            *(owners.levels if owners else ()),
        ]
        raise create_error(
            "unknown-label",
            node,
            f"there is no alternative, nest or owner `{label}`",
            suggest_name(label, valid_labels),
        )

    def _is_in_another_group(self, label: str) -> bool:
        full_selection, nests = self.fitted.selection, self.spec.find_first(st.Nests)
        if self.spec.find_first(st.Split) is None:
            return False
        if self.spec.layout is None:
            return find_label(label, full_selection.split.levels) is not None
        names = [member.label.text for member in list_nest_members(self.spec)]
        for column in nests.by if nests else ():
            names += full_selection.scope.evaluate_labels(column).levels
        names = list(dict.fromkeys(names))
        return any(find_label(name, names) is not None for name in (label, label.split("/")[-1]))

    def evaluate_condition(self, condition: Expression) -> Bools:
        """Return the rows where `condition` is true.

        A case-level condition includes the outside good.
        """
        values = np.nan_to_num(self.scope.evaluate_numbers(condition)) != 0
        if self.rows.inside is None:
            return np.asarray(values)
        by_case, differs = select_group_values(
            values[self.inside], self.rows.case[self.inside], self.rows.case_count
        )
        return values & self.inside if differs.any() else np.asarray(by_case[self.rows.case])

    def get_role_column(self, role: str) -> Name | None:
        name = get_role_column(self.spec, role)
        return Name(name=name) if name and self.scope.has_variable(name) else None

    @cached_property
    def owners(self) -> Labels | None:
        owner = self.get_role_column("owner")
        return self.assigned_owners or (self.scope.evaluate_labels(owner) if owner else None)

    @cached_property
    def price(self) -> Floats | None:
        return self._read_monetary_column(self.get_role_column("price"))

    @cached_property
    def cost(self) -> Floats | None:
        """The cost by row.

        A cost derived from price keeps its baseline value when the price changes.
        """
        cost = self.get_role_column("cost")
        if cost and self.baseline and self.baseline.get_role_column("cost"):
            return compute_scenario_costs(self, cost, self.available_rows)
        return self._read_monetary_column(cost)

    @property
    def available_rows(self) -> Bools:
        """The selected, available rows, without the outside good."""
        return np.asarray(self.row_mask & self.inside & (self.selection.availability != 0))

    def _read_monetary_column(self, column: Name | None) -> Floats | None:
        if column is None:
            return None
        required_rows = self.available_rows
        return np.where(required_rows, self.scope.require_numbers(column, required_rows), 0.0)

    @cached_property
    def weights(self) -> Floats:
        """By case. New data may lack them."""
        weights = self.spec.weights
        if self.baseline:
            return self.baseline.weights
        if weights is None or not all(
            self.scope.has_variable(name.name) for name in find_names(weights)
        ):
            return np.ones(self.rows.case_count)
        used = self.row_mask & (self.selection.availability != 0)
        scale = self.fitted.sampling_weight_scale or 1.0
        return np.nan_to_num(scale * evaluate_per_case(self.scope, weights.value, used), nan=1.0)

    @cached_property
    def volumes(self) -> Floats | None:
        """The total units of each case, or None if the data do not have them."""
        size, sales = self.spec.find_first(st.MarketSize), self.spec.find_first(st.Sales)
        assigned = find_assigned_rows(self, size.value) if size and self.baseline else None
        if self.baseline and (assigned is None or not assigned.any()):
            return self.baseline.volumes
        if sales is None or self.spec.total:
            return np.ones(self.rows.case_count)
        if not all(
            self.scope.has_variable(name.name) for name in find_names(size or sales.outcome)
        ):
            return None
        if size:
            sizes = replace(self.selection, row_mask=self.row_mask).market_sizes
            if assigned is None or self.base.volumes is None:
                return sizes
            return np.where(np.bincount(self.rows.case, assigned) > 0, sizes, self.base.volumes)
        return compute_market_totals(self, sales.outcome)

    def scale_column(self, column: Name, factors: Floats) -> ScenarioData:
        """Return a copy with the column or `let` `column` multiplied by `factors`, row by row."""
        data, lets = self, self.spec.lets
        names = expand_name(self.spec, column.name)[: 1 if column.name in lets else None]
        derived = {name: self.factors.get(name, 1.0) * factors for name in names if name in lets}
        if column.name not in lets and (self.rows.has_column(column.name) or not derived):
            data = self.assign_column(
                column, self.scope.evaluate_numbers(column) * factors, factors != 1
            )
        return data.derive_scenario(factors=self.factors | derived) if derived else data

    def find_table_columns(self, column: Name, row_mask: Bools) -> dict[str, Bools]:
        """Return the table columns that hold `column` in `row_mask`, each with its own rows."""
        rows, row_mask = self.rows, row_mask & self.inside
        plain, wide = (
            rows.table.find_column(column.name, column),
            rows.find_attribute_columns(column.name),
        )
        if plain is None and not any(wide):
            raise rows.build_unknown_column_error(column.name, column)
        if plain and (column.name not in self.scope.attributes or not wide):
            masks = {plain: row_mask}
        else:
            codes = rows.alternatives.codes
            masks = {name: row_mask & (codes == code) for code, name in enumerate(wide) if name}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def assign_column(self, column: Name, value: Value, where: Bools) -> ScenarioData:
        """Return a copy with `value` in the rows `where` of `column`.

        The table changes, so derived columns are recomputed.
        """
        rows, table = self.rows, self.rows.table
        columns, assigned = {}, dict(self.assigned)
        for name, row_mask in self.find_table_columns(column, where).items():
            is_plain_wide = rows.pattern is not None and normalize_name(name) == normalize_name(
                column.name
            )
            if is_plain_wide:
                self._require_whole_cases(column, row_mask)
            from_row = np.full(len(table), -1)
            from_row[rows.source[row_mask]] = np.flatnonzero(row_mask)
            columns[name] = _create_overlay_reader(
                table, name, take_rows(value, from_row), from_row >= 0, column
            )
            edited_rows = row_mask & self._find_column_rows(name) if is_plain_wide else row_mask
            assigned[normalize_name(name)] = edited_rows | assigned.get(normalize_name(name), False)
        edited = replace(rows, table=DerivedTable(table, None, columns))
        return self.derive_scenario(rows=edited, assigned=assigned)

    def _find_column_rows(self, name: str) -> Bools:
        """Return the rows that the wide column `name` describes: one alternative's, or all."""
        alternatives = self.rows.alternatives
        matches = np.array(
            [extract_attribute(name, self.spec.pattern, x) is not None for x in alternatives.levels]
        )
        return np.asarray((matches | ~matches.any())[alternatives.codes])

    def _require_whole_cases(self, column: Name, where: Bools) -> None:
        """In wide data, raise if `where` changes the case-level `column` for only some
        alternatives.
        """
        used = self.inside & self.row_mask
        if not select_group_values(where[used], self.rows.source[used], len(self.rows.table))[
            1
        ].any():
            return
        products = self.rows.products
        selected = Labels(products.codes[where], products.levels).drop_unused_levels().levels
        if normalize_name(column.name) in find_shared_inputs(self.spec, selected):
            message = (
                f"`{column.name}` is common to all alternatives, not just {format_list(selected)}"
            )
            raise create_error(
                "varies-within-case", column, message, "Remove the `for`, or use `where`."
            )


def _create_overlay_reader(
    table: Table, name: str, new: Value, row_mask: Bools, node: Node
) -> ColumnReader:
    def read_column(as_text: bool) -> Value:
        old = (
            table.get_labels(name, node)
            if as_text or isinstance(new, Labels)
            else table.get_values(name, node)
        )
        return select_values([old, new], row_mask.astype(np.int64), np.arange(len(row_mask)), node)

    return read_column
