"""Effects that are multivariate normal within a level: `partial(correlated)`, and `(x | g)`."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.expressions.symbolic import Symbolic, create_constant, lookup_parameters
from choicec.compiler.parameters.effect_scales import order_effects
from choicec.compiler.parameters.processes.independent import IndependentProcess
from choicec.compiler.predictors.pooling import RandomEffectGroup

if TYPE_CHECKING:
    from choicec.compiler.parameters.graph import ParameterGraph


class CorrelatedProcess(IndependentProcess):
    def define_effects(self, graph: ParameterGraph, grouping: RandomEffectGroup) -> None:
        """Define the effects column by column, each conditional on the preceding columns."""
        rows, scores = iter(graph.build_cholesky_rows(grouping)), list[Symbolic]()
        deviations: list[Symbolic] = []
        for effect in order_effects(grouping):
            for column in range(len(effect.sd.labels)):
                *loadings, sd = next(rows)
                shift = sum(
                    (a * z for a, z in zip(loadings, scores, strict=True)), create_constant(0.0)
                )
                members, origin = np.flatnonzero(effect.column == column), None
                if effect.sd in graph.centred_sds:
                    pairs = zip(deviations, graph.centred_sds[effect.sd][1], strict=True)
                    origin = sum(
                        (deviation * -mean for deviation, mean in pairs), create_constant(0.0)
                    )
                variable = graph.define_effect(effect, members, shift, sd, origin)
                scores.append(variable.standardise())
                deviations.append(variable - lookup_parameters(effect.base[members]))

    def correlate_scores(
        self, grouping: RandomEffectGroup, noise: list[Floats], values: Floats
    ) -> list[Floats]:
        assert grouping.correlation is not None
        sizes = [len(effect.sd.labels) for effect in grouping.effects]
        factor = factor_correlations(values[:, grouping.correlation.positions], sum(sizes))
        scores = factor @ np.hstack(noise).reshape(len(values), sum(sizes), -1)
        return [
            part.reshape(len(values), -1) for part in np.split(scores, np.cumsum(sizes)[:-1], 1)
        ]


def factor_correlations(correlations: Floats, size: int) -> Floats:
    """For each row of `correlations`, the Cholesky factor of the `size` by `size` matrix."""
    matrix = np.tile(np.eye(size) * (1 + 1e-13), (len(correlations), 1, 1))
    matrix[:, *np.triu_indices(size, 1)[::-1]] = correlations
    return np.asarray(np.linalg.cholesky(matrix), dtype=float)
