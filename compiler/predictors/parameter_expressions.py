"""Expressions that may hold a `param`: offsets, and the arguments of priors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from choicec.compiler.arrays import Array, Bools
from choicec.compiler.data.values import compact_codes
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.dsl.ir import expressions as ex
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments

RowSelector = Callable[[Array, ex.Expression], Array]
"""Turns values by row into values by entry of the result."""


@dataclass(frozen=True)
class ParameterExpressionBuilder:
    scope: ExpressionEvaluator
    parameters: Parameters
    params: dict[str, list[IndexedColumn]]
    """Each param's value in a row is a small linear predictor of its own."""

    def build_expression(
        self, node: ex.Expression, required_rows: Bools | None, select_rows: RowSelector
    ) -> Symbolic:
        """Return the symbolic value of `node`, which must be defined in the rows `required_rows`.

        `select_rows` maps values by row to entries of the result.
        """

        def build_operand(part: ex.Expression, row_mask: Bools | None = required_rows) -> Symbolic:
            return self.build_expression(part, row_mask, select_rows)

        names = {name.name for name in ex.find_names(node)}
        if not names & self.params.keys() and not _is_plain_arithmetic(node):
            values = self.scope.require_numbers(node, required_rows)
            used = values if required_rows is None else values[required_rows]
            if not len(used) or used.min() == used.max():
                return symbolic.create_constant(used[:1] if len(used) else 0.0)
            # Rows that are not needed get a value that is safe under any function.
            safe = values if required_rows is None else np.where(required_rows, values, used[0])
            return symbolic.create_constant(select_rows(safe, node))
        match node:
            case ex.Number():
                return symbolic.create_constant(node.value)
            case ex.Name(name=name):
                return reduce(
                    Symbolic.__add__,
                    (self._build_param_value(p, node, select_rows) for p in self.params[name]),
                )
            case ex.Unary(operand=operand):
                return -build_operand(operand)
            case ex.Chain(operators=operators, operands=(first, *rest)):
                result = build_operand(first)
                for operator, operand in zip(operators, rest, strict=True):
                    result = symbolic.apply_function(operator, result, build_operand(operand))
                return result
            case ex.Call(function="if"):
                condition, true_branch, false_branch = bind_arguments(node).values()
                is_true = self.scope.require_numbers(condition, required_rows) != 0
                is_required = True if required_rows is None else required_rows
                weight = select_rows(is_true.astype(float), condition)
                return build_operand(true_branch, is_required & is_true) * weight + build_operand(
                    false_branch, is_required & ~is_true
                ) * (1 - weight)
            case ex.Call(function="offset"):
                return build_operand(bind_arguments(node)["x"])
            case ex.Call(function=function):
                return symbolic.call_builtin(
                    function, *map(build_operand, bind_arguments(node).values())
                )
        raise AssertionError("the checks keep params out of other expressions")

    def _build_param_value(
        self, piece: IndexedColumn, node: ex.Expression, select_rows: RowSelector
    ) -> Symbolic:
        index = (
            select_rows(piece.index, node) if isinstance(piece.index, np.ndarray) else [piece.index]
        )
        codes, positions = compact_codes(np.asarray(index))
        return self.parameters.sum_coefficients(
            np.arange(len(positions)), positions, len(positions)
        )[codes]


def _is_plain_arithmetic(node: ex.Expression) -> bool:
    """Arithmetic on literals needs no pass over the rows."""
    return all(
        isinstance(part, ex.Number)
        or (isinstance(part, ex.Unary) and part.operator == "-")
        or (isinstance(part, ex.Chain) and part.operators[0] in "+-*/^")
        or (
            isinstance(part, ex.Call)
            and part.function != "if"
            and FUNCTIONS[part.function].takes_params
        )
        for part in node.walk()
    )
