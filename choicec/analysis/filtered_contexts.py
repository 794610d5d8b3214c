"""Restricts a query to the choices, markets or rows in which a condition holds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from choicec.analysis.analysis_context import AnalysisContext, AnalysisContextGroup
from choicec.analysis.scenarios.action_checks import validate_labels
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression


def parse_condition(context: AnalysisContext, text: str) -> Expression:
    """Parse and check `text` as the `where` of an action."""
    inline_spec = context.parse_inline_statements(f"scenario _ {{\n_ = 0 where {text}\n}}")
    match inline_spec.statements:
        case [st.Scenario(actions=[st.Assign(where=condition)])] if condition is not None:
            return condition
    message = f"`where` must be one condition, and is {text!r}"
    raise create_error("bad-option", None, message, "Write one such as `week > 100`.")


def filter_cases(data: ScenarioData, condition: Expression) -> ScenarioData | None:
    """Return `data` with only the cases in which an available row meets `condition`, or None if
    there are none.
    """
    validate_labels(data, condition)
    case, is_selected = data.rows.case, data.evaluate_condition(condition) & data.available_rows
    if not is_selected.any():
        return None
    filtered = data.derive_scenario(
        row_mask=data.row_mask & (np.bincount(case, is_selected) > 0)[case]
    )
    return replace(filtered, compared_with=filtered)


def filter_contexts(
    contexts: Mapping[str | None, AnalysisContext], text: str
) -> dict[str | None, AnalysisContext]:
    """Return `contexts` restricted to the condition `text`, without the groups that it excludes."""
    first, filtered = next(iter(contexts.values())), dict[str | None, AnalysisContext]()
    condition = parse_condition(first, text)
    # A scenario of the spec may have actions that match only excluded rows.
    group = AnalysisContextGroup(filtered.values, is_complete=False)
    for name, context in contexts.items():
        if (data := filter_cases(context.baseline, condition)) is not None:
            filtered[name] = AnalysisContext(data, context.posterior, context.market_tables, group)
    if not filtered:
        raise create_error("no-data", None, f"no row meets `{text}`", "Widen `where`.")
    return filtered
