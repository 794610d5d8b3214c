"""Evaluates expressions on a set of rows."""

import copy
import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data import cell_parsers
from choicec.compiler.data.rows import Rows, select_values
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    coerce_dates,
    combine_labels,
    find_label,
    is_missing,
    parse_date_literal,
    parse_float,
    take_rows,
    to_labels,
)
from choicec.compiler.expressions import stateful_transforms, symbolic, window_functions
from choicec.compiler.expressions.invalid_rows import diagnose_invalid_rows
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.dsl.checks.nests import list_nest_members
from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.regular_price import expand_regular_price
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments

if TYPE_CHECKING:
    from choicec.compiler.selection.row_selection import RowSelection

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class FrozenConditions:
    """Comparisons that keep their values in `selection` while a finite difference is taken."""

    texts: frozenset[str]
    selection: RowSelection
    index: Ints
    """Each row's index in `selection`."""

    def evaluate(self, node: ex.Expression, scope: ExpressionEvaluator) -> Value:
        selection = self.selection
        source = (
            selection.create_subset_evaluator(self.index, scope.state)
            if scope.unfiltered
            else selection.scope
        )
        return source.evaluate_expression(node)


@dataclass(frozen=True)
class ScenarioChanges:
    """How a scenario's rows relate to the baseline's."""

    baseline: ExpressionEvaluator
    origin: Ints
    """Each row's index in the baseline; -1 for none."""
    factors: dict[str, Floats]
    """Multipliers on `let` names, for elasticities and prices that the spec derives."""
    frozen_calls: frozenset[str] = frozenset()
    """The `market_mean` and `market_sum` calls, as printed, that keep their baseline values."""
    conditions: FrozenConditions | None = None

    def take_rows(self, index: Ints) -> ScenarioChanges:
        factors = {name: values[index] for name, values in self.factors.items()}
        frozen = self.conditions
        conditions = frozen and replace(frozen, index=frozen.index[index])
        return replace(self, origin=self.origin[index], factors=factors, conditions=conditions)


