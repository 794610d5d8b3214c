"""A scenario against its baseline: shares, units, revenue and profit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from choicec.analysis.estimates import Summariser
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.scenarios.quantities import get_units_label, list_quantities
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import (
    Labels,
    combine_labels,
    is_constant_within_groups,
    select_group_values,
)
from choicec.compiler.predictors.term_coding import is_factor
from choicec.dsl.checks.consumers import is_pooled_by_consumer
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression, Name
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import INTERCEPT, parse_reference

_RESULT_COLUMNS = ("alternative", "quantity", "baseline", "scenario", "change", "lower", "upper")
_ROUNDING_TOLERANCE = 1e-13  # Relative. A smaller difference between two sums is reported as none.


@dataclass(frozen=True)
class Contrast:
    labels: pd.DataFrame
    baseline: Floats
    scenario: Floats

    @property
    def change(self) -> Floats:
        return compute_relative_change(self.baseline, self.scenario)

    def to_table(self, summariser: Summariser) -> pd.DataFrame:
        return self.labels.assign(
            baseline=summariser.compute_estimate(self.baseline),
            **summariser.build_columns(self.scenario, "scenario", "scenario_"),
            **summariser.with_median(has_both_signs(self.baseline)).build_columns(
                self.change, "change"
            ),
        )


def remove_rounding_errors(baseline: Floats, scenario: Floats) -> Floats:
    is_unchanged = np.isclose(scenario, baseline, rtol=_ROUNDING_TOLERANCE, atol=0)
    return np.where(is_unchanged, baseline, scenario)


def has_both_signs(draws: Floats) -> Bools:
    """Return which columns of `draws` have both signs, so that a ratio to them has no mean."""
    return np.asarray((draws.min(axis=0) < 0) & (draws.max(axis=0) > 0))


def compute_relative_change(before: Floats, after: Floats) -> Floats:
    """Return `(after - before) / abs(before)`, or NaN for a change from a `before` of zero."""
    with np.errstate(all="ignore"):
        return np.where(
            before == after, 0.0, (after - before) / np.where(before == 0, np.nan, np.abs(before))
        )


def compute_contrast(
    before: ScenarioData,
    after: ScenarioData,
    posterior: Posterior,
    by: str | None,
    baseline_cache: dict[object, Floats],
) -> Contrast:
    """Compare `after` with `before`, by product and in total, and for each level of the column
    `by`.

    `baseline_cache` holds the last baseline sums, for the next scenario on the same products.
    """
    before = after.get_comparable_baseline(before)
    products = list_available_products(before, after)
    periods = tuple(
        dict.fromkeys([*list_breakdown_levels(before, by), *list_breakdown_levels(after, by)])
    )
    quantities, is_by_product = list_quantities(after), is_product_level(before, by)

    def compute_sums(data: ScenarioData) -> Floats:
        projection = Projection(data, posterior)
        return _compute_contrast_sums(projection, products, by, periods, quantities, is_by_product)

    if (key := (by, tuple(products), periods, tuple(quantities), before)) not in baseline_cache:
        baseline_cache.clear()
        baseline_cache[key] = compute_sums(before)
    baseline, scenario = (x.reshape(len(x), -1) for x in (baseline_cache[key], compute_sums(after)))
    sums = [baseline, remove_rounding_errors(baseline, scenario)]
    labels = pd.MultiIndex.from_product([periods, [*products, None], quantities]).to_frame(
        index=False
    )
    is_reserved = by in _RESULT_COLUMNS or (by == "group" and before.spec.find_first(st.Split))
    by_label = f"by_{by}" if is_reserved else by or ""
    labels = labels.set_axis([by_label, "alternative", "quantity"], axis=1).astype(object)
    labels = labels.where(labels.notna(), None).iloc[:, int(by is None) :]
    labels["quantity"] = labels["quantity"].replace("units", get_units_label(before.fitted))
    if is_by_product:  # Each level lists only its own products.
        occurs = np.zeros((len(periods) + 1, len(products) + 1), dtype=bool)
        occurs[:, -1] = True
        for data in (before, after):
            product_codes = data.rows.products.recode_to_levels(products)[data.index]
            occurs[get_breakdown_codes(data, by, periods), product_codes] = True
        column_mask = np.repeat(occurs[:-1], len(quantities))
        labels, sums = labels[column_mask].reset_index(drop=True), [x[:, column_mask] for x in sums]
    return Contrast(labels, *sums)


def list_available_products(*datasets: ScenarioData) -> list[str]:
    product_labels = (
        Labels(w.products.codes[w.index], w.products.levels) for w in datasets if w.products
    )
    return list(
        dict.fromkeys(
            level for labels in product_labels for level in labels.drop_unused_levels().levels
        )
    )


def list_breakdown_levels(data: ScenarioData, by: str | None) -> tuple[str, ...]:
    if by is None:
        return ("",)
    row_mask = data.row_mask & data.inside & (data.selection.availability != 0)
    labels = data.scope.require_labels(Name(name=by), row_mask)
    return (
        Labels(labels.codes[data.row_mask & data.inside], labels.levels).drop_unused_levels().levels
    )


def is_product_level(data: ScenarioData, by: str | None) -> bool:
    """Return whether the column `by` differs between the products of any choice or market."""
    if by is None or data.spec.layout is None:
        return False
    index = data.index[data.inside[data.index]]
    codes = data.scope.evaluate_labels(Name(name=by)).codes[index]
    return not is_constant_within_groups(data.rows.case[index], data.rows.case_count, codes)


def get_breakdown_codes(data: ScenarioData, by: str | None, periods: tuple[str, ...]) -> Ints:
    """Return the index in `periods` of each available row's value of `by`.

    The outside good has its case's value, or -1 if `by` describes products.
    """
    if by is None:
        return np.zeros(len(data.index), dtype=np.int64)
    codes = data.scope.evaluate_labels(Name(name=by)).recode_to_levels(periods)
    if data.rows.inside is not None:
        case, row_mask = data.rows.case, data.inside & (codes >= 0)
        by_case = (
            select_group_values(codes[row_mask] + 1, case[row_mask], data.rows.case_count)[0] - 1
        )
        outside_codes = np.where(by_case[case] >= 0, by_case[case], codes)
        is_by_product = is_product_level(data.base, by)
        codes = np.where(data.inside, codes, -1 if is_by_product else outside_codes)
    return codes[data.index]


def compute_product_sums(
    projection: Projection,
    products: list[str],
    by: str | None,
    periods: tuple[str, ...],
    quantities: list[str],
) -> Floats:
    """Return sums by [draw, period, product, quantity].

    A regression without products counts as one product.
    """
    data, width = projection.data, max(len(products), 1)
    product = data.products.recode_to_levels(products)[data.index] if data.products else 0
    period = get_breakdown_codes(data, by, periods)
    groups = np.where(period < 0, -1, period * width + product)
    sums = projection.compute_group_totals(groups, len(periods) * width, quantities)
    return sums.reshape(len(sums), len(quantities), len(periods), width).transpose(0, 2, 3, 1)


def _compute_contrast_sums(
    projection: Projection,
    products: list[str],
    by: str | None,
    periods: tuple[str, ...],
    quantities: list[str],
    is_by_product: bool,
) -> Floats:
    """[draw, period, product or total, quantity].

    With `is_by_product`, the levels of `by` compete, so shares are fractions of all units.
    """
    summed = [quantity for quantity in quantities if quantity != "share"] or ["units"]
    sums = compute_product_sums(projection, products, by, periods, summed)
    inside = [product != projection.data.outside for product in products] or [True]
    total_units = sums[..., :1].sum(axis=2, keepdims=True)
    if is_by_product:
        all_rows = np.ones(len(projection.data.rows), dtype=bool)
        total_units = projection.compute_total(all_rows, projection.get_unit_values("units"))[
            :, None, None, None
        ]
    sums = np.concatenate(
        [sums[:, :, : len(products)], sums[:, :, inside].sum(axis=2, keepdims=True)], axis=2
    )
    if quantities[0] != "share":
        return sums
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.nan_to_num(sums[..., :1] / total_units), sums], axis=3)[
            ..., : len(quantities)
        ]


def check_price_range(data: ScenarioData, node: Node | None) -> list[Diagnostic]:
    """Warn at `node` about prices in `data` outside the fitted range of the same product or
    series.
    """
    price, fitting_data = data.get_role_column("price"), ScenarioData.from_design(data.fitted)
    if price is None or data.price is None or fitting_data.price is None:
        return []
    columns = _select_series_columns(fitting_data)
    series, scenario_series = (_label_series(w, columns) for w in (fitting_data, data))
    fitted_rows = fitting_data.index[fitting_data.inside[fitting_data.index]]
    low, high = np.full((2, len(series.levels) + 1), [[np.inf], [-np.inf]])
    np.minimum.at(low, series.codes[fitted_rows], fitting_data.price[fitted_rows])
    np.maximum.at(high, series.codes[fitted_rows], fitting_data.price[fitted_rows])
    low[-1], high[-1] = low.min(), high.max()
    rows = data.index[data.inside[data.index]]
    codes, prices = scenario_series.recode_to_levels(series.levels)[rows], data.price[rows]
    codes = np.where(np.isfinite(low[codes]), codes, -1)
    relative_excess = np.maximum(low[codes] - prices, prices - high[codes]) / np.maximum(
        np.abs(prices), 1e-300
    )
    if not (relative_excess > 1e-9).any():
        return []
    worst, code = relative_excess.argmax(), codes[relative_excess.argmax()]
    series_clause = f" for {series.levels[code]}" if code >= 0 and series.levels[code] else ""
    message = (
        f"`{price.name}` leaves the range seen in {(relative_excess > 1e-9).sum():,} of "
        f"{len(rows):,} rows; "
        f"it reaches {prices[worst]:.4g}{series_clause}, seen only from {low[code]:.4g} to "
        f"{high[code]:.4g}"
    )
    hint = "There the answer rests on the model's form and not on data."
    return [create_diagnostic("outside-range", node, message, hint)]


def _label_series(data: ScenarioData, columns: list[Expression]) -> Labels:
    groups = [data.scope.evaluate_groups(columns)] if columns or not data.rows.alternative else []
    return combine_labels([*filter(None, [data.rows.alternative]), *groups])


def _select_series_columns(data: ScenarioData) -> list[Expression]:
    """Return the columns of the intercept grouping that minimizes the within-group variance of
    price.
    """
    design, price = data.fitted, data.price
    if data.spec.kind == "choice":  # All choosers face the same price distribution.
        return []
    pools = [p for p in data.spec.find_all(st.Pool) if p.mode.function != "complete"]
    candidates: list[list[Expression]] = [
        [column for level in pool.hierarchy for column in level]
        for pool in pools
        if any(parse_reference(term).key == INTERCEPT for term in pool.terms)
        and not is_pooled_by_consumer(data.spec, pool)
    ]
    if design.shares is None:
        formula = expand_formula_parts(data.spec)[0].formula
        candidates += [
            list(group.hierarchy[-1]) for group in formula.groups if group.formula.intercept
        ]
        for factors in (term.factors for term in formula.terms):
            if all(is_factor(design.scope, factor) for factor in factors):
                candidates.append(
                    [
                        f.arguments[0] if isinstance(f, Call) and f.function == "C" else f
                        for f in factors
                    ]
                )
    assert price is not None

    def compute_within_variation(columns: list[Expression]) -> float:
        codes = np.unique(_label_series(data, columns).codes[data.index], return_inverse=True)[1]
        sizes, prices = np.bincount(codes), price[data.index]
        sum_of_squares = float(((prices - (np.bincount(codes, prices) / sizes)[codes]) ** 2).sum())
        return sum_of_squares if sizes.mean() >= 3 else np.inf

    return min([[], *candidates], key=compute_within_variation)
