"""Reads best-worst tasks. The worst is chosen from the other items, with utilities negated."""

import numpy as np

from choicec.compiler.arrays import Array, Bools, Ints
from choicec.compiler.likelihoods.exploded_logit.stages import UNPICKED, ChoiceStages
from choicec.compiler.likelihoods.exploded_logit.validation import (
    mark_cases,
    refuse_cases,
    refuse_unavailable_picks,
)
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name


class BestWorstPicks(ChoiceStages):
    signs = (1, -1)
    model_name = "best-worst"
    case_noun = "task"

    def format_columns(self, steps: Ints) -> dict[str, Array]:
        return {name: (steps == stage).astype(np.int64) for stage, name in enumerate(self.columns)}


def read_best_worst(context: BindingContext) -> BestWorstPicks:
    rows, statement = context.scope.rows, context.scope.spec.find_all(st.BestWorst)[0]
    steps = np.full(len(rows), UNPICKED)
    if context.observed:
        is_best = _read_pick(context, statement.outcome, "best")
        is_worst = _read_pick(context, statement.worst, "worst")
        hint = "Correct those tasks, or leave them out with `keep`."
        is_both = mark_cases(rows, is_best & is_worst)
        refuse_cases(rows, is_both, statement.worst, "one item is both best and worst", hint)
        steps[is_best], steps[is_worst] = 0, 1
    return BestWorstPicks(steps, (statement.outcome.name, statement.worst.name))


def _read_pick(context: BindingContext, column: Name, role: str) -> Bools:
    """Return the mask of the rows that `column` marks, which must be one in each task.

    An empty cell counts as 0.
    """
    refuse_unavailable_picks(context, column)
    rows = context.scope.rows
    values = context.scope.require_numbers(column, np.zeros(len(rows), dtype=bool))
    values = np.where(np.isnan(values), 0.0, values)
    is_invalid = mark_cases(rows, (values != 0) & (values != 1))
    hint = f"If it names the {role} item, write `let is_{role} = {column.name} == item`."
    refuse_cases(rows, is_invalid, column, f"`{column.name}` is not 1 or 0", hint)
    counts = np.bincount(rows.case, values)
    hint = f"Each task needs exactly one {role} row. Does `per` list all of a task's keys?"
    refuse_cases(rows, counts == 0, column, f"no item is {role}", hint)
    refuse_cases(rows, counts > 1, column, f"several items are {role}", hint)
    return np.asarray(values == 1)
