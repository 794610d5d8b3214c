"""Peer eligibility and nearest-neighbour search.

"Two of these four columns are equal" means "equal on one of six pairs". So the candidates are a
union of blocks of equal keys, and each block is searched with a k-d tree, without enumerating
pairs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product

import numpy as np
import pandas as pd

from choicec.comparables.contracts import Contracts
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.dsl.ir.comparables_rules import Boundary, ComparablesRules, Match


@dataclass(frozen=True)
class CandidateEmbedding:
    """The candidates' unit vectors `points`, as encoded for the targets in the mask `targets`."""

    points: Floats
    targets: Bools


def encode_blocks(keys: Sequence[Ints], row_count: int) -> Ints:
    """Return a zero-based code for each row's combination of `keys`, which may contain -1."""
    codes = np.zeros(row_count, dtype=np.int64)
    for key in keys:
        codes = pd.factorize(codes * (key.max() + 2) + key + 1)[0]
    return codes


class PeerSearch:
    def __init__(self, rules: ComparablesRules, candidates: Contracts, targets: Contracts) -> None:
        self._rules, self._candidate_count, self._boundary_mask = (
            rules,
            len(candidates),
            targets.boundary_mask,
        )
        self.self_indexes: Ints = pd.Index(candidates.ids, dtype=object).get_indexer(
            pd.Index(targets.ids, dtype=object)
        )
        """The candidate that has each target's id, or -1."""
        self._keys = {}
        for name, candidate_labels in candidates.keys.items():
            # A label that no candidate has must not equal a candidate's missing one.
            codes = targets.keys[name].recode_to_levels(candidate_labels.levels)
            self._keys[name] = np.append(
                candidate_labels.codes, np.where(codes < 0, len(candidate_labels.levels), codes)
            )

    def find_nearest(
        self, queries: Floats, views: Sequence[CandidateEmbedding]
    ) -> tuple[Ints, Floats]:
        """Return each target's peer indexes, nearest first and padded with -1, and their cosine
        distances.
        """
        from choicec.comparables.kd_tree import search_blocks

        shape = len(queries), min(self._rules.top, self._candidate_count)
        neighbors, squared_distances = np.full(shape, -1), np.full(shape, np.inf)
        for target_mask, candidate_blocks, blocks, sizes in self._iterate_partitions():
            by_block, starts = (
                np.argsort(candidate_blocks, kind="stable"),
                np.append(0, np.cumsum(sizes)),
            )
            tasks = []
            for view in views:
                query_indexes = np.flatnonzero(target_mask & view.targets)
                query_indexes = query_indexes[np.argsort(blocks[query_indexes], kind="stable")]
                tasks.append((view.points, by_block, starts, queries, query_indexes, blocks))
            run_parallel_tasks(
                lambda task: search_blocks(*task, self.self_indexes, squared_distances, neighbors),
                tasks,
            )
        # Between unit vectors, 1 - cosine is half the squared distance.
        return neighbors, np.where(neighbors < 0, np.nan, squared_distances / 2)

    def has_peers(self, without: Boundary | Match) -> Bools:
        """Return whether each target would have a peer if the rule `without` were removed."""
        covered = np.zeros(len(self.self_indexes), dtype=bool)
        for target_mask, candidate_blocks, blocks, sizes in self._iterate_partitions(without):
            includes_self = (self.self_indexes >= 0) & (
                candidate_blocks[self.self_indexes] == blocks
            )
            covered |= target_mask & (sizes[blocks] > includes_self)
        return covered

    def _iterate_partitions(
        self, without: Boundary | Match | None = None
    ) -> Iterator[tuple[Bools, Ints, Ints, Ints]]:
        """Yield the target mask, the candidates' and targets' block codes, and the block sizes
        of each partition.
        """
        rules, target_count = self._rules, len(self.self_indexes)
        key_subsets = [
            list(combinations([column.name for column in match.columns], match.required_count))
            for match in rules.matches
            if match is not without
        ]
        patterns = encode_blocks(
            [applies.astype(np.int64) for applies in self._boundary_mask.T], target_count
        )
        for pattern in range(patterns.max() + 1):
            target_mask = patterns == pattern
            boundary_flags = zip(
                rules.boundaries, self._boundary_mask[target_mask.argmax()], strict=True
            )
            boundary_columns = [
                b.column.name for b, applies in boundary_flags if applies and b is not without
            ]
            for key_subset in product(*key_subsets):
                keys = [self._keys[name] for name in chain(boundary_columns, *key_subset)]
                codes = encode_blocks(keys, self._candidate_count + target_count)
                candidate_blocks, blocks = (
                    codes[: self._candidate_count],
                    codes[self._candidate_count :],
                )
                yield (
                    target_mask,
                    candidate_blocks,
                    blocks,
                    np.bincount(candidate_blocks, minlength=codes.max() + 1),
                )
