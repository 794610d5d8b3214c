"""Packs a predictor's indexed columns in the kernels' layout: [block, column, lane]."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.values import compact_codes, select_group_values
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters
from choicec.compiler.runtime.linear_predictor import PackedPredictor
from choicec.compiler.runtime.memory import (
    allocate_aligned,
)
from choicec.compiler.selection.layouts import validate_design_size

VECTOR_WIDTH = 32
_MAX_LANES = 128
_CACHE_CELLS = 24_000
_COPIED_BLOCKS = 64


@dataclass(frozen=True)
class LaneLayout:
    """The partition of cases into blocks. Padding lanes repeat the last case, with weight 0."""

    case_count: int
    block_count: int
    width: int

    @classmethod
    def from_case_count(cls, case_count: int, node_count: int) -> LaneLayout:
        max_width = int(
            np.clip(
                _CACHE_CELLS // node_count // VECTOR_WIDTH * VECTOR_WIDTH, VECTOR_WIDTH, _MAX_LANES
            )
        )
        block_count = -(-case_count // max_width)
        return cls(
            case_count, block_count, -(-case_count // (block_count * VECTOR_WIDTH)) * VECTOR_WIDTH
        )

    def to_blocks(
        self, rows: Sequence[Array] | Array, dtype: type = float, pad: bool = True
    ) -> Array:
        """Convert `rows`, each with one value per case, to [block, row, lane].

        Without `pad`, padding lanes are zero.
        """
        validate_design_size(self.block_count * len(rows) * self.width)
        blocked = allocate_aligned((self.block_count, len(rows), self.width), dtype)
        full_block_count = self.case_count // self.width
        full_blocks = [row[: full_block_count * self.width].reshape(-1, self.width) for row in rows]
        # Rows are often strided views of one array, so all are copied a few blocks at a time.
        for start in range(0, full_block_count, _COPIED_BLOCKS):
            blocks = slice(start, min(start + _COPIED_BLOCKS, full_block_count))
            for row_index, row_blocks in enumerate(full_blocks):
                blocked[blocks, row_index] = row_blocks[blocks]
        for row_index, row in enumerate(rows):
            blocked[full_block_count:, row_index] = row[-1] if pad else 0
            blocked[
                full_block_count : full_block_count + 1, row_index, : self.case_count % self.width
            ] = row[full_block_count * self.width :]
        return blocked

    def from_blocks(self, blocked: Array) -> Array:
        """[block, row, lane] to [case, row]."""
        return blocked.transpose(0, 2, 1).reshape(self.block_count * self.width, blocked.shape[1])[
            : self.case_count
        ]


@dataclass
class PackedCoefficients:
    """The vector that a kernel multiplies by: each entry is a sum of the model's coefficients."""

    size: int = 2
    _rows: list[Ints] = field(default_factory=lambda: [np.array([ONE])])
    _positions: list[Ints] = field(default_factory=lambda: [np.array([ONE])])

    def merge_columns(self, indexed_columns: Sequence[IndexedColumn]) -> list[IndexedColumn]:
        """Return `indexed_columns` reindexed into this vector.

        Those with the same values and nested indexes are merged.
        """
        by_column: dict[int, list[IndexedColumn]] = defaultdict(list)
        for indexed_column in indexed_columns:
            by_column[id(indexed_column.values)].append(indexed_column)
        result = []
        for equal_columns in by_column.values():
            coded = [
                (*_compact_index(indexed_column.index), indexed_column)
                for indexed_column in equal_columns
            ]
            merge_targets: list[tuple[Ints | int, int, int]] = []
            for codes, positions, indexed_column in sorted(coded, key=lambda item: -len(item[1])):
                if not any(
                    self._try_merge(merge_target, indexed_column.index)
                    for merge_target in merge_targets
                ):
                    merge_targets.append((codes, self.size, len(positions)))
                    self._add_positions(self.size, positions)
                    result.append(IndexedColumn(indexed_column.values, codes + self.size))
                    self.size += len(positions)
        return result

    def build_vector(self, parameters: Parameters) -> Symbolic:
        rows, positions = np.concatenate(self._rows), np.concatenate(self._positions)
        return parameters.sum_coefficients(rows, positions, self.size)

    def is_zero(self) -> Array:
        rows, positions = np.concatenate(self._rows), np.concatenate(self._positions)
        return np.logical_not(np.bincount(rows, positions != ZERO, self.size))

    def _add_positions(self, start: int, positions: Ints) -> None:
        self._rows.append(np.arange(start, start + len(positions)))
        self._positions.append(positions)

    def _try_merge(self, merge_target: tuple[Ints | int, int, int], index: Ints | int) -> bool:
        codes, start, count = merge_target
        if not isinstance(index, np.ndarray):
            self._add_positions(start, np.full(count, index))
            return True
        if not isinstance(codes, np.ndarray):
            return False
        positions, differs = select_group_values(index, codes, count)
        if not differs.any():
            self._add_positions(start, positions)
        return not differs.any()


