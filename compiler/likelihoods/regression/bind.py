"""Reads the outcome of a regression."""

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.compiler.likelihoods.regression.dispersion import add_outcome_dispersion
from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood
from choicec.compiler.likelihoods.regression.registry import get_family
from choicec.compiler.selection.row_selection import validate_range
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.registry.families import resolve_family


def bind_regression(context: BindingContext) -> RegressionLikelihood:
    scope, family = context.scope, resolve_family(context.scope.spec)
    left, rows = scope.spec.equations[0].left, scope.rows
    trials, response = np.ones(len(rows)), np.full(len(rows), np.nan)
    if family.trials is not None:
        trials = scope.require_numbers(family.trials)
        validate_range(rows, family.trials, (trials < 0) | (trials % 1 != 0), "a count")
    if context.observed:
        response = _read_response(scope, left, family.name, trials)
    dispersion, pooled_dispersion = add_outcome_dispersion(context, family.name)
    return RegressionLikelihood(
        name=format_term_name(left),
        family=family.name,
        link=family.link,
        response=response,
        trials=trials,
        weights=scope.weights,
        predictor=context.predictors.main,
        dispersion=dispersion,
        pooled_dispersion=pooled_dispersion,
    )


def _read_response(
    scope: ExpressionEvaluator, left: Expression, family: str, trials: Floats
) -> Floats:
    y, support = np.array(scope.require_numbers(left)), get_family(family).support
    expected = f"{support.description} under the {family} family"
    hint = "Choose another family, or `keep` the other rows."
    validate_range(scope.rows, left, ~support.contains(y, trials), expected, hint)
    return y
