"""The columns of one term: numbers, coded factors and bases such as `poly` or `fourier`."""

from collections.abc import Collection
from functools import reduce

import numpy as np

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.data.numeric_text import validate_factor_labels
from choicec.compiler.data.values import Labels, find_label
from choicec.compiler.expressions import window_functions
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.stateful_transforms import (
    compute_learning_weights,
    evaluate_numbers_or_days,
)
from choicec.compiler.predictors.design_matrix import (
    ONE_COLUMN,
    Coding,
    IndexedColumn,
    build_level_coding,
    build_numeric_coding,
)
from choicec.compiler.selection.layouts import validate_design_size
from choicec.dsl.diagnostics import create_error, format_list, suggest_name
from choicec.dsl.ir.expressions import Call, Expression, Name, get_literal_label, get_literal_number
from choicec.dsl.ir.formulas import Term
from choicec.dsl.ir.printing import format_expression, format_term_name
from choicec.dsl.registry.functions import bind_arguments

_SPLINE_DEGREE = 3


def is_factor(scope: ExpressionEvaluator, node: Expression) -> bool:
    if isinstance(node, Call) and node.function in ("C", *_BASIS_BUILDERS, "cross"):
        return node.function == "C"

    def has_labels() -> bool:
        value = scope.evaluate_expression(node)
        if isinstance(value, Labels) and isinstance(node, Name) and scope.state.learning:
            validate_factor_labels(node, value)
        return isinstance(value, Labels)

    return scope.state.get_or_compute(f"{format_expression(node)} is a factor", has_labels)


def code_term(
    scope: ExpressionEvaluator, term: Term, full: Collection[str], applies: Bools | None
) -> Coding:
    """Return the columns of `term` in the rows where `applies`.

    `full` names the factors that keep their reference level.
    """
    codings = [
        _code_variable(scope, factor, format_term_name(factor) in full, applies)
        for factor in term.factors
    ]
    validate_design_size(len(scope.rows) * int(np.prod([float(len(c.pieces)) for c in codings])))
    return reduce(Coding.multiply_columns, codings, ONE_COLUMN).mask_rows(applies)


def _code_variable(
    scope: ExpressionEvaluator, node: Expression, full: bool, applies: Bools | None
) -> Coding:
    if is_factor(scope, node):
        return _code_factor(scope, node, full, applies)
    if isinstance(node, Call) and node.function == "cross":
        return _code_cross(scope, node, applies)
    if isinstance(node, Call) and node.function in _BASIS_BUILDERS:
        variable = bind_arguments(node)["x"]
        x = evaluate_numbers_or_days(scope, variable)
        scope.validate_rows(variable, np.isfinite(x), applies)
        columns, labels = _BASIS_BUILDERS[node.function](scope, node, x)
        return build_numeric_coding(
            [_zero_excluded_rows(column, applies) for column in columns], labels
        )
    return build_numeric_coding(
        [_zero_excluded_rows(scope.require_numbers(node, applies), applies)]
    )


def _zero_excluded_rows(values: Floats, applies: Bools | None) -> Floats:
    """Return `values` with 0 outside `applies`.

    Those rows may hold NaN, which multiplying by 0 would not remove.
    """
    return values if applies is None else np.where(applies, values, 0.0)


def _code_factor(
    scope: ExpressionEvaluator, node: Expression, full: bool, applies: Bools | None
) -> Coding:
    options = (
        bind_arguments(node) if isinstance(node, Call) and node.function == "C" else {"x": node}
    )
    labels = scope.require_labels(options["x"], applies)
    if applies is not None:
        labels = Labels(np.where(applies, labels.codes, -1), labels.levels)
    labels = labels.drop_unused_levels()
    levels = tuple(
        scope.state.get_or_compute(
            f"levels of {format_expression(node)}", lambda: list(labels.levels)
        )
    )
    codes = _map_to_fitted_levels(scope, options["x"], labels, levels)
    if full:
        return build_level_coding(Labels(codes, levels))
    if len(levels) < 2:
        message = f"`{format_term_name(node)}` has only one level: {format_list(levels)}"
        raise create_error("unidentified", node, message, "Remove the term.")
    sums_to_zero = "coding" in options and get_literal_label(options["coding"]) == "sum"
    reference: int | None = len(levels) - 1 if sums_to_zero else 0
    if "ref" in options:
        label = get_literal_label(options["ref"]) or format_expression(options["ref"])
        if (reference := find_label(label, levels)) is None:
            message = f"`{format_term_name(node)}` has no level `{label}`"
            raise create_error(
                "unknown-label", options["ref"], message, suggest_name(label, levels)
            )
    if not sums_to_zero:
        return build_level_coding(Labels(codes, levels), reference)
    validate_design_size(len(codes) * len(levels))
    others = [code for code in range(len(levels)) if code != reference]
    columns = [(codes == code) - (codes == reference).astype(float) for code in others]
    return build_numeric_coding(columns, [levels[code] for code in others])


