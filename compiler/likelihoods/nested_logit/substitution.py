"""Closed-form substitution patterns of a nest tree: all pairs of alternatives in one pass."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.likelihoods.response_model import LagFeedback, Prediction
from choicec.compiler.runtime.jit import jit_cached

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood

_BLOCK_WIDTH = 16
"""The number of changed alternatives in one pass, which bounds memory."""

_MIN_LAMBDA = 1e-8
"""Terms in 1 / lambda cancel for an alternative that takes its whole nest, which loses all
precision when the estimate is at its bound of 0."""


def _invert_lambdas(lambdas: Floats) -> Floats:
    return 1 / np.maximum(lambdas, _MIN_LAMBDA)


class NestedLogitSubstitution:
    """Arrays are by [alternative, case], with each nest's alternatives contiguous."""

    def __init__(self, shares: NestedLogitLikelihood, case_weights: Floats) -> None:
        self._shares, tree = shares, shares.tree
        root = len(tree.parent)
        paths = [[root, *reversed(list(tree.iterate_ancestors(nest)))] for nest in tree.leaf_nest]
        order = sorted(range(len(paths)), key=paths.__getitem__)
        self.alternatives: Ints = tree.leaf_alternative[order]
        index_by_code = np.zeros(self.alternatives.max() + 1, dtype=np.int64)
        index_by_code[self.alternatives] = np.arange(len(order))
        self._shape = len(order), shares.rows.case_count
        self._cells = (
            index_by_code[shares.rows.alternatives.codes] * shares.rows.case_count
            + shares.rows.case
        )
        self._rows = np.full(len(order) * shares.rows.case_count, len(self._cells))
        self._rows[self._cells] = np.arange(len(self._cells))
        self._case_weights = case_weights
        self._leaf_lambdas = tree.lambdas[tree.leaf_nest[order]]
        self._parent_lambdas = tree.lambdas[np.append(tree.parent, root)]
        positions_by_nest: dict[int, list[int]] = {}
        for position, leaf in enumerate(order):
            for nest in paths[leaf]:
                positions_by_nest.setdefault(nest, []).append(position)
        self._spans = [
            (nest, slice(positions_by_nest[nest][0], positions_by_nest[nest][-1] + 1))
            for nest in sorted(positions_by_nest)
        ]

    def _to_grid(self, values: Floats) -> Floats:
        padded = values if len(values) == len(self._rows) else np.append(values, 0.0)
        return padded.take(self._rows).reshape(self._shape)

    def _compute_probabilities_and_units(self, prediction: Prediction) -> tuple[Floats, Floats]:
        p = self._to_grid(prediction.rate)
        return p, p * (
            self._case_weights
            if prediction.volume is None
            else self._case_weights * prediction.volume
        )

    def _iterate_nest_derivatives(
        self, p: Floats, values: Floats
    ) -> Iterator[tuple[slice, Floats]]:
        """d log(units of i) / d(utility of j) is 1 / lambda if i is j, plus a term for each nest
        that holds both. These are those terms, by j."""
        lambdas = self._shares.tree.lambdas
        for nest, span in self._spans[:-1]:
            factor = _invert_lambdas(values[self._parent_lambdas[nest]]) - _invert_lambdas(
                values[lambdas[nest]]
            )
            yield span, p[span] * (factor / (p[span].sum(axis=0) + 1e-300))
        yield self._spans[-1][1], p * (values[self._shares.inclusive_value] - 1)

    def compute_price_jacobian(
        self, prediction: Prediction, slopes: Floats, feedback: LagFeedback | None = None
    ) -> tuple[Floats, Floats]:
        (p, units), slope = (
            self._compute_probabilities_and_units(prediction),
            self._to_grid(slopes[0]),
        )
        if feedback is not None:
            return units.sum(axis=1), self._propagate_derivatives(
                prediction.parameters, p, units, slope, feedback
            )
        result = np.diag(
            np.einsum("jc,jc->j", units, slope)
            * _invert_lambdas(prediction.parameters[self._leaf_lambdas])
        )
        for span, nest_derivative in self._iterate_nest_derivatives(p, prediction.parameters):
            result[span, span] += units[span] @ (nest_derivative * slope[span]).T
        return units.sum(axis=1), result

    def _propagate_derivatives(
        self, values: Floats, p: Floats, units: Floats, slopes: Floats, feedback: LagFeedback
    ) -> Floats:
        spans, derivatives = zip(*self._iterate_nest_derivatives(p, values), strict=True)
        case_of_row = np.append(self._shares.rows.case, -1)
        sources = np.array(
            [self._to_grid(case_of_row[x] + 1.0) - 1 for x in feedback.sources], np.int64
        )
        result = np.zeros((len(p), len(p)))
        _propagate_derivatives(
            feedback.cases,
            sources,
            np.array([self._to_grid(x) for x in feedback.slopes]),
            slopes,
            _invert_lambdas(values[self._leaf_lambdas]),
            np.array([(span.start, span.stop) for span in spans]),
            np.concatenate(derivatives),
            units,
            result,
        )
        return result

    def compute_utility_adjoint(self, prediction: Prediction, values: Floats, rows: Ints) -> Floats:
        table = self._to_grid(values)
        result = table * _invert_lambdas(prediction.parameters[self._leaf_lambdas, None])
        for span, nest_derivative in self._iterate_nest_derivatives(
            self._to_grid(prediction.rate), prediction.parameters
        ):
            result[span] += nest_derivative * table[span].sum(axis=0)
        return np.take(result, self._cells[rows])[None]

    def compute_removal_effects(self, prediction: Prediction) -> tuple[Floats, Floats]:
        (p, units), values = (
            self._compute_probabilities_and_units(prediction),
            prediction.parameters,
        )
        lambdas, steps = self._shares.tree.lambdas, []
        # For each removed alternative, going up: the probability of its branch, and the part lost.
        branch, lost = p.copy(), np.ones(self._shape)
        for nest, span in self._spans:
            nest_probability = p[span].sum(axis=0)
            fraction = np.minimum(branch[span] * lost[span] / (nest_probability + 1e-300), 1.0)
            has_other_alternatives = (p[span] > 0).sum(axis=0) > (p[span] > 0)
            log_retained = np.log1p(
                -np.where(has_other_alternatives, np.minimum(fraction, 1 - 1e-16), 0.0)
            )
            power = values[lambdas[nest]] / values[self._parent_lambdas[nest]]
            power = values[self._shares.inclusive_value] if nest == len(lambdas) - 1 else power
            branch[span], lost[span] = (
                nest_probability,
                np.where(has_other_alternatives, -np.expm1(power * log_retained), 1.0),
            )
            steps.append((span, (power - 1) * log_retained))
        gains, log_factor = np.zeros((len(p), len(p))), np.zeros(self._shape)
        for span, step in reversed(steps):
            gains[span, span] += units[span] @ (np.exp(log_factor[span]) * np.expm1(step)).T
            log_factor[span] += step
        np.fill_diagonal(gains, 0.0)
        return units.sum(axis=1), gains


