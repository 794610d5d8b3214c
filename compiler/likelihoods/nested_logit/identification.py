"""Checks that the choice sets and outcomes can identify a nested logit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.design import Design
from choicec.compiler.parameters.constraints import Constraints
from choicec.compiler.parameters.identification import list_implied_positions
from choicec.compiler.predictors.parameter_vector import ONE, Parameters
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, create_error, format_list

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def validate_choice_sets(shares: NestedLogitLikelihood) -> None:
    if len(shares.rows) == shares.rows.case_count:
        message = "every case offers just one alternative"
        hint = "`per` should name the columns that a case's rows share."
        raise create_error("bad-choice", None, message, hint)
    if not shares.counts.any():
        raise create_error(
            "no-data", None, "nothing is sold in any market", "Check the sales column."
        )


def validate_lambdas(
    parameters: Parameters, constraints: Constraints, shares: NestedLogitLikelihood
) -> None:
    """Raise unless each free lambda is identified, which needs cases with two of its nest's
    children and an alternative outside the nest.
    """
    tree, rows = shares.tree, shares.rows
    if tree.block is None:
        return
    nest_count, representatives = len(tree.nests), constraints.get_representatives(parameters.size)
    cells = rows.case * nest_count + tree.nest_of[rows.alternatives.codes]
    children = np.bincount(cells, minlength=rows.case_count * nest_count).reshape(-1, nest_count)
    for code, leaves in tree.shared.items():
        for nest, _ in leaves[1:]:
            children[rows.case[rows.alternatives.codes == code], nest] += 1
    for nest, parent in enumerate(tree.parent):
        children[:, parent] += children[:, nest] > 0
    branches = children > 1
    # The outermost nest that branches in a case only rescales utility, unless its scale is fixed.
    scales = (
        parameter_position for parameter_position, value in constraints.fixed.items() if value != 0
    )
    has_fixed_scale = any(
        parameters.get_block(parameter_position).role != "dispersion"
        for parameter_position in scales
    ) or any(np.all(p.index == ONE) for p in shares.predictor.offsets)
    is_identified: dict[int, bool] = {}
    for nest in range(nest_count - 1):
        ancestors = [*list(tree.iterate_ancestors(nest))[1:], nest_count - 1]
        is_normalized = has_fixed_scale or branches[:, ancestors].any()
        position = int(representatives[tree.lambdas[nest]])
        is_identified[position] = is_identified.get(position, False) or bool(
            is_normalized and branches[:, nest].any()
        )
    unidentified_positions = [
        parameter_position
        for parameter_position, identified in is_identified.items()
        if not identified and parameter_position not in constraints.fixed
    ]
    if unidentified_positions:
        message = (
            "the data say nothing about "
            f"{format_list(map(parameters.get_name, unidentified_positions))}"
        )
        hint = (
            "A nest needs cases that offer two of its members, and alternatives outside it. "
            "Remove the nest, or `fix` its lambda."
        )
        raise create_error("unidentified", tree.block.node, message, hint)
    _validate_variation(parameters, constraints, shares)


def _validate_variation(
    parameters: Parameters, constraints: Constraints, shares: NestedLogitLikelihood
) -> None:
    """Raise if the distinct cases of `shares` give fewer independent shares than there are free
    parameters.
    """
    rows = shares.rows
    blocks = [term.block for term in shares.predictor.terms if term.block]
    assert shares.tree.block is not None
    parameter_count = sum(
        int(constraints.is_free(block.positions).sum()) - len(list_implied_positions(block))
        for block in [*blocks, shares.tree.block]
    )
    for row_count in (min(len(rows), 50 * parameter_count), len(rows)):
        cases = rows.case[:row_count]
        row_hashes = np.sin(1.0 + rows.alternatives.codes[:row_count])
        for piece_index, piece in enumerate(shares.predictor.pieces):
            part = piece.take_rows(slice(row_count))
            row_hashes = np.sin(
                1e3 * row_hashes
                + piece_index
                + part.get_values(row_count) * 7.3
                + part.get_indexes(row_count) * 1.7
            )
        distinct = np.unique(np.bincount(cases, row_hashes), return_index=True)[1]
        if (np.bincount(cases)[distinct] - 1).sum() >= parameter_count + (
            row_count < len(rows)
        ) * len(shares.tree.nest_of):
            return
    message = "the cases vary too little to tell the lambdas from the coefficients"
    hint = "Add a term that varies between cases, such as price, or `fix` the lambdas."
    raise create_error("unidentified", shares.tree.block.node, message, hint)


def check_never_chosen(design: Design, shares: NestedLogitLikelihood) -> Iterator[Diagnostic]:
    # Pooled intercepts are how a model takes in products that have not sold yet.
    if any(effect.term.is_intercept for effect in shares.predictor.effects):
        return
    # Without coefficients of its own, an alternative that is never chosen is ordinary data.
    if all(term.alternatives is None for term in shares.predictor.terms):
        return
    alternatives = shares.rows.alternatives
    is_available = np.bincount(alternatives.codes) > 0
    counts = shares.stages.steps >= 0 if shares.stages else shares.counts
    unchosen_codes = np.flatnonzero(is_available & (np.bincount(alternatives.codes, counts) == 0))
    if len(unchosen_codes):
        names = format_list(f"`{alternatives.levels[code]}`" for code in unchosen_codes)
        verb = "chosen" if design.spec.kind == "choice" else "sold"
        message = (
            f"{names} {'is' if len(unchosen_codes) == 1 else 'are'} on offer, and never {verb}"
        )
        hint = "Check the labels in the data, or take it out with `available`."
        yield create_diagnostic("never-chosen", design.spec.layout, message, hint)
