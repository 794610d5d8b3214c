"""Orders cases so that consecutive blocks gather the same coefficients, such as one person's."""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Array, Bools, Floats, Ints
from choicec.compiler.data.values import rank_within_groups
from choicec.compiler.likelihoods.packing import VECTOR_WIDTH, LaneLayout
from choicec.compiler.runtime.linear_predictor import PackedPredictor

_MAX_RUN_LENGTH = 16
_MIN_RUN_LENGTH = 3
_MAX_PADDING = 0.15


@dataclass(frozen=True)
class CaseOrdering:
    """Each lane holds a sequence of cases with equal indexes, one in each block of a run."""

    original_lanes: LaneLayout
    lanes: LaneLayout
    order: Ints
    is_real: Bools
    """False for padding: a sequence that is shorter than its run repeats its last case."""

    @classmethod
    def from_predictor(cls, lanes: LaneLayout, predictor: PackedPredictor) -> CaseOrdering | None:
        """Return None if few cases of `predictor` share their indexes."""
        indexes = predictor.indexes
        if not indexes.size:
            return None
        # A hash collision would only cost some more lookups.
        hash_weights = np.random.default_rng(0).integers(2**31, size=indexes.shape[1])
        hashes = np.einsum("bcl,c->bl", indexes, hash_weights).ravel()[: lanes.case_count]
        _, hash_group, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        if lanes.case_count < _MIN_RUN_LENGTH * len(sizes):
            return None
        sequence_counts = -(-sizes // _MAX_RUN_LENGTH)
        sequence_index = (np.cumsum(sequence_counts) - sequence_counts)[
            hash_group
        ] + rank_within_groups(hash_group) % sequence_counts[hash_group]
        lengths = np.bincount(sequence_index)
        longest_first = np.argsort(-lengths, kind="stable")
        for width in range(lanes.width, 0, -VECTOR_WIDTH):
            depths = lengths[longest_first[::width]]
            if depths.sum() * width <= (1 + _MAX_PADDING) * lanes.case_count:
                break
        else:
            return None
        run = np.repeat(np.arange(len(depths)), depths)
        depth, sequence_rank = rank_within_groups(run), run[:, None] * width + np.arange(width)
        lane_sequences = longest_first.take(sequence_rank, mode="clip")
        step = np.minimum(depth[:, None], lengths[lane_sequences] - 1)
        order = np.argsort(sequence_index, kind="stable")[
            (np.cumsum(lengths) - lengths)[lane_sequences] + step
        ]
        is_real = (step == depth[:, None]) & (sequence_rank < len(lengths))
        return cls(lanes, LaneLayout(order.size, len(order), width), order.ravel(), is_real)

    def reorder_blocks(self, folded: Array) -> Array:
        return self.lanes.to_blocks(
            self.original_lanes.from_blocks(folded)[self.order].T, folded.dtype.type
        )

    def reorder_weights(self, folded: Floats) -> Floats:
        """Reorder the [block, lane] weights `folded`, with 0 for padding."""
        return np.asarray(self.reorder_blocks(folded[:, None])[:, 0] * self.is_real)

    def reorder_predictor(self, packed: PackedPredictor) -> PackedPredictor:
        return PackedPredictor(
            self.reorder_blocks(packed.columns), self.reorder_blocks(packed.indexes), packed.entries
        )
