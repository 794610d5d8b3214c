"""Gives each planned term its parameters: common ones, one for each level, and group effects.

An effect's parameter is the level's whole coefficient. Its piece adds only the difference from
its base, which is the level above it or the common coefficient.
"""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.values import Labels, compact_codes, find_label, select_group_values
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.design_matrix import (
    Coding,
    IndexedColumn,
    build_level_coding,
    compact_indexes,
)
from choicec.compiler.predictors.drift import request_series_levels
from choicec.compiler.predictors.grouping_factors import (
    GroupingFactor,
    PoolingRequest,
    build_product_group,
)
from choicec.compiler.predictors.parameter_vector import ZERO, ParameterBlock, Parameters, Role
from choicec.compiler.predictors.terms import PlannedTerm, get_reference_label
from choicec.compiler.predictors.time_series import Chains, TimeSeries
from choicec.compiler.selection.layouts import validate_design_size
from choicec.dsl import limits
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.parameter_references import ParameterKey


@dataclass(eq=False)
class RandomEffect:
    """One term varying by one group."""

    term: PlannedTerm
    columns: Coding
    block: ParameterBlock
    sd: ParameterBlock
    """One for each column."""
    column: Ints
    level: Ints
    base: Ints
    pieces: list[IndexedColumn]
    sign: int
    has_children: bool = False
    chains: Chains | None = None
    """Under `pool ... along`. `sd` is then that of one period's innovation."""
    rho: ParameterBlock | None = None
    """Under `ar1`, the autocorrelation of each column."""
    loading: tuple[ParameterBlock, RandomEffect] | None = None
    """In a first stage: its coefficient on an effect of the main equation, and that effect."""


@dataclass(eq=False)
class RandomEffectGroup:
    """Effects that one statement lets vary by one group. With `correlation`, they are joint."""

    group: GroupingFactor
    effects: list[RandomEffect]
    process: str
    """The name of their joint distribution, in `parameters.processes.registry`."""
    correlation: ParameterBlock | None = None
    time_series: TimeSeries | None = None
    """Under `pool ... along`. The levels are then its cells, and are not independent."""


