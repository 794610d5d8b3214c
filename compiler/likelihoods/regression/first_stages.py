"""`instrument`: first stages for endogenous columns, fitted jointly with the model.

The errors are jointly normal. The equations are written one after another, each with the earlier
ones' residuals among its terms, which makes the last a control function.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.regression.dispersion import add_dispersion
from choicec.compiler.likelihoods.regression.first_stage_effects import add_stage_effects
from choicec.compiler.predictors.design_matrix import (
    ONE_COLUMN,
    Coding,
    IndexedColumn,
    compact_indexes,
)
from choicec.compiler.predictors.endogeneity import (
    EndogenousVariable,
    find_endogenous_columns,
    find_endogenous_forms,
    get_offset_regressors,
    get_variables,
    is_endogenous,
    validate_control_function,
    validate_targets,
)
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ParameterBlock, Parameters
from choicec.compiler.predictors.pooling import PoolingBuilder, RandomEffect, RandomEffectGroup
from choicec.compiler.predictors.redundancy.aliasing import omit_redundant_columns
from choicec.compiler.predictors.redundancy.column_space import ColumnSpace
from choicec.compiler.predictors.terms import (
    PlannedTerm,
    get_coding_version,
    plan_regression,
    plan_term,
)
from choicec.dsl.diagnostics import (
    Diagnostic,
    create_diagnostic,
    create_error,
    format_count,
    format_list,
)
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formulas import Term, expand_formula
from choicec.dsl.ir.parameter_references import create_key
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.registry.families import inverts_shares

if TYPE_CHECKING:
    pass

_WEAK_F = 10
_MAX_FIRST_STAGES = 12


@dataclass(frozen=True)
class FirstStages:
    equations: list[tuple[EndogenousVariable, Predictor, dict[str, int]]]
    """Each stage's response, its predictor and the position of its `sigma`."""
    controls: list[IndexedColumn]
    """The residuals' pieces, for the model's own predictor."""
    warnings: list[Diagnostic]
    groupings: list[RandomEffectGroup]


class _Instruments:
    """The right side of every first stage: the exogenous terms, and the excluded instruments."""

    def __init__(self, scope: ExpressionEvaluator, predictor: Predictor) -> None:
        included = list(_plan_included_terms(scope, predictor))
        excluded = _plan_excluded_terms(scope, included)
        self.terms = included + excluded
        for term in self.terms:
            term.columns, term.prefix = term.coding, "first stage"
        omit_redundant_columns(scope, "the first stage", self.terms, within_cases=False)
        inside = scope.rows.inside
        self._weights = scope.weights if inside is None else scope.weights * inside
        # With no outside good a constant cancels out of utility, so it is no instrument.
        included += [t for t in excluded if t.is_intercept and scope.spec.layout and inside is None]
        self._restricted, self._full = self._build_space(included), self._build_space(self.terms)
        self.excluded_count = self._full.rank - self._restricted.rank

    def _build_space(self, terms: list[PlannedTerm]) -> ColumnSpace:
        pieces, count = [IndexedColumn(None, 0)], 1
        for term in terms:
            assert term.columns is not None
            pieces += term.columns.map_to_positions(count + np.arange(len(term.columns.labels)))
            count += len(term.columns.labels)
        return ColumnSpace(pieces, self._weights, count, np.arange(1, count))

    def compute_strength(self, responses: list[EndogenousVariable]) -> float:
        """Return Cragg and Donald's statistic, which for one response is the first stage's F."""
        if self.excluded_count < len(responses):
            return 0.0
        values = np.column_stack([response.values for response in responses])
        restricted = self._restricted.compute_residuals(values)
        scales = np.maximum(np.linalg.norm(restricted, axis=0), 1e-300)
        residuals = self._full.compute_residuals(values) / scales
        total, unexplained = (x.T @ x for x in (restricted / scales, residuals))
        if np.linalg.eigvalsh(unexplained)[0] < 1e-12:  # The joint likelihood would be unbounded.
            return np.nan
        ratios = np.linalg.eigvals(np.linalg.solve(unexplained, total - unexplained)).real
        return float(ratios.min() * (self._weights.sum() - self._full.rank) / self.excluded_count)


