"""Row expressions as PyTensor graphs of the data columns.

Tests compare them with `ExpressionEvaluator`.
"""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np
import pytensor.tensor as pt

from choicec.compiler.arrays import Bools, Ints, Tensor
from choicec.compiler.backends.pymc.basis_functions import BASES
from choicec.compiler.backends.pymc.data_columns import DataColumns
from choicec.compiler.data.values import Labels, find_label
from choicec.compiler.expressions import stateful_transforms, window_functions
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.term_coding import code_term, is_factor
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.formulas import Term
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.regular_price import expand_regular_price
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "+": pt.add,
    "-": pt.sub,
    "*": pt.mul,
    "/": pt.true_div,
    "^": pt.pow,
    "min": lambda *operands: reduce(pt.minimum, operands),
    "max": lambda *operands: reduce(pt.maximum, operands),
    "clip": lambda x, lower, upper: pt.minimum(pt.maximum(x, lower), upper),
    "logistic": pt.sigmoid,
}
_COMPARISONS = {"==": pt.eq, "!=": pt.neq, "<": pt.lt, "<=": pt.le, ">": pt.gt, ">=": pt.ge}


def apply_function(function: str, *operands: Tensor) -> Tensor:
    return (_FUNCTIONS.get(function) or getattr(pt, function))(*operands)


def create_constant(values: object) -> Tensor:
    return pt.constant(np.array(values, dtype=float))


def take_rows(values: Tensor, index: Ints) -> Tensor:
    """Return `values[index]`, with NaN where `index` is -1."""
    if values.type.shape == index.shape and (index == np.arange(len(index))).all():
        return values
    return values[index] if index.min() >= 0 else pt.switch(index < 0, np.nan, values[index])