def _map_to_fitted_levels(
    scope: ExpressionEvaluator, node: Expression, labels: Labels, levels: tuple[str, ...]
) -> np.ndarray:
    if labels.levels == levels:
        return labels.codes
    code_by_level = {level: code for code, level in enumerate(levels)}
    fitted_codes = [
        code_by_level[x] if x in code_by_level else find_label(x, levels) for x in labels.levels
    ]
    unseen = [code for code, match in enumerate(fitted_codes) if match is None]
    if unseen:
        row_description = scope.rows.describe_rows(np.isin(labels.codes, unseen))
        values = format_list(labels.levels[code] for code in unseen)
        message = (
            f"`{format_term_name(node)}` is {values} in {row_description}, which the fitting data "
            "never were"
        )
        raise create_error(
            "unseen-level", node, message, suggest_name(labels.levels[unseen[0]], levels)
        )
    return np.array([*fitted_codes, -1])[labels.codes]


def _code_cross(scope: ExpressionEvaluator, call: Call, applies: Bools | None) -> Coding:
    scope.require_labels(bind_arguments(call)["of"], applies)
    product, period, table = window_functions.evaluate_cross(scope, call)
    levels = tuple(
        scope.state.get_or_compute(
            f"levels of {format_expression(call)}", lambda: list(product.levels)
        )
    )
    product_codes = _map_to_fitted_levels(
        scope, bind_arguments(call)["of"], product.drop_unused_levels(), levels
    )
    validate_design_size(len(product_codes) * len(levels))
    pieces = []
    for other, label in enumerate(levels):
        column = find_label(label, product.levels)
        values = np.full(len(product_codes), np.nan) if column is None else table[period, column]
        needed = (product_codes != other) if applies is None else (product_codes != other) & applies
        if (is_missing_value := needed & ~np.isfinite(values)).any():
            message = (
                f"`cross` finds no value of {label} for "
                f"{scope.rows.describe_rows(is_missing_value)}"
            )
            hint = "Every product needs a row in every period; `keep` can leave periods out."
            raise create_error("missing-value", call, message, hint)
        index = np.where(needed, product_codes * len(levels) + other, -1)
        pieces.append(IndexedColumn(np.where(needed, values, 0.0), index))
    return Coding(tuple(pieces), tuple((a, b) for a in levels for b in levels))


def _get_integer_argument(call: Call, argument: str, default: int = 0) -> int:
    argument_node = bind_arguments(call).get(argument)
    return default if argument_node is None else int(get_literal_number(argument_node) or 0)


def _require_distinct_values(call: Call, x: Floats, weights: Floats, column_count: int) -> None:
    if (distinct_count := len(np.unique(x[weights > 0]))) <= column_count:
        message = (
            f"`{format_expression(call)}` needs more than {column_count} distinct values, and has "
            f"{distinct_count}"
        )
        raise create_error("unidentified", call, message, "Ask for fewer columns.")