def _compact_index(index: Ints | int) -> tuple[Ints | int, Ints]:
    return compact_codes(index) if isinstance(index, np.ndarray) else (0, np.array([index]))


@dataclass(frozen=True)
class SlotGrid:
    """Maps each data row to an output row of the predictor (its slot) and a case."""

    slot: Ints
    case: Ints
    slot_count: int
    case_count: int
    is_dense: bool = False
    """Whether the rows fill the grid, case by case."""

    def scatter_rows(self, values: Array, fill: float) -> Array:
        """Values by row, as [slot, case]."""
        if self.is_dense:
            return values.reshape(self.case_count, self.slot_count).T
        grid = np.full((self.slot_count, self.case_count), fill, dtype=values.dtype)
        grid[self.slot, self.case] = values
        return grid


class PredictorPacker:
    """Stores each distinct column once, and nothing for entries that are always zero."""

    def __init__(self, lanes: LaneLayout) -> None:
        self.lanes, self.coefficients = lanes, PackedCoefficients()
        self._ones = np.ones(lanes.case_count)
        self._columns: list[Floats] = []
        self._indexes: list[Ints] = []
        self._entries: list[tuple[int, int, int, int]] = []
        self._indexes_by_sample: dict[tuple[int, bytes], list[int]] = defaultdict(list)

    def add_columns(
        self,
        indexed_columns: Sequence[IndexedColumn],
        grid: SlotGrid,
        outputs: Sequence[Sequence[int]],
    ) -> None:
        """`outputs` lists, for each slot of the grid, the rows of the predictor that it feeds."""
        merged = self.coefficients.merge_columns(indexed_columns)
        is_zero = self.coefficients.is_zero()
        is_present = (
            None if grid.is_dense else grid.scatter_rows(np.ones(len(grid.slot), dtype=bool), False)
        )
        for indexed_column in merged:
            values = (
                None
                if indexed_column.values is None
                else grid.scatter_rows(indexed_column.values, 0.0)
            )
            index = (
                grid.scatter_rows(indexed_column.index, ZERO)
                if isinstance(indexed_column.index, np.ndarray)
                else None
            )
            for slot, rows in enumerate(outputs):
                column = self._ones if values is None else values[slot]
                coefficient, lookup = indexed_column.index, -1
                if index is not None:
                    slot_indexes = index[slot]
                    used = slot_indexes if is_present is None else slot_indexes[is_present[slot]]
                    coefficient = int(used[0]) if len(used) else ZERO
                    if (used != coefficient).any():
                        lookup = self._intern_column(self._indexes, slot_indexes)
                assert isinstance(coefficient, int)
                if lookup >= 0 or not is_zero[coefficient]:
                    self.add_entry(rows, column, coefficient, lookup)

    def add_lookup(self, parameters: Parameters, positions: Ints | None) -> int:
        """Return the row of `indexes` that gathers each case's parameter at `positions`, or -1 if
        they are None.
        """
        if positions is None:
            return -1
        # A kernel's coefficients are deviations, which sum to the parameter along its bases.
        chain, base = [positions], parameters.base
        while (base[chain[-1]] != ZERO).any():
            chain.append(base[chain[-1]])
        (merged,) = self.coefficients.merge_columns([IndexedColumn(None, x) for x in chain])
        return self._intern_column(self._indexes, merged.get_indexes(len(positions)))

    def add_entry(
        self, rows: Sequence[int], column: Floats, coefficient: int, lookup: int = -1
    ) -> None:
        if column is self._ones or column[:_MAX_LANES].any() or column.any():
            stored = self._intern_column(self._columns, column)
            self._entries += [(row, stored, coefficient, lookup) for row in rows]

    def build_predictor(self) -> PackedPredictor:
        entries = np.array(self._entries, dtype=np.int64)
        columns = self.lanes.to_blocks(self._columns or [self._ones])
        return PackedPredictor(
            columns, self.lanes.to_blocks(self._indexes, np.uint32), entries.reshape(-1, 4)
        )

    def _intern_column(self, stored: list[Array], column: Array) -> int:
        sample = column[:: max(1, len(column) // 256)].tobytes()
        candidates = self._indexes_by_sample[id(stored), sample]
        for stored_index in candidates[-8:]:
            if stored[stored_index] is column or np.array_equal(stored[stored_index], column):
                return stored_index
        candidates.append(len(stored))
        stored.append(column)
        return len(stored) - 1


def build_single_slot_grid(case_count: int) -> SlotGrid:
    return SlotGrid(
        np.zeros(case_count, dtype=np.int64), np.arange(case_count), 1, case_count, is_dense=True
    )
