"""The `fix` and `tie` constraints, and the ordering of the nests' dissimilarity parameters."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.expressions import symbolic
from choicec.compiler.predictors.nest_tree import NestTree, build_allocation_constraints
from choicec.compiler.predictors.parameter_expressions import ParameterExpressionBuilder
from choicec.compiler.predictors.parameter_vector import ONE, Parameters
from choicec.dsl.diagnostics import SpecError, create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import LAMBDA, parse_reference

_KINDS = {"intercept": "coefficient", "param": "coefficient"}


@dataclass
class Constraints:
    fixed: dict[int, float] = field(default_factory=dict)
    tied_to: dict[int, int] = field(default_factory=dict)
    """For each tied position, the representative position whose value it takes."""
    parent_lambda: dict[int, int] = field(default_factory=dict)
    """For each lambda, the position of the one that it is a fraction of."""
    lower_bound: dict[int, float] = field(default_factory=dict)
    """The largest fixed lambda below a free one."""

    def get_representatives(self, size: int) -> Ints:
        """Return, for each of `size` positions, the position that it is tied to, or itself if it
        is untied.
        """
        representatives = np.arange(size)
        representatives[list(self.tied_to)] = list(self.tied_to.values())
        return representatives

    def is_free(self, positions: Ints) -> np.ndarray:
        return ~np.isin(positions, [*self.fixed, *self.tied_to])


@dataclass
class TargetResolver:
    """Resolves parameter references.

    With `lenient`, as in a `split by` fit where a group may lack a level, failures are recorded and
    not raised.
    """

    parameters: Parameters
    lenient: bool
    unresolved_errors: list[SpecError] = field(default_factory=list)

    def find_positions(self, target: Expression) -> Ints:
        try:
            return self.parameters.find_positions(target)
        except SpecError as failure:
            if not self.lenient:
                raise
            self.unresolved_errors.append(failure)
            return np.array([], dtype=np.int64)


def read_constraints(
    expression_builder: ParameterExpressionBuilder,
    targets: TargetResolver,
    tree: NestTree | None,
    only_lambdas: bool = False,
) -> Constraints:
    spec, parameters = expression_builder.scope.spec, expression_builder.parameters

    def is_requested(target: Expression) -> bool:
        return not only_lambdas or parse_reference(target).key == LAMBDA

    constraints, by_depth = Constraints(), False
    for tie in (tie for tie in spec.find_all(st.Tie) if all(map(is_requested, tie.targets))):
        positions = np.concatenate([targets.find_positions(target) for target in tie.targets])
        if tie.by and tree:
            by_depth = True
            for members in _group_lambdas_by_depth(tree).values():
                _tie_positions(constraints, members)
        elif len(positions):
            _check_tie(parameters, tie, positions, tree, targets.lenient)
            _tie_positions(constraints, positions.tolist())
    fix_nodes: dict[int, Node] = {}
    fixes = [
        *spec.find_all(st.Fix),
        *(f for nests in spec.find_all(st.Nests) for f in build_allocation_constraints(nests)),
    ]
    for fix in (fix for fix in fixes if is_requested(fix.target)):
        value = expression_builder.build_expression(
            fix.value, expression_builder.scope.rows.inside, lambda values, _: values
        )
        if (
            not isinstance(value, symbolic.Constant)
            or value.size > 1
            or not np.isfinite(value.values[0])
        ):
            raise create_error(
                "bad-constraint", fix.value, "`fix` needs one number", "Write `fix x = 0.5`."
            )
        for position in targets.find_positions(fix.target).tolist():
            _check_fix(parameters, fix, position, float(value.values[0]), tree)
            position = constraints.tied_to.get(position, position)
            if constraints.fixed.setdefault(position, float(value.values[0])) != value.values[0]:
                message = f"`{parameters.get_name(position)}` is fixed at two values"
                raise create_error(
                    "bad-constraint", fix, message, "Keep one; tied parameters share it."
                )
            fix_nodes[position] = fix
    if tree:
        _order_lambdas(parameters, constraints, tree, by_depth, fix_nodes)
        _complete_allocations(constraints, tree)
    return constraints


def _group_lambdas_by_depth(tree: NestTree) -> dict[int, list[int]]:
    depths = defaultdict(list)
    for path, position in zip(tree.nests[:-1], tree.lambdas.tolist(), strict=False):
        depths[len(path)].append(position)
    return depths


def _tie_positions(constraints: Constraints, positions: list[int]) -> None:
    representatives = {constraints.tied_to.get(position, position) for position in positions}
    tied_positions = [
        position
        for position, representative in constraints.tied_to.items()
        if representative in representatives
    ]
    constraints.tied_to.update(
        dict.fromkeys([*representatives, *tied_positions], min(representatives))
    )
    del constraints.tied_to[min(representatives)]


def _check_tie(
    parameters: Parameters, tie: st.Tie, positions: Ints, tree: NestTree | None, lenient: bool
) -> None:
    blocks = {parameters.get_block(position) for position in positions}
    kinds = {_KINDS.get(block.role, block.role) for block in blocks}
    names = format_list(map(parameters.get_name, positions))
    if len(set(positions)) < 2 and not lenient:
        message, hint = f"{names} is tied to nothing", "List two or more parameters."
    elif kinds & {"allocation", "share"}:
        message, hint = f"{names} must sum to 1 with others", "Use `fix`."
    elif len(kinds) > 1 or len({block.upper for block in blocks}) > 1:
        message, hint = f"{names} are different kinds of parameter", "Tie like with like."
    elif any(block.zero_sum is not None for block in blocks):
        message, hint = f"{names} already sum to zero", "Name a `reference` alternative."
    elif (
        tree
        and kinds == {"lambda"}
        and len(set(tree.parent[np.isin(tree.lambdas[:-1], positions)])) > 1
    ):
        message = f"the nests of {names} are not siblings"
        hint = "Tie nests with one parent, or write `tie lambda by depth`."
    else:
        return
    raise create_error("bad-constraint", tie, message, hint)


def _check_fix(
    parameters: Parameters, fix: st.Fix, position: int, value: float, tree: NestTree | None
) -> None:
    block, name = parameters.get_block(position), parameters.get_name(position)
    if block.zero_sum is not None:
        message, hint = f"`{name}` sums to zero with others", "Name a `reference` alternative."
    elif block.upper < np.inf and not 0 < value < block.upper:
        message = f"`{name}` must lie strictly between 0 and {block.upper:g}"
        hint = "Give a number in that range, or choose a family without this parameter."
    elif block.role in ("lambda", "sd", "dispersion") and value <= 0:
        message, hint = f"`{name}` must be positive", "For no spread at all, remove the term."
    elif block.role == "share":
        message, hint = f"`{name}` follows from the membership coefficients", "Fix those."
    elif block.role == "allocation" and not 0 <= value <= 1:
        message, hint = f"`{name}` is a fraction", "Give a number from 0 to 1."
    elif block.role == "lambda" and value > 1 and tree and not tree.unbounded:
        message, hint = f"`{name}` cannot exceed 1", "Write `nests unbounded` to lift the bound."
    else:
        return
    raise create_error("bad-constraint", fix, message, hint)


def _order_lambdas(
    parameters: Parameters,
    constraints: Constraints,
    tree: NestTree,
    by_depth: bool,
    fix_nodes: dict[int, Node],
) -> None:
    representatives, parent_lambda = (
        constraints.get_representatives(parameters.size),
        constraints.parent_lambda,
    )
    if by_depth:
        chain = [
            ONE,
            *(
                int(representatives[members[0]])
                for _, members in sorted(_group_lambdas_by_depth(tree).items())
            ),
        ]
        parent_lambda.update(zip(chain[1:], chain, strict=False))
    else:
        child_positions, parent_positions = (
            representatives[tree.lambdas[:-1]],
            representatives[tree.lambdas[tree.parent]],
        )
        parent_lambda.update(zip(child_positions.tolist(), parent_positions.tolist(), strict=True))
    if tree.unbounded:
        return
    for position, value in [
        (lambda_position, constraints.fixed[lambda_position])
        for lambda_position in parent_lambda
        if lambda_position in constraints.fixed
    ]:
        ancestor = parent_lambda[position]
        while ancestor != ONE:
            if constraints.fixed.get(ancestor, 1) < value:
                names = parameters.get_name(position), parameters.get_name(ancestor)
                message = "`{}` is fixed above `{}`, the lambda of a nest that holds it".format(
                    *names
                )
                raise create_error(
                    "bad-constraint", fix_nodes[position], message, "Lower it, or raise that."
                )
            constraints.lower_bound[ancestor] = max(
                value, constraints.lower_bound.get(ancestor, 0.0)
            )
            ancestor = parent_lambda[ancestor]
    # A lambda whose lower and upper bounds are equal is fixed at that value.
    for position in sorted(constraints.lower_bound):
        upper_bound = (
            1.0
            if parent_lambda[position] == ONE
            else constraints.fixed.get(parent_lambda[position])
        )
        if upper_bound == constraints.lower_bound[position]:
            constraints.fixed[position] = constraints.lower_bound[position]


def _complete_allocations(constraints: Constraints, tree: NestTree) -> None:
    """An alternative's allocations sum to 1, so the last free one is fixed by the others."""
    for allocation_positions in tree.allocation_sets:
        free = [
            position
            for position in allocation_positions.tolist()
            if position not in constraints.fixed
        ]
        remainder = 1 - sum(
            constraints.fixed.get(position, 0.0) for position in allocation_positions.tolist()
        )
        if remainder < -1e-6 or (not free and remainder > 1e-6):
            assert tree.allocations is not None
            names = format_list(
                tree.allocations.names[allocation_position - tree.allocations.start]
                for allocation_position in allocation_positions
            )
            message = f"{names} are fixed to sum to {1 - remainder:g}"
            raise create_error(
                "bad-constraint", tree.allocations.node, message, "They must sum to 1."
            )
        if len(free) == 1:
            constraints.fixed[free[0]] = max(remainder, 0.0)
