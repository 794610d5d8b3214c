"""The units of a nested logit after a change in utilities, from the units before it alone."""

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import compact_codes, select_group_values
from choicec.compiler.predictors.nest_tree import NestTree

_TINY = 1e-150


class ShareShifter:
    """Gives each row's units if only the rows of its own case and `groups` code change."""

    def __init__(
        self, tree: NestTree, inclusive_value: int, alternatives: Ints, case: Ints, groups: Ints
    ) -> None:
        """`inclusive_value` is the position of that coefficient. The arrays are by row."""
        root, nest = len(tree.parent), tree.nest_of[alternatives]
        parents = np.append(tree.parent, root)
        depths = np.array([len(list(tree.iterate_ancestors(x))) for x in range(root + 1)])
        self._leaf_lambdas, self._inclusive_value, self._levels = (
            tree.lambdas[nest],
            inclusive_value,
            [],
        )
        for depth in range(depths.max(), -1, -1):
            cells = compact_codes(case * (root + 1) + nest)[0]
            keys, distinct = compact_codes(cells * (groups.max(initial=0) + 1) + groups)
            key_cells, key_nests = (
                select_group_values(x, keys, len(distinct))[0] for x in (cells, nest)
            )
            # A shallower nest waits for this level's nests, with an exponent of 1.
            outer_nests = np.where(depths[key_nests] == depth, parents[key_nests], key_nests)
            self._levels.append(
                (keys, key_cells, tree.lambdas[key_nests], tree.lambdas[outer_nests])
            )
            nest = outer_nests[keys]

    def shift_units(self, units: Floats, change: Floats, parameters: Floats) -> Floats:
        """`change` is by row, and is minus infinity to remove a row."""
        factors = np.exp(change / parameters[self._leaf_lambdas])
        masses = units * factors
        for level, (keys, key_cells, inner, outer) in enumerate(self._levels, 1):
            key_units = np.bincount(keys, units)
            nest_units = np.bincount(key_cells, key_units)[key_cells]
            other_units = nest_units - key_units
            ratios = np.maximum(
                (other_units + np.bincount(keys, masses)) / (nest_units + _TINY), _TINY
            )
            if level == len(self._levels):
                break
            weights = ratios ** (parameters[inner] / parameters[outer])
            factors = factors * (weights / ratios)[keys]
            masses = units * ((nest_units * weights - other_units) / (key_units + _TINY))[keys]
        shifted: Floats = (
            units * factors * (ratios ** (parameters[self._inclusive_value] - 1))[keys]
        )
        return shifted