def _build_polynomial_basis(
    scope: ExpressionEvaluator, call: Call, x: Floats
) -> tuple[list[Floats], list[str]]:
    """R's orthonormal polynomials, by their three-term recurrence."""
    degree = _get_integer_argument(call, "degree")

    def apply_recurrence(
        step: int, columns: list[Floats], shifts: list[float], norms: list[float]
    ) -> Floats:
        previous_term = norms[step] / norms[step - 1] * columns[step - 1] if step else 0.0
        return (x - shifts[step]) * columns[step] - previous_term

    def fit_recurrence() -> tuple[list[float], list[float]]:
        weights = compute_learning_weights(scope, x)
        _require_distinct_values(call, x, weights, degree)
        columns, shifts, norms = [np.ones(len(x))], [], [float(weights.sum())]
        for step in range(degree):
            shifts.append(float(np.nansum(weights * x * columns[step] ** 2) / norms[step]))
            columns.append(apply_recurrence(step, columns, shifts, norms))
            norms.append(float(np.nansum(weights * columns[-1] ** 2)))
        return shifts, norms

    shifts, norms = scope.state.get_or_compute(format_expression(call), fit_recurrence)
    columns = [np.ones(len(x))]
    for step in range(degree):
        columns.append(apply_recurrence(step, columns, shifts, norms))
    scaled = [column / np.sqrt(norm) for column, norm in zip(columns, norms, strict=True)]
    return scaled[1:], [str(step + 1) for step in range(degree)]


def _build_spline_basis(
    scope: ExpressionEvaluator, call: Call, x: Floats
) -> tuple[list[Floats], list[str]]:
    """Cubic B-splines as in R's `bs`, continued as straight lines beyond the fitted range."""
    from scipy.interpolate import BSpline

    size = _get_integer_argument(call, "df", 5)

    def compute_quantiles() -> list[float]:
        weights = compute_learning_weights(scope, x)
        _require_distinct_values(call, x, weights, size)
        values, value_index = np.unique(x[weights > 0], return_inverse=True)
        ends = np.cumsum(np.bincount(value_index, weights[weights > 0]))
        ends *= max(1.0, len(values) / ends[-1])
        # Quantiles of the rows as if each were written out `weight` times.
        ranks = np.linspace(0, ends[-1] - 1, size - _SPLINE_DEGREE + 2)
        below, above = (
            values[np.minimum(np.searchsorted(ends, rank + 1e-6), len(values) - 1)]
            for rank in (np.floor(ranks), np.ceil(ranks))
        )
        return list(map(float, below + (above - below) * (ranks % 1)))

    quantiles = scope.state.get_or_compute(format_expression(call), compute_quantiles)
    interior = _get_interior_knots(quantiles)
    knots = np.pad([quantiles[0], *interior, quantiles[-1]], _SPLINE_DEGREE, mode="edge")
    size = len(interior) + _SPLINE_DEGREE
    basis = BSpline(knots, np.eye(size + 1), _SPLINE_DEGREE)
    clipped = np.clip(x, knots[0], knots[-1])
    columns = basis(clipped) + basis(clipped, nu=1) * (x - clipped)[:, None]
    return list(np.ascontiguousarray(columns.T[1:])), [str(k + 1) for k in range(size)]


def _get_interior_knots(quantiles: list[float]) -> list[float]:
    """A knot that is tied with a boundary knot would only add a column of zeros."""
    return [knot for knot in quantiles if quantiles[0] < knot < quantiles[-1]]


def count_tied_knots(scope: ExpressionEvaluator, node: Expression) -> int:
    """Return how many knots the factor `node` omits, if it is a `spline`."""
    if not (isinstance(node, Call) and node.function == "spline"):
        return 0
    quantiles = scope.state.learned[scope.state.prefix + format_expression(node)]
    return len(quantiles) - 2 - len(_get_interior_knots(quantiles))


def _build_fourier_basis(
    _: ExpressionEvaluator, call: Call, x: Floats
) -> tuple[list[Floats], list[str]]:
    period = get_literal_number(bind_arguments(call)["period"]) or 1.0
    angle = 2 * np.pi * np.fmod(x, period) / period
    waves = [
        (wave, k + 1)
        for k in range(_get_integer_argument(call, "order"))
        for wave in (np.sin, np.cos)
    ]
    # Rounding leaves a wave that is zero on every row exactly zero, so that it shows as aliased.
    columns = [np.round(wave(k * angle), 10) for wave, k in waves]
    return columns, [f"{wave.__name__}{k}" for wave, k in waves]


_BASIS_BUILDERS = {
    "poly": _build_polynomial_basis,
    "spline": _build_spline_basis,
    "fourier": _build_fourier_basis,
}
