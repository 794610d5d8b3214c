"""The `subject to` lines of an `optimize` block, as margins that are positive where they hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from choicec.analysis.optimization.assortment import Changes
from choicec.analysis.optimization.search_space import SearchSpace
from choicec.analysis.posterior import Posterior
from choicec.analysis.queries.query_evaluator import (
    QuantitySum,
    QueryEvaluator,
    get_change_sums,
    get_margin_sums,
    select_priced_rows,
)
from choicec.analysis.scenarios.contrasts import compute_relative_change
from choicec.analysis.scenarios.quantities import validate_quantity
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats, Ints
from choicec.dsl.checks.queries import bind_query_arguments, is_query, split_conjuncts
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.printing import format_expression

FEASIBILITY_TOLERANCE = 1e-5
LINEAR_SCALE = 100.0
"""A linear rule's margin is its distance in multipliers times this, for a tighter tolerance."""
_STRICT_MARGIN = 1e-4

type ScenarioLookup = Callable[[str], ScenarioData]


@dataclass(frozen=True)
class Rule:
    """`larger >= smaller`. An equality gives two."""

    condition: ex.Chain
    larger: ex.Expression
    smaller: ex.Expression


def list_conditions(statement: st.Optimize) -> list[ex.Expression]:
    return [
        x for line in statement.find_all(st.Constraint) for x in split_conjuncts(line.condition)
    ]


def _split_condition(condition: ex.Expression) -> list[Rule]:
    assert isinstance(condition, ex.Chain)
    (left, right), operator = condition.operands, condition.operators[0][0]
    return [Rule(condition, left, right)] * (operator != "<") + [Rule(condition, right, left)] * (
        operator != ">"
    )


class Rules:
    """What the rules read at trial prices. Their `values` hold `sums`, and then `questions`."""

    def __init__(
        self, space: SearchSpace, posterior: Posterior, get_scenario_data: ScenarioLookup
    ) -> None:
        self.space, self.get_scenario_data, objective = space, get_scenario_data, space.objective
        evaluator = QueryEvaluator(space.data, posterior, get_scenario_data)
        # A `split by` group in which nothing is decided has no rules.
        conditions = list_conditions(space.statement) * bool(
            len(space.variables) or space.assortment.names
        )
        conditions = [x for x in conditions if not evaluator.is_about_other_groups(x)]
        self.rules = [rule for condition in conditions for rule in _split_condition(condition)]
        self.questions: list[ex.Call] = []
        self.sum_indexes: dict[int, list[int]] = {}
        """By the id of a `change` or `margin` call."""
        self.prices: dict[int, tuple[Floats, float]] = {}
        """By the id of a `price` call, its coefficients on the multipliers, and its constant."""
        indexes: dict[QuantitySum, int] = {objective: 0}
        self._reads_only_prices, self.is_random = list[bool](), False
        for rule in self.rules:
            calls = list(filter(is_query, evaluator.find_calls(rule.condition)))
            self._reads_only_prices.append(all(x.function == "price" for x in calls))
            self.is_random |= any(x.function in ("P", "mean", "sd") for x in calls)
            for call in calls:
                if sums := self._bind_call(call):
                    self.sum_indexes[id(call)] = [indexes.setdefault(x, len(indexes)) for x in sums]
        self.sums = list(indexes)

    def __len__(self) -> int:
        return len(self.rules)

    def _bind_call(self, call: ex.Call) -> list[QuantitySum]:
        """Record `call` if it depends on the trial, and return the sums that it reads."""
        space, arguments, sums = self.space, bind_query_arguments(call), []
        if call.function == "price":
            self.prices[id(call)] = self._bind_price(call)
        elif call.function == "margin":
            sums = get_margin_sums(call, space.objective)
        elif (
            call.function == "change"
            and ex.get_literal_label(arguments["scenario"]) == space.statement.name.text
        ):
            sums = get_change_sums(call)
        elif call.function in ("elasticity", "diversion"):
            self._require_no_response(call)
            self.questions.append(call)
        for row_sum in sums:
            validate_quantity(space.data, row_sum.quantity, call)
        return sums

    def _require_no_response(self, call: ex.Call) -> None:
        if self.space.responding_rows is not None:
            message = f"`{format_expression(call)}` depends on the rivals' response in each draw"
            raise create_error("not-supported", call, message, "Use `change`, or `rivals fixed`.")

    def _bind_price(self, call: ex.Call) -> tuple[Floats, float]:
        data, variables, responding = (
            self.space.data,
            self.space.variables,
            self.space.responding_rows,
        )
        column, row_mask = select_priced_rows(data, call, self.space.objective.where)
        if responding is not None and (row_mask & responding).any():
            self._require_no_response(call)
        weights = row_mask * np.asarray(data.price) / row_mask.sum()
        if (mapping := variables.columns.get(column.name)) is None:
            return np.zeros(len(variables)), float(weights.sum())
        return weights @ mapping.matrix, float(weights @ mapping.constant)

    def evaluate_questions(self, posterior: Posterior, x: Floats, changes: Changes) -> Floats:
        """Return the rules' elasticities and diversions, by [draw, question]."""
        if not self.questions:
            return np.zeros((len(posterior), 0))
        evaluator = QueryEvaluator(
            self.space.apply_choice(x, changes), posterior, self.get_scenario_data
        )
        return np.column_stack(list(map(evaluator.evaluate_draws, self.questions)))

    def linearize(self, evaluator: RuleEvaluator) -> LinearRules:
        """Return the rules that read only prices, and are linear in them over the whole box."""
        variables, rng = self.space.variables, np.random.default_rng(0)
        fractions = np.vstack(
            [rng.random((4, len(variables))), rng.random((8, len(variables))) < 0.5]
        )
        checks, start = (
            variables.lower + fractions * (variables.upper - variables.lower),
            variables.start,
        )
        points = np.vstack([start, start + np.eye(len(start)), checks])
        evaluator.set_trials(points, np.zeros((1, 0, 1)))
        indexes, rows, constants, scales = [], [], [], []
        for index in np.flatnonzero(self._reads_only_prices).tolist():
            margins = np.broadcast_to(evaluator.compute_margin(index, False), len(points))
            row = margins[1 : 1 + len(start)] - margins[0]
            errors = margins[0] + (checks - start) @ row - margins[1 + len(start) :]
            if np.abs(errors).max() <= 1e-10 * np.abs(margins).max():
                scale = LINEAR_SCALE / (np.linalg.norm(row) or 1.0)
                is_strict = self.rules[index].condition.operators[0] in ("<", ">")
                indexes.append(index)
                rows.append(scale * row)
                constants.append(scale * (margins[0] - row @ start) - is_strict * _STRICT_MARGIN)
                scales.append(scale)
        matrix = np.reshape(rows, (len(rows), len(start)))
        return LinearRules(
            np.array(indexes, np.int64), matrix, np.array(constants), np.array(scales)
        )


