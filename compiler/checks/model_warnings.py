"""Data-dependent warnings about models that are valid but probably misspecified.

They run whenever a model is bound. Each check returns early if it does not apply, and those that
read rows use a bounded sample.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.checks.collinearity import check_collinearity
from choicec.compiler.checks.prior_warnings import check_prior_scales, check_prior_signs
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, format_count

if TYPE_CHECKING:
    from choicec.compiler.design import Design

_MAX_WARNED_LEVEL_COUNT = 3


def collect_model_warnings(design: Design) -> list[Diagnostic]:
    checks = (
        check_prior_signs,
        check_prior_scales,
        design.outcome.collect_warnings,
        check_collinearity,
        _check_few_levels,
    )
    with np.errstate(all="ignore"):
        return [warning for check in checks for warning in check(design)]


def _check_few_levels(design: Design) -> Iterator[Diagnostic]:
    has_prior = {
        assignment.block
        for assignment in design.assignments
        if assignment.prior.written is not None
    }
    for grouping in design.predictors.groupings:
        for effect in grouping.effects:
            # The levels nested within an outer group are still partially pooled.
            if effect.has_children or effect.sd in has_prior:
                continue
            level_count = np.count_nonzero(np.bincount(effect.level))
            if (
                level_count <= _MAX_WARNED_LEVEL_COUNT
                and design.constraints.is_free(effect.sd.positions).any()
            ):
                message = (
                    f"`{grouping.group.name}` has only {format_count(int(level_count), 'level')}, "
                    "too few to learn how much they differ"
                )
                hint = f"Pool with `none`, or write `prior {effect.sd.name} ~ ...`."
                yield create_diagnostic("few-levels", effect.sd.node, message, hint)
                break