@dataclass
class PoolingBuilder:
    scope: ExpressionEvaluator
    parameters: Parameters
    requests: list[PoolingRequest]
    groupings: list[RandomEffectGroup] = field(default_factory=list)

    def add_term(self, term: PlannedTerm) -> None:
        self.code_columns(term)
        self.add_coefficients(term)

    def code_columns(self, term: PlannedTerm) -> None:
        """Set `term.columns`: the common columns, or those of each level under `none`."""
        requests = [request for request in self.requests if term in request.terms]
        coding = unspread = term.coding
        over_products = [r for r in requests if is_product_grouping(term, r)]
        axis = self._code_alternatives(term, over_products)
        if axis is None:
            return
        coding = coding.multiply_columns(axis[0])
        alternative_axis_index = len(term.coding.labels[0]) if term.coding.labels else 0
        for request in requests:
            if request.mode == "none" and request not in over_products:
                levels = build_level_coding(request.hierarchy[-1].labels)
                coding = coding.multiply_columns(levels)
                unspread = (
                    coding
                    if term.coefficient_kind == "shared"
                    else unspread.multiply_columns(levels)
                )
        if term.coefficient_kind != "shared" and coding.labels:
            others = [
                "\t".join(label[:alternative_axis_index] + label[alternative_axis_index + 1 :])
                for label in coding.labels
            ]
            sets = np.unique(others, return_inverse=True)[1]
            term.zero_sum = sets if axis[1] else None
            if not over_products:
                alternatives = self.scope.rows.alternatives
                code = {
                    alternatives.levels[alternative_code]: alternative_code
                    for alternative_code in compact_codes(alternatives.codes)[1].tolist()
                }
                term.alternatives = (
                    sets,
                    np.array([code[label[alternative_axis_index]] for label in coding.labels]),
                )
        term.columns, term.base_columns = _append_class_label(term, coding), unspread

    def add_coefficients(self, term: PlannedTerm) -> None:
        """Add a parameter for each of `term.columns`."""
        if term.columns and (labels := term.column_labels):
            role: Role = (
                "param" if term.is_param else "intercept" if term.is_intercept else "coefficient"
            )
            name = f"{term.name}|{term.class_label}" if term.class_label else term.name
            block = ParameterBlock(
                name, role, term.keys, labels, term.node, f"{term.name}\0", term.zero_sum
            )
            term.block = self.parameters.add_block(block)
            term.pieces = term.columns.map_to_positions(block.positions)

    def add_random_effects(self) -> None:
        """Add the random effects of every `partial` pooling request, and then every drift."""
        drifts = [request for request in self.requests if request.time_series]
        for request in drifts:
            self.requests += request_series_levels(self.scope, request, self.requests)
        needs_products: dict[PlannedTerm, tuple[PoolingRequest, RandomEffect]] = {}
        for request in self.requests:
            if request.mode != "partial":
                continue
            self._check_sign(request)
            parents: dict[PlannedTerm, RandomEffect] = {}
            for group in request.hierarchy:
                parents = self._add_grouping(request, group, parents)
            for term, effect in parents.items():
                if is_product_grouping(term, request):
                    needs_products.setdefault(term, (request, effect))
        for term, (request, effect) in needs_products.items():
            products = build_product_group(self.scope)
            levels = [
                len(g.group.labels.levels)
                for g in self.groupings
                if self._is_pooled_by_product(g, term)
            ]
            key = f"{term.name} is pooled by product"
            if not self.scope.state.get_or_set(key, len(products.labels.levels) in levels):
                inner = replace(request, terms=[term], hierarchy=[products], correlated=False)
                self._add_grouping(inner, products, {term: effect})
        for request in drifts:
            self._add_drift(request)

    def _add_drift(self, request: PoolingRequest) -> None:
        """Add the effects of `request`, each around its series' own coefficient if it has one."""
        assert request.time_series is not None
        parents = {
            effect.term: effect
            for grouping in self.groupings
            if grouping.group.columns == request.time_series.columns and not grouping.time_series
            for effect in grouping.effects
            if effect.columns.labels == self._code_effect_columns(effect.term, request).labels
        }
        # Periods are not choosers, even where they are constant within a case.
        cells = replace(request.hierarchy[-1], granularity="rows")
        self._add_grouping(request, cells, parents)

    def _is_pooled_by_product(self, grouping: RandomEffectGroup, term: PlannedTerm) -> bool:
        pooled = any(effect.term is term for effect in grouping.effects)
        return pooled and grouping.group.granularity == "products"

    def _code_alternatives(
        self, term: PlannedTerm, over_products: list[PoolingRequest]
    ) -> tuple[Coding, bool] | None:
        """Return the coding of `term` by alternative and whether it sums to zero, or None if the
        term cancels out of the utility.
        """
        rows = self.scope.rows
        unpooled = [request for request in over_products if request.mode == "none"]
        if term.coefficient_kind == "shared" or (over_products and not unpooled):
            cancels = term.coefficient_kind == "chooser" and rows.outside is None
            return None if cancels else (Coding((IndexedColumn(None, 0),), ((),)), False)
        labels = unpooled[0].hierarchy[-1].labels if unpooled else rows.alternatives
        if term.coefficient_kind == "specific":
            return build_level_coding(labels), False
        reference = get_reference_label(self.scope)
        if reference is not None and unpooled:
            alternative = reference
            key = f"reference of {unpooled[0].hierarchy[-1].name}"
            reference = self.scope.state.get_or_compute(
                key, lambda: _get_alternative_group_label(labels, rows.alternatives, alternative)
            )
            return build_level_coding(
                labels, find_label(reference, labels.levels) if reference else None
            ), False
        omitted_level = None if reference is None else find_label(reference, labels.levels)
        return build_level_coding(labels, omitted_level), reference is None

    def _add_grouping(
        self,
        request: PoolingRequest,
        group: GroupingFactor,
        parents: dict[PlannedTerm, RandomEffect],
    ) -> dict[PlannedTerm, RandomEffect]:
        columns = {term: self._code_effect_columns(term, request) for term in request.terms}
        columns = {term: coding for term, coding in columns.items() if coding.labels}
        column_count = sum(len(coding.labels) for coding in columns.values())
        correlated = request.correlated and column_count > 1
        if correlated and column_count > limits.MAX_CORRELATED_TERMS:
            max_count = limits.MAX_CORRELATED_TERMS
            message = (
                f"{column_count} coefficients would be correlated, and the limit is {max_count}"
            )
            raise create_error("limit", request.node, message, "Make them independent, with `||`.")
        effects = [
            self._add_effect(request, term, coding, group, parents.get(term), correlated)
            for term, coding in columns.items()
        ]
        process = "correlated" if correlated else "independent"
        process = request.mode if request.time_series else process
        grouping = RandomEffectGroup(group, effects, process, time_series=request.time_series)
        if correlated:
            names = [
                name[3:].removesuffix(f"|{group.name})") for e in effects for name in e.sd.names
            ]
            pairs = [f"{first},{second}" for first, second in combinations(names, 2)]
            keys = tuple(ParameterKey(frozenset(), "cor", alias) for alias in group.aliases)
            template = f"cor(\0|{group.name})"
            block = ParameterBlock(f"cor({group.name})", "cor", keys, pairs, request.node, template)
            grouping.correlation = self.parameters.add_block(block)
        self.groupings.append(grouping)
        return {effect.term: effect for effect in effects}

    def _code_effect_columns(self, term: PlannedTerm, request: PoolingRequest) -> Coding:
        """Return the columns of `term` that vary under `request`.

        A case-level grouping factor varies each alternative-specific coefficient.
        """
        is_specific = (
            term.coefficient_kind != "shared" and request.hierarchy[-1].granularity == "cases"
        )
        axis = self._code_alternatives(term, []) if is_specific else None
        return _append_class_label(
            term, term.coding.multiply_columns(axis[0]) if axis else term.coding
        )

    def _add_effect(
        self,
        request: PoolingRequest,
        term: PlannedTerm,
        columns: Coding,
        group: GroupingFactor,
        parent: RandomEffect | None,
        correlated: bool,
    ) -> RandomEffect:
        codes, level_count = group.labels.codes, len(group.labels.levels)
        local_pieces = [
            IndexedColumn(
                p.values, np.where((p.index < 0) | (codes < 0), -1, p.index * level_count + codes)
            )
            for p in columns.pieces
        ]
        if correlated:
            validate_design_size(100 * level_count * len(columns.labels))
            cells = np.arange(level_count * len(columns.labels))
        else:
            local_pieces, cells = compact_indexes(local_pieces)
        column, level = np.divmod(cells, level_count)
        name = f"{term.name}|{group.name}"
        if any(e.term is term and e.block.name == name for g in self.groupings for e in g.effects):
            message = f"`{term.name}` is pooled by {group.name} twice"
            hint = "Keep one of the two, or give one group another name with `let` and `label`."
            raise create_error("bad-pooling", request.node, message, hint)
        labels = list(map(",".join, columns.labels))

        def add_population_block(function: str, role: Role, upper: float) -> ParameterBlock:
            keys = tuple(
                ParameterKey(key.factors, function, alias)
                for key in term.keys
                for alias in group.aliases
            )
            template = f"{function}({term.name}\0|{group.name})"
            return self.parameters.add_block(
                ParameterBlock(
                    f"{function}({name})", role, keys, labels, request.node, template, upper=upper
                )
            )

        sd = add_population_block("sd", "sd", np.inf)
        rho = add_population_block("rho", "dispersion", 1.0) if request.mode == "ar1" else None
        base = self._find_base_positions(term, columns, name, local_pieces, column, level, parent)
        is_alone = parent is None and level_count > 1 and len(np.unique(base)) == len(base)
        if is_alone and self.scope.state.learning:
            message = f"`{term.name}` already has a coefficient for each level of {group.name}"
            raise create_error("bad-pooling", request.node, message, "Keep `none` or `partial`.")
        if request.sign and (base == ZERO).any():
            message = f"`{term.name}` has no common coefficient to give its levels a sign"
            raise create_error("bad-pooling", request.node, message, "Use plain `partial`.")
        prefixes = self._build_label_prefixes(term, group, labels, column, level)
        members = [prefixes[c] + group.labels.levels[x] for c, x in zip(column, level, strict=True)]
        chains = None
        if request.time_series:
            chains = request.time_series.build_chains(prefixes, column, level)
            differs = select_group_values(base, chains.chain, len(chains.prefixes))[1]
            if self.scope.state.get_or_set(f"{name} has a moving base", bool(differs.any())):
                base = np.full(len(column), ZERO)
        block = ParameterBlock(name, "effect", term.keys, members, request.node, f"{term.name}\0")
        self.parameters.add_block(block, base)
        pieces = Coding(tuple(local_pieces), ()).map_to_positions(block.positions)
        if parent:
            parent.has_children = True
        return RandomEffect(
            term, columns, block, sd, column, level, base, pieces, request.sign, False, chains, rho
        )

    def _build_label_prefixes(
        self, term: PlannedTerm, group: GroupingFactor, labels: list[str], column: Ints, level: Ints
    ) -> list[str]:
        """Return, for each column in `labels`, the text that precedes a level in a member's label.

        A member is `x[2]`, or `x[week=2]` when some other coefficient already has that name.
        """
        prefixes = [f"{label}," if label else "" for label in labels]

        def has_name_collision() -> bool:
            return any(
                f"{term.name}[{prefixes[c]}{group.labels.levels[x]}]" in self.parameters.position_of
                for c, x in zip(column, level, strict=True)
            )

        key = f"{term.name} by {group.name} clashes"
        needs_group_name = self.scope.state.get_or_compute(key, has_name_collision)
        return [prefix + f"{group.name}=" * needs_group_name for prefix in prefixes]

    def _find_base_positions(
        self,
        term: PlannedTerm,
        columns: Coding,
        name: str,
        local_pieces: list[IndexedColumn],
        column: Ints,
        level: Ints,
        parent: RandomEffect | None,
    ) -> Ints:
        row_count = len(self.scope.rows)
        if parent is not None:
            return _find_parent_positions(parent, local_pieces, column, level, row_count)
        if term.block is None or term.columns is None:
            return np.full(len(column), ZERO)
        if term.columns.labels == columns.labels:
            return term.block.positions[column]
        # The common coefficients are spread more finely: a level has a base if it meets only one.
        member = np.concatenate([piece.get_indexes(row_count) for piece in local_pieces])
        common = np.concatenate([piece.get_indexes(row_count) for piece in term.pieces])
        base, differs = select_group_values(common[member >= 0], member[member >= 0], len(column))
        unique = self.scope.state.get_or_compute(f"{name} has a base", lambda: not differs.any())
        return base if unique else np.full(len(column), ZERO)

    def _check_sign(self, request: PoolingRequest) -> None:
        others = [
            r for r in self.requests if r is not request and (r.mode == "partial" or r.time_series)
        ]
        for term in request.terms if request.sign else ():
            if any(term in other.terms for other in others):
                message = f"a second set of effects could flip the sign of `{term.name}`"
                raise create_error(
                    "bad-pooling", request.node, message, "Nest the groups: `by a > b`."
                )


