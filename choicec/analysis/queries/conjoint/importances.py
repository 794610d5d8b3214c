"""Attribute importances and zero-centred part-worths."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.queries.conjoint.segments import SegmentCoefficients
from choicec.analysis.queries.draw_table import DrawTable
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import Labels
from choicec.compiler.design import Design
from choicec.compiler.predictors.design_matrix import compute_linear_predictor
from choicec.compiler.predictors.parameter_vector import ZERO
from choicec.compiler.predictors.term_coding import is_factor
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir.expressions import Call, Expression, Name
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments

MAX_LEVELS = 500
"""A factor with more levels is an identifier, and not an attribute."""
_MAX_LISTED_NUMBERS = 12
_QUANTILES = (0, 0.25, 0.5, 0.75, 1)
_NOTE = (
    "An importance is the range of an attribute's part-worths as a share of all the ranges, "
    "averaged over respondents. It depends on the range of levels in the data."
)


@dataclass(frozen=True)
class _Attribute:
    name: str
    terms: list[PlannedTerm]
    levels: list[str]
    rows: Ints
    """A row of the design for each level."""


def evaluate_importances(context: AnalysisContext) -> DrawTable:
    """Return each level's mean zero-centred part-worth, beside its attribute's importance."""
    design, posterior = context.baseline.fitted, context.posterior
    segments = SegmentCoefficients(design, posterior.names)
    attributes, notes = _find_attributes(design, segments.terms)
    if not attributes:
        message = "the model has no term that is a function of one attribute"
        hint = "Add the attributes as main effects: `utility ~ brand + price`."
        raise create_error("misplaced-statement", None, message, hint)
    matrices = [np.hstack([_build_level_matrix(t, a.rows) for t in a.terms]).T for a in attributes]
    matrices = [matrix - matrix.mean(axis=1, keepdims=True) for matrix in matrices]
    indexes = [np.hstack([segments.find_term_indexes(t) for t in a.terms]) for a in attributes]
    attribute_index = np.repeat(np.arange(len(attributes)), [len(a.levels) for a in attributes])
    part_worths = np.empty((len(posterior), len(attribute_index)))
    importances = np.empty((len(posterior), len(attributes)))
    money_term = segments.money_term
    price_indexes = segments.find_term_indexes(money_term) if money_term else np.arange(0)
    if money_term:
        notes.append(f"Part-worths are in units of `{money_term.name}`.")
    for index, values in enumerate(posterior.values):
        weights, draw = segments.get_weights(values), values.copy()
        draw[price_indexes] = -1.0
        utilities = [draw[x] @ matrix for x, matrix in zip(indexes, matrices, strict=True)]
        ranges = np.array([np.ptp(x, axis=1) for x in utilities])
        importances[index] = ranges / np.maximum(ranges.sum(axis=0), 1e-300) @ weights
        part_worths[index] = weights @ np.hstack(utilities)

    def build_summary(table: DrawTable) -> pd.DataFrame:
        columns = posterior.summariser.build_columns(importances, "importance", "importance_")
        by_level = {name: values[attribute_index] for name, values in columns.items()}
        return table.labels.assign(**table.build_columns("part_worth"), **by_level)

    records = [(attribute.name, level) for attribute in attributes for level in attribute.levels]
    labels = pd.DataFrame(records, columns=["attribute", "level"])
    return DrawTable(labels, part_worths, posterior, [_NOTE, *notes], build_summary=build_summary)


def _build_level_matrix(term: PlannedTerm, rows: Ints) -> Floats:
    """Return the columns of `term` in `rows`, by [row, column]."""
    assert term.columns is not None
    matrix = np.zeros((len(rows), len(term.columns.labels) + 1))  # Index -1 is the last column.
    for piece in (piece.take_rows(rows) for piece in term.columns.pieces):
        matrix[np.arange(len(rows)), piece.get_indexes(len(rows))] += piece.get_values(len(rows))
    return matrix[:, :-1]


def _find_attributes(
    design: Design, terms: list[PlannedTerm]
) -> tuple[list[_Attribute], list[str]]:
    """Group the main effects among `terms` by the column that they read."""
    spec, scope, omitted = design.spec, design.scope, []
    terms_by_name: dict[str, list[PlannedTerm]] = defaultdict(list)
    values_by_name: dict[str, Labels | Floats] = {}
    is_inside = np.ones(len(scope.rows), bool) if scope.rows.inside is None else scope.rows.inside
    for term in terms:
        candidates: list[tuple[str, Labels | Floats]] = []
        if term.is_intercept and spec.layout:
            name = spec.layout.alternative.name if spec.layout.alternative else "alternative"
            candidates = [(name, scope.rows.alternatives)]
        elif len(term.term.factors) == 1:
            candidates = _list_candidate_attributes(design, term.term.factors[0])
        row_mask = _get_term_rows(term, is_inside)
        match = next((x for x in candidates if _is_function_of(design, term, x[1], row_mask)), None)
        if match:
            terms_by_name[match[0]].append(term)
            values_by_name[match[0]] = match[1]
        elif spec.layout or not term.is_intercept:
            omitted.append(term.name)
    notes = []
    if (is_none := _find_no_choice_rows(values_by_name, is_inside)).any():
        notes.append("The no-choice rows, whose level is `none`, are excluded.")
    attributes = []
    for name, members in terms_by_name.items():
        row_mask = np.any([_get_term_rows(term, is_inside) for term in members], axis=0)
        levels, rows = _select_levels(values_by_name[name], np.flatnonzero(row_mask & ~is_none))
        if 1 < len(levels) <= MAX_LEVELS:
            attributes.append(_Attribute(name, members, levels, rows))
        else:
            omitted.append(name)
    if omitted:
        notes.append(f"These are not the main effect of one attribute: {format_list(omitted)}.")
    return attributes, notes


def _list_candidate_attributes(
    design: Design, factor: Expression
) -> list[tuple[str, Labels | Floats]]:
    """Return the only column behind `factor`, if it has one, and then its own variable."""
    scope, variable = design.scope, factor
    if isinstance(factor, Call) and FUNCTIONS[factor.function].kind == "columns":
        variable = bind_arguments(factor)["x"]
    columns = [x for x in design.spec.find_source_columns(factor) if scope.has_variable(x)]
    nodes = [*(Name(name=x) for x in columns if len(columns) == 1), variable]
    evaluate = scope.evaluate_labels if is_factor(scope, factor) else scope.evaluate_expression
    values = ((format_term_name(node), evaluate(node)) for node in nodes)
    return [(name, x) for name, x in values if isinstance(x, Labels | np.ndarray)]


def _get_term_rows(term: PlannedTerm, is_inside: Bools) -> Bools:
    """Return the rows that `term` applies to, which for a factor include its reference level."""
    if any(piece.values is None for piece in term.pieces):
        return is_inside
    is_used = [piece.get_indexes(len(is_inside)) != ZERO for piece in term.pieces]
    return np.asarray(is_inside & np.any(is_used, axis=0))


def _get_keys(values: Labels | Floats) -> Floats | Ints:
    return values.codes if isinstance(values, Labels) else values


def _is_function_of(
    design: Design, term: PlannedTerm, values: Labels | Floats, row_mask: Bools
) -> bool:
    """Whether `term` adds the same utility to all the rows that share one of `values`."""
    keys = _get_keys(values)
    is_chooser_term = term.coefficient_kind != "shared" and not term.is_intercept
    assert term.columns is not None
    is_unpooled = not term.is_intercept and len(term.columns.labels) > len(term.coding.labels)
    if keys.ndim != 1 or is_chooser_term or is_unpooled:
        return False
    coefficients = np.sin(np.arange(design.parameters.size))  # Distinct, and 0 at `ZERO`.
    utilities = compute_linear_predictor(term.pieces, coefficients, len(row_mask))[row_mask]
    _, first, inverse = np.unique(keys[row_mask], return_index=True, return_inverse=True)
    return bool(np.allclose(utilities, utilities[first][inverse]))


def _find_no_choice_rows(values_by_name: dict[str, Labels | Floats], is_inside: Bools) -> Bools:
    """Return the rows of a level `none` in which every other attribute is constant."""
    keys = list(map(_get_keys, values_by_name.values()))
    for labels in (x for x in values_by_name.values() if isinstance(x, Labels) and len(keys) > 1):
        codes = [code for code, level in enumerate(labels.levels) if level.casefold() == "none"]
        is_none = np.isin(labels.codes, codes) & is_inside
        if is_none.any() and all(np.ptp(x[is_none]) == 0 for x in keys):
            return np.asarray(is_none)
    return np.zeros(len(is_inside), dtype=bool)


def _select_levels(values: Labels | Floats, rows: Ints) -> tuple[list[str], Ints]:
    """Return the levels in `rows`, and a row of each. Many numbers are reduced to quartiles."""
    keys = _get_keys(values)[rows]
    distinct, first = np.unique(keys, return_index=True)
    if isinstance(values, Labels):
        return [values.levels[code] for code in distinct], rows[first]
    if len(distinct) > _MAX_LISTED_NUMBERS:
        is_kept = np.isin(distinct, np.quantile(keys, _QUANTILES, method="nearest"))
        distinct, first = distinct[is_kept], first[is_kept]
    return [f"{value:.10g}" for value in distinct], rows[first]
