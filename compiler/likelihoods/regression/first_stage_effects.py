"""The group effects of a first stage, when the model's intercepts are partially pooled.

A store with high demand may also charge high prices. So a first stage has an effect for each of
the model's, which is normal around a multiple of that one. The two equations' effects are then
jointly normal with a free correlation, and the model's own equation is unchanged.
"""

from dataclasses import replace

import numpy as np

from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.linear_predictors import Predictor, Predictors
from choicec.compiler.predictors.parameter_vector import ZERO, ParameterBlock, Parameters
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.dsl.ir.parameter_references import ParameterKey, create_key


def find_pooled_intercepts(
    scope: ExpressionEvaluator, predictors: Predictors
) -> list[tuple[RandomEffectGroup, RandomEffect]]:
    """A chooser's tastes cannot move the attributes on offer, so a choice model has none."""
    return [
        (grouping, effect)
        for grouping in (predictors.groupings if scope.spec.kind != "choice" else ())
        for effect in grouping.effects
        if effect in predictors.main.effects and effect.term.is_intercept
    ]


def add_stage_effects(
    parameters: Parameters,
    stage: Predictor,
    prefix: str,
    sources: list[tuple[RandomEffectGroup, RandomEffect]],
) -> tuple[Predictor, list[RandomEffectGroup]]:
    """Return `stage` with a counterpart of each of `sources`, and the new groupings."""
    pairs = [(g.group, _add_counterpart(parameters, source, prefix)) for g, source in sources]
    groupings = [RandomEffectGroup(group, [effect], "independent") for group, effect in pairs]
    return replace(stage, effects={effect: effect.pieces for _, effect in pairs}), groupings


def _add_counterpart(parameters: Parameters, source: RandomEffect, prefix: str) -> RandomEffect:
    def add_prefix(keys: tuple[ParameterKey, ...]) -> tuple[ParameterKey, ...]:
        return tuple(replace(key, factors=key.factors | create_key(prefix).factors) for key in keys)

    term, node = replace(source.term, prefix=prefix, block=None, pieces=[]), source.block.node
    name, labels = f"{prefix}:{source.block.name}", source.sd.labels
    group = source.block.name.removeprefix(source.term.name)
    loading_keys = (create_key(prefix, f"loading({source.block.name})"),)
    loading = ParameterBlock(
        f"{prefix}:loading({source.block.name})", "coefficient", loading_keys, labels, node
    )
    sd = ParameterBlock(
        f"sd({name})", "sd", add_prefix(source.sd.keys), labels, node, f"sd({term.name}\0{group})"
    )
    block = ParameterBlock(name, "effect", (), source.block.labels, node)
    base = np.full(len(source.level), ZERO)
    parameters.add_block(loading)
    parameters.add_block(sd)
    parameters.add_block(block, base)
    lookup = np.full(parameters.size, ZERO)
    lookup[source.block.positions] = block.positions
    return RandomEffect(
        term=term,
        columns=source.columns,
        block=block,
        sd=sd,
        column=source.column,
        level=source.level,
        base=base,
        pieces=[piece.remap_indexes(lookup) for piece in source.pieces],
        sign=0,
        loading=(loading, source),
    )
