"""Plans a formula's terms: the rows that each applies to, and whether it varies by alternative."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.data.values import compact_codes, find_label
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.design_matrix import ONE_COLUMN, Coding, IndexedColumn
from choicec.compiler.predictors.nest_tree import NestTree, find_alternatives
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.term_coding import code_term, is_factor
from choicec.dsl.checks.mixtures import is_pooled_across_classes
from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression, Name, Number, get_literal_number
from choicec.dsl.ir.formula_parts import FormulaPart, has_intercepts
from choicec.dsl.ir.formulas import Formula, Term, expand_formula, find_full_rank_factors
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import ParameterKey, create_key, parse_reference
from choicec.dsl.ir.spec import Spec, get_equation_owner

CoefficientKind = Literal["shared", "chooser", "specific"]
"""One coefficient, one for each alternative but the reference, or one for each alternative."""


@dataclass(eq=False)
class PlannedTerm:
    term: Term
    coding: Coding
    coefficient_kind: CoefficientKind = "shared"
    full_rank_names: frozenset[str] = frozenset()
    prefix: str = ""
    """Names another equation than the main one, such as `total`."""
    is_param: bool = False
    class_label: str = ""
    """The class whose copy of the term this is."""
    node: Node | None = None
    origin: Literal["formula", "pool", "implicit"] = "formula"
    """`pool` marks further fixed effects. An `implicit` term is omitted where others span it."""
    # Set when the term is pooled and given its parameters.
    columns: Coding | None = None
    base_columns: Coding | None = None
    """`columns` before they are repeated for each alternative or group of products."""
    zero_sum: Ints | None = None
    """Columns with the same number have coefficients that sum to zero."""
    block: ParameterBlock | None = None
    alternatives: tuple[Ints, Ints] | None = None
    """With a coefficient for each alternative: each member's column, and its alternative."""
    pieces: list[IndexedColumn] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.prefix}:{self.term.name}" if self.prefix else self.term.name

    @property
    def keys(self) -> tuple[ParameterKey, ...]:
        """Its whole name and, for a lone basis, the short one: `prior fourier ~ ...`."""
        names = [self.term.key.factors]
        match self.term.factors:
            case (Call(function="poly" | "spline" | "fourier" | "cross" as function),):
                names.append(frozenset([function]))
        return tuple(create_key(*factors, *filter(None, [self.prefix])) for factors in names)

    @property
    def is_intercept(self) -> bool:
        return not self.term.factors

    @property
    def column_labels(self) -> list[str]:
        return list(map(",".join, self.columns.labels)) if self.columns else []

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}[{label}]" if label else self.name for label in self.column_labels]

    def select_columns(self, is_kept: Bools) -> None:
        """Keep the columns where `is_kept`, before the term is given its parameters."""
        assert self.columns is not None
        is_unpooled = self.columns.labels == self.coding.labels
        self.columns = self.columns.select_columns(is_kept)
        if is_unpooled:  # Group effects are built from `coding`, and then omit the same columns.
            pieces = tuple(p for p in self.columns.pieces if np.max(p.index) >= 0)
            self.coding = self.columns = Coding(pieces, self.columns.labels)
        if self.zero_sum is not None:
            self.zero_sum = compact_codes(self.zero_sum[is_kept])[0]
        if self.alternatives is not None:
            sets, alternatives = self.alternatives
            self.alternatives = compact_codes(sets[is_kept])[0], alternatives[is_kept]


def get_coding_version(scope: ExpressionEvaluator) -> int:
    """Return the version of the coding rules. A saved fit keeps the one that it was fitted under.

    Under version 1, a factor in a utility always lacks its reference level, several `pool` lines
    with `none` are crossed, and a first stage is for the `instrument` statement's own left side.
    """
    return scope.state.get_or_set("coding version", 2)


def plan_regression(
    scope: ExpressionEvaluator,
    formula: Formula,
    node: Node,
    prefix: str = "",
    row_mask: Bools | None = None,
) -> list[PlannedTerm]:
    terms = [(Term(), set[str]())] * formula.intercept + resolve_full_rank_factors(
        scope, formula, formula.intercept
    )
    return [
        plan_term(scope, term, full_rank_names, row_mask, node, prefix=prefix)
        for term, full_rank_names in terms
    ]


