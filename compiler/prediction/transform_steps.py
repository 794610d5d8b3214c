"""Decomposes a monotone expression of one variable into steps that can be inverted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.stateful_transforms import get_shift_and_scale
from choicec.dsl.ir.dependencies import walk_with_context
from choicec.dsl.ir.expressions import Call, Chain, Expression, Name, Unary
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec

Number = Floats | float


@dataclass(frozen=True)
class AffineStep:
    """`scale * x + shift`, where either constant may vary by row."""

    scale: Number = 1.0
    shift: Number = 0.0

    def invert(self, t: Floats) -> Floats:
        return (t - self.shift) / self.scale

    def compute_log_slope(self, x: Floats) -> Number:
        return np.asarray(np.log(np.abs(self.scale)))

    def take(self, rows: Ints) -> AffineStep:
        return AffineStep(*(x[rows] if np.ndim(x) else x for x in (self.scale, self.shift)))  # type: ignore[index]


@dataclass(frozen=True)
class NonlinearStep:
    """A nonlinear function. A power other than a positive odd integer applies to x >= 0."""

    function: Literal["log", "exp", "logistic", "power"]
    exponent: float = 1.0

    def invert(self, t: Floats) -> Floats:
        """A value beyond the function's range maps to the nearest limit."""
        result: Floats
        match self.function:
            case "log":
                result = np.exp(t)
            case "exp":
                result = np.log(np.maximum(t, 0.0))
            case "logistic":
                result = logit(np.clip(t, 0.0, 1.0))
            case "power" if self.exponent > 0 and self.exponent % 2 == 1:
                result = np.sign(t) * np.abs(t) ** (1 / self.exponent)
            case "power":
                result = np.maximum(t, 0.0) ** (1 / self.exponent)
        return result

    def compute_log_slope(self, x: Floats) -> Number:
        match self.function:
            case "log":
                return np.asarray(-np.log(x))
            case "exp":
                return x
            case "logistic":
                return np.asarray(np.log(expit(x) * expit(-x)))
        return np.log(abs(self.exponent)) + (self.exponent - 1) * np.log(np.abs(x) + 1e-300)  # type: ignore[no-any-return]

    @property
    def has_pole(self) -> bool:
        """Whether the inverse is infinite at a finite argument."""
        return self.function in ("exp", "logistic") or self.exponent < 0


class TabulatedStep:
    """A monotone function with no symbolic inverse, such as `log(x + sqrt(x^2 + 1))`."""

    def __init__(self, x: Floats, t: Floats) -> None:
        from scipy.interpolate import CubicSpline

        order = np.argsort(t)
        self._x, self._t = x[order], t[order]
        self._inverse = CubicSpline(self._t, self._x)

    def invert(self, t: Floats) -> Floats:
        return np.asarray(self._inverse(np.clip(t, self._t[0], self._t[-1])))

    def compute_log_slope(self, x: Floats) -> Number:
        order = np.argsort(self._x)
        t = np.interp(x, self._x[order], self._t[order])
        return np.asarray(-np.log(np.abs(self._inverse(t, 1))))


Step = AffineStep | NonlinearStep | TabulatedStep
_Memo = dict[str, list[Step] | None]
"""The steps of each `let` already opened, which may be mentioned exponentially often."""
LOG = NonlinearStep("log")
_FUNCTION_STEPS: dict[str, list[Step]] = {
    "I": [],
    "log": [LOG],
    "log10": [LOG, AffineStep(1 / float(np.log(10)))],
    "log1p": [AffineStep(1.0, 1.0), LOG],
    "exp": [NonlinearStep("exp")],
    "sqrt": [NonlinearStep("power", 0.5)],
    "logistic": [NonlinearStep("logistic")],
}


def find_variables(spec: Spec, root: Expression) -> dict[str, bool]:
    """Map each name in `root`, through `let`, to whether it occurs outside every denominator and
    subtrahend. Names that only feed a learned constant or a lag are left out."""
    variables: dict[str, bool] = {}
    for node, is_direct in walk_with_context([(root, True)], spec.lets, _list_signed_operands):
        if isinstance(node, Name):
            variables[node.name] = is_direct or variables.get(node.name, False)
    return variables


def _list_signed_operands(node: Node, is_direct: bool) -> list[tuple[Node, bool]]:
    """Return the operands of `node`, with `is_direct` inverted in denominators and subtrahends."""
    if isinstance(node, Chain):
        pairs = zip(("+", *node.operators), node.operands, strict=True)
        return [(operand, is_direct != (symbol in "-/")) for symbol, operand in pairs]
    if isinstance(node, Call) and node.function not in ("mean", "sd", "lag"):
        return [(argument, is_direct) for argument in node.arguments]
    return [(node.operand, is_direct)] if isinstance(node, Unary) else []


def decompose_transform(
    scope: ExpressionEvaluator, node: Expression, variable: str
) -> list[Step] | None:
    """Return the steps that turn `variable` into `node`, or None if there are none."""
    steps = _decompose_symbolically(scope, node, variable, {})
    return _tabulate_transform(scope, node, variable) if steps is None else steps


def _append_steps(steps: Sequence[Step] | None, *new_steps: Step) -> list[Step] | None:
    """Return `steps` followed by `new_steps`, merging adjacent affine steps."""
    if steps is None:
        return None
    result = list(steps)
    for step in new_steps:
        if isinstance(step, AffineStep) and result and isinstance(last := result[-1], AffineStep):
            result[-1] = AffineStep(last.scale * step.scale, last.shift * step.scale + step.shift)
        else:
            result.append(step)
    return result


