"""Warns about collinear terms, and about price variation that lies between series."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.clustering.cluster_keys import intersect_codes
from choicec.compiler.data import cell_parsers
from choicec.compiler.data.arrow_columns import cast_to_text
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import parse_float
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.price_terms import (
    find_price_column,
    find_price_terms,
    is_increasing_in,
    resolve_definition,
)
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Chain, Expression, find_names
from choicec.dsl.ir.printing import quote_name
from choicec.dsl.ir.spec import Spec

if TYPE_CHECKING:
    from choicec.compiler.design import Design

_SAMPLE_ROWS = 50_000
_MAX_COLUMNS = 100
_MAX_VARIANCE_INFLATION = 50
_MAX_BETWEEN_SHARE = 0.5
_MAX_BACKFITTING_ITERATIONS = 8
_TIME_NAME_PATTERN = re.compile(
    r"date|day|week|month|quarter|year|period|time|season|promo|deal|discount"
)
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(^|_)(id|no|nbr|code|key|cat|dept)($|_)|series|store|shop|outlet|retailer|chain|market|region"
    r"|sku|upc|product|item|brand|category|customer|account|group"
)


def check_collinearity(design: Design) -> Iterator[Diagnostic]:
    row_count = len(design.scope.rows)
    # How collinear a product is with its own factors depends only on their origins.
    terms = [
        t for t in _list_numeric_terms(design) if not _is_product(design.spec, t.term.factors[0])
    ]
    shared = [term for term in terms if term.coefficient_kind == "shared"]
    chooser = [term for term in terms if term.coefficient_kind == "chooser"]
    for group, by_case in ((shared, design.spec.layout is not None), (chooser, False)):
        if len(group) < 2:
            continue
        inflation = _compute_variance_inflation(
            _standardize_columns(design, group, _sample_case_rows(design), by_case)
        )
        inflated_terms = [
            term
            for term, size in zip(group, inflation, strict=True)
            if size > _MAX_VARIANCE_INFLATION
        ]
        if (
            row_count > _SAMPLE_ROWS and inflated_terms
        ):  # Rare events can coincide in a sample alone.
            inflation = _compute_variance_inflation(
                _standardize_columns(design, group, slice(None), by_case)
            )
        if inflation.max() > _MAX_VARIANCE_INFLATION:
            involved = inflation > min(_MAX_VARIANCE_INFLATION, inflation.max() / 10)
            collinear_terms = [
                term for term, is_involved in zip(group, involved, strict=True) if is_involved
            ]
            message = (
                f"{format_list(f'`{term.name}`' for term in collinear_terms)} are nearly "
                "collinear, "
                f"which widens an interval {np.sqrt(inflation.max()):,.0f} times"
            )
            hint = "Keep one of them, or replace one by their difference or ratio."
            yield create_diagnostic("collinear", collinear_terms[-1].node, message, hint)


def approximate_t_values(design: Design) -> dict[PlannedTerm, float]:
    """Return least-squares t values of the numeric terms of `design` on the outcome or shares,
    with factors and groups partialled out.
    """
    terms = [term for term in _list_numeric_terms(design) if term.coefficient_kind == "shared"]
    rows, index = design.scope.rows, _sample_case_rows(design)
    if not terms:
        return {}
    y = design.outcome.compute_working_response()[index]
    others = [piece.take_rows(index) for piece in _list_other_columns(design, terms)]
    others += [IndexedColumn(None, rows.case[index])] if design.spec.layout else []
    x = np.column_stack(
        [
            _residualize_column(column, others)
            for column in _standardize_columns(design, terms, index)
        ]
    )
    y, inverse = _residualize_column(y, others), np.linalg.pinv(x.T @ x)
    slopes = inverse @ (x.T @ y)
    errors = np.sqrt(np.diag(inverse) * np.mean((y - x @ slopes) ** 2))
    return dict(zip(terms, np.nan_to_num(slopes / errors).tolist(), strict=True))


def check_between_series(design: Design) -> Iterator[Diagnostic]:
    spec = design.spec
    if spec.find_first(st.Instrument) or "between-series" in spec.allowed_codes:
        return
    terms = find_price_terms(design)
    if not terms or not terms[0].block:
        return
    price, index, raw = terms[0], _sample_case_rows(design), find_price_column(design)
    with_price = [
        term
        for term in design.predictors.main.terms
        if any(
            is_increasing_in(spec, name, raw) for f in term.term.factors for name in find_names(f)
        )
    ]
    others = [piece.take_rows(index) for piece in _list_other_columns(design, with_price)]
    x = _residualize_column(_standardize_columns(design, [price], index)[0], others)
    series = dict(_iterate_series_candidates(design, index))
    shares = {name: _compute_between_share(x, codes) for name, codes in series.items()}
    if max(shares.values(), default=0) <= _MAX_BETWEEN_SHARE:
        for a, b in combinations(sorted(shares, key=shares.__getitem__)[-4:], 2):
            both = intersect_codes(series[a], series[b])
            shares[f"{a}, {b}"] = _compute_between_share(x, both)
    best = max(shares, key=shares.__getitem__, default="")
    if best and shares[best] > _MAX_BETWEEN_SHARE:
        message = (
            f"{shares[best]:.0%} of the variation in `{price.name}` lies between the levels of "
            f"`{best.replace('`', '')}`, and the model gives them no level of their own"
        )
        hint = f"To measure price changes within a series, add `pool intercept by {best}: none`."
        yield create_diagnostic("between-series", price.node, message, hint)


def _list_numeric_terms(design: Design) -> list[PlannedTerm]:
    """Return the free numeric main effects of `design`.

    Of terms on the same columns, such as `x` and `I(x^2)`, only the first is included.
    """
    terms_by_key: dict[object, PlannedTerm] = {}
    for term in design.predictors.main.terms:
        pieces = term.coding.pieces
        is_column = len(pieces) == len(term.coding.labels) == 1 and pieces[0].values is not None
        if is_column and term.block and len(term.term.factors) == 1:
            names = frozenset(design.spec.find_source_columns(term.term.factors[0]))
            if term.block.start not in design.constraints.fixed:
                terms_by_key.setdefault((names, term.coefficient_kind, term.coding.labels), term)
    tied = {*design.constraints.tied_to, *design.constraints.tied_to.values()}
    return [t for t in terms_by_key.values() if t.block and t.block.start not in tied][
        :_MAX_COLUMNS
    ]


def _is_product(spec: Spec, node: Expression) -> bool:
    """Whether `node` is an interaction written as arithmetic, such as `I(x * z)`."""
    node = resolve_definition(spec, node)
    if isinstance(node, Call) and node.function == "I" and node.arguments:
        return _is_product(spec, node.arguments[0])
    is_product = isinstance(node, Chain) and set(node.operators) == {"*"}
    return is_product and len(spec.find_source_columns(node)) > 1


def _sample_case_rows(design: Design) -> Ints | slice:
    """The rows of a fixed random sample of whole cases."""
    rows = design.scope.rows
    if len(rows) <= _SAMPLE_ROWS:
        return slice(None)
    case_count = max(1, rows.case_count * _SAMPLE_ROWS // len(rows))
    is_sampled = np.zeros(rows.case_count, dtype=bool)
    is_sampled[np.random.default_rng(0).choice(rows.case_count, case_count, replace=False)] = True
    return np.flatnonzero(is_sampled[rows.case])


def _standardize_columns(
    design: Design, terms: list[PlannedTerm], index: Ints | slice, by_case: bool = False
) -> Floats:
    """Return a row for each of `terms`, standardised so that no tolerance depends on units."""
    case = design.scope.rows.case[index]
    sizes, inside = np.bincount(case), design.scope.rows.inside
    columns = np.empty((len(terms), len(case)))
    for column, term in zip(columns, terms, strict=True):
        piece = term.coding.pieces[0].take_rows(index)
        column[:] = piece.get_values(len(case))
        if isinstance(piece.index, np.ndarray):
            column[piece.index < 0] = 0
        if inside is not None:  # The intercepts absorb a column's origin against the outside good.
            column[inside[index]] -= column[inside[index]].mean()
        column -= (np.bincount(case, column) / sizes)[case] if by_case else column.mean()
        column /= column.std() or 1.0
    return columns


def _compute_variance_inflation(columns: Floats) -> Floats:
    moments = columns @ columns.T
    scale = np.where(moments.diagonal() > 0, moments.diagonal() ** -0.5, 0.0)
    correlations = np.nan_to_num(moments * np.outer(scale, scale))
    np.fill_diagonal(correlations, 1 + 1e-12)
    return np.abs(np.diag(np.linalg.inv(correlations)))


def _list_other_columns(design: Design, terms: list[PlannedTerm]) -> list[IndexedColumn]:
    main = design.predictors.main
    common = [piece for term in main.terms if term not in terms for piece in term.pieces]
    varying = [p for e, pieces in main.effects.items() if e.term not in terms for p in pieces]
    return sorted(common + varying, key=lambda piece: piece.values is not None)[:_MAX_COLUMNS]


def _residualize_column(x: Floats, pieces: list[IndexedColumn]) -> Floats:
    """Return the approximate residual of `x` on `pieces`, by backfitting."""
    x = x - x.mean()
    columns = [
        (np.asarray(p.get_indexes(len(x))), 1.0 if p.values is None else p.values - p.values.mean())
        for p in pieces
    ]
    sizes = [np.bincount(index, np.broadcast_to(v * v, len(x))) + 1e-300 for index, v in columns]
    for _ in range(_MAX_BACKFITTING_ITERATIONS):
        previous_sum_of_squares = x @ x
        for (index, values), size in zip(columns, sizes, strict=True):
            x -= values * (np.bincount(index, values * x) / size)[index]
        if x @ x >= 0.99 * previous_sum_of_squares:
            break
    return x


def _compute_between_share(x: Floats, codes: Ints) -> float:
    """Return the share of the variance of `x` between the groups in `codes`, adjusted for
    degrees of freedom.
    """
    sizes = np.bincount(codes)
    degrees_of_freedom = len(x) - len(sizes)
    if degrees_of_freedom < max(10, len(x) / 4) or x @ x < 1e-18 * len(x):
        return 0.0
    within = x - (np.bincount(codes, x) / sizes)[codes]
    return float(1 - (within @ within / degrees_of_freedom) / (x @ x / (len(x) - 1)))


def _iterate_series_candidates(design: Design, index: Ints | slice) -> Iterator[tuple[str, Ints]]:
    """Yield the name and codes of each text column, and each integer column named like
    `store_id`, except time and promotion columns.
    """
    table, source = design.scope.rows.table, design.scope.rows.source[index]
    outcome = {normalize_name(name.name) for name in find_names(design.spec.equations[0].left)}
    for name in table.names[:_MAX_COLUMNS]:
        normalized_name = normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
        if (
            _TIME_NAME_PATTERN.search(normalized_name)
            or "price" in normalized_name
            or normalize_name(name) in outcome
        ):
            continue
        # `Table.labels` would mark the column as used, and a saved fit would then hold it.
        column = table.get_raw_column(name)
        try:
            first_texts = pc.drop_null(column[:100].cast(pa.large_string())).to_pylist()
            numbers = [parse_float(text.replace(",", ".")) for text in first_texts]
            if any(map(cell_parsers.is_date_like, first_texts[:3])) or not first_texts:
                continue
            is_text = sum(number is None for number in numbers) > len(first_texts) / 2
            is_integer = all(number is None or number.is_integer() for number in numbers)
            if is_text or (is_integer and _IDENTIFIER_NAME_PATTERN.search(normalized_name)):
                cells = column if pa.types.is_integer(column.type) else cast_to_text(column)
                cells = cells.take(source).combine_chunks()
                codes = pc.dictionary_encode(cells, "encode").indices
                yield quote_name(name), codes.to_numpy().astype(np.int64)
        except pa.ArrowException:  # Lists and the like, in a column that the model does not use.
            continue
