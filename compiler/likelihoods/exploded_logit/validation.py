"""Errors in a survey's responses, which name the person and the task."""

import numpy as np

from choicec.compiler.arrays import Bools
from choicec.compiler.data.rows import Rows
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.nodes import Node


def refuse_cases(rows: Rows, is_invalid: Bools, node: Node, problem: str, hint: str) -> None:
    """Raise if `is_invalid`, a mask of the cases of `rows`, has any."""
    if is_invalid.any():
        message = f"{problem} in {rows.describe_cases(np.flatnonzero(is_invalid))}"
        raise create_error("bad-choice", node, message, hint)


def mark_cases(rows: Rows, row_mask: Bools) -> Bools:
    """Return, by case, whether any of its rows is in `row_mask`."""
    return np.logical_or.reduceat(row_mask, rows.case_starts)


def refuse_unavailable_picks(context: BindingContext, column: Name) -> None:
    """Raise if `column` is positive in a row of the bound cases that `available` removed."""
    selection = context.selection
    if (available := context.scope.spec.find_first(st.Available)) is None:
        return
    rows = selection.scope.rows
    is_removed = selection.row_mask & (selection.availability == 0)
    is_invalid = mark_cases(rows, is_removed & (selection.scope.evaluate_numbers(column) > 0))
    problem = f"`{column.name}` marks an alternative that is not available"
    hint = "Mend `available` or the data, or leave those cases out with `keep`."
    refuse_cases(rows, is_invalid, available, problem, hint)
