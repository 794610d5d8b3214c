"""Assigns each free parameter its user-specified prior, or else the default."""

from dataclasses import dataclass, field, replace

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.values import select_group_values
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Constant, Symbolic
from choicec.compiler.parameters.constraints import Constraints, TargetResolver
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_expressions import ParameterExpressionBuilder
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.parameter_references import parse_reference
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.distributions import DISTRIBUTIONS, must_be_positive, parse_prior

MAX_AVERAGED_LEVELS = 30


@dataclass(frozen=True)
class NestScale:
    """Each member is its anchor, another member of its block, plus a difference times `stretch`."""

    anchor: Ints
    """-1 for none."""
    stretch: Symbolic
    origins: Ints
    """Under `reference none`, the members that the others are measured from."""
    expected: Symbolic | None = None
    """For intercepts: the difference from the anchor that would give the observed shares."""

    @property
    def anchor_depth(self) -> Ints:
        """The length of each member's chain of anchors."""
        count, above = np.zeros(len(self.anchor), dtype=np.int64), self.anchor
        while (above >= 0).any():
            count, above = count + (above >= 0), np.where(above >= 0, self.anchor[above], -1)
        return count


@dataclass(frozen=True)
class Prior:
    distribution: str
    arguments: dict[str, Symbolic]
    sign: int = 1
    written: Expression | None = None

    def select_members(self, index: Ints) -> Prior:
        selected_arguments = {
            name: a if a.size == 1 else a[index] for name, a in self.arguments.items()
        }
        return replace(self, arguments=selected_arguments)

    @property
    def bounds(self) -> tuple[float, float]:
        """The widest range of the values, after the sign."""
        low, high = {"positive": (0.0, np.inf), "unit": (0.0, 1.0)}.get(
            DISTRIBUTIONS[self.distribution].support, (-np.inf, np.inf)
        )
        if isinstance(lower := self.arguments.get("lower"), Constant):
            low = float(lower.values.min())
        if isinstance(upper := self.arguments.get("upper"), Constant):
            high = float(upper.values.max())
        return (low, high) if self.sign > 0 else (-high, -low)

    @property
    def is_normal(self) -> bool:
        """On its own scale or the log scale."""
        return self.distribution in ("Normal", "LogNormal")

    @property
    def is_hierarchical(self) -> bool:
        return self.written is not None and not all(
            isinstance(a, Constant) for a in self.arguments.values()
        )


def build_prior(distribution: str, sign: int = 1, **arguments: symbolic.Operand) -> Prior:
    return Prior(
        distribution, {name: symbolic.to_symbolic(a) for name, a in arguments.items()}, sign
    )


@dataclass(frozen=True)
class DefaultPrior:
    """The data-dependent default prior and scale of each member of a block."""

    prior: Prior
    unit: Floats
    """The characteristic scale, which is the initial step of the optimiser and the sampler."""
    centre: Symbolic | None = None
    """For intercepts: their location, given the other coefficients."""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    """The parameter's support under the model."""
    nest_scale: NestScale | None = None
    uncentred_unit: Floats | None = None
    """For sds: the value at which the effects alone move the predictor by the outcome's spread."""
    centring: Centring | None = None
    far_centre: Symbolic | None = None
    """The part of `centre` that is due to columns far from 0. Coordinates are measured from it."""


@dataclass(frozen=True)
class Centring:
    """Puts the default priors of a random intercept at the means of its correlated slopes' columns.

    The reported sd and correlations, which refer to columns of 0, are then derived.
    """

    column_means: Floats
    """In the order of `order_effects`."""
    positions: Ints
    """The sd and the correlations. A prior written on any of them selects `fallback`."""
    fallback: DefaultPrior


@dataclass(frozen=True)
class PriorAssignment:
    """Some free members of one block, and their prior. A lambda's is on its ratio."""

    block: ParameterBlock
    members: Ints
    prior: Prior
    default: DefaultPrior = field(repr=False)

    @property
    def positions(self) -> Ints:
        return self.block.positions[self.members]


