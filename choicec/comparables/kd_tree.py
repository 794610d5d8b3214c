"""Exact k-nearest-neighbour search within blocks, with ties broken by the lowest point index.

Library trees break ties arbitrarily, and contracts with categorical drivers are mostly duplicate
points. Each node stores its minimum point index, so ties are pruned like distances. Fast math is
off: a box's lower bound must never round above the distance to a point inside it.
"""

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import jit_exact

_LEAF_SIZE = 24
_START, _END, _MIN_INDEX, _LEFT = range(4)


@jit_exact
def _build_tree(points: Floats, members: Ints, nodes: Ints, boxes: Floats) -> None:
    """Split each box at the midpoint of its widest axis.

    `members` must be sorted, and is reordered in place.
    """
    buffer = np.empty(len(members), np.int64)
    nodes[0, _START], nodes[0, _END] = 0, len(members)
    node, node_count = 0, 1
    while node < node_count:
        start, end = nodes[node, _START], nodes[node, _END]
        split_axis, width = 0, 0.0
        for axis in range(points.shape[1]):
            low, high = np.inf, -np.inf
            for index in range(start, end):
                value = points[members[index], axis]
                low, high = min(low, value), max(high, value)
            boxes[node, axis, 0], boxes[node, axis, 1] = low, high
            if high - low > width:
                split_axis, width = axis, high - low
        nodes[node, _MIN_INDEX], nodes[node, _LEFT] = members[start], -1
        if end - start > _LEAF_SIZE:
            threshold, middle, upper_count = boxes[node, split_axis, 0] + width / 2, start, 0
            for index in range(start, end):
                if points[members[index], split_axis] < threshold:
                    members[middle] = members[index]
                    middle += 1
                else:
                    buffer[upper_count] = members[index]
                    upper_count += 1
            for index in range(upper_count):
                members[middle + index] = buffer[index]
            if not start < middle < end:  # The points are equal.
                middle = (start + end) // 2
            nodes[node, _LEFT] = node_count
            nodes[node_count, _START], nodes[node_count, _END] = start, middle
            nodes[node_count + 1, _START], nodes[node_count + 1, _END] = middle, end
            node_count += 2
        node += 1


@jit_exact
def _compute_lower_bound(boxes: Floats, node: int, queries: Floats, query: int) -> float:
    total = 0.0
    for axis in range(queries.shape[1]):
        value = queries[query, axis]
        gap = max(boxes[node, axis, 0] - value, value - boxes[node, axis, 1], 0.0)
        total += gap * gap
    return total


@jit_exact
def _insert_neighbor(
    squared_distances: Floats, neighbors: Ints, query: int, squared_distance: float, point: int
) -> None:
    index = neighbors.shape[1] - 1
    for other in range(index + 1):
        if neighbors[query, other] == point:
            return
    while index > 0 and (squared_distance, point) < (
        squared_distances[query, index - 1],
        neighbors[query, index - 1],
    ):
        squared_distances[query, index], neighbors[query, index] = (
            squared_distances[query, index - 1],
            neighbors[query, index - 1],
        )
        index -= 1
    squared_distances[query, index], neighbors[query, index] = squared_distance, point


@jit_exact
def search_blocks(
    points: Floats,
    by_block: Ints,
    starts: Ints,
    queries: Floats,
    query_indexes: Ints,
    blocks: Ints,
    self_indexes: Ints,
    squared_distances: Floats,
    neighbors: Ints,
) -> None:
    """Update the sorted rows of `neighbors` and `squared_distances` for each of `query_indexes`.

    Block b holds the points `by_block[starts[b]:starts[b + 1]]`. `query_indexes` is sorted by
    `blocks`.
    """
    max_nodes = 2 * len(points)
    nodes, boxes = np.empty((max_nodes, 4), np.int64), np.empty((max_nodes, points.shape[1], 2))
    stack, bounds = np.empty(max_nodes, np.int64), np.empty(max_nodes)
    ordered, built_block, last = by_block.copy(), -1, neighbors.shape[1] - 1
    for query in query_indexes:
        block = blocks[query]
        members = ordered[starts[block] : starts[block + 1]]
        if len(members) == 0:
            continue
        if block != built_block:
            _build_tree(points, members, nodes, boxes)
            built_block = block
        stack[0], bounds[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if (bounds[depth], nodes[node, _MIN_INDEX]) > (
                squared_distances[query, last],
                neighbors[query, last],
            ):
                continue
            left = nodes[node, _LEFT]
            if left >= 0:
                first = _compute_lower_bound(boxes, left, queries, query)
                second = _compute_lower_bound(boxes, left + 1, queries, query)
                near, far = (depth + 1, depth) if first <= second else (depth, depth + 1)
                stack[near], bounds[near], stack[far], bounds[far] = left, first, left + 1, second
                depth += 2
                continue
            for index in range(nodes[node, _START], nodes[node, _END]):
                point, squared_distance = members[index], 0.0
                for axis in range(points.shape[1]):
                    gap = points[point, axis] - queries[query, axis]
                    squared_distance += gap * gap
                is_nearer = (squared_distance, point) < (
                    squared_distances[query, last],
                    neighbors[query, last],
                )
                if is_nearer and point != self_indexes[query]:
                    _insert_neighbor(squared_distances, neighbors, query, squared_distance, point)
