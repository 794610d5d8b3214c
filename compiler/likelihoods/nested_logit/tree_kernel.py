"""The nest tree on one block of lanes: forward probabilities and backward adjoints.

Nodes are the leaves, then the nests with children before parents, and the root last. The children
of nest n are `children[starts[n]:starts[n + 1]]`. An unavailable leaf has utility `UNAVAILABLE`:
its probability is then exactly 0, as is that of a nest with nothing else, and no NaN can arise.
"""

import math
from typing import NamedTuple

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import jit_in_place
from choicec.compiler.runtime.kernel_arguments import (
    IntVector,
)
from choicec.compiler.runtime.special_functions import exp, log

UNAVAILABLE = -1e100


class PackedTree(NamedTuple):
    starts: IntVector
    children: IntVector
    duplicate_leaves: IntVector
    """See `merge_duplicate_leaves`."""


@jit_in_place
def compute_conditional_shares(
    starts: Ints, children: Ints, lambdas: Floats, value: Floats, share: Floats, scratch: Floats
) -> None:
    """From the leaves' utilities in `value`, write each node's probability given its parent to
    `share`.

    Its log replaces the node's row of `value`. The root keeps its inclusive value.
    """
    lane_count, leaf_count = value.shape[1], len(children) + 1 - len(lambdas)
    for nest in range(len(lambdas)):
        node, scale = leaf_count + nest, 1 / lambdas[nest]
        for lane in range(lane_count):
            value[node, lane], scratch[lane] = -math.inf, 0.0
        for edge in range(starts[nest], starts[nest + 1]):
            child = children[edge]
            for lane in range(lane_count):
                max_value, child_value = value[node, lane], value[child, lane]
                value[node, lane] = child_value if child_value > max_value else max_value
        for edge in range(starts[nest], starts[nest + 1]):
            child = children[edge]
            for lane in range(lane_count):
                scaled = (value[child, lane] - value[node, lane]) * scale
                weight = exp(scaled)
                value[child, lane], share[child, lane] = scaled, weight
                scratch[lane] += weight
        for lane in range(lane_count):
            log_sum = log(scratch[lane])
            value[node, lane] += lambdas[nest] * log_sum
            share[node, lane], scratch[lane] = log_sum, 1 / scratch[lane]
        for edge in range(starts[nest], starts[nest + 1]):
            child = children[edge]
            for lane in range(lane_count):
                value[child, lane] -= share[node, lane]
                share[child, lane] *= scratch[lane]


@jit_in_place
def sum_log_probabilities(starts: Ints, children: Ints, log_share: Floats, out: Floats) -> None:
    """Write to `out` each node's log probability: the sum of `log_share` on its path from the
    root.
    """
    nest_count, root = len(starts) - 1, len(children)
    for lane in range(out.shape[1]):
        out[root, lane] = 0.0
    for nest in range(nest_count - 1, -1, -1):
        node = root + 1 - nest_count + nest
        for edge in range(starts[nest], starts[nest + 1]):
            child = children[edge]
            for lane in range(out.shape[1]):
                out[child, lane] = out[node, lane] + log_share[child, lane]


@jit_in_place
def sum_leaf_cotangents(starts: Ints, children: Ints, cotangent: Floats) -> None:
    """Set each nest's row of `cotangent` to the sum of its leaves' rows."""
    nest_count = len(starts) - 1
    for nest in range(nest_count):
        node = len(children) + 1 - nest_count + nest
        for lane in range(cotangent.shape[1]):
            cotangent[node, lane] = 0.0
        for edge in range(starts[nest], starts[nest + 1]):
            child = children[edge]
            for lane in range(cotangent.shape[1]):
                cotangent[node, lane] += cotangent[child, lane]


@jit_in_place
def backpropagate_tree(
    starts: Ints,
    children: Ints,
    lambdas: Floats,
    log_share: Floats,
    share: Floats,
    cotangent: Floats,
    adjoint: Floats,
    lambda_gradient: Floats,
) -> None:
    """Convert cotangents of log probabilities into adjoints of the nodes' values and the lambdas.

    `cotangent` must have been through `sum_leaf_cotangents`, and the root's row of `adjoint` must
    be set. `lambda_gradient` has a row for each nest, and is accumulated by lane.
    """
    leaf_count = len(children) + 1 - len(lambdas)
    for nest in range(len(lambdas) - 1, -1, -1):
        node, scale = leaf_count + nest, 1 / lambdas[nest]
        for edge in range(starts[nest], starts[nest + 1]):
            child = children[edge]
            for lane in range(cotangent.shape[1]):
                parent_adjoint = adjoint[node, lane] - cotangent[node, lane] * scale
                child_adjoint = cotangent[child, lane] * scale + parent_adjoint * share[child, lane]
                adjoint[child, lane] = child_adjoint
                lambda_gradient[nest, lane] -= child_adjoint * log_share[child, lane]


@jit_in_place
def merge_duplicate_leaves(duplicate_leaves: Ints, log_p: Floats) -> None:
    """Merge the leaves of each alternative that is in several nests.

    `duplicate_leaves` lists them in pairs (first, other).

    The first's row of `log_p` gets the total log probability, and the other's row gets its fraction
    of that probability.
    """
    for pair in range(0, len(duplicate_leaves), 2):
        first, other = duplicate_leaves[pair], duplicate_leaves[pair + 1]
        for lane in range(log_p.shape[1]):
            difference = log_p[other, lane] - log_p[first, lane]
            ratio = exp(-abs(difference))
            log_p[first, lane] = (
                log_p[other, lane] if difference > 0 else log_p[first, lane]
            ) + log(1 + ratio)
            log_p[other, lane] = (1.0 if difference > 0 else ratio) / (1 + ratio)


@jit_in_place
def split_duplicate_leaves(duplicate_leaves: Ints, fractions: Floats, cotangent: Floats) -> None:
    """Distribute each alternative's `cotangent` among its leaves: the adjoint of
    `merge_duplicate_leaves`.
    """
    for pair in range(len(duplicate_leaves) - 2, -1, -2):
        first, other = duplicate_leaves[pair], duplicate_leaves[pair + 1]
        for lane in range(cotangent.shape[1]):
            cotangent[other, lane] = cotangent[first, lane] * fractions[other, lane]
            cotangent[first, lane] -= cotangent[other, lane]
