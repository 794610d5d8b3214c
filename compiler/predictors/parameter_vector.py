"""The model's parameters: one flat vector, partitioned into named blocks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import find_label
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.dsl.diagnostics import SpecError, create_error, suggest_name
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import ParameterKey, parse_reference

ZERO, ONE = 0, 1
"""The positions of two constants: for rows that a piece skips, and for offsets."""

Role = Literal[
    "intercept",
    "coefficient",
    "param",
    "dispersion",
    "cutpoint",
    "lambda",
    "allocation",
    "sd",
    "cor",
    "effect",
    "share",
]


@dataclass(eq=False)
class ParameterBlock:
    """The parameters of one term, or of one kind: `income` holds `income[gc]` and `income[gr]`."""

    name: str
    role: Role
    keys: tuple[ParameterKey, ...]
    labels: Sequence[str]
    """An empty label is a parameter with no index."""
    node: Node | None = None
    template: str = ""
    """How a member is named when that is not `name[label]`; the index goes in place of NUL."""
    zero_sum: Ints | None = None
    """Members with the same number sum to zero."""
    start: int = 0
    is_ill_conditioned: bool = False
    """Whether X'X is too inaccurate for its columns. `identification.measure` sets it."""
    upper: float = np.inf
    """The upper bound of a family's own parameter."""

    @property
    def positions(self) -> Ints:
        return np.arange(self.start, self.start + len(self.labels))

    @cached_property
    def names(self) -> list[str]:
        return list(map(self.format_name, self.labels))

    def format_name(self, label: str) -> str:
        before, _, after = (self.template or f"{self.name}\0").partition("\0")
        return before + (f"[{label}]" if label and self.role != "cor" else label) + after