@jit_cached
def _propagate_derivatives(
    cases: Ints,
    sources: Ints,
    lag_slopes: Floats,
    slopes: Floats,
    inverse_lambdas: Floats,
    spans: Ints,
    nest_derivatives: Floats,
    units: Floats,
    result: Floats,
) -> None:
    """Add the derivatives of `units` to `result`, by forward-mode differentiation over `cases`."""
    count = len(units)
    log_units = np.zeros((units.shape[1], count, _BLOCK_WIDTH))
    utility, nest_term = np.zeros((count, _BLOCK_WIDTH)), np.zeros(_BLOCK_WIDTH)
    for first in range(0, count, _BLOCK_WIDTH):
        width = min(_BLOCK_WIDTH, count - first)
        for case in cases:
            for j in range(count):
                for k in range(width):
                    utility[j, k] = slopes[j, case] if j == first + k else 0.0
                for lag in range(len(sources)):
                    source, slope = sources[lag, j, case], lag_slopes[lag, j, case]
                    for k in range(width if source >= 0 else 0):
                        utility[j, k] += slope * log_units[source, j, k]
                for k in range(width):
                    log_units[case, j, k] = utility[j, k] * inverse_lambdas[j]
            offset = 0
            for start, stop in spans:
                nest_term[:] = 0.0
                for j in range(start, stop):
                    derivative = nest_derivatives[offset + j - start, case]
                    for k in range(width):
                        nest_term[k] += derivative * utility[j, k]
                for j in range(start, stop):
                    for k in range(width):
                        log_units[case, j, k] += nest_term[k]
                offset += stop - start
            for j in range(count):
                for k in range(width):
                    result[j, first + k] += units[j, case] * log_units[case, j, k]
