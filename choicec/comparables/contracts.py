"""Binds a comparables spec to its table, or to new quotes: one set of contracts for each family."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Array, Bools, Floats, Ints
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import Dates, Labels
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.expressions.stateful_transforms import evaluate_numbers_or_days
from choicec.compiler.pipeline import add_group_prefix, prepare_selection
from choicec.compiler.selection.row_selection import RowSelection, validate_range
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    create_diagnostic,
    create_error,
    format_count,
    format_list,
)
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.comparables_rules import (
    ComparablesRules,
    Learner,
    create_learner,
    parse_comparables_rules,
    parse_learner_settings,
)
from choicec.dsl.ir.expressions import Name, find_names
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec

MIN_CONTRACTS = 20
"""In a family. With fewer, a fold of the cross-validation holds three contracts or less."""
MAX_PAIRS = 50_000_000
"""Contracts times `top`."""


@dataclass(frozen=True)
class Contracts:
    """A family's contracts are in the order of their ids, so that row order changes nothing."""

    rows: Ints
    """In the table."""
    ids: Array
    price: Floats
    """NaN for a quote that has none."""
    drivers: dict[str, Floats | Labels]
    keys: dict[str, Labels]
    boundary_mask: Bools
    """Contracts by boundaries: whether the boundary's `where` holds."""

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Family:
    name: str | None
    contracts: Contracts
    held_out: Contracts | None
    learner: Learner
    labels: dict[str, str]
    """Its value of each `split by` column, as the spec spells the column."""
    state: LearnedState

    @property
    def is_small(self) -> bool:
        return len(self.contracts) < MIN_CONTRACTS

    @cached_property
    def varying_drivers(self) -> list[str]:
        return [name for name, value in self.contracts.drivers.items() if _has_variation(value)]


@dataclass(frozen=True)
class ContractDataset:
    """All contracts that a spec reads, by family."""

    spec: Spec
    rules: ComparablesRules
    table: Table
    driver_kinds: dict[str, str]
    """Of each driver: `category`, `date` or `number`."""
    families: dict[str | None, Family]
    warnings: list[Diagnostic]


def bind_contracts(
    spec: Spec, table: Table, learned: Mapping[str | None, dict[str, Any]] | None = None
) -> ContractDataset:
    """Bind `spec` to `table`. `learned` is the transform state of a saved fit, by family."""
    learned, rules = learned or {}, parse_comparables_rules(spec)
    shared = LearnedState(dict(next(iter(learned.values()), {})))
    selection = prepare_selection(spec, table, shared)
    scope, row_mask = selection.scope, selection.row_mask
    _require_columns(scope, find_names(rules.block))
    _require_rows(spec, rules, selection)
    labels = scope.require_labels(rules.block.identifier, row_mask)
    ids, prices = labels.to_texts(), _evaluate_prices(scope, rules, row_mask)
    scope.validate_rows(rules.block.price, np.isfinite(prices), row_mask)
    kinds = {name: _get_driver_kind(scope, node) for name, node in rules.drivers.items()}
    families = {}
    for name, index in selection.iterate_split_groups(row_mask):
        _validate_unique_ids(scope, rules, labels, index)
        index = index[np.argsort(labels.codes[index])]
        fitted_rows, held_out_rows = (
            index[~selection.holdout_mask[index]],
            index[selection.holdout_mask[index]],
        )
        state = shared if name is None else LearnedState(dict(learned.get(name, {})))
        if not len(fitted_rows):
            message = "every contract is held out, so none is left to be a peer"
            error_diagnostic = create_diagnostic(
                "no-data", spec.find_first(st.Holdout), message, "Loosen `holdout`."
            )
            raise SpecError([add_group_prefix(error_diagnostic, name)])
        family_scope = selection.create_subset_evaluator(fitted_rows, state)
        contracts = _build_contracts(family_scope, rules, kinds, ids, prices)
        learner = create_learner(len(fitted_rows), _resolve_learner_settings(family_scope, rules))
        state.learned.update(shared.learned | state.learned)
        held_out = None
        if len(held_out_rows):
            replayed = selection.create_subset_evaluator(held_out_rows, state.create_replay_state())
            held_out = _build_contracts(replayed, rules, kinds, ids, prices)
        families[name] = Family(
            name, contracts, held_out, learner, _get_split_labels(family_scope), state
        )
    warnings = [*selection.warnings, *table.warnings, *_check_families(spec, rules, families)]
    return ContractDataset(spec, rules, table, kinds, families, warnings)