def _decompose_symbolically(
    scope: ExpressionEvaluator, node: Expression, variable: str, memo: _Memo
) -> list[Step] | None:
    if variable not in find_variables(scope.spec, node):
        return None
    match node:
        case Name(name=name) if name == variable:
            return []
        case Name(name=name):
            if name not in memo:
                memo[name] = _decompose_symbolically(scope, scope.spec.lets[name], variable, memo)
            return memo[name]
        case Unary(operator="-", operand=inner):
            return _append_steps(
                _decompose_symbolically(scope, inner, variable, memo), AffineStep(-1.0)
            )
        case Call(function="scale" | "center" | "minmax", arguments=(inner, *_)):
            shift, unit = get_shift_and_scale(scope, node)
            standardize = AffineStep(1 / unit, -shift / unit)
            return _append_steps(_decompose_symbolically(scope, inner, variable, memo), standardize)
        case Call(function=function, arguments=(inner,)) if function in _FUNCTION_STEPS:
            steps = _decompose_symbolically(scope, inner, variable, memo)
            return _append_steps(steps, *_FUNCTION_STEPS[function])
        case Chain(operators=(*earlier, symbol), operands=operands) if symbol in tuple("+-*/^"):
            shortened = {"operators": tuple(earlier), "operands": operands[:-1]}
            left = node.model_copy(update=shortened) if earlier else operands[0]
            return _decompose_operation(scope, symbol, left, operands[-1], variable, memo)
    return None


def _decompose_operation(
    scope: ExpressionEvaluator,
    symbol: str,
    left: Expression,
    right: Expression,
    variable: str,
    memo: _Memo,
) -> list[Step] | None:
    first, second = (_decompose_symbolically(scope, side, variable, memo) for side in (left, right))
    in_left, in_right = (variable in find_variables(scope.spec, side) for side in (left, right))
    if in_left and in_right:
        return None if first is None or second is None else _combine_operands(symbol, first, second)
    constant = scope.require_numbers(right if in_left else left)
    match symbol, in_left:
        case "+", _:
            return _append_steps(first if in_left else second, AffineStep(1.0, constant))
        case "*", _:
            return _append_steps(first if in_left else second, AffineStep(constant))
        case "-", True:
            return _append_steps(first, AffineStep(1.0, -constant))
        case "-", False:
            return _append_steps(second, AffineStep(-1.0, constant))
        case "/", True:
            return _append_steps(first, AffineStep(1 / constant))
        case "/", False:
            return _append_steps(second, NonlinearStep("power", -1.0), AffineStep(constant))
        case "^", False:
            return _append_steps(second, AffineStep(np.log(constant)), NonlinearStep("exp"))
    is_fixed_exponent = constant[0] != 0 and (constant == constant[0]).all()
    return (
        _append_steps(first, NonlinearStep("power", float(constant[0])))
        if is_fixed_exponent
        else None
    )


def _combine_operands(symbol: str, first: list[Step], second: list[Step]) -> list[Step] | None:
    """Handle a sum or ratio of affine functions, such as odds, or the difference of their logs."""
    if symbol == "-" and all(s and s[-1] is LOG for s in (first, second)):
        return _append_steps(_combine_operands("/", first[:-1], second[:-1]), LOG)
    match symbol, first or [AffineStep()], second or [AffineStep()]:
        case "+" | "-", [AffineStep() as left], [AffineStep() as right]:
            sign = 1.0 if symbol == "+" else -1.0
            return [AffineStep(left.scale + sign * right.scale, left.shift + sign * right.shift)]
        case "/", [AffineStep() as numerator], [AffineStep() as denominator]:
            limit = numerator.scale / denominator.scale
            remainder = AffineStep(numerator.shift - limit * denominator.shift, limit)
            return [denominator, NonlinearStep("power", -1.0), remainder]
    return None


def _tabulate_transform(
    scope: ExpressionEvaluator, node: Expression, variable: str
) -> list[Step] | None:
    """Tabulate `node` on its longest strictly monotone interval, if it is smooth and reads
    no column but `variable`."""
    spec = scope.spec
    lets, names = spec.lets, set(find_variables(spec, node))
    parts = [node, *(lets[name] for name in names & lets.keys())]
    functions = {x.function for part in parts for x in part.walk() if isinstance(x, Call)}
    if names - lets.keys() != {variable} or not functions <= _FUNCTION_STEPS.keys():
        return None
    magnitudes, near_one = np.geomspace(1e-9, 1e13, 20_000), expit(np.linspace(0, 25, 5000))
    x = np.unique(np.concatenate([-magnitudes, [0.0], magnitudes, near_one]))
    rows = replace(scope.rows, source=np.zeros(len(x), np.int64), case=np.arange(len(x)))
    grid = ExpressionEvaluator(spec, rows, scope.state)
    grid.override(Name(name=variable), x)
    t = grid.evaluate_numbers(node)
    direction = np.nan_to_num(np.sign(np.where(np.isfinite(t[1:] + t[:-1]), np.diff(t), 0.0)))
    run = np.cumsum(np.append(True, direction[1:] != direction[:-1]))
    # Outcomes are mostly positive, so positive arguments decide between intervals.
    sizes = np.bincount(run, (direction != 0) & (x[1:] > 0))
    if sizes.max() < 100:
        return None
    intervals = np.flatnonzero(run == sizes.argmax())
    points = slice(intervals[0], intervals[-1] + 2)
    return [TabulatedStep(x[points], t[points])]
