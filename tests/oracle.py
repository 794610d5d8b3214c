"""The nested logit as the manual defines it: plain recursion, one case at a time.

A tree is a dict from labels to None, for an alternative, or to the tree of a nest.
"""

import numpy as np
from scipy.special import logsumexp


def compute_log_probabilities(tree, utility, lambdas, available=None):
    """By available alternative. A nest with no entry in `lambdas` has its parent's."""
    return _evaluate_nest(tree, utility, lambdas, available or dict.fromkeys(utility, 1), 1.0)[1]


def compute_inclusive_value(tree, utility, lambdas, available=None):
    return _evaluate_nest(tree, utility, lambdas, available or dict.fromkeys(utility, 1), 1.0)[0]


def _evaluate_nest(tree, utility, lambdas, available, scale):
    branches = []
    for label, inner in tree.items():
        if inner is not None:
            branches.append(
                _evaluate_nest(inner, utility, lambdas, available, lambdas.get(label, scale))
            )
        elif available.get(label, 0) > 0:
            branches.append((utility[label] + scale * np.log(available[label]), {label: 0.0}))
    branches = [(value, logs) for value, logs in branches if logs]
    if not branches:
        return -np.inf, {}
    nest_value = scale * logsumexp([value / scale for value, _ in branches])
    return nest_value, {
        leaf: (value - nest_value) / scale + log
        for value, logs in branches
        for leaf, log in logs.items()
    }


def list_leaves(tree):
    return [
        leaf
        for label, inner in tree.items()
        for leaf in ([label] if inner is None else list_leaves(inner))
    ]


def format_tree(tree):
    members = (x if inner is None else f"{x} {format_tree(inner)}" for x, inner in tree.items())
    return f"{{ {', '.join(members)} }}"


def generate_tree(rng, depth):
    """A tree with exactly `depth` levels of nests, and consistent lambdas."""
    lambdas, count = {}, iter(range(1000))

    def generate_subtree(remaining_depth, scale):
        tree = {}
        for child_index in range(rng.integers(2, 4)):
            if remaining_depth and (child_index == 0 or rng.random() < 0.3):
                name = f"n{next(count)}"
                lambdas[name] = scale * rng.uniform(0.6, 0.98)
                tree[name] = generate_subtree(
                    remaining_depth - 1 if child_index == 0 else min(remaining_depth - 1, 1),
                    lambdas[name],
                )
            else:
                tree[f"a{next(count)}"] = None
        return tree

    return generate_subtree(depth, 1.0), lambdas
