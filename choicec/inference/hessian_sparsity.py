"""Splits a Hessian into a dense border and a sparse part, and chooses how to compute the latter."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Ints
from choicec.compiler.backends.tape.coordinates import Coordinates
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.data.values import rank_within_groups
from choicec.compiler.parameters.default_priors import MIN_BLOCKED_MEMBERS
from choicec.compiler.parameters.graph import RandomVariable
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.inference.linalg.assembler import Assembler
from choicec.inference.linalg.block_differences import BlockDifferences
from choicec.inference.linalg.chain_rule import ChainRule
from choicec.inference.linalg.sparse_derivatives import NoSparseDerivativeError

_SCALE_ROLES = ("sd", "cor", "dispersion")
_NO_BLOCKS = np.empty((0, 0), dtype=np.int64)
_MAX_SHARED_COORDINATES = 3000
_MAX_HESSIAN_ENTRIES = 40_000_000
_CHAIN_RULE_OVERHEAD = 6
"""In differences of the gradient, besides two for each row of the largest case."""
_MAX_FIRST_BLOCK = 64
"""A larger block holds several groupings, which are better eliminated one at a time."""


@dataclass(frozen=True)
class HessianSparsity:
    shared: Ints
    """The coordinates of the dense border."""
    local: Assembler
    is_exact: bool = True
    """False if the exact pattern is too large, and `local` is a diagonal approximation."""

    @classmethod
    def create_dense(cls, coordinates: Ints) -> HessianSparsity:
        return cls(coordinates, BlockDifferences(_NO_BLOCKS))

    @property
    def direction_count(self) -> int:
        """The cost of one Hessian, in differences of the gradient."""
        return len(self.shared) + self.local.direction_count

    @property
    def chain_rule(self) -> ChainRule | None:
        """`local`, if it needs no differences of the whole gradient."""
        return self.local if isinstance(self.local, ChainRule) else None

    def prepend_shared(self, coordinates: Ints) -> HessianSparsity:
        return replace(self, shared=np.append(coordinates, self.shared))


def get_random_effect_coordinates(coordinates: Coordinates) -> Ints:
    return _concatenate_coordinates(
        coordinates, [d for d in coordinates.variables if coordinates.is_random(d)]
    )


def _concatenate_coordinates(coordinates: Coordinates, draws: list[RandomVariable]) -> Ints:
    return np.concatenate([np.arange(0), *(coordinates.index[draw] for draw in draws)])


def get_scale_coordinates(coordinates: Coordinates) -> Ints:
    """Return the indexes of the scale parameters in `coordinates`; empty if there are no random
    effects to sample.
    """
    if not len(get_random_effect_coordinates(coordinates)):
        return np.arange(0)
    roles = _SCALE_ROLES + ("lambda",) * coordinates.tuning.holds_lambdas
    in_formulas = coordinates.graph.design.spec.formula_names
    draws = [
        draw
        for draw in coordinates.variables
        if draw.block.role in roles
        or draw in coordinates.graph.scale_precisions
        or (draw.block.role == "param" and draw.block.name not in in_formulas)
        if not (draw.block.role == "param" and coordinates.is_random(draw))
    ]
    return _concatenate_coordinates(coordinates, draws)


def find_hessian_sparsity(
    density: LogPosterior, coordinates: Ints, prefer_local: bool = False
) -> HessianSparsity:
    """Return the cheapest form of the Hessian of `density` in `coordinates`.

    With `prefer_local`, a form that uses the chain rule has no shared coordinates.
    """
    design = density.design
    classes, effects = design.outcome.classes, get_random_effect_coordinates(density.coordinates)
    if len(coordinates) <= MIN_BLOCKED_MEMBERS or (classes and not len(effects)):
        return HessianSparsity.create_dense(coordinates)
    candidates = sorted(_list_term_incidence(density, coordinates), key=lambda item: -len(item[0]))
    shared, blocks = _find_independent_blocks(coordinates, candidates, density.coordinates.size)
    is_local = prefer_local | np.isin(
        coordinates, np.concatenate([effects, *(members for members, _ in candidates)])
    )
    saved_count = len(shared) + blocks.shape[1] - int((~is_local).sum())
    case_size = len(design.scope.rows) // len(design.likelihoods[0].weights)
    if saved_count > _CHAIN_RULE_OVERHEAD + 2 * case_size and not (
        density.lowered.integrated or classes
    ):
        with suppress(NoSparseDerivativeError):
            first = blocks[blocks >= 0] if blocks.shape[1] <= _MAX_FIRST_BLOCK else coordinates[:0]
            chain_rule = ChainRule(density, coordinates[is_local], first)
            return HessianSparsity(coordinates[~is_local], chain_rule)
    if (
        len(shared) <= _MAX_SHARED_COORDINATES
        and len(shared) * len(coordinates) <= _MAX_HESSIAN_ENTRIES
    ):
        return HessianSparsity(shared, BlockDifferences(blocks))
    sizes = {draw: len(index) for draw, index in density.coordinates.index.items()}
    large_blocks = [
        index
        for draw, index in density.coordinates.index.items()
        if sizes[draw] > MIN_BLOCKED_MEMBERS
    ]
    diagonal_coordinates = np.intersect1d(
        np.concatenate([coordinates[:0], *large_blocks]), coordinates
    )
    return HessianSparsity(
        np.setdiff1d(coordinates, diagonal_coordinates),
        BlockDifferences(diagonal_coordinates[:, None], is_exact=False),
        is_exact=False,
    )


def _find_independent_blocks(
    coordinates: Ints, candidates: list[tuple[Ints, Ints]], size: int
) -> tuple[Ints, Ints]:
    """Return the shared coordinates and the padded blocks that need the fewest differences."""
    shared, blocks = coordinates, _NO_BLOCKS
    local: list[tuple[Ints, Ints]] = []
    for candidate in candidates:
        trial_blocks = _build_blocks([*local, candidate], size)
        trial_shared, width = np.setdiff1d(coordinates, trial_blocks), trial_blocks.shape[1]
        if (
            len(trial_shared) + width < len(shared) + blocks.shape[1]
            and trial_blocks.size * width < _MAX_HESSIAN_ENTRIES
        ):
            shared, blocks, local = trial_shared, trial_blocks, [*local, candidate]
    return shared, blocks


def _list_term_incidence(density: LogPosterior, coordinates: Ints) -> list[tuple[Ints, Ints]]:
    """For each term with at least `MIN_BLOCKED_MEMBERS` of `coordinates`, return those and its
    (coordinate, case) incidence pairs.
    """
    design = density.design
    predictors, rows = design.predictors, design.scope.rows
    coordinate = np.full(design.parameters.size, -1)
    for draw, index in density.coordinates.index.items():
        if draw.positions is not None:
            coordinate[draw.positions] = np.where(np.isin(index, coordinates), index, -1)
    coordinate = coordinate[design.constraints.get_representatives(len(coordinate))]
    case = design.likelihoods[0].get_observation_codes(rows)
    if density.lowered.integrated:
        case = density.lowered.integrated[0].group.labels.codes + 1
    elif classes := design.outcome.classes:  # A person's cases meet in the mixture.
        case = classes.person[case]
    # Under `log_share`, the equation adds an intercept for each market.
    levels = [term for term in design.likelihoods[0].predictor.terms if term.prefix == "market"]
    terms = predictors.main.terms + predictors.params + levels
    sets: list[list[tuple[ParameterBlock, list[IndexedColumn]]]] = [
        [(t.block, t.pieces)] for t in terms if t.block
    ]
    sets += [[(e.block, e.pieces) for e in grouping.effects] for grouping in predictors.groupings]
    joint = {e.block: e.level for g in predictors.groupings if g.correlation for e in g.effects}
    joint |= {e.block: e.chains.chain for g in predictors.groupings for e in g.effects if e.chains}
    incidences: list[tuple[Ints, Ints]] = []
    for members in sets:
        term_coordinates = np.concatenate(
            [coordinate[:0], *(coordinate[block.positions] for block, _ in members)]
        )
        if (term_coordinates >= 0).sum() < MIN_BLOCKED_MEMBERS:
            continue
        edges = [
            np.stack([coordinate[piece.get_indexes(len(rows))], case])
            for _, pieces in members
            for piece in pieces
        ]
        # Correlated effects of one level meet in their prior, even in a column with no rows.
        first_node = len(rows) + 1 + len(incidences) * len(rows)
        edges += [
            np.stack([coordinate[b.positions], first_node + joint[b]])
            for b, _ in members
            if b in joint
        ]
        pairs = np.concatenate(edges, axis=1)
        incidences.append(
            (np.unique(term_coordinates[term_coordinates >= 0]), pairs[:, pairs[0] >= 0])
        )
    return incidences


def _build_blocks(local: list[tuple[Ints, Ints]], size: int) -> Ints:
    from scipy.sparse.csgraph import connected_components

    members = np.unique(np.concatenate([coordinate_indexes for coordinate_indexes, _ in local]))
    coordinate_indexes, case = np.concatenate([pairs for _, pairs in local], axis=1)
    node_count = size + int(case.max(initial=0)) + 1
    graph = sparse.coo_array(
        (np.ones(len(coordinate_indexes), dtype=bool), (coordinate_indexes, size + case)),
        shape=(node_count, node_count),
    )
    component = np.unique(
        connected_components(graph, directed=False)[1][members], return_inverse=True
    )[1]
    index_in_block = rank_within_groups(component)
    blocks = np.full((component.max() + 1, index_in_block.max() + 1), -1)
    blocks[component, index_in_block] = members
    return blocks
