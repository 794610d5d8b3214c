"""A page's state, validated against its baseline, and the tables that compare the two."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from choicec.analysis.estimates import Summariser
from choicec.analysis.scenarios.contrasts import Contrast
from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import find_label
from choicec.dsl.diagnostics import Diagnostic, SpecError
from choicec.simulator import actions
from choicec.simulator.actions import Assignment, Changes, create_input_error
from choicec.simulator.baseline import Baseline, summarize_prices
from choicec.simulator.rivals import compute_responses
from choicec.simulator.state import Addition, ScenarioState

_RELATIVE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class InputError:
    """Without `column`, it is about an added product; without `product`, about the rivals."""

    product: str | None
    column: str | None
    message: str


@dataclass(frozen=True)
class Comparison:
    """Both tables have the columns of `Fit.scenario`, and a row for each quantity."""

    products: pd.DataFrame
    totals: pd.DataFrame


class Scenario:
    """Invalid inputs are listed in `errors` and omitted, so that the other edits still count."""

    def __init__(self, baseline: Baseline, state: ScenarioState) -> None:
        self.baseline, self.catalog, self.state = baseline, baseline.catalog, state
        self.errors: list[InputError] = []
        self.likes = {name: name for name in baseline.products}
        """For each product, the one in the baseline that it is modelled as."""
        added = tuple(filter(self._register_addition, state.added))
        self.products = list(self.likes)
        removed = (name for name in dict.fromkeys(state.removed) if name in self.likes)
        can_remove = self.catalog.spec.layout is not None
        self.edits = self._omit_rejected(
            Changes(added, self._parse_edits(), tuple(removed) if can_remove else ())
        )
        self.owners = {name: baseline.owners.get(like) for name, like in self.likes.items()}
        owned = {name for name, owner in self.owners.items() if owner == state.owner}
        self.own_products = self.edits.products if state.owner is None else owned
        self.responses: tuple[Assignment, ...] = ()
        try:
            responses = compute_responses(baseline, state, self.edits, self.own_products)
            actions.format_actions(self.catalog, state.view, Changes(assignments=responses))
            self.responses = responses
        except SpecError as failure:
            self._record_error(None, None, failure)
        self.changes = replace(self.edits, assignments=self.edits.assignments + self.responses)
        self.datasets = baseline.apply_changes(self.changes)

    def format_actions(self) -> list[str]:
        return actions.format_actions(self.catalog, self.state.view, self.changes)

    @cached_property
    def prices(self) -> pd.DataFrame:
        """By available product: the `mean`, `min` and `max` price, and the range in the fit."""
        prices, ranges = summarize_prices(self.catalog, self.datasets), self.catalog.price_ranges
        seen = ranges.reindex(prices.index.map(self.likes)).set_axis(prices.index)
        # A shelf's products are new, so any fitted price supports them.
        low, high = seen["min"].fillna(ranges["min"].min()), seen["max"].fillna(ranges["max"].max())
        tolerance = _RELATIVE_TOLERANCE * high.abs()
        is_outside = (prices["min"] < low - tolerance) | (prices["max"] > high + tolerance)
        return prices.assign(seen_min=low, seen_max=high, is_outside_range=is_outside)

    def compare_sums(self) -> Comparison:
        baseline, summariser = self.baseline, self.baseline.groups[0].posterior.summariser
        sides = [
            baseline.compute_sums(x, self.products) for x in (baseline.datasets, self.datasets)
        ]
        groups = self._group_products()
        membership = np.array([[name in x for x in groups.values()] for name in self.products])
        product_tables, total_tables = [], []
        for quantity, (before, after) in self._split_quantities(sides).items():
            products = Contrast(pd.DataFrame({"product": self.products}), before, after)
            table = products.to_table(summariser).assign(quantity=quantity)
            if quantity == "units":
                table = table.assign(**_summarize_difference(products, summariser))
            product_tables.append(table)
            before, after = before @ membership, after @ membership
            after = np.where(np.isclose(after, before, _RELATIVE_TOLERANCE, 0), before, after)
            totals = Contrast(pd.DataFrame({"group": list(groups)}), before, after)
            total_tables.append(
                totals.to_table(summariser).assign(
                    quantity=quantity, **_summarize_difference(totals, summariser)
                )
            )
        return Comparison(
            *(pd.concat(x, ignore_index=True) for x in (product_tables, total_tables))
        )

    def _split_quantities(self, sides: list[Floats]) -> dict[str, list[Floats]]:
        """Return each quantity's [draw, product] arrays, without the outside good."""
        quantities = {
            name: [sums[:, index, :-1] for sums in sides]
            for index, name in enumerate(self.catalog.quantities)
        }
        if self.catalog.spec.layout is None:
            return quantities
        shares = [sums[:, 0, :-1] / sums[:, 0].sum(axis=1, keepdims=True) for sums in sides]
        return {"units": quantities["units"], "share": shares} | quantities

    def _group_products(self) -> Mapping[str, Collection[str]]:
        everything, own, edited = set(self.products), self.own_products, self.edits.products
        groups = {
            "own": own,
            "rivals": everything - own,
            "category": everything,
            "edited": edited,
            "own_unedited": own - edited,
            "rivals_unedited": everything - own - edited,
        }
        return {name: products for name, products in groups.items() if products}

    def _register_addition(self, addition: Addition) -> bool:
        """Add `addition` to `likes` if it is valid, and its `like` is in the view."""
        name, like = addition.name, addition.like
        if self.catalog.spec.layout is None or like not in self.baseline.values.index:
            return False
        taken = [*self.likes, *self.baseline.datasets[0].rows.products.levels]
        try:
            if name in taken or find_label(name, taken) is not None:
                raise create_input_error(f"there is already a product `{name}`", "Rename this one.")
            actions.format_label(name)
        except SpecError as failure:
            self._record_error(name, None, failure)
            return False
        self.likes[name] = like
        return True

    def _parse_edits(self) -> tuple[Assignment, ...]:
        assignments = {}
        for edit in (x for x in self.state.edits if x.product in self.likes):
            try:
                assignments[edit.product, edit.column] = actions.parse_edit(self.catalog, edit)
            except SpecError as failure:
                self._record_error(edit.product, edit.column, failure)
        return tuple(assignments.values())

    def _omit_rejected(self, changes: Changes) -> Changes:
        """Omit the assignments that the model rejects, such as a 0 under `log`, by bisection."""

        def select_accepted(assignments: tuple[Assignment, ...]) -> tuple[Assignment, ...]:
            try:
                if assignments:
                    self.baseline.validate_changes(Changes(changes.added, assignments))
            except SpecError as failure:
                if len(assignments) == 1:
                    self._record_error(assignments[0].product, assignments[0].column, failure)
                    return ()
                middle = len(assignments) // 2
                return select_accepted(assignments[:middle]) + select_accepted(assignments[middle:])
            return assignments

        return replace(changes, assignments=select_accepted(changes.assignments))

    def _record_error(self, product: str | None, column: str | None, failure: SpecError) -> None:
        self.errors.append(InputError(product, column, format_diagnostic(failure.diagnostics[0])))


def format_diagnostic(diagnostic: Diagnostic) -> str:
    return f"{diagnostic.message[:1].upper()}{diagnostic.message[1:]}. {diagnostic.hint}".strip()


def _summarize_difference(contrast: Contrast, summariser: Summariser) -> dict[str, Floats]:
    difference = contrast.scenario - contrast.baseline
    return summariser.build_columns(difference, "difference", "difference_") | {
        "chance_positive": (summariser.get_random_draws(difference) > 0).mean(axis=0)
    }
