"""The scale on which each coefficient of a nested logit acts.

Choice within a nest depends on utility over lambda. A prior that ignores this favours lambda = 1 by
a factor of lambda for every coefficient, and the vaguer it is, the more it outweighs the data. So
default priors are set on the scale of the nest, and the sampler moves on that scale too.
"""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import compact_codes, is_constant_within_groups
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.parameters.priors import MAX_AVERAGED_LEVELS, NestScale
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ONE, Parameters
from choicec.compiler.predictors.terms import PlannedTerm

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def compute_nest_scale(
    shares: NestedLogitLikelihood, term: PlannedTerm, parameters: Parameters
) -> NestScale | None:
    if shares.tree.block is None or term.block is None:
        return None
    if term.coefficient_kind != "chooser":
        return _compute_mean_nest_scale(shares, term)
    return None if term.alternatives is None else _compute_contrast_scale(shares, term, parameters)


def _compute_mean_nest_scale(shares: NestedLogitLikelihood, term: PlannedTerm) -> NestScale:
    """Return the scale of the generic `term`: the geometric mean of the lambdas of its rows'
    nests.
    """
    assert term.block is not None
    size, nest_count = len(term.block.labels), len(shares.tree.nests)
    cells, weights = [], []
    for piece in term.pieces:
        positions, alternatives, sums = _sum_by_cell(shares, IndexedColumn(None, piece.index))
        member = np.where(positions < term.block.start, size, positions - term.block.start)
        cell_index, distinct = compact_codes(
            member * nest_count + shares.tree.nest_of[alternatives]
        )
        cells.append(distinct)
        weights.append(np.bincount(cell_index, sums))
    member, nest = np.divmod(np.concatenate(cells), nest_count)
    used = member < size
    share = (
        np.concatenate(weights)[used] / np.bincount(member, np.concatenate(weights))[member[used]]
    )
    logs = symbolic.apply_function("log", symbolic.lookup_parameters(shares.tree.lambdas))
    mean = symbolic.multiply_sparse_matrix(member[used], nest[used], share, size, logs)
    return NestScale(np.full(size, -1), symbolic.apply_function("exp", mean), np.arange(0))


def _sum_by_cell(shares: NestedLogitLikelihood, piece: IndexedColumn) -> tuple[Ints, Ints, Floats]:
    """Return the pairs of parameter position and alternative that occur in `piece`, and the
    weighted sum of its values for each.
    """
    rows = shares.rows
    if isinstance(piece.index, np.ndarray):
        alternative_count = len(rows.alternatives.levels)
        cell, distinct = compact_codes(piece.index * alternative_count + rows.alternatives.codes)
        sums = np.bincount(cell, shares.weights[rows.case] * piece.get_values(len(rows)))
        return *np.divmod(distinct, alternative_count), sums
    offered = np.flatnonzero(shares.alternative_weights)
    sums = (
        shares.alternative_weights
        if piece.values is None
        else shares.sum_by_alternative(piece.values)
    )
    return np.full(len(offered), piece.index), offered, sums[offered]


def _compute_contrast_scale(
    shares: NestedLogitLikelihood, term: PlannedTerm, parameters: Parameters
) -> NestScale:
    """Return the scale of the alternative-specific `term`.

    Each nest has one anchor alternative, and its other branches are contrasts with it.
    """
    assert term.block is not None and term.alternatives is not None
    sets, alternatives = term.alternatives
    tree, root = shares.tree, len(shares.tree.parent)
    anchor, scale = np.full(len(sets), -1), np.full(len(sets), ONE)
    origins, anchor_code = [], np.zeros(len(sets), dtype=np.int64)
    for members in np.split(np.argsort(sets, kind="stable"), np.cumsum(np.bincount(sets))[:-1]):
        # An alternative with no coefficient of its own, such as the reference, anchors at 0.
        uncoded_alternatives = np.setdiff1d(tree.leaf_alternative, alternatives[members])
        pairs = [
            *((-1, code) for code in uncoded_alternatives.tolist()),
            *zip(members.tolist(), alternatives[members].tolist(), strict=True),
        ]
        nest_anchors: dict[int, tuple[int, int]] = {}
        for member, code in pairs:
            path = [*tree.iterate_ancestors(tree.nest_of[code]), root]
            anchored_nest = next((nest for nest in path if nest in nest_anchors), None)
            if member >= 0 and anchored_nest is not None:
                (anchor[member], anchor_code[member]), scale[member] = (
                    nest_anchors[anchored_nest],
                    tree.lambdas[anchored_nest],
                )
            elif member >= 0 and term.block.zero_sum is not None:
                origins.append(member)
            for nest in path:
                nest_anchors.setdefault(nest, (member, code))
    expected = None
    if term.is_intercept:
        utilities = _invert_mean_shares(shares) - _average_other_terms(shares, term, parameters)
        expected = utilities[alternatives] - utilities[anchor_code]
    return NestScale(
        anchor, symbolic.lookup_parameters(scale), np.array(origins, dtype=np.int64), expected
    )


def _invert_mean_shares(shares: NestedLogitLikelihood) -> Symbolic:
    """By alternative, the sum of lambda times log share along its path, at the average sales."""
    tree, alternative_count = shares.tree, len(shares.rows.alternatives.levels)
    mean_sales = (shares.sum_by_alternative(shares.counts) + 0.5) / (shares.alternative_weights + 1)
    paths = {
        code: [*tree.iterate_ancestors(tree.nest_of[code]), len(tree.parent)]
        for code in tree.leaf_alternative
    }
    nest_sales = np.zeros(len(tree.nests))
    for code, path in paths.items():
        nest_sales[path] += mean_sales[code]
    logs = [-np.diff(np.log([mean_sales[code], *nest_sales[path]])) for code, path in paths.items()]
    alternative_index = np.repeat(list(paths), [len(path) for path in paths.values()])
    return symbolic.sum_weighted_parameters(
        alternative_index,
        tree.lambdas[np.concatenate(list(paths.values()))],
        np.concatenate(logs),
        alternative_count,
    )


def _average_other_terms(
    shares: NestedLogitLikelihood, term: PlannedTerm, parameters: Parameters
) -> Symbolic:
    """Return, by alternative, the mean utility of the terms other than `term`.

    Random effects with many levels average to zero, and are omitted.
    """
    rows, predictor = shares.rows, shares.predictor
    codes, alternative_count = rows.alternatives.codes, len(rows.alternatives.levels)
    pieces = [piece for piece in predictor.common if piece not in term.pieces]
    pieces += [p for p in predictor.offsets if p.values is not None and not parameters.is_random(p)]
    # The intercept's own effects, and any drawn jointly with them, are defined in terms of it.
    dependent = [effect.block.node for effect in predictor.effects if effect.term is term]
    for effect, effect_pieces in predictor.effects.items():
        if any(effect.block.node is node for node in dependent):
            continue
        if len(effect.level) <= MAX_AVERAGED_LEVELS * len(
            effect.sd.labels
        ) or is_constant_within_groups(
            codes, alternative_count, effect_pieces[0].get_indexes(len(rows))
        ):
            pieces += effect_pieces
    empty = np.arange(0), np.arange(0), np.zeros(0)
    cells = [empty, *(_sum_by_cell(shares, piece) for piece in pieces)]
    positions, alternative, sums = map(np.concatenate, zip(*cells, strict=True))
    means = sums / shares.alternative_weights[alternative]
    return parameters.sum_coefficients(alternative, positions, alternative_count, means)
