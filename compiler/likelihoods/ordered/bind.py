"""Reads an ordered response, and adds its cutpoints."""

import numpy as np

from choicec.compiler.data.values import parse_decimal
from choicec.compiler.likelihoods.ordered.levels import read_level_codes
from choicec.compiler.likelihoods.ordered.likelihood import OrderedLikelihood
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.dsl import limits
from choicec.dsl.diagnostics import create_error, format_count, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.parameter_references import create_key
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.registry.families import resolve_family


def bind_ordered(context: BindingContext) -> OrderedLikelihood:
    scope, spec = context.scope, context.scope.spec
    family, left = resolve_family(spec), spec.equations[0].left
    levels = family.levels or tuple(
        scope.state.get_or_compute("ordered levels", lambda: _find_numeric_levels(context))
    )
    labels = [str(number) for number in range(1, len(levels))]
    keys = (create_key("cutpoint"),)
    block = ParameterBlock("cutpoint", "cutpoint", keys, labels, spec.find_first(st.Family))
    codes = np.full(len(scope.rows), -1)
    if context.observed:
        codes = read_level_codes(scope, levels, context.predictors)
    return OrderedLikelihood(
        name=format_term_name(left),
        link=family.link,
        levels=levels,
        codes=codes,
        weights=scope.weights,
        predictor=context.predictors.main,
        cutpoints=context.parameters.add_block(block),
    )


def _find_numeric_levels(context: BindingContext) -> list[str]:
    """Return the response's distinct numbers in ascending order. Text has no known order."""
    scope, left = context.scope, context.scope.spec.equations[0].left
    name, hint = format_term_name(left), 'Write `family ordered(levels = ("Low", "High"))`.'
    if not (context.observed or all(map(scope.has_variable, scope.spec.find_source_columns(left)))):
        raise create_error("bad-argument", left, f"the levels of `{name}` are not known", hint)
    levels = scope.require_labels(left).drop_unused_levels().levels
    numbers = {level: x for level in levels if (x := parse_decimal(level)) is not None}
    if len(numbers) < len(levels):
        message = f"`{name}` holds text, whose order is not known: {format_list(levels)}"
        raise create_error("bad-argument", left, message, hint)
    if not 2 <= len(levels) <= limits.MAX_ORDERED_LEVELS:
        message = (
            f"`{name}` has {format_count(len(levels), 'distinct value')}, and an ordered response "
            f"takes from 2 to {limits.MAX_ORDERED_LEVELS}"
        )
        raise create_error("bad-value", left, message, "Check the data, or choose another family.")
    return sorted(levels, key=numbers.__getitem__)
