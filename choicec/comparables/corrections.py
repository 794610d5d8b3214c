"""Piecewise-linear effects of the `adjust` columns on log10 price."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from choicec.comparables.encoding import TargetEncoder, backfit_effects, discretize_column
from choicec.comparables.search import encode_blocks
from choicec.compiler.arrays import Floats
from choicec.dsl.ir.comparables_rules import ComparablesRules

_CONTRACTS_PER_SEGMENT = 150
_MAX_SEGMENTS = 8
_PROJECTION_ITERATIONS = 2


@dataclass(frozen=True)
class PiecewiseLinear:
    """Linear interpolation between `knots`, constant outside their range."""

    knots: list[float]
    effects: list[float]
    logarithmic: bool

    def __call__(self, values: Floats) -> Floats:
        clipped, knots = np.clip(values, self.knots[0], self.knots[-1]), np.array(self.knots)
        if self.logarithmic:
            clipped, knots = np.log(clipped), np.log(knots)
        return np.interp(clipped, knots, self.effects)


def fit_curves(
    encoder: TargetEncoder, rules: ComparablesRules, matrix: Floats
) -> dict[str, PiecewiseLinear]:
    """Fit the `adjust` columns' curves by joint least squares, after partialling out the other
    drivers and the boundaries.

    The booster is not used: its trees are shrunk step functions, and overfitting to noise biases
    the effect towards zero.
    """
    target = encoder.log_price
    segment_count = min(_MAX_SEGMENTS, max(1, len(target) // _CONTRACTS_PER_SEGMENT))
    shapes, basis, controls = {}, [], []
    for name, is_category, values in zip(
        encoder.names, encoder.is_category, matrix.T, strict=False
    ):
        if name not in rules.adjusted:
            controls += [] if is_category else [values / values.std()]
            continue
        quantile_levels = np.linspace(0, 1, 2 if is_category else segment_count + 1)
        knots = np.unique(np.quantile(values, quantile_levels, method="nearest")).tolist()
        logarithmic = not is_category and knots[0] > 0
        shapes[name] = knots, logarithmic
        basis += [
            PiecewiseLinear(knots, hat, logarithmic)(values)
            for hat in np.eye(len(knots))[1:].tolist()
        ]
    if not basis:
        return {}
    *columns, response = _residualize_columns(encoder, rules, [*basis, *controls, target])
    design = np.column_stack(columns)
    # The small ridge keeps a column that is constant within boundaries at no effect.
    gram = design.T @ design + 1e-6 * np.eye(len(columns))
    effects = iter(np.linalg.solve(gram, design.T @ response).tolist())
    return {
        name: PiecewiseLinear(knots, [0.0, *(next(effects) for _ in knots[1:])], logarithmic)
        for name, (knots, logarithmic) in shapes.items()
    }


def _residualize_columns(
    encoder: TargetEncoder, rules: ComparablesRules, columns: list[Floats]
) -> Iterator[Floats]:
    """Yield `columns` with the boundary blocks and the other drivers partialled out.

    Peers share a block, so differences between blocks must not count as an `adjust` effect.
    """
    contracts = encoder.contracts
    boundary_flags = zip(rules.boundaries, contracts.boundary_mask.all(axis=0), strict=True)
    keys = [
        contracts.keys[boundary.column.name].codes
        for boundary, applies_to_all in boundary_flags
        if applies_to_all
    ]
    blocks = encode_blocks(keys, len(contracts))
    control_codes = [
        discretize_column(contracts.drivers[n]) for n in encoder.names if n not in rules.adjusted
    ]
    sizes, block_sizes = [int(codes.max()) + 1 for codes in control_codes], np.bincount(blocks)

    def demean_within_blocks(x: Floats) -> Floats:
        return x - (np.bincount(blocks, x) / block_sizes)[blocks]

    for column in map(demean_within_blocks, columns):
        for _ in range(_PROJECTION_ITERATIONS):
            effects = zip(backfit_effects(control_codes, sizes, column), control_codes, strict=True)
            column = demean_within_blocks(column - sum(effect[codes] for effect, codes in effects))
        yield column
