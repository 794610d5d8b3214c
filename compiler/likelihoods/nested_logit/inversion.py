"""The utilities that a nest tree's observed shares imply, in closed form."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ONE
from choicec.dsl.diagnostics import create_error

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def build_demand_shock_columns(shares: NestedLogitLikelihood) -> list[IndexedColumn]:
    """Return the indexed columns of each row's demand shock: the utility implied by its share in
    `shares`, minus the predicted utility.
    """
    implied = np.log(shares.counts)
    if shares.rows.inside is not None:
        implied -= compute_outside_log_units(shares)[shares.rows.case]
    pieces = [IndexedColumn(implied, ONE)]
    for values, lambda_positions in compute_within_nest_shares(shares):
        pieces += [IndexedColumn(-values, ONE), IndexedColumn(values, lambda_positions)]
    return pieces + [
        IndexedColumn(-p.get_values(len(implied)), p.index) for p in shares.predictor.pieces
    ]


def compute_outside_log_units(shares: NestedLogitLikelihood) -> Floats:
    rows = shares.rows
    assert rows.inside is not None
    units = np.bincount(rows.case, shares.counts * ~rows.inside)
    if (units == 0).any():
        message = (
            f"the outside good has no sales in {rows.describe_cases(np.flatnonzero(units == 0))}"
        )
        raise create_error("bad-value", None, message, "`log_share` needs it in every market.")
    return np.log(units)


def compute_within_nest_shares(shares: NestedLogitLikelihood) -> list[tuple[Floats, Ints]]:
    """For each step up the tree, the log share within the nest there and its lambda's position."""
    rows, tree = shares.rows, shares.tree
    root = len(tree.nests) - 1
    parent, nest = np.append(tree.parent, root), tree.nest_of[rows.alternatives.codes]
    chain = []
    while (nest != root).any():
        chain.append(nest)
        nest = parent[nest]
    cells = [rows.case * len(parent) + nest for nest in chain]
    codes = np.unique(cells, return_inverse=True)[1].reshape(len(chain), len(rows))
    units = np.bincount(codes.ravel(), np.tile(shares.counts, len(chain)))
    steps, child_units = [], shares.counts
    for nest, code in zip(chain, codes, strict=True):
        steps.append(
            (np.where(nest == root, 0.0, np.log(child_units / units[code])), tree.lambdas[nest])
        )
        child_units = units[code]
    return steps