def plan_utility(
    scope: ExpressionEvaluator, parts: list[FormulaPart], tree: NestTree
) -> list[PlannedTerm]:
    node, inside = scope.spec.layout, scope.rows.inside
    planned = (
        [plan_term(scope, Term(), set(), inside, node, "chooser")] if has_intercepts(parts) else []
    )
    owners: dict[tuple[CoefficientKind, ParameterKey], dict[str | None, Ints | None]] = defaultdict(
        dict
    )
    first_occurrences: dict[tuple[CoefficientKind, ParameterKey], tuple[Term, set[str]]] = {}
    for part in parts:
        alternative_codes = (
            None if part.owner is None else find_owned_alternatives(scope, part.owner, tree)
        )
        is_nest = (
            part.owner is not None
            and find_label(part.owner, scope.rows.alternatives.levels) is None
        )
        coefficient_kind: CoefficientKind = (
            "shared" if part.kind == "generic" or is_nest else part.kind
        )
        for term, full_rank_names in resolve_full_rank_factors(
            scope, part.formula, _spans_constant(scope, part, parts)
        ):
            if is_nest and part.kind != "generic":
                planned.append(
                    _plan_owned_term(
                        scope, term, full_rank_names, {part.owner: alternative_codes}, shared=False
                    )
                )
            else:
                owners[coefficient_kind, term.key][part.owner] = alternative_codes
                first_occurrences.setdefault((coefficient_kind, term.key), (term, full_rank_names))
    for (coefficient_kind, key), alternatives_by_owner in owners.items():
        term, full_rank_names = first_occurrences[coefficient_kind, key]
        applies_to_all = None in alternatives_by_owner
        if applies_to_all:
            planned.append(plan_term(scope, term, full_rank_names, inside, None, coefficient_kind))
            del alternatives_by_owner[None]
        if alternatives_by_owner and coefficient_kind != "shared" and not applies_to_all:
            _validate_reference_term(scope, term, coefficient_kind, alternatives_by_owner)
            planned.append(
                plan_term(
                    scope,
                    term,
                    full_rank_names,
                    _build_owner_row_mask(scope, alternatives_by_owner),
                    None,
                    coefficient_kind,
                )
            )
        elif alternatives_by_owner and coefficient_kind == "shared":
            codes = np.concatenate(
                [
                    alternative_codes
                    for alternative_codes in alternatives_by_owner.values()
                    if alternative_codes is not None
                ]
            )
            overlap = len(np.unique(codes)) < len(codes)
            sets = (
                [{owner: alternatives_by_owner[owner]} for owner in alternatives_by_owner]
                if overlap
                else [alternatives_by_owner]
            )
            planned += [
                _plan_owned_term(scope, term, full_rank_names, s, len(s) > 1 and not applies_to_all)
                for s in sets
            ]
    return planned


def _spans_constant(
    scope: ExpressionEvaluator, part: FormulaPart, parts: list[FormulaPart]
) -> bool:
    """Whether a constant in `part` is redundant. If not, its first factor keeps every level."""
    if has_intercepts(parts) or part.owner is not None or get_coding_version(scope) == 1:
        return True
    has_outside_good = scope.spec.find_first(st.Outside) or scope.spec.find_first(st.MarketSize)
    if not (has_outside_good if part.kind == "generic" else not part.formula.intercept):
        return True
    variables = [term.factors[0] for term in part.formula.terms if len(term.factors) == 1]

    def is_constant(variable: Expression) -> bool:
        pieces = code_term(scope, Term((variable,)), (), scope.rows.inside).pieces
        values = pieces[0].get_values(len(scope.rows))
        values = values if scope.rows.inside is None else values[scope.rows.inside]
        return len(pieces) == 1 and bool(np.ptp(values) == 0)

    numeric = [variable for variable in variables if not is_factor(scope, variable)]
    return len(numeric) == len(variables) or scope.state.get_or_compute(
        f"the {part.kind} part has a constant", lambda: any(map(is_constant, numeric))
    )


def plan_params(scope: ExpressionEvaluator) -> list[PlannedTerm]:
    return [
        PlannedTerm(Term((param.name,)), ONE_COLUMN, is_param=True, node=param)
        for param in scope.spec.params.values()
    ]


def list_class_labels(spec: Spec) -> list[str]:
    classes = spec.find_first(st.Classes)
    return (
        [f"class{k + 1}" for k in range(int(get_literal_number(classes.count) or 0))]
        if classes
        else []
    )


def plan_classes(scope: ExpressionEvaluator, planned: list[PlannedTerm]) -> list[PlannedTerm]:
    """Each term once for each class, unless `pool term by class: complete`; then membership."""
    spec, statement = scope.spec, scope.spec.find_first(st.Classes)
    assert statement is not None
    labels = list_class_labels(spec)
    shared = {
        parse_reference(t).key
        for p in spec.find_all(st.Pool)
        if is_pooled_across_classes(spec, p)
        for t in p.terms
    }
    formula = expand_formula(statement.formula or Number(text="1"))
    membership = plan_regression(scope, formula, statement, "membership", scope.rows.inside)
    class_terms = [
        replace(t, class_label=x)
        for t in planned
        for x in ([""] if shared & set(t.keys) else labels)
    ]
    return class_terms + [
        replace(term, class_label=label) for term in membership for label in labels[1:]
    ]


