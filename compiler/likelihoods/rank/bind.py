"""Reads full and partial rankings. Stage k picks the alternative with rank k + 1."""

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.values import mark_run_starts
from choicec.compiler.likelihoods.exploded_logit.stages import UNPICKED, ChoiceStages
from choicec.compiler.likelihoods.exploded_logit.validation import (
    mark_cases,
    refuse_cases,
    refuse_unavailable_picks,
)
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name


class Rankings(ChoiceStages):
    signs = (1,)
    model_name = "rank-ordered"
    case_noun = "ranking"

    def format_columns(self, steps: Ints) -> dict[str, Array]:
        return {self.columns[0]: steps + 1}


def read_rankings(context: BindingContext) -> Rankings:
    scope, rows = context.scope, context.scope.rows
    column = scope.spec.find_all(st.Rank)[0].outcome
    if not context.observed:
        return Rankings(np.full(len(rows), UNPICKED), (column.name,))
    refuse_unavailable_picks(context, column)
    ranks = scope.require_numbers(column, np.zeros(len(rows), dtype=bool))
    _validate_ranks(rows, ranks, column)
    return Rankings(np.where(np.isnan(ranks), UNPICKED, ranks - 1).astype(np.int64), (column.name,))


def _validate_ranks(rows: Rows, ranks: Floats, column: Name) -> None:
    is_ranked = ~np.isnan(ranks)
    order = np.lexsort((ranks, rows.case))
    is_tied = ~mark_run_starts(rows.case) & (ranks[order] == np.roll(ranks[order], 1))
    ranked_counts = np.bincount(rows.case, is_ranked)
    checks = (
        (
            mark_cases(rows, is_ranked & ((ranks < 1) | (ranks != np.floor(ranks)))),
            f"`{column.name}` is not a whole number from 1",
            "The best alternative has rank 1. Leave the cell of an unranked one empty.",
        ),
        (
            mark_cases(rows, is_tied),
            "ranks are tied",
            "Leave the ranks empty from the tie on. Does `per` list all of a task's keys?",
        ),
        (
            mark_cases(rows, ranks > ranked_counts[rows.case]),
            "ranks have a gap",
            "The ranks of a task must be 1, 2, 3 and so on. Only the last ones may be left out.",
        ),
        (ranked_counts == 0, "no alternative is ranked", "Leave those tasks out with `keep`."),
    )
    for is_invalid, problem, hint in checks:
        refuse_cases(rows, is_invalid, column, problem, hint)