def build_first_stages(
    scope: ExpressionEvaluator,
    parameters: Parameters,
    predictor: Predictor,
    implied_endogenous: list[EndogenousVariable],
    pooled: list[tuple[RandomEffectGroup, RandomEffect]],
) -> FirstStages:
    """Build a first stage for each endogenous column of `predictor` and each of
    `implied_endogenous`, which the model's form makes endogenous.

    `pooled` are its partially pooled intercepts.
    """
    node, inside = scope.spec.find_all(st.Instrument)[0], scope.rows.inside
    instruments = _Instruments(scope, predictor)
    implied_endogenous = [
        replace(x, values=np.where(True if inside is None else inside, x.values, 0.0))
        for x in implied_endogenous
    ]
    responses = (
        _choose_responses(scope, predictor, instruments, implied_endogenous) + implied_endogenous
    )
    warnings = _check_strength(node, instruments, responses)
    stages: list[tuple[EndogenousVariable, Predictor]] = []
    equations, groupings = [], []
    pooling_builder = PoolingBuilder(scope, parameters, [])
    for column in responses:
        prefix = _choose_prefix(scope, column, instruments.terms, predictor.terms)
        terms = [replace(term, prefix=prefix) for term in instruments.terms]
        for term in terms:
            pooling_builder.add_coefficients(term)
        stage = Predictor(terms, [piece for term in terms for piece in term.pieces], [])
        stage, stage_groupings = add_stage_effects(parameters, stage, prefix, pooled)
        groupings += stage_groupings
        controlled = stage.with_offsets(_add_residual_terms(parameters, stages, prefix, node))
        sigma = add_dispersion(parameters, "normal", node, prefix)
        equations.append((column, controlled, sigma))
        stages.append((column, stage))
    controls = _add_residual_terms(parameters, stages, "", node)
    return FirstStages(equations, controls, warnings, groupings)


def find_control_positions(parameters: Parameters, predictor: Predictor) -> Ints:
    """Return those of the residuals' coefficients, the only coefficients among the offsets."""
    indexes = [piece.index for piece in predictor.offsets if isinstance(piece.index, int)]
    starts = [b.start for b in parameters.blocks if b.role == "coefficient" and b.start in indexes]
    return np.array(starts, dtype=np.int64)


def _choose_prefix(
    scope: ExpressionEvaluator,
    response: EndogenousVariable,
    regressors: list[PlannedTerm],
    terms: list[PlannedTerm],
) -> str:
    """Return the prefix of a first stage's parameter names.

    `price:promo` cannot name both an interaction among `terms` and one of `regressors`.
    """
    name = response.alias or response.name
    targets = [
        format_term_name(instrument.target) for instrument in scope.spec.find_all(st.Instrument)
    ]
    keys = {create_key(name, *regressor.term.key.factors) for regressor in regressors}
    is_ambiguous = any(term.term.key in keys for term in terms)
    is_column = bool(response.alias) and name not in targets
    return (
        f"first_stage({name})"
        if (is_ambiguous or is_column) and get_coding_version(scope) > 1
        else name
    )


def _choose_responses(
    scope: ExpressionEvaluator,
    predictor: Predictor,
    instruments: _Instruments,
    implied_endogenous: list[EndogenousVariable],
) -> list[EndogenousVariable]:
    """Return every endogenous column if the instruments identify them all, as in 2SLS.

    Otherwise each statement has one first stage, whose residual is a control function for all the
    terms that depend on its left side, such as `price:promo` and `I(price^2)`.
    """
    spec = scope.spec
    terms = predictor.terms + [effect.term for effect in predictor.effects]
    forms = find_endogenous_forms(scope, terms)
    if get_coding_version(scope) == 1:
        return forms
    if not implied_endogenous:
        validate_targets(scope, terms)
    limit = min(instruments.excluded_count - len(implied_endogenous), _MAX_FIRST_STAGES)
    columns = list(islice(find_endogenous_columns(scope, predictor.terms), max(limit, 0) + 1))

    def identifies_every_column() -> bool:
        is_linear = spec.layout is None or inverts_shares(spec)
        has_offset = any(is_endogenous(scope, (x,)) for x in get_offset_regressors(spec))
        is_plain = is_linear and not has_offset and not predictor.effects
        if not (is_plain and len(forms) <= len(columns) <= limit):
            return False
        if len(forms) == len(columns):
            pairs = ((x.values, y.values) for x in columns for y in forms)
            return sum(np.array_equal(*pair) for pair in pairs) < len(forms)
        return instruments.compute_strength(columns + implied_endogenous) >= _WEAK_F

    if scope.state.get_or_compute(
        "each endogenous column has a first stage", identifies_every_column
    ):
        return columns
    factors = (factor for term in instruments.terms for factor in term.term.factors)
    regressors = set().union(*(get_variables(spec, factor) for factor in factors))
    validate_control_function(scope, terms, forms, regressors)
    return forms