@dataclass
class Parameters:
    blocks: list[ParameterBlock] = field(default_factory=list)
    derived: list[tuple[Ints, Symbolic]] = field(default_factory=list)
    """Positions that are not reported, and their values in terms of those that are."""
    position_of: dict[str, int] = field(default_factory=dict)
    size: int = 0
    _bases: list[tuple[Ints, Ints]] = field(default_factory=list)
    _random_positions: list[Ints] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.add_derived(symbolic.create_constant(np.array([0.0, 1.0])))

    def add_block(self, block: ParameterBlock, base: Ints | None = None) -> ParameterBlock:
        """Append `block` and return it.

        With `base`, its columns multiply each member's difference from its base position.
        """
        block.start, self.size = self.size, self.size + len(block.labels)
        for position, name in enumerate(block.names, block.start):
            if self.position_of.setdefault(name, position) != position:
                message = f"two parameters would be called `{name}`"
                hint = "Remove the repeated term, or give the column another name with `let`."
                raise create_error("duplicate-statement", block.node, message, hint)
        self.blocks.append(block)
        if base is not None:
            self._bases.append((block.positions, base))
        return block

    def copy(self) -> Parameters:
        """Return a copy to which blocks can be added. The existing blocks are shared."""
        other = copy.copy(self)
        other.blocks, other.derived = list(self.blocks), list(self.derived)
        other.position_of, other._bases = dict(self.position_of), list(self._bases)
        return other

    def add_derived(self, value: Symbolic) -> Ints:
        positions = np.arange(self.size, self.size + value.size)
        self.size += value.size
        self.derived.append((positions, value))
        return positions

    def add_random_derived(self, value: Symbolic) -> Ints:
        """As `add_derived`, for multiples of group effects' deviations, whose mean is zero."""
        self._random_positions.append(self.add_derived(value))
        return self._random_positions[-1]

    def is_random(self, piece: IndexedColumn) -> bool:
        """Return whether `piece` reads positions from `add_random_derived`."""
        return any(np.max(piece.index) in positions for positions in self._random_positions)

    @property
    def names(self) -> list[str]:
        return list(self.position_of)

    @property
    def reported(self) -> Ints:
        return np.fromiter(self.position_of.values(), np.int64, len(self.position_of))

    @property
    def base(self) -> Ints:
        base = np.full(self.size, ZERO)
        for positions, bases in self._bases:
            base[positions] = bases
        return base

    def get_block(self, position: int) -> ParameterBlock:
        return next(b for b in self.blocks if b.start <= position < b.start + len(b.labels))

    def get_name(self, position: int) -> str:
        block = self.get_block(position)
        return block.names[position - block.start]

    def sum_coefficients(
        self, rows: Ints, positions: Ints, size: int, multipliers: Floats | float = 1.0
    ) -> Symbolic:
        """Return `size` sums, in which `rows` assigns to each the coefficients at `positions`,
        less their bases, times `multipliers`.
        """
        signs = np.outer([1.0, -1.0], np.broadcast_to(multipliers, len(rows))).ravel()
        rows, positions = np.tile(rows, 2), np.append(positions, self.base[positions])
        is_used = positions != ZERO
        pairs, pair_index = np.unique((rows * self.size + positions)[is_used], return_inverse=True)
        # In a hierarchy each parent is added once and subtracted once, so it cancels.
        weights = np.bincount(pair_index, signs[is_used], len(pairs))
        rows, positions = np.divmod(pairs[weights != 0], self.size)
        return symbolic.sum_weighted_parameters(rows, positions, weights[weights != 0], size)

    def expand_draws(self, reported: Floats) -> Floats:
        """Return draws of every position, computed from the draws `reported` of the reported
        parameters.
        """
        values = np.zeros((len(reported), self.size))
        values[:, self.reported] = reported
        evaluate = symbolic.NumpyInterpreter(values)
        for positions, value in self.derived:
            values[:, positions] = evaluate(value)
        return values

    def build_linear_predictor(self, pieces: Sequence[IndexedColumn], row_count: int) -> Symbolic:
        """Return the symbolic sum of `pieces` in each of `row_count` rows."""
        positions = np.concatenate(
            [np.arange(0), *(piece.get_indexes(row_count) for piece in pieces)]
        )
        values = np.concatenate([[], *(piece.get_values(row_count) for piece in pieces)])
        return self.sum_coefficients(
            np.tile(np.arange(row_count), len(pieces)), positions, row_count, values
        )

    def compute_deviations(self, values: Floats) -> Floats:
        """Return `values` minus the values of their base positions: the coefficients of the
        indexed columns.
        """
        result: Floats = values - values[..., self.base]
        return result

    def find_positions(self, target: Expression, effects: bool = False) -> Ints:
        """The positions that `prior`, `fix`, `tie` or `coef` names."""
        reference = parse_reference(target)
        blocks = [block for block in self.blocks if reference.key in block.keys]
        matches = [
            block.positions[members]
            for block in blocks
            if (effects and reference.index) or block.role != "effect"
            if len(members := find_members(block.labels, reference.index))
        ]
        if not matches:
            raise self._build_unknown_parameter_error(target, blocks)
        return np.concatenate(matches)

    def _build_unknown_parameter_error(
        self, target: Expression, blocks: list[ParameterBlock]
    ) -> SpecError:
        reference = parse_reference(target)
        message = f"the model has no parameter `{reference}`"
        pooled = [
            b for b in blocks if b.role == "effect" and len(find_members(b.labels, reference.index))
        ]
        if pooled:
            message = f"`{reference}` is drawn from its group's population"
            hint = "Set the common coefficient or its `sd(...)`, or pool with `none`."
            return create_error("unknown-parameter", target, message, hint)
        valid_names = [name for block in blocks for name in block.names[:200]]
        valid_names = valid_names or [block.name for block in self.blocks if block.role != "effect"]
        hint = suggest_name(str(reference), valid_names)
        if "lambda" in reference.key.factors:
            hint += " A nest with one member has no lambda."
        elif reference.index:
            hint += " A reference level or alternative has no coefficient."
        return create_error("unknown-parameter", target, message, hint)


def find_members(labels: Sequence[str], index: str | None) -> Ints:
    """Return the indexes of the `labels` that the subscript `index` names."""
    if index is None:
        return np.arange(len(labels))
    exact = find_label(index, labels)
    if exact is not None:
        return np.array([exact])
    # `income[gc]` covers `income[gc,north]`, and `lambda(Tropicana)` finds its whole path.
    matches = (x.startswith(f"{index},") or x.endswith((f"/{index}", f",{index}")) for x in labels)
    return np.flatnonzero(np.fromiter(matches, bool, len(labels)))
