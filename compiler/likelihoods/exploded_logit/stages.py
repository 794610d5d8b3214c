"""A response as stages, each of which picks one of the alternatives that earlier stages left."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.rows import Rows
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.selection.layouts import validate_design_size

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.model import ModelBuilder
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood

UNPICKED = -1


@dataclass(frozen=True, eq=False)
class ChoiceStages(ABC):
    steps: Ints
    """By row, the stage that picks it, from 0, or `UNPICKED`."""
    columns: tuple[str, ...]
    """The names of the outcome's columns."""
    signs: ClassVar[tuple[int, ...]]
    """What each stage multiplies the utilities by. The last also applies to all later stages."""
    model_name: ClassVar[str]
    case_noun: ClassVar[str]

    @abstractmethod
    def format_columns(self, steps: Ints) -> dict[str, Array]:
        """Return the outcome's columns for `steps`, in which every row is picked."""

    def get_signs(self, stages: Ints) -> Floats:
        return np.take(np.array(self.signs, dtype=float), stages, mode="clip")

    def explode(self, shares: NestedLogitLikelihood) -> tuple[Ints, NestedLogitLikelihood]:
        """Return the logit with a case for each stage of `shares`, and the source of its rows."""
        rows, steps = shares.rows, self.steps
        # A later stage with one alternative left has probability 1.
        max_depths = np.maximum(np.bincount(rows.case) - 1, 1)
        depths = np.minimum(np.maximum.reduceat(steps, rows.case_starts) + 1, max_depths)
        row_depths = depths[rows.case]
        repeats = np.where(steps == UNPICKED, row_depths, np.minimum(steps + 1, row_depths))
        validate_design_size(int(repeats.sum()) * len(shares.predictor.pieces))
        source = np.repeat(np.arange(len(rows)), repeats)
        stage = np.arange(len(source)) - (np.cumsum(repeats) - repeats)[source]
        case = (np.cumsum(depths) - depths)[rows.case[source]] + stage
        order = np.argsort(case, kind="stable")
        source, stage = source[order], stage[order]
        predictor = shares.predictor.take_rows(source)
        if min(self.signs) < 0:
            predictor = _scale_predictor(predictor, self.get_signs(stage))
        return source, replace(
            shares,
            rows=replace(rows.take_rows(source), case=case[order]),
            counts=(steps[source] == stage).astype(float),
            weights=np.repeat(shares.weights, depths),
            predictor=predictor,
            stages=None,
        )

    def sample_columns(
        self, rows: Rows, probabilities: Floats, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Draw a complete response, given each row's probability of being the first choice."""
        utilities = np.log(np.maximum(probabilities, 1e-300))
        steps = np.full(len(rows), UNPICKED)
        for stage, sign in enumerate(self.signs):
            is_left = steps == UNPICKED
            costs = np.where(is_left, -sign * utilities - rng.gumbel(size=len(rows)), np.inf)
            index = np.empty(len(rows), dtype=np.int64)
            index[np.lexsort((costs, rows.case))] = (
                np.arange(len(rows)) - rows.case_starts[rows.case]
            )
            is_picked = is_left & ((index == 0) | (stage == len(self.signs) - 1))
            steps[is_picked] = stage + index[is_picked]
        return self.format_columns(steps)

    def add_to_pymc(self, shares: NestedLogitLikelihood, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.exploded_logit import pymc

        pymc.add_observed_variable(self, shares, builder)


def _scale_predictor(predictor: Predictor, factors: Floats) -> Predictor:
    # Columns that share their values must go on sharing them: the packer merges those.
    scaled = {id(p.values): p.get_values(len(factors)) * factors for p in predictor.pieces}

    def scale_columns(pieces: list[IndexedColumn]) -> list[IndexedColumn]:
        return [replace(piece, values=scaled[id(piece.values)]) for piece in pieces]

    return replace(
        predictor,
        common=scale_columns(predictor.common),
        offsets=scale_columns(predictor.offsets),
        effects={effect: scale_columns(pieces) for effect, pieces in predictor.effects.items()},
    )