def _plan_included_terms(scope: ExpressionEvaluator, predictor: Predictor) -> Iterator[PlannedTerm]:
    """Yield a copy of each exogenous term, with the columns that it has in a first stage."""
    has_level = any(term.prefix == "market" for term in predictor.terms)
    is_current = get_coding_version(scope) > 1
    keys = {term.term.key for term in predictor.terms}
    for term in predictor.terms:
        if term.block and term.columns and not is_endogenous(scope, term.term.factors):
            needs_reference = not has_level and (term.is_intercept or is_current)
            unspread = (term.base_columns if is_current else None) or term.coding
            coding = _add_reference_columns(term, unspread) if needs_reference else term.columns
            if term.prefix == "market" and is_current:  # A product may have a market's label.
                coding = Coding(coding.pieces, tuple(("market", *x) for x in coding.labels))
            yield PlannedTerm(
                term.term,
                coding,
                full_rank_names=term.full_rank_names,
                node=term.node,
                origin=term.origin,
            )
    for regressor in get_offset_regressors(scope.spec) if is_current else ():
        linear_term = Term((regressor,))
        if linear_term.key not in keys and not is_endogenous(scope, linear_term.factors):
            keys.add(linear_term.key)
            planned = plan_term(scope, linear_term, set(), scope.rows.inside, None)
            yield replace(planned, origin="implicit")


def _add_reference_columns(term: PlannedTerm, unspread: Coding) -> Coding:
    """A first stage explains levels, so a chooser term needs the reference alternative too."""
    assert term.columns is not None
    if term.coefficient_kind != "chooser" or len(term.columns.pieces) != len(unspread.pieces):
        return term.columns
    column_count, pieces = len(term.columns.labels), []
    for coded_piece, base_piece in zip(term.columns.pieces, unspread.pieces, strict=True):
        is_left_out = (np.asarray(coded_piece.index) < 0) & (np.asarray(base_piece.index) >= 0)
        pieces.append(
            IndexedColumn(
                coded_piece.values,
                np.where(is_left_out, column_count + base_piece.index, coded_piece.index),
            )
        )
    labels = (*term.columns.labels, *((*label, "reference") for label in unspread.labels))
    return Coding(tuple(pieces), labels).multiply_columns(ONE_COLUMN)


def _plan_excluded_terms(
    scope: ExpressionEvaluator, included: list[PlannedTerm]
) -> list[PlannedTerm]:
    """Every first stage uses all of them. Its intercept is omitted if `included` span it."""
    keys = {term.term.key for term in included}
    excluded = []
    for instrument in scope.spec.find_all(st.Instrument):
        formula = expand_formula(instrument.formula)
        if formula.groups or formula.offsets:
            message = "a first stage takes plain terms"
            raise create_error(
                "bad-instrument", instrument, message, "Remove its group terms and offsets."
            )
        for term in plan_regression(scope, formula, instrument, row_mask=scope.rows.inside):
            if term.name == format_term_name(instrument.target):
                message = f"`{term.name}` cannot be its own instrument"
                raise create_error(
                    "bad-instrument", term.node, message, "List what moves it, like cost."
                )
            if term.term.key not in keys:
                keys.add(term.term.key)
                excluded.append(replace(term, origin="implicit") if term.is_intercept else term)
    return excluded


def _check_strength(
    node: st.Instrument, instruments: _Instruments, responses: list[EndogenousVariable]
) -> list[Diagnostic]:
    names = format_list(response.name for response in responses)
    if instruments.excluded_count < len(responses):
        message = (
            f"{format_count(instruments.excluded_count, 'instrument')} cannot identify {names}"
        )
        hint = "Add instruments that the model's own terms do not span, or `tie lambda by depth`."
        raise create_error("bad-instrument", node, message, hint)
    strength = instruments.compute_strength(responses)
    if np.isnan(strength):
        message = f"the instruments and exogenous terms determine {names} exactly"
        raise create_error("bad-instrument", node, message, "Remove any that is computed from it.")
    if strength >= _WEAK_F:
        return []
    message = (
        f"the instruments barely move {names}: F is {strength:.1f}, and should exceed {_WEAK_F}"
    )
    hint = "The estimate then leans on the prior and on chance. Find stronger instruments."
    return [create_diagnostic("weak-instrument", node, message, hint)]


def _add_residual_terms(
    parameters: Parameters,
    stages: list[tuple[EndogenousVariable, Predictor]],
    prefix: str,
    node: st.Instrument,
) -> list[IndexedColumn]:
    """Return the indexed columns of each residual in `stages`, times a new coefficient named
    with `prefix`.
    """
    pieces = []
    for column, stage in stages:
        name_parts = [*filter(None, [prefix]), f"residual({column.alias or column.name})"]
        block = parameters.add_block(
            ParameterBlock(
                ":".join(name_parts), "coefficient", (create_key(*name_parts),), [""], node
            )
        )
        pieces.append(IndexedColumn(column.values, block.start))
        random = stage.pieces[len(stage.common) :]
        for part, add_derived in (
            (stage.common, parameters.add_derived),
            *[(random, parameters.add_random_derived)] * bool(random),
        ):
            local, used = compact_indexes(part)
            products = add_derived(
                -symbolic.lookup_parameters(block.start) * symbolic.lookup_parameters(used)
            )
            pieces += [piece.remap_indexes(products) for piece in local]
    return pieces