def resolve_full_rank_factors(
    scope: ExpressionEvaluator, formula: Formula, intercept: bool
) -> list[tuple[Term, set[str]]]:
    full_rank_names = find_full_rank_factors(formula.terms, partial(is_factor, scope), intercept)
    return list(zip(formula.terms, full_rank_names, strict=True))


def plan_term(
    scope: ExpressionEvaluator,
    term: Term,
    full_rank_names: set[str],
    row_mask: Bools | None,
    node: Node | None,
    coefficient_kind: CoefficientKind = "shared",
    prefix: str = "",
) -> PlannedTerm:
    coding = code_term(scope, term, full_rank_names, row_mask)
    source_node = term.factors[0] if term.factors else node
    return PlannedTerm(
        term, coding, coefficient_kind, frozenset(full_rank_names), prefix, node=source_node
    )


def find_owned_alternatives(scope: ExpressionEvaluator, owner: str, tree: NestTree) -> Ints:
    levels = scope.rows.alternatives.levels
    alternative_codes = find_alternatives(owner, levels, tree)
    equation = next(e for e in scope.spec.equations if get_equation_owner(e) == owner)
    if alternative_codes is None and scope.state.learning and not scope.spec.find_first(st.Split):
        hint = suggest_name(owner, ["utility", *levels, *tree.members])
        raise create_error(
            "unknown-label", equation.left, f"there is no alternative or nest `{owner}`", hint
        )
    if alternative_codes is not None and scope.rows.outside in alternative_codes:
        message = f"the outside good `{owner}` has utility 0"
        raise create_error("bad-formula", equation.left, message, "Remove its equation.")
    return np.array([], dtype=np.int64) if alternative_codes is None else alternative_codes


def get_reference_label(scope: ExpressionEvaluator) -> str | None:
    """The alternative whose chooser coefficients are zero; None when they sum to zero."""

    def choose_reference() -> str | None:
        rows, statement = scope.rows, scope.spec.find_first(st.Reference)
        present = rows.alternatives.drop_unused_levels().levels
        if rows.outside is not None and rows.alternatives.levels[rows.outside] in present:
            return rows.alternatives.levels[rows.outside]
        if statement is None:
            return present[-1 if scope.spec.among else 0]
        code = find_label(statement.label.text, present)
        if code is None and not statement.sums_to_zero:
            message = f"`{statement.label.text}` is never on offer in the rows that are fitted"
            raise create_error(
                "unknown-label", statement.label, message, "Choose another reference."
            )
        return None if statement.sums_to_zero or code is None else present[code]

    return scope.state.get_or_compute("reference", choose_reference)


def _build_owner_row_mask(
    scope: ExpressionEvaluator, alternatives_by_owner: dict[str | None, Ints | None]
) -> Bools:
    is_owned = np.zeros(len(scope.rows.alternatives.levels), dtype=bool)
    for codes in alternatives_by_owner.values():
        is_owned[codes] = True
    return is_owned[scope.rows.alternatives.codes]


def _plan_owned_term(
    scope: ExpressionEvaluator,
    term: Term,
    full_rank_names: set[str],
    alternatives_by_owner: dict[str | None, Ints | None],
    shared: bool,
) -> PlannedTerm:
    planned = plan_term(
        scope, term, full_rank_names, _build_owner_row_mask(scope, alternatives_by_owner), None
    )
    if not shared:
        label = "+".join(map(str, alternatives_by_owner))
        planned.coding = planned.coding.multiply_columns(Coding(ONE_COLUMN.pieces, ((label,),)))
    return planned


def _validate_reference_term(
    scope: ExpressionEvaluator,
    term: Term,
    coefficient_kind: CoefficientKind,
    alternatives_by_owner: dict[str | None, Ints | None],
) -> None:
    reference = get_reference_label(scope)
    if (
        coefficient_kind == "chooser"
        and reference
        and [str(o).casefold() for o in alternatives_by_owner] == [reference.casefold()]
    ):
        message = f"`{reference}` is the reference, so its coefficient on `{term.name}` is 0"
        hint = f"Choose another `reference`, or put `{term.name}` before the `|`."
        raise create_error("unidentified", term.factors[0], message, hint)


def is_inclusive_value(term: Term) -> bool:
    return any(isinstance(f, Name) and f.name == "inclusive_value" for f in term.factors)
