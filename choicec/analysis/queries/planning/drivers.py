"""Assigns the change in a linear predictor between paired rows to named drivers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from choicec.analysis.queries.planning.fitted_panel import find_rival_calls
from choicec.analysis.queries.planning.period_pairs import Sides
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import (
    Dates,
    Labels,
    is_constant_within_groups,
)
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.nested_logit.bind import add_availability_offset
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.term_coding import is_factor
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression, Name
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.registry.functions import FUNCTIONS, bind_arguments

TIME_DRIVER, DISTRIBUTION_DRIVER = "trend and season", "distribution"
_PREFIXES = {
    "lag": "lagged ",
    "rival_mean": "rival ",
    "regular_price": "regular ",
    "market_mean": "market ",
    "market_sum": "market ",
}

type _Change = tuple[str, Floats | None]
"""A driver, and its part of the change in a column's values by pair; None for all of it."""


@dataclass(frozen=True)
class Driver:
    name: str
    utility: sparse.csr_array
    """From the coefficients to the change in the main predictor, by pair of rows."""
    total: sparse.csr_array
    """The same for the `total` equation."""
    is_by_product: bool
    """Whether other products' values of it matter too."""


class DriverBuilder:
    def __init__(
        self, design: Design, rows: Sides[Ints], time_columns: set[str], owners: dict[str, str]
    ) -> None:
        """`rows` index `design`. `owners` maps each product of a `cross` to its owner."""
        self._design, self._rows, self._time_columns, self._owners = (
            design,
            rows,
            time_columns,
            owners,
        )
        self._entries: dict[tuple[str, bool], list[tuple[Floats, Ints]]] = defaultdict(list)
        """By driver and whether it is of `total`: values and positions, by pair."""
        self._product_drivers: set[str] = set()
        arguments = (bind_arguments(call)["x"] for call in find_rival_calls(design.spec))
        self._rival_inputs = {name for x in arguments for name, _ in self._iterate_variables(x)}

    def build_drivers(self) -> list[Driver]:
        """Return the drivers that change in some pair, in the order of the formula."""
        design, spec = self._design, self._design.spec
        offsets = [x for part in expand_formula_parts(spec) for x in part.formula.offsets]
        self._add_predictor(design.predictors.main, offsets, is_total=False)
        if design.predictors.total and spec.total:
            offsets = list(expand_formula(spec.total.parts[0]).offsets)
            self._add_predictor(design.predictors.total, offsets, is_total=True)
        if design.tree:
            availability = design.selection.availability[design.index]
            empty = Predictor([], [], [])
            for piece in add_availability_offset(
                empty, design.scope.rows, design.tree, availability
            ).offsets:
                self._add_piece(
                    piece, [(DISTRIBUTION_DRIVER, None)], DISTRIBUTION_DRIVER, is_total=False
                )
                self._product_drivers.add(DISTRIBUTION_DRIVER)
        names = dict.fromkeys(name for name, _ in self._entries)
        return [
            Driver(
                name,
                self._build_matrix(name, False),
                self._build_matrix(name, True),
                name in (self._product_drivers if design.tree else self._rival_inputs),
            )
            for name in names
        ]

    def _build_matrix(self, name: str, is_total: bool) -> sparse.csr_array:
        pair_count = len(self._rows[0])
        matrix = sparse.csr_array((pair_count, self._design.parameters.size))
        for values, positions in self._entries.get((name, is_total), ()):
            matrix += sparse.csr_array((values, (np.arange(pair_count), positions)), matrix.shape)
        return matrix

    def _add_predictor(
        self, predictor: Predictor, offsets: list[Expression], is_total: bool
    ) -> None:
        """A pooled coefficient that changes is credited to what it is pooled by."""
        scope, spec = self._design.scope, self._design.spec
        pooled = (
            x
            for pool in spec.find_all(st.Pool)
            if pool.mode.function == "none"
            for level in pool.hierarchy
            for x in level
        )
        unpooled_name = self._name_driver(pooled)
        for term in predictor.terms:
            factors = term.term.factors
            levels_name = self._name_driver((x for x in factors if is_factor(scope, x)), "")
            name = self._name_driver(factors)
            self._add_term(term, term.pieces, name if levels_name else unpooled_name, is_total)
        for grouping in self._design.predictors.groupings:
            columns = filter(scope.has_variable, sorted(grouping.group.columns))
            name = self._name_driver(Name(name=column) for column in columns)
            for effect in filter(predictor.effects.__contains__, grouping.effects):
                factors = effect.term.term.factors
                has_levels = self._name_driver((x for x in factors if is_factor(scope, x)), "")
                coefficient_name = self._name_driver(factors) if has_levels else name
                self._add_term(effect.term, effect.pieces, coefficient_name, is_total)
        for offset, piece in zip(offsets, predictor.offsets, strict=True):
            name = self._name_driver([offset])
            self._add_piece(piece, [(name, None)], name, is_total)

    def _add_term(
        self, term: PlannedTerm, pieces: list[IndexedColumn], coefficient_name: str, is_total: bool
    ) -> None:
        name = self._name_driver(term.term.factors)
        if not any(isinstance(x, Call) and x.function == "cross" for x in term.term.factors):
            changes = self._split_interaction(term) or [(name, None)]
            for piece in pieces:
                self._add_piece(piece, changes, coefficient_name, is_total)
            return
        # Each piece shares its values with the column of one other product.
        codings = {id(x.values): x for x in term.coding.pieces if len(term.term.factors) == 1}
        is_same_owner = [
            self._owners.get(label[0], 0) == self._owners.get(label[-1], 1)
            for label in term.coding.labels
        ]
        for piece in pieces:
            is_sibling = np.zeros(len(self._rows[0]), dtype=bool)
            if coding := codings.get(id(piece.values)):
                columns = coding.get_indexes(len(self._design.index))[self._rows[1]]
                is_sibling = np.append(is_same_owner, False)[columns]
            self._add_piece(
                piece, [(f"sibling {name}", None)], coefficient_name, is_total, is_sibling
            )
            self._add_piece(
                piece, [(f"rival {name}", None)], coefficient_name, is_total, ~is_sibling
            )

    def _split_interaction(self, term: PlannedTerm) -> list[_Change]:
        """Return the Shapley parts of the change in a product of numbers; none for other terms.

        The drivers then do not depend on how the factors are centred.
        """
        scope, coded = self._design.scope, term.coding.pieces
        factors = [x for x in term.term.factors if not is_factor(scope, x)]
        has_basis = any(
            isinstance(x, Call) and FUNCTIONS[x.function].kind == "columns" for x in factors
        )
        if len(factors) < 2 or has_basis or len(coded) > 1:
            return []
        start, end = (
            np.nan_to_num([scope.evaluate_numbers(x)[rows] for x in factors]) for rows in self._rows
        )
        nodes, weights = np.polynomial.legendre.leggauss(len(factors))
        path = start + (nodes[:, None, None] + 1) / 2 * (end - start)
        return [
            (
                self._name_driver([x]),
                (end - start)[index] * (weights / 2 @ np.delete(path, index, 1).prod(1)),
            )
            for index, x in enumerate(factors)
        ]

    def _add_piece(
        self,
        piece: IndexedColumn,
        changes: list[_Change],
        coefficient_name: str,
        is_total: bool,
        mask: Bools | bool = True,
    ) -> None:
        """Split the change in `values * coefficient` between its two factors, symmetrically."""
        row_count = len(self._design.index)
        before, after = (piece.get_values(row_count)[rows] * mask for rows in self._rows)
        old, new = (piece.get_indexes(row_count)[rows] for rows in self._rows)
        for name, part in changes:
            if (change := (after - before if part is None else part) / 2).any():
                self._entries[name, is_total] += [(change, old), (change, new)]
        level = (after + before) / 2 * (old != new)
        if level.any():
            self._entries[coefficient_name, is_total] += [(-level, old), (level, new)]

    def _name_driver(self, factors: Iterable[Expression], default: str = TIME_DRIVER) -> str:
        """Return the names of the variables in `factors` that differ within some pair."""
        rows, names, is_by_product = self._design.scope.rows, dict[str, None](), False
        inside = slice(None) if rows.inside is None else rows.inside
        for name, node in (x for factor in factors for x in self._iterate_variables(factor)):
            if node is None:
                names[name] = None
                continue
            value = self._design.scope.evaluate_expression(node)
            value = value.days if isinstance(value, Dates) else value
            numbers = value.codes if isinstance(value, Labels) else np.nan_to_num(value)
            if (numbers[self._rows[0]] != numbers[self._rows[1]]).any():
                names[name] = None
                is_by_product |= not is_constant_within_groups(
                    rows.case[inside], rows.case_count, numbers[inside]
                )
        name = ":".join(names) or default
        self._product_drivers |= {name} if is_by_product and name != TIME_DRIVER else set()
        return name

    def _iterate_variables(self, node: Node) -> Iterator[tuple[str, Expression | None]]:
        """Yield a name for each variable in `node`, with its value's expression or None."""
        spec = self._design.spec
        if isinstance(node, Name):
            if node.name in spec.params:
                return
            definition = spec.lets.get(node.name)
            names = {x for x, _ in self._iterate_variables(definition)} if definition else ()
            name = next(iter(names)) if len(names) == 1 else node.name
            yield TIME_DRIVER if {name, node.name} & self._time_columns else name, node
        elif isinstance(node, Call) and node.function in ("mean", "sd"):
            return
        elif isinstance(node, Call) and FUNCTIONS[node.function].kind != "row":
            for name, value in self._iterate_variables(bind_arguments(node)["x"]):
                prefix = _PREFIXES.get(node.function, "")
                yield prefix + name, node if prefix else None if node.function == "cross" else value
        else:
            for child in node.iter_children():
                yield from self._iterate_variables(child)
