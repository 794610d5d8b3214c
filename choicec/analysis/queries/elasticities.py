"""Elasticities of total units with respect to a data column, and diversion ratios."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.substitution import (
    FINITE_DIFFERENCE_STEP,
    is_separable,
    is_volume_input,
    iterate_price_jacobians,
    perturb_column,
)
from choicec.analysis.scenarios.action_checks import validate_demand_input
from choicec.analysis.scenarios.actions import remove_rows
from choicec.analysis.scenarios.contrasts import (
    get_breakdown_codes,
    list_available_products,
    list_breakdown_levels,
)
from choicec.analysis.scenarios.quantities import get_units_label
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import Labels, is_constant_within_groups
from choicec.compiler.expressions.window_functions import has_delayed_effect
from choicec.compiler.likelihoods.response_model import Substitution
from choicec.compiler.predictors.price_terms import is_transformed_name
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir.expressions import Name, find_names
from choicec.dsl.ir.nodes import Node

if TYPE_CHECKING:
    from choicec.analysis.analysis_context import AnalysisContext

_OUTSIDE_LABEL = "outside"


def resolve_price_column(data: ScenarioData, name: str | None, node: Node | None = None) -> Name:
    column = (
        Name(name=name, span=node.span if node else None) if name else data.get_role_column("price")
    )
    if column is None:
        formula_names = (
            name.name for e in data.spec.equations for part in e.parts for name in find_names(part)
        )
        hint = (
            f"Name one ({format_list(dict.fromkeys(formula_names))}), or add `roles "
            f"{{ price: column }}`."
        )
        raise create_error("unknown-column", node, "the spec names no price column", hint)
    validate_demand_input(data, column)
    if is_transformed_name(outcome := get_units_label(data.fitted)):
        message = f"an elasticity needs an outcome on its own scale, and `{outcome}` is transformed"
        hint = "Write the transform in the formula, as in `log(units) ~ ...`."
        raise create_error("bad-outcome", node, message, hint)
    return column


def is_case_level(data: ScenarioData, column: Name) -> bool:
    """Return whether `column` describes the chooser or market, and not each alternative."""
    rows, price = data.rows, data.get_role_column("price")
    if rows.alternative is None or any(rows.find_attribute_columns(column.name)):
        return False
    if rows.pattern is None and price and price.name == column.name:
        return False
    # New data may be too few to show that a column varies between alternatives.
    for scope in (data.fitted.scope, data.scope):
        if not scope.has_variable(column.name):
            continue
        values = scope.evaluate_numbers(column)
        row_mask = np.isfinite(values) & (True if scope.rows.inside is None else scope.rows.inside)
        if not is_constant_within_groups(
            scope.rows.case[row_mask], scope.rows.case_count, values[row_mask]
        ):
            return False
    return True


def compute_elasticity(
    data: ScenarioData, posterior: Posterior, column: Name, responding: Bools, changed: Bools
) -> Floats:
    groups = responding[data.index] - 1
    return _compute_finite_difference_elasticities(data, posterior, column, changed, groups, 1)[
        :, 0
    ]


def evaluate_elasticities(
    context: AnalysisContext, of: str | None, by: str | None, among: str | Sequence[str] | None
) -> DrawTable:
    data, posterior = context.baseline, context.posterior
    only = None if among is None else [among] if isinstance(among, str) else list(map(str, among))
    column = resolve_price_column(data, of)

    def build_summary(table: DrawTable) -> pd.DataFrame:
        summary = table.labels.assign(**table.build_columns())
        if not has_delayed_effect(data.spec, column):
            return summary
        frozen = replace(data, frozen_lags=True)
        short_run = _compute_elasticity_matrix(frozen, posterior, column, by, only)
        columns = short_run.build_columns("short_run", "short_run_")
        return summary.assign(**columns, long_run=summary["estimate"])

    table = _compute_elasticity_matrix(data, posterior, column, by, only)
    return replace(table, notes=context.notes, build_summary=build_summary)


def _compute_elasticity_matrix(
    data: ScenarioData, posterior: Posterior, column: Name, by: str | None, only: list[str] | None
) -> DrawTable:
    """Return the elasticity with respect to `column` for each pair of products, or of those in
    `only`.

    With `by`, return one for each level of that column, as `column` changes for all products. A
    case-level `column` gives one for each product.
    """
    if by is not None or data.products is None:
        levels = list_breakdown_levels(data, by)
        groups = np.where(data.inside[data.index], get_breakdown_codes(data, by, levels), -1)
        values = _compute_finite_difference_elasticities(
            data, posterior, column, data.inside, groups, len(levels)
        )
        names = list(levels) if by else [None]
        labels = pd.DataFrame({"responding": names, "changed": [None] * len(names)}, dtype=object)
        return DrawTable(labels, values, posterior)
    responding = list_available_products(data)
    if only is not None:  # A label may be a nest or an owner, or a product of another group.
        row_mask = np.logical_or.reduce([data.select_rows(label) for label in only], initial=False)
        only = list(np.unique(data.products.to_texts()[row_mask]))
    if is_case_level(data, column):
        responding = [label for label in responding if only is None or label in only]
        groups = data.products.recode_to_levels(responding)[data.index]
        values = _compute_finite_difference_elasticities(
            data, posterior, column, data.inside, groups, len(responding)
        )
        labels = pd.DataFrame({"responding": responding, "changed": None}, dtype=object)
        return DrawTable(labels, values, posterior)
    in_utility = data.spec.layout is not None
    changeable_rows = (
        data.inside & data.row_mask if in_utility or is_separable(data) else data.inside
    )
    changed = list(
        Labels(data.products.codes[changeable_rows], data.products.levels)
        .drop_unused_levels()
        .levels
    )
    changed = [label for label in changed if label in responding or not in_utility]
    if only is not None:
        responding, changed = (
            [label for label in labels if label in only] for labels in (responding, changed)
        )
    labels = pd.MultiIndex.from_product(
        [responding, changed], names=["responding", "changed"]
    ).to_frame(index=False)
    if labels.empty:  # `only` names no product of this group.
        return DrawTable(labels, np.empty((len(posterior), 0)), posterior)
    if in_utility and is_separable(data, allow_lags=True) and not is_volume_input(data, column):
        projection = Projection(data, posterior)
        substitution = projection.build_substitution()
        rows, columns = (
            _find_alternative_indexes(data, substitution, names) for names in (responding, changed)
        )
        draws = (
            (derivatives[rows][:, columns] / units[rows, None]).ravel()
            for units, derivatives in iterate_price_jacobians(projection, substitution, column)
        )
        return DrawTable(labels, draws, posterior)
    groups = data.products.recode_to_levels(responding)[data.index]
    values_by_changed = [
        _compute_finite_difference_elasticities(
            data, posterior, column, data.select_rows(x), groups, len(responding)
        )
        for x in changed
    ]
    values = np.stack(values_by_changed, axis=2).reshape(len(posterior), -1)
    return DrawTable(labels, values, posterior)


def compute_diversion(
    data: ScenarioData, posterior: Posterior, removed: Bools, gaining: Bools
) -> Floats:
    groups = np.where(removed, 0, np.where(gaining, 1, -1))
    before, after = (
        _compute_group_units(w, posterior, groups[w.index], 2)
        for w in (data, remove_rows(data, removed))
    )
    result: Floats = (after[:, 1] - before[:, 1]) / before[:, 0]
    return result


def evaluate_diversion(context: AnalysisContext) -> DrawTable:
    """Return the diversion ratio for each pair of products.

    Units that leave the category, or whose case has no other alternative, are labelled `outside`.
    """
    data, posterior = context.baseline, context.posterior
    products, rows, outside = list_available_products(data), data.rows, data.outside
    removed = [label for label in products if label != outside]
    has_singleton_case = (np.bincount(rows.case[data.index]) == 1).any()
    outside_labels = [_OUTSIDE_LABEL] * bool(
        outside is None and (data.spec.total or has_singleton_case)
    )
    labels = pd.MultiIndex.from_product(
        [removed, products + outside_labels], names=["removed", "gaining"]
    ).to_frame(index=False)
    is_off_diagonal = (labels["removed"] != labels["gaining"]).to_numpy()
    draws = (
        np.hstack([x, 1 - x.sum(axis=1, keepdims=True)][: 1 + len(outside_labels)]).ravel()
        for x in _iterate_diversion_ratios(data, posterior, removed, products)
    )
    labels = labels[is_off_diagonal].reset_index(drop=True)
    return DrawTable(labels, (x[is_off_diagonal] for x in draws), posterior, context.notes)


def _iterate_diversion_ratios(
    data: ScenarioData, posterior: Posterior, removed: list[str], products: list[str]
) -> Iterator[Floats]:
    """Yield each draw's ratios by [`removed`, `products`]."""
    if is_separable(data):
        projection = Projection(data, posterior)
        substitution = projection.build_substitution()
        source_indexes, target_indexes = (
            _find_alternative_indexes(data, substitution, names) for names in (removed, products)
        )
        for units, gains in map(substitution.compute_removal_effects, projection):
            yield gains.T[source_indexes][:, target_indexes] / units[source_indexes, None]
    else:
        groups, removed_codes = (
            data.rows.products.recode_to_levels(products),
            [products.index(label) for label in removed],
        )
        datasets = [data, *(remove_rows(data, groups == code) for code in removed_codes)]
        before, *after = (
            _compute_group_units(w, posterior, groups[w.index], len(products)) for w in datasets
        )
        for draw, units in enumerate(before):
            gains = np.array([removal_units[draw] for removal_units in after]) - units
            gains[np.arange(len(removed_codes)), removed_codes] = 0
            yield gains / units[removed_codes, None]


def _find_alternative_indexes(
    data: ScenarioData, substitution: Substitution, names: list[str]
) -> Ints:
    index_by_label = {
        data.rows.alternatives.levels[code]: index
        for index, code in enumerate(substitution.alternatives)
    }
    return np.array([index_by_label[name] for name in names], dtype=np.int64)


def _compute_group_units(
    data: ScenarioData, posterior: Posterior, groups: Ints, group_count: int
) -> Floats:
    projection = Projection(data, posterior)
    return projection.compute_group_totals(
        groups, group_count, [projection.get_unit_values("units")]
    )[:, 0]


def _compute_finite_difference_elasticities(
    data: ScenarioData,
    posterior: Posterior,
    column: Name,
    changed: Bools,
    groups: Ints,
    group_count: int,
) -> Floats:
    sides = perturb_column(data, column, changed)
    if any(len(side.index) != len(data.index) for side in sides):
        message = f"a tiny change in `{column.name}` changes what is available"
        raise create_error("bad-value", column, message, "Use a scenario with a definite change.")
    up, down = (_compute_group_units(side, posterior, groups, group_count) for side in sides)
    with np.errstate(all="ignore"):
        return np.log(up / down) / (2 * FINITE_DIFFERENCE_STEP)