def assign_priors(
    expression_builder: ParameterExpressionBuilder,
    targets: TargetResolver,
    constraints: Constraints,
    defaults: dict[ParameterBlock, DefaultPrior],
    pieces: dict[ParameterBlock, list[IndexedColumn]],
) -> list[PriorAssignment]:
    spec, parameters = expression_builder.scope.spec, expression_builder.parameters
    # A prior on one member overrides the prior on its whole term.
    written = sorted(
        spec.find_all(st.Prior), key=lambda p: parse_reference(p.target).index is not None
    )
    statements: list[tuple[Expression, Expression]] = []
    statements += [(param.name, param.distribution) for param in spec.params.values()]
    statements += [(statement.target, statement.distribution) for statement in written]
    statement_by_position, representatives = (
        np.full(parameters.size, -1),
        constraints.get_representatives(parameters.size),
    )
    for statement_index, (target, _) in enumerate(statements):
        positions = representatives[targets.find_positions(target)]
        is_prior = statement_index >= len(spec.params)
        if (
            is_prior
            and len(positions)
            and all(position in constraints.fixed for position in positions)
        ):
            message = f"`{format_expression(target)}` is fixed, so its prior would have no effect"
            raise create_error("bad-prior", target, message, "Remove the `prior` or the `fix`.")
        statement_by_position[positions] = statement_index
    assignments = []
    for block, default in defaults.items():
        if default.centring and (statement_by_position[default.centring.positions] >= 0).any():
            default = default.centring.fallback
        block_statements, free = (
            statement_by_position[block.positions],
            constraints.is_free(block.positions),
        )
        for statement_index in np.unique(block_statements[free]).tolist():
            members = np.flatnonzero(free & (block_statements == statement_index))
            selected_prior = default.prior.select_members(members)
            if statement_index >= 0:
                selected_prior = _build_specified_prior(
                    expression_builder, statements[statement_index][1], block, members, pieces
                )
                selected_prior = _restrict_to_bounds(selected_prior, block, default.bounds)
                _check_zero_sum(selected_prior, block, members)
            assignments.append(PriorAssignment(block, members, selected_prior, default))
    return assignments


def _build_specified_prior(
    expression_builder: ParameterExpressionBuilder,
    node: Expression,
    block: ParameterBlock,
    members: Ints,
    pieces: dict[ParameterBlock, list[IndexedColumn]],
) -> Prior:
    row_count = len(expression_builder.scope.rows)

    def reduce_to_members(values: Array, part: Expression) -> Array:
        """An argument that varies by row must have one value for each coefficient."""
        index = np.concatenate([[-1], *(p.get_indexes(row_count) for p in pieces.get(block, []))])[
            1:
        ]
        is_member = np.isin(index, block.positions[members])
        entry_values = np.tile(values, len(index) // row_count)[is_member]
        member_values, differs = select_group_values(
            entry_values, index[is_member] - block.start, len(block.labels)
        )
        if differs.any() or not is_member.any():
            message = f"`{format_expression(part)}` has no single value for `{block.name}`"
            raise create_error(
                "bad-prior", part, message, "Use a number, a param, or `mean` or `sd`."
            )
        return member_values[members]

    written = parse_prior(node)
    arguments = {
        name: expression_builder.build_expression(
            value, expression_builder.scope.rows.inside, reduce_to_members
        )
        for name, value in written.arguments.items()
    }
    for name, value in arguments.items():
        positive = must_be_positive(written.distribution, name)
        if isinstance(value, Constant):
            is_invalid = ~np.isfinite(value.values) | (positive & (value.values <= 0))
            if is_invalid.any():
                message = (
                    f"`{name}` of `{written.distribution}` cannot be "
                    f"{value.values[is_invalid][0]:g}"
                )
                raise create_error(
                    "bad-prior",
                    node,
                    message,
                    f"Give a {'positive' if positive else 'finite'} number.",
                )
    specified_prior = Prior(written.distribution, arguments, written.sign, node)
    if specified_prior.bounds[0] >= specified_prior.bounds[1]:
        raise create_error("bad-prior", node, "`lower` is not below `upper`", "Swap them.")
    return specified_prior


def _restrict_to_bounds(
    specified_prior: Prior, block: ParameterBlock, bounds: tuple[float, float]
) -> Prior:
    (low, high), (lower_bound, upper_bound) = specified_prior.bounds, bounds
    if block.role == "cor" or (low >= lower_bound and high <= upper_bound):
        return specified_prior
    if (
        block.role in ("coefficient", "intercept", "param")
        and specified_prior.distribution == "Normal"
    ):
        # Signed pooling: the common coefficient takes the side of the normal that has that sign.
        side = "lower" if (lower_bound == 0) == (specified_prior.sign > 0) else "upper"
        arguments = specified_prior.arguments | {side: symbolic.create_constant(0.0)}
        return replace(specified_prior, distribution="TruncatedNormal", arguments=arguments)
    subject = "lambda over its parent's lambda" if block.role == "lambda" else f"`{block.name}`"
    message = (
        f"{subject} lies between {lower_bound:g} and {upper_bound:g}, and this prior reaches beyond"
    )
    example = (
        "Beta(3, 1)"
        if upper_bound == 1
        else "-HalfNormal(1)"
        if upper_bound == 0
        else "HalfNormal(1)"
    )
    hint = f"Use a prior such as `{example}`, or bound it with `TruncatedNormal`."
    raise create_error("bad-prior", specified_prior.written, message, hint)


def _check_zero_sum(specified_prior: Prior, block: ParameterBlock, members: Ints) -> None:
    if block.zero_sum is None:
        return
    mean = specified_prior.arguments.get("mu")
    centred = (
        specified_prior.distribution == "Normal"
        and isinstance(mean, Constant)
        and not mean.values.any()
    )
    if (
        not centred
        or len(members) < len(block.labels)
        or specified_prior.arguments["sigma"].size > 1
    ):
        message = f"under `reference none`, `{block.name}` sums to zero over the alternatives"
        raise create_error(
            "bad-prior", specified_prior.written, message, "Give them all one `Normal(0, sigma)`."
        )