@dataclass(frozen=True)
class LinearRules:
    """The margins of the rules `indexes` are `matrix @ x + constants`."""

    indexes: Ints
    matrix: Floats
    constants: Floats
    scales: Floats
    """Each margin over the difference between its rule's sides."""

    def compute_margins(self, points: Floats) -> Floats:
        return np.asarray(points @ self.matrix.T + self.constants)


class RuleEvaluator(QueryEvaluator):
    """Evaluates `rules` for many trials at once: each value is by [draw, trial]."""

    def __init__(self, rules: Rules, posterior: Posterior, baseline_sums: Floats) -> None:
        super().__init__(rules.space.baseline.base, posterior, rules.get_scenario_data)
        self._rules, self._baseline_sums = rules, baseline_sums[..., None]
        self._question_indexes = {
            id(x): len(rules.sums) + index for index, x in enumerate(rules.questions)
        }
        self._sds_from_mean: dict[int, float] = {}

    def set_trials(self, points: Floats, values: Floats) -> None:
        """`points` are by [trial, variable], and `values` by [draw, value, trial]."""
        self._points, self._values, self._draws_by_ask = points, values, {}

    def _summarise(self, node: ex.Expression, draws: Floats) -> Floats:
        return self._posterior.summariser.with_median(self.is_ratio(node)).compute_estimate(draws)[
            None
        ]

    def _evaluate_query(self, call: ex.Call) -> Floats:
        rules, key = self._rules, id(call)
        if key in rules.prices:
            return np.asarray(self._points @ rules.prices[key][0] + rules.prices[key][1])[None]
        if key in self._question_indexes:
            return self._values[:, self._question_indexes[key]]
        if key not in rules.sum_indexes:
            value = super()._evaluate_query(call)
            return value if value.ndim == 2 else value[:, None]
        indexes = rules.sum_indexes[key]
        after: Floats = reduce(np.divide, (self._values[:, x] for x in indexes))
        if call.function == "margin":
            return after
        return compute_relative_change(
            reduce(np.divide, (self._baseline_sums[:, x] for x in indexes)), after
        )

    def compute_margin(self, index: int, is_smooth: bool) -> Floats:
        """Return by trial the margin of the rule `index`.

        A `P(...)` rule becomes one on a quantile. With `is_smooth`, that stays as many sds from
        the mean as it was in the first trial of the last evaluation without it.
        """
        rule = self._rules.rules[index]
        call = next(
            (
                x
                for x in (rule.larger, rule.smaller)
                if isinstance(x, ex.Call) and x.function == "P"
            ),
            None,
        )
        if call is None:
            return np.ravel(
                self.evaluate_draws(rule.larger, True) - self.evaluate_draws(rule.smaller, True)
            )
        parts = (
            x
            for part in split_conjuncts(bind_query_arguments(call)["condition"])
            for x in _split_condition(part)
        )
        gaps = np.atleast_2d(
            reduce(
                np.minimum,
                (self.evaluate_draws(x.larger) - self.evaluate_draws(x.smaller) for x in parts),
            )
        )
        gaps = self._posterior.summariser.get_random_draws(gaps) if len(gaps) > 1 else gaps
        sign, mean, sd = 1 if call is rule.larger else -1, gaps.mean(axis=0), gaps.std(axis=0)
        if is_smooth:
            return np.asarray(sign * (mean + self._sds_from_mean[index] * sd))
        level = ex.get_literal_number(rule.smaller if sign > 0 else rule.larger) or 0.0
        # If the gap at this rank is positive, the probability exceeds `level`.
        rank = len(gaps) - int(np.floor(level * len(gaps) + 1e-9)) - sign
        quantile = np.sort(gaps, axis=0)[np.clip(rank, 0, len(gaps) - 1)]
        self._sds_from_mean[index] = (quantile[0] - mean[0]) / (sd[0] or 1.0)
        return np.asarray(sign * quantile)
