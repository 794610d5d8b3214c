"""Matches an ordered response to its levels."""

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.survey_keys import find_survey_keys
from choicec.compiler.data.values import find_label, parse_decimal
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.linear_predictors import Predictors
from choicec.dsl.diagnostics import create_error, format_list, suggest_name
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.printing import format_term_name


def read_level_codes(
    scope: ExpressionEvaluator, levels: tuple[str, ...], predictors: Predictors
) -> Ints:
    """Return the index in `levels` of each row's response."""
    left = scope.spec.equations[0].left
    labels = scope.require_labels(left)
    matches = [find_label(label, levels) for label in labels.levels]
    codes = np.array([-1 if match is None else match for match in matches])[labels.codes]
    if (is_unknown := codes < 0).any():
        unknown = [labels.levels[code] for code in np.unique(labels.codes[is_unknown])]
        message = (
            f"`{format_term_name(left)}` is {format_list(f'`{x}`' for x in unknown)} in "
            f"{scope.rows.describe_rows(is_unknown)}, which `levels` lacks"
        )
        if respondent := _describe_respondent(scope, predictors, int(is_unknown.argmax())):
            message += f"; the first such row has {respondent}"
        hint = f"{suggest_name(unknown[0], levels)} Add it to `levels`, or `keep` the other rows."
        raise create_error("unknown-label", left, message, hint)
    return np.asarray(codes)


def _describe_respondent(scope: ExpressionEvaluator, predictors: Predictors, row: int) -> str:
    """Return the person and task of `row`, or else its random-effect groups; empty if none."""
    group_columns = sorted({name for x in predictors.groupings for name in x.group.columns})
    keys = find_survey_keys(scope.rows.table.names) or filter(scope.has_variable, group_columns)
    labels = {name: scope.evaluate_labels(Name(name=name)).to_texts()[row] for name in keys}
    return ", ".join(f"{name} {label}" for name, label in labels.items() if label is not None)


def compute_level_scores(levels: tuple[str, ...]) -> Floats:
    """Return the number that stands for each level in a mean: its own, or else 1, 2, 3, ..."""
    numbers = [parse_decimal(level) for level in levels]
    return np.array(range(1, len(levels) + 1) if None in numbers else numbers, dtype=float)