class TensorEvaluator:
    """Evaluates expressions on the rows of `scope`, with the constants that the fit learned.

    A column in a position that no graph can follow, such as a `by` argument, becomes fixed.
    """

    def __init__(
        self,
        scope: ExpressionEvaluator,
        columns: DataColumns,
        is_offered: Tensor | Bools | None = None,
    ) -> None:
        """`is_offered` is by row of the whole selection, which `lag` and `cross` also read."""
        self.scope, self._columns, self.is_offered = scope, columns, is_offered
        self._cache: dict[str, Tensor] = {}
        self._selection: tuple[TensorEvaluator, Ints] = self, np.arange(len(scope.rows))
        if scope.unfiltered:
            self._selection = (
                TensorEvaluator(scope.unfiltered[0], columns, is_offered),
                scope.unfiltered[1],
            )
            self.is_offered = None if is_offered is None else is_offered[scope.unfiltered[1]]

    def evaluate(self, node: ex.Expression) -> Tensor:
        key = format_expression(node)
        if key not in self._cache:
            values = self._evaluate_node(node) if self._can_change(node) else None
            self._cache[key] = (
                create_constant(self.scope.evaluate_numbers(node)) if values is None else values
            )
        return self._cache[key]

    def evaluate_factor(self, node: ex.Expression, is_full: bool, mask: Bools) -> list[Tensor]:
        """Return the values of each column of the factor `node`, in design matrix order."""
        scope = self.scope
        if is_factor(scope, node):
            self.fix_columns(node, f"`{format_expression(node)}` is a factor")
        elif isinstance(node, ex.Call) and node.function == "cross":
            return self._evaluate_cross(node)
        elif not (isinstance(node, ex.Call) and node.function in BASES):
            return [self.evaluate(node)]
        elif self._is_numeric(variable := bind_arguments(node)["x"]):
            learned = scope.state.learned.get(scope.state.prefix + format_expression(node))
            return BASES[node.function](node, self.evaluate(variable), learned)
        term = Term((node,))
        indexed_columns = code_term(scope, term, [term.name] * is_full, mask).pieces
        return [create_constant(1.0 if p.values is None else p.values) for p in indexed_columns]

    def evaluate_with_params(
        self, node: ex.Expression, params: Mapping[str, Tensor], is_needed: Tensor
    ) -> Tensor:
        """Rows outside `is_needed` take a needed row's data, so that gradients stay finite."""

        def recurse(part: ex.Expression, mask: Tensor = is_needed) -> Tensor:
            return self.evaluate_with_params(part, params, mask)

        match node:
            case ex.Number():
                return create_constant(node.value)
            case _ if params.keys().isdisjoint(name.name for name in ex.find_names(node)):
                values = self.evaluate(node)
                fallback = pt.switch(is_needed.any(), values[is_needed.argmax()], 1.0)
                return pt.switch(is_needed, values, fallback)
            case ex.Name(name=name):
                return params[name]
            case ex.Unary(operand=operand):
                return -recurse(operand)
            case ex.Chain():
                return _fold_chain(node, recurse)
            case ex.Call(function="if"):
                condition, if_true, if_false = bind_arguments(node).values()
                is_true = pt.neq(self.evaluate(condition), 0)
                return pt.switch(
                    is_true,
                    recurse(if_true, is_needed & is_true),
                    recurse(if_false, is_needed & ~is_true),
                )
            case ex.Call(function="offset"):
                return recurse(bind_arguments(node)["x"])
            case ex.Call(function=function):
                return apply_function(function, *map(recurse, bind_arguments(node).values()))
        raise AssertionError(f"the checks let a param into `{format_expression(node)}`")

    def fix_columns(self, node: ex.Expression, reason: str) -> None:
        """Make unsettable every column that the value of `node` depends on."""
        self._columns.fix_columns(node, reason)
        if self._reads_availability(node) and (
            available := self.scope.spec.find_first(st.Available)
        ):
            self._columns.fix_columns(available, reason)

    def _reads_availability(self, node: ex.Expression) -> bool:
        calls = (x for x in self.scope.spec.walk_definitions(node) if isinstance(x, ex.Call))
        return any(call.function in ("market_mean", "market_sum") for call in calls)

    def _can_change(self, node: ex.Expression) -> bool:
        return self._reads_availability(node) or self._columns.reads_settable_column(node)

    def _is_numeric(self, *nodes: ex.Expression) -> bool:
        """Return whether all of `nodes` hold numbers. If not, fix the columns that they read."""
        non_numeric = [
            x for x in nodes if not isinstance(self.scope.evaluate_expression(x), np.ndarray)
        ]
        for node in nodes if non_numeric else ():
            self.fix_columns(node, f"`{format_expression(non_numeric[0])}` is text or a date")
        return not non_numeric

    def _fix_keys(self, call: ex.Call, *names: str) -> None:
        for name, argument in bind_arguments(call).items():
            if name in names:
                self.fix_columns(argument, f"it is `{name}` in `{format_expression(call)}`")

    def _evaluate_node(self, node: ex.Expression) -> Tensor | None:
        """Return None if `node` is constant, because it involves text or dates."""
        if not self._is_numeric(node):
            return None
        match node:
            case ex.Name():
                return self._evaluate_name(node)
            case ex.Map():
                return self._evaluate_map(node)
            case ex.Unary(operator="-", operand=operand):
                return -self.evaluate(operand)
            case ex.Unary(operand=operand):
                return 1 - self._evaluate_condition(operand)
            case ex.Call():
                return self._evaluate_call(node)
            case ex.Chain(operators=("and" | "or" as word, *_), operands=operands):
                return _combine_conditions(word, list(map(self._evaluate_condition, operands)))
            case ex.Chain(operators=(symbol,), operands=(left, right)) if (
                symbol == "in" or symbol in _COMPARISONS
            ):
                items = ex.get_series_items(right) if symbol == "in" else (right,)
                if not self._is_numeric(left, *items):
                    return None
                results = [_compare(symbol, self.evaluate(left), self.evaluate(x)) for x in items]
                return _combine_conditions("or", results) if symbol == "in" else results[0]
            case ex.Chain(operands=operands):
                return _fold_chain(node, self.evaluate) if self._is_numeric(*operands) else None
        raise AssertionError(f"the checks let `{format_expression(node)}` through")

    def _evaluate_condition(self, node: ex.Expression) -> Tensor:
        return _compare("!=", self.evaluate(node), create_constant(0.0))

    def _evaluate_name(self, node: ex.Name) -> Tensor:
        scope, rows, name = self.scope, self.scope.rows, node.name
        lets = scope.spec.lets
        if name in lets:
            return self.evaluate(lets[name])
        wide_names = [format_column_name(scope.spec.pattern, name, x) for x in scope.spec.among]
        if any(wide_name in lets for wide_name in wide_names):
            options = [
                self.evaluate(ex.Name(name=x)) if scope.has_variable(x) else None
                for x in wide_names
            ]
            return _select_rows(options, rows.alternatives.codes, np.arange(len(rows)))
        plain, columns = rows.table.find_column(name), rows.find_attribute_columns(name)
        if plain and not (name in scope.attributes and columns):
            return take_rows(self._columns.get_variable(plain), rows.source)
        options = [self._columns.get_variable(column) if column else None for column in columns]
        return _select_rows(options, rows.alternatives.codes, rows.source)

    def _evaluate_map(self, node: ex.Map) -> Tensor:
        numbered = tuple(
            entry.model_copy(update={"value": ex.Number(text=str(number))})
            for number, entry in enumerate(node.entries)
        )
        option = self.scope.evaluate_numbers(node.model_copy(update={"entries": numbered}))
        options = [self.evaluate(entry.value) for entry in node.entries]
        index = np.nan_to_num(option, nan=-1).astype(np.int64)
        return _select_rows(options, index, np.arange(len(index)))

    def _evaluate_call(self, call: ex.Call) -> Tensor | None:
        name, arguments = call.function, bind_arguments(call)
        self._fix_keys(call, "by", "along", "of", "per")
        if name == "missing" or FUNCTIONS[name].kind == "learned":
            if not self._is_numeric(arguments["x"]):
                return None
            if name == "missing":
                return pt.isnan(self.evaluate(arguments["x"])).astype("float64")
            if name in ("mean", "sd"):
                return None
            shift, unit = stateful_transforms.get_shift_and_scale(self.scope, call)
            return (self.evaluate(arguments["x"]) - create_constant(shift)) / create_constant(unit)
        match name:
            case "I" | "baseline" | "offset":
                return self.evaluate(arguments["x"])
            case "market_mean" | "market_sum":
                return self._evaluate_within_market(call)
            case "rival_mean":
                return self._evaluate_rival_mean(call)
            case "regular_price":
                return self.evaluate(expand_regular_price(call))
            case "lag":
                selection_evaluator, index = self._selection
                source = window_functions.find_lag_sources(selection_evaluator.scope, call)[1][
                    index
                ]
                lagged = take_rows(selection_evaluator.evaluate(arguments["x"]), source)
                if "fill" not in arguments:
                    return lagged
                return pt.switch(
                    source < 0, selection_evaluator.evaluate(arguments["fill"])[index], lagged
                )
            case "if":
                condition = self._evaluate_condition(arguments["condition"])
                chosen = pt.switch(condition > 0, *(self.evaluate(arguments[x]) for x in "ab"))
                return pt.switch(pt.isnan(condition), np.nan, chosen)
        return apply_function(name, *map(self.evaluate, arguments.values()))

    def _evaluate_within_market(self, call: ex.Call) -> Tensor:
        rows = self.scope.rows
        is_counted = pt.as_tensor(np.ones(len(rows), bool) if rows.inside is None else rows.inside)
        is_counted = is_counted if self.is_offered is None else is_counted & self.is_offered
        values = pt.switch(is_counted, self.evaluate(bind_arguments(call)["x"]), 0.0)
        sums = pt.zeros(rows.case_count)[rows.case].inc(values)
        if call.function == "market_mean":
            sums = sums / pt.zeros(rows.case_count)[rows.case].inc(is_counted.astype("float64"))
        return sums[rows.case]

    def _evaluate_rival_mean(self, call: ex.Call) -> Tensor:
        selection_evaluator, index = self._selection
        periods, cells, weights = window_functions.find_rival_rows(selection_evaluator.scope, call)
        x = pt.switch(weights > 0, selection_evaluator.evaluate(bind_arguments(call)["x"]), 0.0)
        sums, counts = (
            pt.zeros(periods.max() + 1)[periods].inc(values)[periods[index]]
            - pt.zeros(cells.max() + 1)[cells].inc(values)[cells[index]]
            for values in (weights * x, weights)
        )
        return sums / pt.maximum(counts, 1)

    def _evaluate_cross(self, call: ex.Call) -> list[Tensor]:
        self._fix_keys(call, "of", "per")
        selection_evaluator, index = self._selection
        product, period, table = window_functions.evaluate_cross(selection_evaluator.scope, call)
        rows = np.flatnonzero((product.codes >= 0) & (period >= 0))
        source = np.full(table.shape, -1)
        source[period[rows], product.codes[rows]] = rows
        values, state = selection_evaluator.evaluate(bind_arguments(call)["x"]), self.scope.state
        levels = state.learned[f"{state.prefix}levels of {format_expression(call)}"]
        return [take_rows(values, source[period[index], _find_code(x, product)]) for x in levels]


