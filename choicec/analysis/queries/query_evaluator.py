"""Evaluates `ask` and `expect`, draw by draw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries import elasticities
from choicec.analysis.scenarios.action_checks import create_unmatched_error, validate_labels
from choicec.analysis.scenarios.contrasts import compute_relative_change, has_both_signs
from choicec.analysis.scenarios.quantities import validate_quantity
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.expression_evaluator import COMPARISONS
from choicec.dsl.checks.queries import bind_query_arguments, is_query
from choicec.dsl.diagnostics import SpecError, create_error, format_list
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.functions import bind_arguments

_SUBJECT_ARGUMENTS = ("of", "wrt", "for", "removed")
_LOGICAL_OPERATORS = {"and": np.logical_and, "or": np.logical_or}


@dataclass(frozen=True)
class QuantitySum:
    """The sum of `quantity` over the rows that `labels` and `where` select, in any
    `ScenarioData`.
    """

    quantity: str
    labels: tuple[ex.Expression, ...] = ()
    where: ex.Expression | None = None
    with_outside: bool = False

    def select_rows(self, data: ScenarioData) -> Bools:
        row_mask = (
            select_labelled_rows(data, self.labels)
            if self.labels
            else data.inside | self.with_outside
        )
        if self.where is None:
            return row_mask
        # The baseline decides, so that both sides add up the same rows.
        condition_mask = np.append(data.base.evaluate_condition(self.where), False)[data.origins]
        return row_mask & (
            condition_mask if (data.origins >= 0).all() else data.evaluate_condition(self.where)
        )

    def compute_draws(self, projection: Projection, node: Node | None = None) -> Floats:
        validate_quantity(projection.data, self.quantity, node)
        values = (
            self.quantity
            if projection.data.pricing
            else projection.get_unit_values(self.quantity, node)
        )
        return projection.compute_total(self.select_rows(projection.data), values)


def select_labelled_rows(data: ScenarioData, labels: tuple[ex.Expression, ...]) -> Bools:
    row_masks = (data.select_rows(ex.get_literal_label(label) or "", label) for label in labels)
    return reduce(np.logical_or, row_masks)


def get_change_sums(call: ex.Call) -> list[QuantitySum]:
    """Return the sums that the `change` query `call` compares: one, or a share's numerator and
    denominator.
    """
    arguments = bind_query_arguments(call)
    quantity, where = ex.get_literal_label(arguments["quantity"]) or "", arguments.get("where")
    labels = ex.get_series_items(arguments["for"]) if "for" in arguments else ()
    denominator = [QuantitySum("units", (), where, with_outside=True)] * (quantity == "share")
    return [QuantitySum(quantity, labels, where), *denominator]


def get_margin_sums(call: ex.Call, default: QuantitySum) -> list[QuantitySum]:
    """Return the profit and the revenue of the `margin` query `call`, in the period of `default`.

    Without `for`, they are over its products.
    """
    if labels := bind_query_arguments(call).get("for"):
        default = QuantitySum("profit", ex.get_series_items(labels), default.where)
    return [replace(default, quantity=quantity) for quantity in ("profit", "revenue")]


def select_priced_rows(
    data: ScenarioData, call: ex.Call, where: ex.Expression | None = None
) -> tuple[ex.Name, Bools]:
    """Return the price column, and the rows that the `price` query `call` averages it over."""
    if (column := data.get_role_column("price")) is None:
        message = "`price(...)` needs a price, and the spec names none"
        raise create_error("unknown-column", call, message, "Add `roles { price: column }`.")
    labels = ex.get_series_items(bind_query_arguments(call)["for"])
    row_mask = QuantitySum("units", labels, where).select_rows(data) & data.available_rows
    if not row_mask.any():
        raise create_unmatched_error(call, f"`{format_expression(call)}`")
    return column, row_mask


class QueryEvaluator:
    """Evaluates query expressions for each draw.

    `get_scenario_data` returns a scenario's data by name.
    """

    def __init__(
        self,
        baseline: ScenarioData,
        posterior: Posterior,
        get_scenario_data: Callable[[str], ScenarioData],
    ) -> None:
        self._baseline, self._posterior, self.get_scenario_data = (
            baseline,
            posterior,
            get_scenario_data,
        )
        self._asks = {ask.name.name: ask.value for ask in baseline.spec.find_all(st.Ask)}
        self._answers: dict[str, Floats] = {}
        self._sums: dict[tuple[ScenarioData, QuantitySum], Floats] = {}
        self._draws_by_ask: dict[str, Floats] = {}
        self._is_ratio_by_ask: dict[str, bool] = {}
        self._ratio_changes: set[str] = set()
        """The evaluated `change` calls whose baseline has both signs."""

    def find_unmatched(self, node: ex.Expression) -> dict[int, SpecError]:
        """Return an error, under the key 0, if a question in `node` selects no row."""
        for call in (call for call in self.find_calls(node) if is_query(call)):
            arguments, data = bind_query_arguments(call), self._baseline
            subject = next((arguments[x] for x in _SUBJECT_ARGUMENTS if x in arguments), None)
            where = arguments.get("where")
            if where is not None:
                validate_labels(data, where)
            labels = ex.get_series_items(subject) if subject else ()
            if (labels or where) and not (
                QuantitySum("units", labels, where).select_rows(data) & data.row_mask
            ).any():
                return {0: create_unmatched_error(call, f"`{format_expression(call)}`")}
        return {}

    def is_about_other_groups(self, node: ex.Expression) -> bool:
        """Return whether, under `split by`, `node` selects no row of this group."""
        return self._baseline.spec.find_first(st.Split) is not None and bool(
            self.find_unmatched(node)
        )

    def is_ratio(self, node: Node) -> bool:
        """Return whether `node` divides by a posterior quantity, so that it may have no mean."""
        if isinstance(node, ex.Name) and node.name in self._asks:
            if node.name not in self._is_ratio_by_ask:
                self._is_ratio_by_ask[node.name] = self.is_ratio(self._asks[node.name])
            return self._is_ratio_by_ask[node.name]
        if isinstance(node, ex.Call) and is_query(node):
            return bool(self._ratio_changes) and format_expression(node) in self._ratio_changes
        if isinstance(node, ex.Chain):
            for index, symbol in enumerate(node.operators):
                left, right = node.operands[index : index + 2]
                if symbol == "/" and self._is_random(right):
                    return True
                if (
                    symbol == "^"
                    and self._is_random(left)
                    and (ex.get_literal_number(right) or -1) < 0
                ):
                    return True
            if node.operators[0] in (*COMPARISONS, *_LOGICAL_OPERATORS):
                return False
        return any(map(self.is_ratio, node.iter_children()))

    def _is_random(self, node: ex.Expression) -> bool:
        return any(map(is_query, self.find_calls(node)))

    def find_calls(self, *roots: ex.Expression) -> list[ex.Call]:
        """Return the calls in `roots` and in the `ask` statements that they reference."""
        asks, nodes = dict(self._asks), [node for root in roots for node in root.walk()]
        for node in nodes:  # The list grows as each `ask` is opened.
            if isinstance(node, ex.Name) and node.name in asks:
                nodes += asks.pop(node.name).walk()
        return [node for node in nodes if isinstance(node, ex.Call)]

    def evaluate_draws(self, node: ex.Expression, at_estimates: bool = False) -> Floats:
        """Return the value of `node` for each draw, or one value if it is constant.

        With `at_estimates`, each query is replaced by its point estimate.
        """

        def evaluate_operand(part: ex.Expression) -> Floats:
            return self.evaluate_draws(part, at_estimates)

        with np.errstate(all="ignore"):
            match node:
                case ex.Number():
                    return np.array([node.value])
                case ex.Name(name=name):
                    if name not in self._draws_by_ask:
                        self._draws_by_ask[name] = self.evaluate_draws(self._asks[name])
                    value = self._draws_by_ask[name]
                case ex.Unary(operator=operator, operand=operand):
                    return (
                        -evaluate_operand(operand)
                        if operator == "-"
                        else 1.0 * (evaluate_operand(operand) == 0)
                    )
                case ex.Chain(operators=operators, operands=(first, *rest)):
                    functions = symbolic.NUMPY_FUNCTIONS | COMPARISONS | _LOGICAL_OPERATORS
                    value = evaluate_operand(first)
                    for symbol, operand in zip(operators, rest, strict=True):
                        value = functions[symbol](value, evaluate_operand(operand)).astype(float)
                    return value
                case ex.Call() if is_query(node):
                    value = self._evaluate_query(node)
                case ex.Call(function="if"):
                    condition, if_true, if_false = map(
                        evaluate_operand, bind_arguments(node).values()
                    )
                    return np.where(condition != 0, if_true, if_false)
                case ex.Call(function=function):
                    result = symbolic.call_builtin(
                        function, *map(evaluate_operand, bind_arguments(node).values())
                    )
                    assert isinstance(result, symbolic.Constant)
                    return result.values
        return self._summarise(node, value) if at_estimates else value

    def _summarise(self, node: ex.Expression, draws: Floats) -> Floats:
        summariser = self._posterior.summariser.with_median(self.is_ratio(node))
        return summariser.compute_estimate(draws[:, None])

    def _evaluate_query(self, call: ex.Call) -> Floats:
        arguments, summariser = bind_query_arguments(call), self._posterior.summariser
        if call.function in ("P", "mean", "sd"):
            values = self.evaluate_draws(next(iter(arguments.values())))
            values = summariser.get_random_draws(values) if len(values) > 1 else values
            summarise = np.std if call.function == "sd" else np.mean
            return np.asarray(summarise(values, axis=0, keepdims=True))
        if call.function == "change":
            return self._evaluate_change(call, ex.get_literal_label(arguments["scenario"]) or "")
        if format_expression(call) not in self._answers:
            self._answers[format_expression(call)] = self._evaluate_baseline_query(call, arguments)
        return self._answers[format_expression(call)]

    def _evaluate_baseline_query(
        self, call: ex.Call, arguments: dict[str, ex.Expression]
    ) -> Floats:
        data, posterior = self._baseline, self._posterior
        if call.function == "price":
            row_mask = select_priced_rows(data, call)[1]
            return np.array([np.asarray(data.price)[row_mask].mean()])
        if call.function == "margin":
            profit, revenue = (
                self._get_sum(data, x, call) for x in get_margin_sums(call, QuantitySum("profit"))
            )
            return profit / revenue
        if call.function == "coef":
            parameters = data.fitted.parameters
            names = [
                parameters.get_name(index)
                for index in parameters.find_positions(arguments["name"], effects=True)
            ]
            if len(names) > 1:
                message = (
                    f"`{format_expression(arguments['name'])}` is several parameters: "
                    f"{format_list(names)}"
                )
                raise create_error("bad-argument", call, message, f"Name one: `coef({names[0]})`.")
            return posterior.values[:, posterior.names.index(names[0])]
        row_masks = {
            name: select_labelled_rows(data, ex.get_series_items(x))
            for name, x in arguments.items()
            if name != "column"
        }
        if call.function == "diversion":
            return elasticities.compute_diversion(
                data, posterior, row_masks["removed"], row_masks["gaining"]
            )
        name = ex.get_literal_label(arguments["column"]) if "column" in arguments else None
        column = elasticities.resolve_price_column(data, name, call)
        responding = row_masks.get("of", row_masks.get("wrt", data.inside))
        all_rows = data.inside if data.spec.layout else data.inside & data.row_mask
        changed = row_masks.get("wrt", row_masks.get("of", all_rows))
        if "wrt" not in row_masks and elasticities.is_case_level(data, column):
            changed = all_rows
        return elasticities.compute_elasticity(data, posterior, column, responding, changed)

    def _evaluate_change(self, call: ex.Call, scenario: str) -> Floats:
        sums = get_change_sums(call)
        data = self.get_scenario_data(scenario)
        before, after = (
            [self._get_sum(side, row_sum, call) for row_sum in sums]
            for side in (data.get_comparable_baseline(self._baseline), data)
        )
        if has_both_signs(before[0]):
            self._ratio_changes.add(format_expression(call))
        return compute_relative_change(*(reduce(np.divide, side) for side in (before, after)))

    def _get_sum(self, data: ScenarioData, row_sum: QuantitySum, node: Node) -> Floats:
        if (data, row_sum) not in self._sums:
            self._sums[data, row_sum] = row_sum.compute_draws(
                Projection(data, self._posterior), node
            )
        return self._sums[data, row_sum]
