"""Inverts the transform on a regression's left side, such as from `log(units)` to units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.prediction.transform_steps import (
    LOG,
    AffineStep,
    NonlinearStep,
    Number,
    Step,
    decompose_transform,
    find_variables,
)
from choicec.compiler.predictors.price_terms import get_role_column, is_units_name
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir.expressions import Expression, Name
from choicec.dsl.ir.printing import format_expression, format_term_name
from choicec.dsl.ir.spec import Spec

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


def integrate_normal(function: Callable[[Floats], Floats], mean: Floats, sd: Number) -> Floats:
    """Return the expectation of `function` of a normal variable, by Gauss-Hermite quadrature."""
    result = np.zeros(np.shape(mean))
    for node, weight in zip(_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum(), strict=True):
        result += weight * function(mean + node * sd)
    return result


@dataclass(frozen=True)
class OutcomeTransform:
    """`steps` turn the outcome `name` into the left side, whose value is called `t` below."""

    name: str
    steps: tuple[Step, ...] = ()
    is_invertible: bool = True
    """If False, `name` is the left side itself, and questions about it are refused."""

    @property
    def is_linear(self) -> bool:
        return all(isinstance(step, AffineStep) for step in self.steps)

    @property
    def is_logarithmic(self) -> bool:
        return [step for step in self.steps if not isinstance(step, AffineStep)] == [LOG]

    @property
    def has_mean(self) -> bool:
        """False if a normal `t` can reach a pole of the inverse, as that of a reciprocal."""
        curves = [step for step in reversed(self.steps) if not isinstance(step, AffineStep)]
        return not (curves and isinstance(curves[0], NonlinearStep) and curves[0].has_pole)

    @property
    def log_scale(self) -> Number:
        """For a logarithmic response, the change in `t` when the log's argument grows by e."""
        return self.steps[-1].scale if isinstance(self.steps[-1], AffineStep) else 1.0

    @np.errstate(divide="ignore", over="ignore")
    def invert_left_side(self, t: Floats) -> Floats:
        for step in reversed(self.steps):
            t = step.invert(t)
        return t

    def compute_mean(self, t: Floats, sd: Number) -> Floats:
        """Return the outcome's mean when the left side is normal with mean `t` and `sd`."""
        if self.is_linear:
            return self.invert_left_side(t)
        if self.is_logarithmic:
            return self.invert_left_side(t + sd**2 / (2 * self.log_scale))
        return integrate_normal(self.invert_left_side, t, sd)

    def compute_log_jacobian(self, t: Floats) -> Floats:
        """Return the log Jacobian at `t`, which converts a log density of the left side to one
        of the outcome.
        """
        result = np.zeros(len(t))
        for step in reversed(self.steps):
            t = step.invert(t)
            result += step.compute_log_slope(t)
        return result

    def take(self, rows: Ints) -> OutcomeTransform:
        steps = tuple(x.take(rows) if isinstance(x, AffineStep) else x for x in self.steps)
        return replace(self, steps=steps)


def build_outcome_transform(
    scope: ExpressionEvaluator, outcome: str | None = None
) -> OutcomeTransform:
    """Return the transform from the outcome to the left side.

    For new rows, `outcome` is the name resolved in the fitted rows. A `let` that only rescales a
    column is itself the outcome.
    """
    spec, left = scope.spec, scope.spec.equations[0].left
    candidates = _list_outcome_candidates(spec, left)
    for name in [outcome] if outcome in candidates else candidates:
        with np.errstate(all="ignore"):
            steps = decompose_transform(scope, left, name)
        if steps is None:
            continue
        response = OutcomeTransform(name, tuple(steps))
        if isinstance(left, Name) and response.is_linear and name != get_role_column(spec, "units"):
            return OutcomeTransform(left.name)
        if _is_round_trip_exact(scope, left, response):
            return response
    return OutcomeTransform(format_term_name(left), is_invertible=False)


def require_invertible(spec: Spec, response: OutcomeTransform) -> None:
    if not response.is_invertible:
        left = spec.equations[0].left
        message = f"`{format_expression(left)}` is not a monotone function of one outcome column"
        hint = (
            "Name the outcome with `roles { units: column }`, or define it with `let` and put "
            "that name on the left side."
        )
        raise create_error("bad-outcome", left, message, hint)


def _list_outcome_candidates(spec: Spec, left: Expression) -> list[str]:
    """Return a `let` named as units, the column that `left` is about if that is unambiguous, then
    the other `let`s, innermost first. The result does not depend on the order of operands."""
    variables, role = find_variables(spec, left), get_role_column(spec, "units")
    if role is not None and role in variables:
        return [role]
    regressors = spec.find_source_variables(spec.equations[0].parts)
    criteria = (
        lambda name: name not in regressors,
        lambda name: variables[name],
        is_units_name,
        lambda name: name != get_role_column(spec, "price"),
    )
    columns = [name for name in variables if name not in spec.lets]
    for criterion in criteria:
        columns = list(filter(criterion, columns)) or columns
    lets = [name for name in reversed(variables) if name in spec.lets]
    covering = [x for x in lets if set(columns) <= set(find_variables(spec, Name(name=x)))]
    named_units = list(filter(is_units_name, covering))[-1:]
    return [*named_units, *(columns if len(columns) == 1 else []), *covering]


def _is_round_trip_exact(
    scope: ExpressionEvaluator, left: Expression, response: OutcomeTransform
) -> bool:
    """Whether inverting `left` gives back the fitted outcomes, as `x^2` does only if x >= 0."""

    def is_outcome_recovered() -> bool:
        if not scope.state.learning:
            return True
        try:
            outcome, t = (
                scope.evaluate_numbers(Name(name=response.name)),
                scope.evaluate_numbers(left),
            )
        except SpecError:  # A simulation has no outcome yet.
            return True
        is_known = np.isfinite(t)
        tolerance = 1e-7 * np.abs(outcome[is_known]).max(initial=0.0)
        return np.allclose(
            response.invert_left_side(t)[is_known], outcome[is_known], 1e-6, tolerance
        )

    return (
        all(isinstance(step, AffineStep) or step is LOG for step in response.steps)
        or is_outcome_recovered()
    )