def bind_quotes(dataset: ContractDataset, table: Table) -> dict[str | None, Contracts]:
    """Bind the new quotes in `table` by family.

    They need no price or id, and `keep` and `holdout` do not apply.
    """
    spec, rules = dataset.spec, dataset.rules
    selection = prepare_selection(
        spec, table, next(iter(dataset.families.values())).state.create_replay_state()
    )
    scope, row_mask = selection.scope, selection.row_mask
    _require_columns(scope, [*rules.drivers.values(), *rules.keys.values()])
    prices = np.full(len(table), np.nan)
    if _can_compute(scope, rules.block.price):
        prices = _evaluate_prices(scope, rules, row_mask)
    ids = np.full(len(table), None, dtype=object)
    if _can_compute(scope, rules.block.identifier):
        ids = scope.evaluate_labels(rules.block.identifier).to_texts()
    quotes = {}
    for name, index in selection.iterate_split_groups(row_mask):
        if name not in dataset.families:
            message = (
                f"the fit has no family `{name}`, which is in {scope.rows.describe_rows(index)}"
            )
            hint = f"Its families are {format_list(dataset.families)}."
            raise create_error("unseen-level", spec.find_first(st.Split), message, hint)
        family_scope = selection.create_subset_evaluator(
            index, dataset.families[name].state.create_replay_state()
        )
        quotes[name] = _build_contracts(family_scope, rules, dataset.driver_kinds, ids, prices)
    _validate_quote_levels(dataset, table, list(quotes.values()))
    return quotes


def _build_contracts(
    scope: ExpressionEvaluator,
    rules: ComparablesRules,
    kinds: Mapping[str, str],
    ids: Array,
    prices: Floats,
) -> Contracts:
    drivers: dict[str, Floats | Labels] = {}
    for name, node in rules.drivers.items():
        if kinds[name] == "category":
            drivers[name] = scope.require_labels(node).drop_unused_levels()
            continue
        is_date = kinds[name] == "date"
        numbers = evaluate_numbers_or_days(scope, node) if is_date else scope.evaluate_numbers(node)
        scope.validate_rows(node, np.isfinite(numbers), None)
        if is_date and not isinstance(scope.evaluate_expression(node), Dates):
            message = f"`{name}` held dates in the fit, and does not here"
            raise create_error("wrong-type", node, message, "Write them as 2024-03-31.")
        drivers[name] = numbers
    boundary_mask = np.ones((len(scope.rows), len(rules.boundaries)), dtype=bool)
    for applies, boundary in zip(boundary_mask.T, rules.boundaries, strict=True):
        if boundary.where:
            applies[:] = scope.require_numbers(boundary.where) != 0
        scope.require_labels(boundary.column, applies)
    for column in (column for match in rules.matches for column in match.columns):
        scope.require_labels(column)
    keys = {
        name: scope.evaluate_labels(node).drop_unused_levels() for name, node in rules.keys.items()
    }
    rows = scope.rows.source
    return Contracts(rows, ids[rows], prices[rows], drivers, keys, boundary_mask)


def _evaluate_prices(
    scope: ExpressionEvaluator, rules: ComparablesRules, required_rows: Bools
) -> Floats:
    node = rules.block.price
    prices = scope.evaluate_numbers(node)
    remedy = (
        f", or leave them out with `keep {format_expression(node)} > 0`"
        if scope.state.learning
        else ""
    )
    hint = f"Prices are compared by their logarithms. Correct those rows{remedy}."
    validate_range(scope.rows, node, required_rows & (prices <= 0), "above zero", hint)
    scope.validate_rows(node, ~np.isinf(prices), required_rows)
    return prices


def _get_driver_kind(scope: ExpressionEvaluator, node: Name) -> str:
    return {Labels: "category", Dates: "date"}.get(type(scope.evaluate_expression(node)), "number")


def _has_variation(value: Floats | Labels) -> bool:
    return len(value.levels) > 1 if isinstance(value, Labels) else bool(np.ptp(value) > 0)


def _get_split_labels(scope: ExpressionEvaluator) -> dict[str, str]:
    split = scope.spec.find_first(st.Split)
    columns = {
        format_expression(column): scope.evaluate_labels(column)
        for column in (split.columns if split else ())
    }
    return {name: labels.levels[labels.codes[0]] for name, labels in columns.items()}


def _resolve_learner_settings(
    scope: ExpressionEvaluator, rules: ComparablesRules
) -> dict[str, float]:
    """Return the family's `learner` settings.

    A rule with `where` overrides the unconditional rule, setting by setting.
    """
    default_settings: dict[str, float] = {}
    matching_rule: st.ComparableRule | None = None
    for rule in rules.learners:
        if rule.where is None:
            default_settings = parse_learner_settings(rule)
            continue
        condition_mask = scope.require_numbers(rule.where) != 0
        if condition_mask.any() and not condition_mask.all():
            message = (
                f"`{format_expression(rule.where)}` holds for only part of a family, which has one "
                "learner"
            )
            hint = "Let the condition name `split by` columns."
            raise create_error("bad-comparables", rule.where, message, hint)
        if condition_mask.all() and matching_rule is not None:
            message = (
                "two `learner` lines with `where` apply to "
                f"{scope.rows.describe_rows(condition_mask)}"
            )
            raise create_error("bad-comparables", rule, message, "Keep one for each family.")
        matching_rule = rule if condition_mask.all() else matching_rule
    return default_settings | (parse_learner_settings(matching_rule) if matching_rule else {})