def _find_code(label: str, labels: Labels) -> int:
    code = find_label(label, labels.levels)
    assert code is not None, "binding requires a value of every product"
    return code


def _select_rows(options: list[Tensor | None], option: Ints, row: Ints) -> Tensor:
    """Return `options[option[i]][row[i]]` for each i, with NaN where there is no such option."""
    is_given = np.array([*(x is not None for x in options), False])
    stacked = pt.stack([x for x in options if x is not None], axis=1)
    index = row * is_given.sum() + (np.cumsum(is_given) - 1)[option]
    return take_rows(stacked.ravel(), np.where(is_given[option], index, -1))


def _fold_chain(chain: ex.Chain, evaluate: Callable[[ex.Expression], Tensor]) -> Tensor:
    result = evaluate(chain.operands[0])
    for symbol, operand in zip(chain.operators, chain.operands[1:], strict=True):
        result = apply_function(symbol, result, evaluate(operand))
    return result


def _compare(symbol: str, left: Tensor, right: Tensor) -> Tensor:
    result = _COMPARISONS.get(symbol, pt.eq)(left, right).astype("float64")
    return pt.switch(pt.isnan(left) | pt.isnan(right), np.nan, result)


def _combine_conditions(operator: str, conditions: list[Tensor]) -> Tensor:
    """Three-valued logic: a missing operand matters only if the others do not decide."""
    decisive = np.float64(operator == "or")
    is_decided = reduce(pt.or_, (pt.eq(condition, decisive) for condition in conditions))
    is_unknown = reduce(pt.or_, map(pt.isnan, conditions))
    return pt.switch(is_decided, decisive, pt.switch(is_unknown, np.nan, 1 - decisive))
