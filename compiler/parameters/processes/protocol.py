"""The interface of an effect process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup

if TYPE_CHECKING:
    from choicec.compiler.parameters.graph import ParameterGraph

type UnseenSampler = Callable[[Floats, Floats], None]
"""Takes the fit's draws and the design's values by [draw, position], and fills in the latter."""


@dataclass(frozen=True)
class UnseenLevels:
    """What a design bound to new data lacks from a fit."""

    is_unseen: Bools
    """By position in the design's parameters."""
    column_by_name: Mapping[str, int]
    """The column of each of the fit's parameters in its draws."""
    sample_noise: Callable[[Sequence[str], int], Floats]
    """Maps names and a draw count to standard normals by [draw, name], seeded by name."""


class EffectProcess(Protocol):
    def define_effects(self, graph: ParameterGraph, grouping: RandomEffectGroup) -> None:
        """Add the random variables of `grouping` to `graph`, for both the tape and PyMC."""

    def build_unseen_sampler(
        self, grouping: RandomEffectGroup, levels: UnseenLevels
    ) -> UnseenSampler:
        """Return a sampler of the unseen members of `grouping`, given the fitted ones."""

    def format_distribution(self, effect: RandomEffect, base: str) -> str:
        """Return the distribution of `effect` around the parameter named `base`, for `explain`."""
