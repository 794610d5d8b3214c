"""Offsets that depend on a pooled `param`, as a small tape that is run for each row and draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.backends.tape.coordinates import Input
from choicec.compiler.backends.tape.recorder import record_instructions
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Interpreter, Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ZERO, Parameters
from choicec.compiler.runtime.tape_interpreter import Tape


@dataclass(frozen=True)
class PooledOffsets:
    other_offsets: list[IndexedColumn]
    """The offsets that no pooled param enters."""
    row_inputs: list[Symbolic]
    """The largest subexpressions that no pooled param enters, each with one value a row."""
    tape: Tape
    """It has no instructions when no offset has a pooled param.

    Its input is each random coefficient's deviation by lane, and then one row of `row_inputs`.
    """


def split_pooled_offsets(
    offsets: Sequence[IndexedColumn],
    parameters: Parameters,
    column_by_position: Ints,
    lane_count: int,
    source_rows: Ints,
    source_count: int,
) -> PooledOffsets:
    """`column_by_position` maps a parameter position to the column of its group effect, or to
    -1. The offsets were built on `source_count` rows, and `source_rows` gives each row's source.
    """
    derived = {int(positions[0]): value for positions, value in parameters.derived}
    translator = _LaneTranslator(column_by_position, lane_count, source_rows, source_count)
    row_count = len(source_rows)
    other_offsets, total = [], None
    for offset_column in offsets:
        index = offset_column.get_indexes(row_count)
        rows = np.flatnonzero(index != ZERO)
        # An offset's derived positions follow the rows, so any row tells where they start.
        value = derived.get(int(index[rows[0]] - source_rows[rows[0]])) if len(rows) else None
        lanes = None if value is None or value.size != source_count else translator(value)
        if lanes is None:
            other_offsets.append(offset_column)
            continue
        lanes *= translator.add_row_input(
            symbolic.create_constant(offset_column.get_values(row_count) * (index != ZERO))
        )
        total = lanes if total is None else total + lanes
    tape = record_instructions(total, translator.input_size)
    return PooledOffsets(other_offsets, translator.row_inputs, tape)


class _LaneTranslator(Interpreter[Symbolic | None]):
    """Turns an expression by row into one by lane; None where no group effect enters it."""

    def __init__(
        self, column_by_position: Ints, lane_count: int, source_rows: Ints, source_count: int
    ) -> None:
        super().__init__()
        self._column_by_position, self._lane_count = column_by_position, lane_count
        self._source_rows, self._source_count = source_rows, source_count
        self.row_inputs: list[Symbolic] = []

    @property
    def input_size(self) -> int:
        return (int(self._column_by_position.max()) + 1) * self._lane_count + len(self.row_inputs)

    def add_row_input(self, value: Symbolic) -> Symbolic:
        self.row_inputs.append(symbolic.broadcast_to_size(value, len(self._source_rows)))
        return Input(1, (), self.input_size - 1)

    def _add_source_input(self, value: Symbolic) -> Symbolic:
        by_source = symbolic.broadcast_to_size(value, self._source_count)
        return self.add_row_input(by_source[self._source_rows])

    def emit_node(self, node: Symbolic, operands: list[Symbolic | None]) -> Symbolic | None:
        if isinstance(node, symbolic.Lookup):
            column = int(self._column_by_position[node.positions].max())
            return Input(self._lane_count, (), column * self._lane_count) if column >= 0 else None
        if not any(operands):
            return None
        if not isinstance(node, symbolic.Apply):
            # The nodes that subtract an effect's base and select its level for each row.
            return operands[0]
        pairs = zip(operands, node.operands, strict=True)
        return symbolic.apply_function(
            node.function, *(lanes or self._add_source_input(value) for lanes, value in pairs)
        )
