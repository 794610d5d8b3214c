"""Builds a spec's linear predictors: terms, then pooling, then offsets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.data.values import Labels
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.consumer_terms import remove_demographic_terms
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.fixed_effects import separate_fixed_effects
from choicec.compiler.predictors.grouping_factors import (
    build_pooling_requests,
    build_random_effect_request,
    split_class_requests,
)
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_expressions import ParameterExpressionBuilder
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters
from choicec.compiler.predictors.pooling import PoolingBuilder, RandomEffect, RandomEffectGroup
from choicec.compiler.predictors.redundancy.aliasing import omit_redundant_columns
from choicec.compiler.predictors.terms import (
    PlannedTerm,
    find_owned_alternatives,
    is_inclusive_value,
    plan_classes,
    plan_params,
    plan_regression,
    plan_utility,
)
from choicec.compiler.predictors.total_terms import plan_implicit_total_terms
from choicec.compiler.selection.layouts import validate_design_size
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import Formula, expand_formula
from choicec.dsl.registry.families import has_cutpoints


@dataclass(frozen=True)
class Predictor:
    """A linear predictor's indexed columns, grouped into common terms, offsets and random
    effects.
    """

    terms: list[PlannedTerm]
    common: list[IndexedColumn]
    offsets: list[IndexedColumn]
    effects: dict[RandomEffect, list[IndexedColumn]] = field(default_factory=dict)

    @property
    def pieces(self) -> list[IndexedColumn]:
        varying = [piece for pieces in self.effects.values() for piece in pieces]
        return [*self.common, *self.offsets, *varying]

    def take_rows(self, index: Ints) -> Predictor:
        # Pieces that share their values must go on sharing them: the packer merges those.
        values_by_id = {id(p.values): p.values[index] for p in self.pieces if p.values is not None}

        def take_piece_rows(pieces: list[IndexedColumn]) -> list[IndexedColumn]:
            index_only_pieces = (replace(piece, values=None).take_rows(index) for piece in pieces)
            return [
                replace(b, values=values_by_id.get(id(p.values)))
                for b, p in zip(index_only_pieces, pieces, strict=True)
            ]

        effects = {effect: take_piece_rows(pieces) for effect, pieces in self.effects.items()}
        return Predictor(
            self.terms, take_piece_rows(self.common), take_piece_rows(self.offsets), effects
        )

    def select_terms(self, is_kept: Callable[[PlannedTerm], bool]) -> Predictor:
        """Return the terms and group effects for which `is_kept` holds, with all the offsets."""
        terms = list(filter(is_kept, self.terms))
        effects = {effect: x for effect, x in self.effects.items() if is_kept(effect.term)}
        return Predictor(terms, [x for term in terms for x in term.pieces], self.offsets, effects)

    def with_offsets(self, offsets: list[IndexedColumn]) -> Predictor:
        return replace(self, offsets=self.offsets + offsets)


@dataclass(frozen=True)
class Predictors:
    main: Predictor
    total: Predictor | None
    params: list[PlannedTerm]
    groupings: list[RandomEffectGroup]
    expression_builder: ParameterExpressionBuilder
    membership: Predictor | None = None
    scale: Predictor | None = None

    @property
    def person(self) -> Labels | None:
        """In a mixed logit, the finest group that describes the chooser."""
        groups = [g.group.labels for g in self.groupings if g.group.granularity == "cases"]
        return max(groups, key=lambda labels: len(labels.levels), default=None)


def build_predictors(
    scope: ExpressionEvaluator, parameters: Parameters, tree: NestTree | None
) -> Predictors:
    spec, inside = scope.spec, scope.rows.inside
    parts = remove_demographic_terms(scope, expand_formula_parts(spec))
    formulas: list[tuple[Formula, str, Bools | None]] = []
    for part in parts:
        row_mask = inside
        if tree and part.owner is not None:
            row_mask = np.isin(
                scope.rows.alternatives.codes, find_owned_alternatives(scope, part.owner, tree)
            )
            if part.formula.groups:
                message = "a group term belongs in the `utility` equation"
                hint = "Move it there, or pool the term with `pool`."
                raise create_error("bad-pooling", part.formula.groups[0].node, message, hint)
        formulas.append((part.formula, "", row_mask))
    if tree:
        planned = plan_utility(scope, parts, tree)
        planned = plan_classes(scope, planned) if spec.find_first(st.Classes) else planned
    else:
        intercept = parts[0].formula.intercept or has_cutpoints(spec)
        formula = replace(parts[0].formula, intercept=intercept)
        planned = plan_regression(scope, formula, spec.equations[0])
    if spec.total:
        total = _remove_inclusive_value(expand_formula(spec.total.parts[0]))
        planned += plan_regression(scope, total, spec.total, "total", inside)
        formulas.append((total, "total", inside))
    if spec.scale:
        scale = replace(expand_formula(spec.scale.parts[0]), intercept=True)
        planned += plan_regression(scope, scale, spec.scale, "scale", inside)
        formulas.append((scale, "scale", inside))
    validate_design_size(len(scope.rows) * sum(len(term.coding.pieces) for term in planned))
    params = plan_params(scope)
    requests = build_pooling_requests(scope, planned + params) + [
        build_random_effect_request(scope, group, planned, prefix)
        for formula, prefix, _ in formulas
        for group in formula.groups
    ]
    requests = split_class_requests(requests)
    planned, requests = separate_fixed_effects(scope, planned, requests)
    pooling_builder = PoolingBuilder(scope, parameters, requests)
    for term in planned + params:
        pooling_builder.code_columns(term)
    planned += plan_implicit_total_terms(scope, planned, requests)
    for prefix, latent in dict.fromkeys((term.prefix, term.class_label) for term in planned):
        terms = [
            term for term in planned if term.prefix == prefix and term.class_label in ("", latent)
        ]
        equation = " ".join(filter(None, [prefix or "the main equation", latent]))
        omit_redundant_columns(scope, equation, terms, tree is not None and not prefix)
    if has_cutpoints(spec):  # They replace the intercept, against which the terms were coded.
        planned = [term for term in planned if not term.is_intercept]
    planned = [term for term in planned if not (term.prefix == "scale" and term.is_intercept)]
    for term in planned + params:
        pooling_builder.add_coefficients(term)
    pooling_builder.add_random_effects()
    effects = [effect for grouping in pooling_builder.groupings for effect in grouping.effects]
    values = {
        param.name: param.pieces + [p for e in effects if e.term is param for p in e.pieces]
        for param in params
    }
    expression_builder = ParameterExpressionBuilder(scope, parameters, values)

    def build_predictor(prefix: str) -> Predictor:
        terms = [term for term in planned if term.prefix == prefix]
        offsets = [
            _build_offset(expression_builder, offset, row_mask)
            for formula, formula_prefix, row_mask in formulas
            for offset in formula.offsets
            if formula_prefix == prefix
        ]
        varying = {e: e.pieces for e in effects if e.term.prefix == prefix and not e.term.is_param}
        return Predictor(
            terms, [piece for term in terms for piece in term.pieces], offsets, varying
        )

    return Predictors(
        build_predictor(""),
        build_predictor("total") if spec.total else None,
        params,
        pooling_builder.groupings,
        expression_builder,
        build_predictor("membership") if spec.find_first(st.Classes) else None,
        build_predictor("scale") if spec.scale else None,
    )


def _build_offset(
    expression_builder: ParameterExpressionBuilder, offset: Expression, row_mask: Bools | None
) -> IndexedColumn:
    row_count = len(expression_builder.scope.rows)
    value = expression_builder.build_expression(offset, row_mask, lambda values, _: values)
    if isinstance(value, symbolic.Constant):
        values = np.broadcast_to(value.values, row_count)
        expression_builder.scope.validate_rows(offset, np.isfinite(values), row_mask)
        return IndexedColumn(values if row_mask is None else np.where(row_mask, values, 0.0), ONE)
    index = np.broadcast_to(expression_builder.parameters.add_derived(value), row_count)
    return IndexedColumn(None, np.where(True if row_mask is None else row_mask, index, ZERO))


def _remove_inclusive_value(formula: Formula) -> Formula:
    for term in filter(is_inclusive_value, formula.terms):
        if len(term.factors) > 1:
            message = "`inclusive_value` cannot be part of an interaction"
            raise create_error(
                "bad-formula", term.factors[0], message, "Add it as a term of its own."
            )
    return replace(formula, terms=tuple(t for t in formula.terms if not is_inclusive_value(t)))
