"""The checks that need no data."""

from collections.abc import Callable, Iterable
from itertools import islice

from choicec.dsl.checks import (
    causes,
    comparables,
    consumers,
    expressions,
    mixtures,
    nests,
    parameters,
    planning,
    queries,
    scaling,
    structure,
    surveys,
    unused,
)
from choicec.dsl.diagnostics import Diagnostic, SpecError, has_errors, normalize_diagnostics
from choicec.dsl.ir.spec import Spec

_CHECKS: tuple[Callable[[Spec], Iterable[Diagnostic]], ...] = (
    structure.check_duplicates,
    structure.check_placement,
    structure.check_equations,
    structure.check_options,
    structure.check_allowed_codes,
    expressions.check_expressions,
    expressions.check_definitions,
    comparables.check_comparables,
    nests.check_tree,
    nests.check_labels,
    parameters.check_priors,
    parameters.check_constraints,
    parameters.check_pooling,
    parameters.check_targets,
    causes.check_graph,
    consumers.check_consumers,
    mixtures.check_classes,
    mixtures.check_overlaps,
    scaling.check_utility_scaling,
    surveys.check_sequential_choices,
    surveys.check_unlabelled_alternatives,
    surveys.check_ordered_response,
    queries.check_queries,
    planning.check_blocks,
)
_MAX_DIAGNOSTICS_PER_CHECK = 100
"""Bounds the run time, because each diagnostic may search every name for a suggestion."""
_WARNING_CHECKS = (unused.check_unused, causes.check_adjustment)
"""Checks that emit only warnings. They run only on a spec without errors."""


def check_spec(spec: Spec) -> list[Diagnostic]:
    diagnostics: list[Diagnostic] = []
    for check in _CHECKS:
        try:
            diagnostics.extend(islice(check(spec), _MAX_DIAGNOSTICS_PER_CHECK))
        except SpecError as error:
            diagnostics.extend(error.diagnostics)
    if not has_errors(diagnostics):
        diagnostics.extend(warning for check in _WARNING_CHECKS for warning in check(spec))
    return normalize_diagnostics(diagnostics, spec)
