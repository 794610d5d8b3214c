"""Effects that are independent across levels and columns: `partial`, and `(x || g)`."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.expressions.symbolic import Symbolic, create_constant, lookup_parameters
from choicec.compiler.parameters.processes.protocol import UnseenLevels, UnseenSampler
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup

if TYPE_CHECKING:
    from choicec.compiler.parameters.graph import ParameterGraph


class IndependentProcess:
    def define_effects(self, graph: ParameterGraph, grouping: RandomEffectGroup) -> None:
        for effect in grouping.effects:
            columns = effect.column if len(effect.sd.labels) > 1 else 0
            sd = lookup_parameters(effect.sd.start + columns)
            members = np.arange(len(effect.level))
            shift: Symbolic = create_constant(0.0)
            if effect.loading:
                block, source = effect.loading
                parameters, positions = graph.design.parameters, source.block.positions
                deviations = parameters.sum_coefficients(members, positions, len(members))
                shift = lookup_parameters(block.positions[effect.column]) * deviations
            graph.define_effect(effect, members, shift, sd)

    def build_unseen_sampler(
        self, grouping: RandomEffectGroup, levels: UnseenLevels
    ) -> UnseenSampler:
        members = [np.flatnonzero(levels.is_unseen[e.block.positions]) for e in grouping.effects]
        names = [
            [effect.block.names[member] for member in unseen]
            for effect, unseen in zip(grouping.effects, members, strict=True)
        ]
        bounding = [_find_bounding_columns(effect, levels) for effect in grouping.effects]

        def sample_unseen(draws: Floats, values: Floats) -> None:
            noise = [levels.sample_noise(effect_names, len(draws)) for effect_names in names]
            scores = self.correlate_scores(grouping, noise, values)
            for effect, unseen, score, columns in zip(
                grouping.effects, members, scores, bounding, strict=True
            ):
                step = score * values[:, effect.sd.positions[effect.column[unseen]]]
                base = values[:, effect.base[unseen]]
                sampled = base * np.exp(step) if effect.sign else base + step
                if columns:
                    fitted = draws[:, columns]
                    sampled = sampled.clip(fitted.min(axis=1)[:, None], fitted.max(axis=1)[:, None])
                values[:, effect.block.positions[unseen]] = sampled

        return sample_unseen

    def correlate_scores(
        self, grouping: RandomEffectGroup, noise: list[Floats], values: Floats
    ) -> list[Floats]:
        """Return each effect's z-scores by [draw, member], from its independent `noise`."""
        return noise

    def format_distribution(self, effect: RandomEffect, base: str) -> str:
        if effect.sign:
            return f"{base} * LogNormal(0, {effect.sd.name})"
        if effect.loading:
            block, source = effect.loading
            base = f"{block.name} * deviation of {source.block.name}"
        return f"Normal({base}, {effect.sd.name})"


def _find_bounding_columns(effect: RandomEffect, levels: UnseenLevels) -> list[int]:
    """For a pooled dispersion, return the fitted levels' columns, whose range bounds a new level.

    With an unbounded lognormal sigma, the mean of a log outcome would be infinite.
    """
    if effect.term.block is None or effect.term.block.role != "dispersion":
        return []
    prefix = f"{effect.term.name}["
    return [column for name, column in levels.column_by_name.items() if name.startswith(prefix)]