class ExpressionEvaluator:
    def __init__(
        self, spec: Spec, rows: Rows, state: LearnedState, weights: Floats | None = None
    ) -> None:
        self.spec, self.rows, self.state = spec, rows, state
        self.weights = np.broadcast_to(1.0, len(rows)) if weights is None else weights
        """The row weights for fitting stateful transforms."""
        self.is_available: Bools | None = None
        """The mask of available rows, if the rows include unavailable ones."""
        self.unfiltered: tuple[ExpressionEvaluator, Ints] | None = None
        """For `lag` and `cross`: the scope before `keep` and `split`, and these rows in it."""
        self.attributes: frozenset[str] = frozenset()
        self.changes: ScenarioChanges | None = None
        self._lets = spec.lets
        self._pinned: Collection[str] = ()
        self._cache: dict[tuple[str, bool], Value] = {}

    def pin_to_baseline(self, names: Collection[str]) -> ExpressionEvaluator:
        """Return a copy in which the `folded` `names` have their values before the scenario."""
        pinned = self.copy_without_cache()
        pinned._pinned = names
        return pinned

    def copy_without_cache(self) -> ExpressionEvaluator:
        """Return a copy with an empty cache of its own, which is freed with the copy."""
        evaluator = copy.copy(self)
        evaluator._cache = {}
        return evaluator

    def detach_from_table(self) -> ExpressionEvaluator:
        """Return a copy that reads only its own rows, and keeps the values already computed."""
        detached = copy.copy(self)
        detached.rows, detached.unfiltered = self.rows.detach_from_table(), None
        return detached

    def override(self, node: ex.Expression, value: Value) -> None:
        """Make `node` evaluate to `value`. Call it before evaluating what depends on `node`."""
        self._cache[format_expression(node), False] = value

    def has_variable(self, name: str) -> bool:
        derived = any(column in self._lets for column in [name, *self._list_wide_columns(name)])
        return derived or self.rows.has_column(name)

    def _list_wide_columns(self, name: str) -> list[str]:
        pattern = self.rows.pattern
        return (
            [format_column_name(pattern, name, label) for label in self.spec.among]
            if pattern
            else []
        )

    def evaluate_expression(self, node: ex.Expression, labels: bool = False) -> Value:
        """Return the value of `node` in each row. With `labels`, a column is read as text."""
        if isinstance(node, ex.Number):
            return np.broadcast_to(node.value, len(self.rows))
        key = format_expression(node), labels
        if key not in self._cache:
            with np.errstate(all="ignore"):
                self._cache[key] = self._evaluate_node(node, labels)
        return self._cache[key]

    def evaluate_labels(self, node: ex.Expression) -> Labels:
        return to_labels(self.evaluate_expression(node, labels=True))

    def evaluate_numbers(self, node: ex.Expression) -> Floats:
        value = self.evaluate_expression(node)
        if isinstance(value, Dates):
            hint = f"Turn it into a number with `years({format_expression(node)})`."
            raise create_error(
                "wrong-type", node, f"`{format_expression(node)}` holds dates, not numbers", hint
            )
        if not isinstance(value, Labels):
            return value
        numbers = [
            cell_parsers.YES_NO.get(text.lower(), parse_float(text)) for text in value.levels
        ]
        non_numeric_codes = [
            code
            for code, (text, number) in enumerate(zip(value.levels, numbers, strict=True))
            if number is None and text.lower() not in cell_parsers.MISSING
        ]
        if (is_non_numeric := np.isin(value.codes, non_numeric_codes)).any():
            example = (
                f"`{value.levels[value.codes[is_non_numeric][0]]}` in "
                f"{self.rows.describe_rows(is_non_numeric)}"
            )
            message = f"`{format_expression(node)}` must hold numbers, and holds {example}"
            raise create_error(
                "wrong-type", node, message, 'Compare text to get 0 or 1: `x == "a"`.'
            )
        return np.array([*numbers, None], dtype=float)[value.codes]

    def evaluate_groups(self, nodes: Iterable[ex.Expression]) -> Labels:
        """Return the combinations of the labels of `nodes`; one group if there are none."""
        columns = [self.evaluate_labels(node) for node in nodes]
        return (
            combine_labels(columns)
            if columns
            else Labels(np.zeros(len(self.rows), np.int64), ("",))
        )

    def require_numbers(self, node: ex.Expression, required_rows: Bools | None = None) -> Floats:
        numbers = self.evaluate_numbers(node)
        self.validate_rows(node, np.isfinite(numbers), required_rows)
        return numbers

    def require_labels(self, node: ex.Expression, required_rows: Bools | None = None) -> Labels:
        labels = self.evaluate_labels(node)
        self.validate_rows(node, labels.codes >= 0, required_rows, labels=True)
        return labels

    def validate_rows(
        self,
        node: ex.Expression,
        is_valid: Bools,
        required_rows: Bools | None,
        labels: bool = False,
    ) -> None:
        """Raise an error that names the cause in `node`, unless `is_valid` holds in all of
        `required_rows`.
        """
        is_invalid = ~is_valid if required_rows is None else required_rows & ~is_valid
        if is_invalid.any():
            raise diagnose_invalid_rows(self, node, is_invalid, labels)

    def is_evaluated(self, node: ex.Expression, labels: bool) -> bool:
        return (format_expression(node), labels) in self._cache

    def _evaluate_node(self, node: ex.Expression, labels: bool) -> Value:
        match node:
            case ex.Text(value=text):
                return Labels(np.zeros(len(self.rows), np.int64), (text,))
            case ex.Name(name=name):
                return self._evaluate_name(name, node, labels)
            case ex.Map():
                return self._evaluate_map(node, labels)
            case ex.Unary(operator="-", operand=operand):
                return -self.evaluate_numbers(operand)
            case ex.Unary(operand=operand):
                return 1 - self._evaluate_condition(operand)
            case ex.Call():
                return self._evaluate_call(node, labels)
            case ex.Chain() if (
                frozen := self.changes and self.changes.conditions
            ) and format_expression(node) in frozen.texts:
                return frozen.evaluate(node, self)
            case ex.Chain(operators=("and" | "or" as word, *_), operands=operands):
                return _combine_conditions(
                    word, [self._evaluate_condition(operand) for operand in operands]
                )
            case ex.Chain(operators=("in",), operands=(left, right)):
                return _combine_conditions(
                    "or",
                    [self._evaluate_comparison("==", left, x) for x in ex.get_series_items(right)],
                )
            case ex.Chain(operators=(symbol,), operands=(left, right)) if symbol in COMPARISONS:
                return self._evaluate_comparison(symbol, left, right)
            case ex.Chain():
                return self._evaluate_arithmetic(node)
        raise AssertionError(f"the checks let `{format_expression(node)}` through")

    def _evaluate_name(self, name: str, node: ex.Name, labels: bool) -> Value:
        if self.changes and self._pinned and normalize_name(name) in self._pinned:
            return take_rows(
                self.changes.baseline.evaluate_expression(node, labels), self.changes.origin
            )
        if self.changes and name in self.changes.factors:
            return self.evaluate_numbers(self._lets[name]) * self.changes.factors[name]
        if name in self._lets:
            return self.evaluate_expression(self._lets[name], labels)
        if name == "alternative" and self.rows.alternative is not None:
            return self.rows.alternative
        # `let price_car = ...` supplies one alternative's column of an attribute.
        if any(column in self._lets for column in self._list_wide_columns(name)):
            options = [
                self.evaluate_expression(ex.Name(name=column, span=node.span), labels)
                if self.has_variable(column)
                else None
                for column in self._list_wide_columns(name)
            ]
            return self._select_values(options, self.rows.alternatives.codes, node)
        if not self.rows.has_column(name):
            raise self.rows.build_unknown_column_error(name, node, list(self._lets))
        return self.rows.read_column(name, node, labels, name in self.attributes)

    def _select_values(
        self, options: list[Value | None], option_index: Ints, node: ex.Expression
    ) -> Value:
        return select_values(options, option_index, np.arange(len(self.rows)), node)

    def _evaluate_map(self, node: ex.Map, labels: bool) -> Value:
        alternatives = self.rows.alternatives
        nests = {m.label.text: m for m in list_nest_members(self.spec) if m.members is not None}
        entry_by_alternative = np.full(len(alternatives.levels), -1)
        rank = {"else": 0} | dict.fromkeys(nests, 1)
        entries = sorted(node.entries, key=lambda entry: rank.get(entry.key.text, 2))
        for entry_index, entry in enumerate(entries):
            key = entry.key.text
            if key == "else" and not entry.key.quoted:
                entry_by_alternative[:] = entry_index
                continue
            inner = nests[key].walk() if key in nests else [entry.key]
            codes = (
                find_label(n.text, alternatives.levels) for n in inner if isinstance(n, ex.Label)
            )
            entry_by_alternative[[code for code in codes if code is not None]] = entry_index
        options: list[Value | None] = [
            self.evaluate_expression(entry.value, labels) for entry in entries
        ]
        options = options or [np.full(len(self.rows), np.nan)]
        return self._select_values(options, entry_by_alternative[alternatives.codes], node)

    def _evaluate_condition(self, node: ex.Expression) -> Floats:
        return np.abs(np.sign(self.evaluate_numbers(node)))

    def _evaluate_comparison(
        self, symbol: str, left: ex.Expression, right: ex.Expression
    ) -> Floats:
        first, second = (
            self._evaluate_comparison_operand(one, other)
            for one, other in ((left, right), (right, left))
        )
        if symbol not in ("==", "!="):  # Period labels such as 2024-03 are ordered as dates.
            first, second = coerce_dates(first), coerce_dates(second)
        elif isinstance(first, Labels) and isinstance(right, ex.Number) and right.value >= 2**53:
            second = Labels(np.zeros(len(self.rows), np.int64), (right.text,))  # An exact long ID.
        if isinstance(first, Dates) or isinstance(second, Dates):
            a, b = self._convert_to_days(first, left), self._convert_to_days(second, right)
        elif isinstance(first, Labels) and isinstance(second, Labels):
            if symbol not in ("==", "!="):
                message = f"text cannot be compared with `{symbol}`"
                raise create_error("wrong-type", left, message, "Use `==`, `!=` or `in`.")
            if isinstance(left, ex.Text):
                first, second, left, right = second, first, right, left
            matching_codes = [find_label(level, first.levels) for level in second.levels]
            # A saved fit lacks some rows, and passed this check on the whole table.
            is_whole_table = self.state.learning and self.rows.table.row_mask is None
            if isinstance(right, ex.Text) and matching_codes == [None] and is_whole_table:
                message = f"`{format_expression(left)}` is never {format_expression(right)}"
                raise create_error(
                    "unknown-label", right, message, suggest_name(right.value, first.levels)
                )
            a = np.where(first.codes < 0, np.nan, first.codes)
            b = np.array([*(-1 if code is None else code for code in matching_codes), np.nan])[
                second.codes
            ]
        else:
            a, b = self.evaluate_numbers(left), self.evaluate_numbers(right)
        return np.where(np.isnan(a) | np.isnan(b), np.nan, COMPARISONS[symbol](a, b))

    def _evaluate_comparison_operand(self, node: ex.Expression, other: ex.Expression) -> Value:
        """Evaluate `node` for comparison with `other`.

        It is read as text if `other` is a string literal that is neither a date nor a number.
        """
        is_word = isinstance(other, ex.Text) and not cell_parsers.is_date_like(other.value)
        if is_word and isinstance(other, ex.Text) and parse_float(other.value) is None:
            return self.evaluate_labels(node)
        return self.evaluate_expression(node)

    def evaluate_dates(self, node: ex.Expression) -> Dates:
        return Dates(self._convert_to_days(self.evaluate_expression(node), node))

    def _convert_to_days(self, value: Value, node: ex.Expression) -> Floats:
        value = coerce_dates(value)
        if isinstance(value, Dates):
            return value.days
        if isinstance(node, ex.Number) and (day := parse_date_literal(node.text)) is not None:
            return np.full(len(self.rows), day)
        message = f"`{format_expression(node)}` is not a date"
        raise create_error("wrong-type", node, message, 'Write a date in quotes, as "2024-03-31".')

    def _evaluate_arithmetic(self, chain: ex.Chain) -> Value:
        result: Floats | None = None
        date_count = 0
        for symbol, operand in zip(("+", *chain.operators), chain.operands, strict=True):
            value = self.evaluate_expression(operand)
            value = value if isinstance(operand, ex.Text) else coerce_dates(value)
            is_date = isinstance(value, Dates) or (date_count and isinstance(operand, ex.Text))
            if is_date and chain.operators[0] in "+-":
                numbers = self._convert_to_days(value, operand)
                date_count += 1 if symbol == "+" else -1
            else:
                numbers = self.evaluate_numbers(operand)
            result = (
                numbers if result is None else symbolic.NUMPY_FUNCTIONS[symbol](result, numbers)
            )
        assert result is not None
        return Dates(result) if date_count == 1 else result

    def _evaluate_call(self, call: ex.Call, labels: bool) -> Value:
        name, arguments = call.function, bind_arguments(call)
        if FUNCTIONS[name].kind == "learned":
            return stateful_transforms.evaluate_stateful_transform(self, call)
        match name:
            case "baseline" if self.changes:
                return take_rows(
                    self.changes.baseline.evaluate_expression(arguments["x"], labels),
                    self.changes.origin,
                )
            case "I" | "baseline" | "offset":
                return self.evaluate_expression(arguments["x"], labels)
            case "market_mean" | "market_sum":
                return window_functions.evaluate_market_aggregate(self, call)
            case "lag" | "rival_mean" if self.unfiltered:
                return take_rows(
                    self.unfiltered[0].evaluate_expression(call, labels), self.unfiltered[1]
                )
            case "lag":
                return window_functions.evaluate_lag(self, call, labels)
            case "rival_mean":
                return window_functions.evaluate_rival_mean(self, call)
            case "regular_price":
                return self.evaluate_expression(expand_regular_price(call), labels)
            case "missing":
                return is_missing(self.evaluate_expression(arguments["x"])).astype(float)
            case "label":
                return combine_labels(
                    [self.evaluate_labels(part) for part in arguments.values()], "_"
                )
            case "if":
                branch_index = np.nan_to_num(
                    1 - self._evaluate_condition(arguments["condition"]), nan=-1
                )
                options: list[Value | None] = [
                    self.evaluate_expression(arguments[x], labels) for x in "ab"
                ]
                return self._select_values(options, branch_index.astype(np.int64), call)
            case _ if FUNCTIONS[name].kind == "row":
                operands = map(self.evaluate_numbers, arguments.values())
                result = symbolic.call_builtin(name, *operands)
                assert isinstance(result, symbolic.Constant)
                return result.values
        raise ValueError(f"no evaluator is defined for the function `{name}`")


def _combine_conditions(operator_name: str, conditions: list[Floats]) -> Floats:
    """Combine `conditions` with `and` or `or` in three-valued logic: the result is NaN only if
    the other operands do not determine it.
    """
    decisive = 0.0 if operator_name == "and" else 1.0
    decided = reduce(np.logical_or, (condition == decisive for condition in conditions))
    unknown = reduce(np.logical_or, map(np.isnan, conditions))
    return np.where(decided, decisive, np.where(unknown, np.nan, 1 - decisive))


def get_source_columns(spec: Spec, node: ex.Expression) -> set[str]:
    """Return the normalised names of the columns that `node` reads, through any `let`."""
    return set(map(normalize_name, spec.find_source_columns(node)))