def _can_compute(scope: ExpressionEvaluator, column: Name) -> bool:
    return all(map(scope.has_variable, scope.spec.find_source_columns(column)))


def _require_columns(scope: ExpressionEvaluator, columns: list[Name]) -> None:
    unknown = {column.name: column for column in columns if not scope.has_variable(column.name)}
    failures = [
        scope.rows.build_unknown_column_error(n, node, list(scope.spec.lets))
        for n, node in unknown.items()
    ]
    if failures:
        raise SpecError(entry for failure in failures for entry in failure.diagnostics)


def _require_rows(spec: Spec, rules: ComparablesRules, selection: RowSelection) -> None:
    row_count = int(selection.row_mask.sum())
    if not row_count:
        raise create_error(
            "no-data", spec.find_first(st.Keep), "no rows are left to fit", "Loosen `keep`."
        )
    if spec.find_first(st.Holdout) and not selection.holdout_mask.any():
        raise create_error(
            "no-data", spec.find_first(st.Holdout), "no row is held out", "Check the condition."
        )
    if row_count * rules.top > MAX_PAIRS:
        message = f"{row_count:,} contracts with {rules.top} peers each pass {MAX_PAIRS:,} pairs"
        raise create_error("limit", rules.block, message, "Lower `top`, or `keep` fewer families.")


def _validate_unique_ids(
    scope: ExpressionEvaluator, rules: ComparablesRules, ids: Labels, index: Ints
) -> None:
    codes = ids.codes[index]
    is_duplicate = pd.Index(codes).duplicated()
    if is_duplicate.any():
        first = codes[is_duplicate][0]
        location = scope.rows.describe_rows(index[codes == first])
        message = f"the contract `{ids.levels[first]}` is in {location}, and would be its own peer"
        hint = "Give each contract one row, or name rows by `let id = label(customer, product)`."
        raise create_error("duplicate-row", rules.block.identifier, message, hint)


def _validate_quote_levels(dataset: ContractDataset, table: Table, quotes: list[Contracts]) -> None:
    for name in (name for name, kind in dataset.driver_kinds.items() if kind == "category"):
        columns = (family.contracts.drivers[name] for family in dataset.families.values())
        fitted_levels = {level for c in columns if isinstance(c, Labels) for level in c.levels}
        for family_quotes in quotes:
            labels = family_quotes.drivers[name]
            assert isinstance(labels, Labels)
            unseen = [
                code for code, level in enumerate(labels.levels) if level not in fitted_levels
            ]
            if unseen:
                location = table.describe_rows(family_quotes.rows[np.isin(labels.codes, unseen)])
                values = format_list(f"`{labels.levels[code]}`" for code in unseen)
                message = f"`{name}` is {values} in {location}, and no fitted contract has that"
                hint = "Correct the spelling, or leave those rows out."
                raise create_error("unseen-level", dataset.rules.drivers[name], message, hint)


def _check_families(
    spec: Spec, rules: ComparablesRules, families: Mapping[str | None, Family]
) -> Iterator[Diagnostic]:
    split = spec.find_first(st.Split)
    small_families = [family for family in families.values() if family.is_small]
    reason = f"too few to learn what drives price, which takes {MIN_CONTRACTS}"
    hint = "Merge small families with `let`, or `split by` a coarser column."
    if len(small_families) == len(families):
        largest = format_count(max(len(family.contracts) for family in small_families), "contract")
        message = f"the {'largest family has' if split else 'data have'} {largest}: {reason}"
        raise create_error(
            "no-data", split or rules.block, message, hint if split else "Add contracts."
        )
    for family in families.values():
        if family.is_small:
            message = f"the family has {format_count(len(family.contracts), 'contract')}: {reason}"
            warning = create_diagnostic(
                "small-family", split, f"{message}; it gets no prices", hint
            )
            yield add_group_prefix(warning, family.name)
            continue
        for name in (name for name in rules.drivers if name not in family.varying_drivers):
            message = f"`{name}` is constant, so its weight is 0"
            remedy = "Remove it, unless it varies in other families."
            warning = create_diagnostic("weak-driver", rules.drivers[name], message, remedy)
            yield add_group_prefix(warning, family.name)
    if not any(
        set(f.varying_drivers) - set(rules.adjusted) for f in families.values() if not f.is_small
    ):
        message = "every driver outside `adjust` is constant, so no contract is nearer than another"
        raise create_error("bad-comparables", rules.block, message, "List columns that vary.")
