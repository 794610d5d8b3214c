"""The shares of a nest tree after its utilities change, in closed form from the shares before.

Arrays are [row, draw, segment], or have nests or cases in place of rows.
"""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data.rows import Rows
from choicec.compiler.prediction.grouping import Grouping
from choicec.compiler.predictors.nest_tree import NestTree

_MAX_EXPONENT = 600.0
_TINY = 1e-300


@dataclass(frozen=True)
class ShiftedShares:
    shares: Floats
    gains: Floats
    """The rise in each case's inclusive value."""
    own_derivatives: Floats
    """The derivative of a row's log units in its own utility, apart from `nest_derivatives`."""
    nest_derivatives: list[Floats]
    """By level, the derivative in a row's utility of the log units of any row in its nest."""


class NestLevels:
    """The nests of each case, by depth from the root. A shallow leaf repeats its nest."""

    def __init__(self, tree: NestTree, rows: Rows) -> None:
        root = len(tree.parent)
        paths = [[root, *reversed([*tree.iterate_ancestors(nest)])] for nest in range(root + 1)]
        depth = max(map(len, paths))
        padded = np.array([path + path[-1:] * (depth - len(path)) for path in paths])
        nests = padded[tree.nest_of[rows.alternatives.codes]].T
        self.levels = [Grouping(rows.case * (root + 1) + nest) for nest in nests]
        self._nests = [nest[x.first] for nest, x in zip(nests, self.levels, strict=True)]
        # By level, the grouping of its children: the next level's nests, or the rows.
        pairs = zip(self.levels, self.levels[1:], strict=False)
        self._children = [*(Grouping(x.codes[child.first]) for x, child in pairs), self.levels[-1]]

    def compute_conditional_shares(self, shares: Floats) -> list[Floats]:
        """Return by level each child's share of its nest."""
        result = []
        for children in reversed(self._children):
            sums = children.sum(shares)
            result.append(shares / np.maximum(sums, _TINY)[children.codes])
            shares = sums
        return result[::-1]

    @np.errstate(divide="ignore")
    def shift_shares(
        self,
        conditional: list[Floats],
        lambdas: Floats,
        volume_slopes: Floats,
        change: Floats,
        is_offered: Floats | None = None,
    ) -> ShiftedShares:
        """Return the shares after utilities rise by `change`, in the rows where `is_offered` is 1.

        `lambdas` are by nest of the tree. `volume_slopes` are the derivatives of log total units
        in the inclusive value.
        """
        inverses = [1 / lambdas[nests] for nests in self._nests]
        shares, within, is_retained = np.ones(1), list[Floats](), is_offered
        for level in reversed(range(len(self.levels))):
            children, weights, inverse = self._children[level], conditional[level], inverses[level]
            # Centring keeps a nest's exponentials from all underflowing when its lambda is small.
            centre = children.sum(weights * change) if level else np.zeros_like(inverse)
            exponents = (
                (change - centre[children.codes]) * inverse[children.codes] if level else change
            )
            weights = weights * np.exp(np.minimum(exponents, _MAX_EXPONENT))
            growth = children.sum(
                weights := weights if is_retained is None else weights * is_retained
            )
            is_retained, growth = (
                None if is_retained is None else np.sign(growth),
                np.maximum(growth, _TINY),
            )
            change, weights = centre + np.log(growth) / inverse, weights / growth[children.codes]
            shares = shares * weights[self.levels[level + 1].codes] if within else weights
            factors = (
                volume_slopes - inverse
                if level == 0
                else inverses[level - 1][self._children[level - 1].codes] - inverse
            )
            within.append(shares * factors[self.levels[level].codes])
        return ShiftedShares(shares, change, inverses[-1][self.levels[-1].codes], within[::-1])
