"""The lines of `explain` that list the redundant columns omitted from a model."""

from functools import reduce
from itertools import product
from math import prod

from choicec.compiler.design import Design
from choicec.compiler.predictors.design_matrix import Coding
from choicec.compiler.predictors.redundancy.aliasing import get_omitted_columns
from choicec.compiler.predictors.term_coding import code_term, count_tied_knots, is_factor
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.diagnostics import format_count, format_list
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import Term
from choicec.dsl.ir.printing import format_expression

_MAX_LINES = 12
_MAX_CELLS = 1_000_000


def describe_omitted_columns(design: Design) -> list[str]:
    lines = []
    for name, null_vector in get_omitted_columns(design.scope).items():
        others = [other for other in null_vector if other != name]
        if others:
            lines.append(f"{name} is aliased with {format_list(others, 4)}")
        elif null_vector:
            lines.append(f"{name} has no effect in any fitted row")
        else:
            lines.append(f"{name} sums to zero with other omitted columns")
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES:,} more"]
    for term in design.predictors.main.terms:
        if cells := _find_empty_cells(design, term):
            lines.append(f"{term.name} has no rows for {format_list(cells, 4)}")
    factors = {
        format_expression(x): x for term in design.predictors.main.terms for x in term.term.factors
    }
    for name, factor in factors.items():
        if count := count_tied_knots(design.scope, factor):
            lines.append(
                f"{name} omits {format_count(count, 'column')}, for knots tied at a boundary"
            )
    return lines


def _find_empty_cells(design: Design, term: PlannedTerm) -> list[str]:
    """Return the labels of an interaction's columns that were never built, for lack of rows."""
    scope, factors = design.scope, term.term.factors
    if len(factors) < 2 or term.origin != "formula" or term.class_label not in ("", "class1"):
        return []
    if not all(is_factor(scope, factor) for factor in factors):
        return []
    # A term of one alternative's equation reaches fewer rows, and has fewer levels, than `inside`.
    if any(part.owner is not None for part in expand_formula_parts(design.spec)):
        return []
    codings = [
        code_term(scope, Term((x,)), term.full_rank_names, scope.rows.inside) for x in factors
    ]
    if prod(len(coding.labels) for coding in codings) > _MAX_CELLS:
        return []
    observed = set(reduce(Coding.multiply_columns, codings).labels)
    cells = (sum(labels, ()) for labels in product(*(coding.labels for coding in codings)))
    return [f"[{','.join(cell)}]" for cell in cells if cell not in observed]