def _append_class_label(term: PlannedTerm, coding: Coding) -> Coding:
    label = Coding((IndexedColumn(None, 0),), ((term.class_label,),))
    return coding.multiply_columns(label) if term.class_label else coding


def is_product_grouping(term: PlannedTerm, request: PoolingRequest) -> bool:
    """Return whether the group of `request` replaces the alternatives as the index of `term`, as
    in `pool intercept by brand`.
    """
    return term.coefficient_kind != "shared" and request.hierarchy[-1].granularity == "products"


def _get_alternative_group_label(
    labels: Labels, alternatives: Labels, alternative: str
) -> str | None:
    code = labels.codes[alternatives.codes == alternatives.levels.index(alternative)][0]
    return labels.levels[code] if code >= 0 else None


def _find_parent_positions(
    parent: RandomEffect,
    local_pieces: list[IndexedColumn],
    column: Ints,
    level: Ints,
    row_count: int,
) -> Ints:
    parent_levels = np.zeros(level.max() + 1, dtype=np.int64)
    for child_piece, parent_piece in zip(local_pieces, parent.pieces, strict=True):
        row_mask = child_piece.get_indexes(row_count) >= 0
        members = parent_piece.get_indexes(row_count)[row_mask] - parent.block.start
        parent_levels[level[child_piece.get_indexes(row_count)[row_mask]]] = parent.level[members]
    width = parent.level.max() + 1
    member_index = np.searchsorted(
        parent.column * width + parent.level, column * width + parent_levels[level]
    )
    return parent.block.positions[member_index]
