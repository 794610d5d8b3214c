"""Stateful transforms, whose statistics are learned once from the fitting rows: `center`,
`scale`, `years` and others.
"""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import Dates, Labels, coerce_dates, is_constant_within_groups
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir.expressions import Call, Expression, get_series_items
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.functions import bind_arguments

if TYPE_CHECKING:
    from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator

DAYS_IN_YEAR = 365.25
Statistics = dict[str, list[float]]
"""For each group: the mean, standard deviation, minimum and maximum."""


def evaluate_stateful_transform(scope: ExpressionEvaluator, call: Call) -> Floats:
    shift, unit = get_shift_and_scale(scope, call)
    if call.function in ("mean", "sd"):
        return np.broadcast_to(shift if call.function == "mean" else unit, len(scope.rows))
    x = bind_arguments(call)["x"]
    if call.function == "years" and not isinstance(
        coerce_dates(scope.evaluate_expression(x)), Dates
    ):
        hint = (
            "Use dates such as 2024-03-31, or `minmax` for a number. If a spreadsheet wrote its "
            "day numbers, such as 45382, format the column as dates and save it again."
        )
        raise create_error(
            "wrong-type", call, f"`{format_expression(x)}` does not hold dates", hint
        )
    result: Floats = (evaluate_numbers_or_days(scope, x) - shift) / unit
    return result


def get_shift_and_scale(scope: ExpressionEvaluator, call: Call) -> tuple[Floats, Floats | float]:
    """Return the shift and scale for which `call` is `(x - shift) / scale`.

    Once they are learned, `x` is not evaluated.
    """
    name, arguments = call.function, bind_arguments(call)
    groups = scope.evaluate_groups(get_series_items(arguments["by"]) if "by" in arguments else ())
    statistics = scope.state.get_or_compute(
        format_expression(call),
        lambda: _compute_group_statistics(
            scope, evaluate_numbers_or_days(scope, arguments["x"]), groups
        ),
    )
    inside = scope.rows.inside  # The outside good takes no part in learning, and needs no value.
    used_groups = (
        groups
        if inside is None
        else Labels(groups.codes[inside], groups.levels).drop_unused_levels()
    )
    unseen = [level for level in used_groups.levels if level not in statistics]
    if unseen and "by" in arguments and not scope.state.learning:
        message = f"`{format_expression(call)}` learned nothing about {format_list(unseen)}"
        raise create_error("unseen-level", call, message, "Leave those rows out, or fit with them.")
    if name in ("scale", "minmax") and (
        constant_groups := [g for g, s in statistics.items() if s[2] == s[3]]
    ):
        group_suffix = f" within {format_list(constant_groups)}" if "by" in arguments else ""
        message = (
            f"`{format_expression(arguments['x'])}` does not vary{group_suffix}, so it cannot be "
            "scaled"
        )
        raise create_error("not-finite", call, message, "Remove the term, or use `center`.")
    table = [statistics.get(level, [np.nan] * 4) for level in groups.levels] + [[np.nan] * 4]
    codes = groups.codes if "by" in arguments else 0
    mean, sd, low, high = (column[codes] for column in np.array(table).T)
    units = {"center": (mean, 1.0), "minmax": (low, high - low), "years": (low, DAYS_IN_YEAR)}
    return units.get(name, (mean, sd))


def evaluate_numbers_or_days(scope: ExpressionEvaluator, node: Expression) -> Floats:
    value = coerce_dates(scope.evaluate_expression(node))
    return value.days if isinstance(value, Dates) else scope.evaluate_numbers(node)


def compute_learning_weights(scope: ExpressionEvaluator, x: Floats) -> Floats:
    """Return each row's weight in the statistics of `x`.

    If `x` is constant within cases, each case counts once.
    """
    rows = scope.rows
    weights = np.where(np.isfinite(x), scope.weights, 0.0)
    if rows.inside is not None:
        weights = weights * rows.inside
    row_mask = weights > 0
    if rows.alternative is not None and is_constant_within_groups(
        rows.case[row_mask], rows.case_count, x[row_mask]
    ):
        weights = weights / np.maximum(np.bincount(rows.case, row_mask), 1)[rows.case]
    return weights


def _compute_group_statistics(scope: ExpressionEvaluator, x: Floats, groups: Labels) -> Statistics:
    weights = compute_learning_weights(scope, x)
    row_mask = (weights > 0) & (groups.codes >= 0)
    x, weights, codes, group_count = (
        x[row_mask],
        weights[row_mask],
        groups.codes[row_mask],
        len(groups.levels),
    )
    total_weight = np.bincount(codes, weights, group_count)
    mean = np.bincount(codes, weights * x, group_count) / total_weight
    squares = np.bincount(codes, weights * (x - mean[codes]) ** 2, group_count)
    sd = np.sqrt(squares / np.where(total_weight > 1 + 1e-9, total_weight - 1, total_weight))
    low, high = np.full(group_count, np.inf), np.full(group_count, -np.inf)
    np.minimum.at(low, codes, x)
    np.maximum.at(high, codes, x)
    table = np.column_stack([mean, sd, low, high]).tolist()
    return {
        level: table[code] for code, level in enumerate(groups.levels) if total_weight[code] > 0
    }
