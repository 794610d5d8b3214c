"""Evaluates linear predictors, and their differences between two designs, for many draws."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import NumpyInterpreter, create_constant
from choicec.compiler.likelihoods.packing import PackedCoefficients
from choicec.compiler.predictors.design_matrix import IndexedColumn, compute_linear_predictor
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters


class LinearPredictor:
    """Evaluates the sum of `pieces` in `row_count` rows."""

    def __init__(self, pieces: list[IndexedColumn], parameters: Parameters, row_count: int) -> None:
        coefficients = PackedCoefficients()
        self._pieces, self._row_count = coefficients.merge_columns(pieces), row_count
        self._coefficients = coefficients.build_vector(parameters)

    def evaluate(self, values: Floats) -> Iterator[Floats]:
        """Yield one vector for each row of `values`, which holds every parameter position."""
        for coefficients in NumpyInterpreter(values)(self._coefficients):
            yield compute_linear_predictor(self._pieces, coefficients, self._row_count)


def iterate_predictor_changes(
    new: Predictor,
    old: Predictor,
    after: Floats,
    before: Floats,
    rows: Ints | slice,
    row_count: int,
) -> Iterator[Floats]:
    """Yield `new` less `old` in `rows`, for each draw of their coefficients `after` and `before`.

    A term whose column and coefficients are unchanged is not evaluated.
    """
    # The columns and derived coefficients of a scaled utility depend on the data.
    is_aligned = after.shape == before.shape and len(new.pieces) == len(old.pieces)
    added, subtracted = (
        [p.take_rows(rows) for p in x.pieces if not is_aligned] for x in (new, old)
    )
    is_changed = (after != before).any(axis=0) if is_aligned else np.zeros(0, dtype=bool)
    for pair in zip(new.pieces, old.pieces, strict=True) if is_aligned else ():
        high, low = (piece.take_rows(rows) for piece in pair)
        if is_changed[high.index].any() or np.any(high.index != low.index):
            added.append(high)
            subtracted.append(low)
        elif (difference := high.get_values(row_count) - low.get_values(row_count)).any():
            added.append(IndexedColumn(difference, high.index))
    for x, y in zip(after, before, strict=True):
        change = compute_linear_predictor(added, x, row_count)
        yield change - compute_linear_predictor(subtracted, y, row_count) if subtracted else change


def add_inputs(design: Design, input_count: int) -> tuple[Design, Ints]:
    """Return a copy of `design` with `input_count` more positions, to be filled for each draw,
    and those positions.
    """
    parameters = replace(design.parameters, derived=list(design.parameters.derived))
    positions = parameters.add_derived(create_constant(np.zeros(input_count)))
    return replace(design, parameters=parameters), positions


class ColumnTranslator:
    """Re-indexes columns over the parameters of `source` to the parameters of `target`."""

    def __init__(self, source: Design, target: Design) -> None:
        self._source, self.target = source.parameters, target
        positions = target.parameters.position_of
        self._lookup = np.full(self._source.size, -1)
        self._lookup[[ZERO, ONE]] = ZERO, ONE
        self._lookup[self._source.reported] = [positions.get(x, -1) for x in self._source.names]
        self._input_sources, self.inputs = np.arange(0), np.arange(0)
        """The positions added to `target`, for coefficients that it lacks."""

    def translate_column(self, piece: IndexedColumn) -> IndexedColumn:
        index = np.atleast_1d(piece.index)
        if len(absent := np.unique(index[self._lookup[index] < 0])):
            self.target, inputs = add_inputs(self.target, len(absent))
            self._lookup[absent] = inputs
            self._input_sources = np.append(self._input_sources, absent)
            self.inputs = np.append(self.inputs, inputs)
        return piece.remap_indexes(self._lookup)

    def subtract_predictors(
        self, pieces: Sequence[IndexedColumn], subtrahends: Sequence[IndexedColumn], row_count: int
    ) -> list[IndexedColumn]:
        """Return pieces for the sum of `pieces` (target) less that of `subtrahends` (source)."""
        result = []
        # Pieces with the same column must share one array, since the packer merges those.
        columns: dict[tuple[int, int], Floats] = {}

        def subtract_columns(first: IndexedColumn | None, second: IndexedColumn) -> Floats:
            key = id(first and first.values) * bool(first), id(second.values)
            if key not in columns:
                minuend = first.get_values(row_count) if first else 0.0
                columns[key] = minuend - second.get_values(row_count)
            return columns[key]

        for piece, subtrahend in zip_longest(pieces, subtrahends):
            if subtrahend is None:
                result.append(piece)
                continue
            translated = self.translate_column(subtrahend)
            if piece is not None and np.all(piece.index == translated.index):
                difference = subtract_columns(piece, subtrahend)
                result += [IndexedColumn(difference, piece.index)] if difference.any() else []
            else:
                result += [] if piece is None else [piece]
                result.append(IndexedColumn(subtract_columns(None, subtrahend), translated.index))
        return result

    def compute_inputs(self, reported: Floats) -> Floats:
        """Return the values of `inputs`, given draws of the source's reported parameters."""
        values = self._source.compute_deviations(self._source.expand_draws(reported))
        return values[:, self._input_sources]
