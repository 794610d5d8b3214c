"""Translates the page's filters and edits to the text of a scenario's actions."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from choicec.compiler.data.values import Labels, format_number_label, parse_float
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.printing import quote_name, quote_text
from choicec.simulator.catalog import Catalog
from choicec.simulator.state import Addition, Edit, View

_PERCENT_CHANGE = re.compile(r"([-+][^%]+)%")
_DECIMAL_COMMA = re.compile(r"([-+]?\d+),(\d{1,2}\s*%?)")
_MAX_MAGNITUDE = 1e12
_FACTOR_DECIMALS = 10


@dataclass(frozen=True)
class Assignment:
    product: str
    column: str
    operation: str
    """The operator and its right side, such as `*= 1.05`."""


@dataclass(frozen=True)
class Changes:
    added: tuple[Addition, ...] = ()
    assignments: tuple[Assignment, ...] = ()
    removed: tuple[str, ...] = ()

    @property
    def products(self) -> set[str]:
        assigned = (assignment.product for assignment in self.assignments)
        return {*assigned, *self.removed, *(addition.name for addition in self.added)}


def parse_edit(catalog: Catalog, edit: Edit) -> Assignment:
    """Return the assignment that `edit.text` denotes: a level, a number, or a change in percent."""
    if (column := catalog.columns.get(edit.column)) is None:
        raise create_input_error(f"`{edit.column}` is not an editable column", "Clear the cell.")
    if column.levels is not None:
        if edit.text not in column.levels:
            raise create_input_error(f"the fit has no level `{edit.text}`", "Choose another.")
        return Assignment(edit.product, edit.column, f"= {format_text(edit.text)}")
    text = edit.text.strip().replace("\N{MINUS SIGN}", "-")
    if match := _DECIMAL_COMMA.fullmatch(text):
        text = ".".join(match.groups())
    percent = _PERCENT_CHANGE.fullmatch(text)
    number = parse_float(percent[1] if percent else text)
    if number is None or abs(number) > _MAX_MAGNITUDE:
        raise create_input_error("not a number", "Type a value such as 2.79, or +5%.")
    if text.startswith("+") and not percent:
        raise create_input_error("a change must be in percent", "Type +5%, or the new value.")
    value = round(1 + number / 100, _FACTOR_DECIMALS) if percent else number
    if edit.column == catalog.price_column and value <= 0:
        raise create_input_error("a price must be above 0", "")
    if value < 0 and (percent or edit.column == catalog.cost_column):
        raise create_input_error(f"`{edit.column}` cannot be negative", "")
    operation = f"{'*=' if percent else '='} {format_number_label(value)}"
    return Assignment(edit.product, edit.column, operation)


def format_actions(catalog: Catalog, view: View, changes: Changes) -> list[str]:
    """Return the actions of `changes` in `view`, one for each line of a `scenario` block."""
    condition = format_condition(catalog, view)
    actions = [] if view.shelf is None else [f"market {quote_text(catalog.shelves[view.shelf])}"]
    settings: dict[str, list[str]] = {addition.name: [] for addition in changes.added}
    products_by_action: dict[str, list[str]] = {}
    # A derived price is assigned after its sources, so that it has the typed value.
    derived_price = catalog.price_column if catalog.price_source else None
    for assignment in sorted(changes.assignments, key=lambda x: x.column == derived_price):
        action = _format_assignment(catalog, assignment)
        if assignment.product in settings:
            settings[assignment.product].append(action)
        else:
            products_by_action.setdefault(action, []).append(assignment.product)
    for addition in changes.added:
        block = f" {{ {', '.join(settings[addition.name])} }}" if settings[addition.name] else ""
        actions.append(
            f"add {format_label(addition.name)} like {format_label(addition.like)}{block}"
        )
    for action, products in products_by_action.items():
        if catalog.spec.layout:
            actions.append(f"{action} for {_format_labels(products)}{_format_where([condition])}")
        else:
            selector = _format_product_condition(catalog, products)
            actions.append(action + _format_where([selector, condition]))
    if changes.removed:
        actions.append(f"remove {_format_labels(changes.removed)}{_format_where([condition])}")
    return actions


def format_condition(catalog: Catalog, view: View) -> str:
    """Return the condition that selects the rows of `view`; empty if it has all rows."""
    if view.shelf is not None and view.shelf not in catalog.shelves:
        raise create_input_error(f"the fit has no shelf `{view.shelf}`", "Choose another.")
    conditions = _format_period_conditions(catalog, view)
    for selected in view.filters:
        if selected.level not in catalog.filters.get(selected.column, ()):
            message = f"the fit has no {selected.column} `{selected.level}`"
            raise create_input_error(message, "Choose another.")
        conditions.append(_format_membership(selected.column, [selected.level]))
    return " and ".join(conditions)


def select_periods(catalog: Catalog, view: View) -> list[str]:
    periods = catalog.periods
    for label in (view.start, view.end):
        if label is not None and label not in periods:
            raise create_input_error(f"the fit has no period `{label}`", "Choose another.")
    start = 0 if view.start is None else periods.index(view.start)
    selected = periods[start : None if view.end is None else periods.index(view.end) + 1]
    if periods and not selected:
        raise create_input_error("the period ends before it starts", "Choose a later end.")
    return selected


def format_text(text: str) -> str:
    """Return `text` as a string literal. The language has no escapes, so some text has none."""
    if "".join(text.splitlines()) != text or ('"' in text and "'" in text):
        message = f"a scenario cannot quote {text!r}"
        raise create_input_error(message, "Use one line, and one kind of quotation mark.")
    return quote_text(text)


def format_label(label: str) -> str:
    needs_backticks = '"' in label and "'" in label and "`" not in label and label.isprintable()
    return f"`{label}`" if needs_backticks else format_text(label)


def create_input_error(message: str, hint: str) -> SpecError:
    return create_error("bad-scenario", None, message, hint)


def _format_assignment(catalog: Catalog, assignment: Assignment) -> str:
    """A scenario cannot assign a `let`, so a derived price is set by scaling its source."""
    column = quote_name(assignment.column)
    if catalog.price_source is None or assignment.column != catalog.price_column:
        return f"{column} {assignment.operation}"
    operator, value = assignment.operation.split()
    factor = f"{value} / {column}" if operator == "=" else value
    return f"{quote_name(catalog.price_source)} *= {factor}"


def _format_period_conditions(catalog: Catalog, view: View) -> list[str]:
    selected, column = select_periods(catalog, view), catalog.panel.time_column
    if column is None or len(selected) == len(catalog.periods):
        return []
    if isinstance(catalog.panel.scope.evaluate_expression(Name(name=column)), Labels):
        return [_format_membership(column, selected)]  # Text has no order.
    name = quote_name(column)
    start, end = (
        format_text(label)
        if (number := parse_float(label)) is None
        else format_number_label(number)
        for label in (selected[0], selected[-1])
    )
    return [f"{name} == {start}"] if start == end else [f"{name} >= {start}", f"{name} <= {end}"]


def _format_product_condition(catalog: Catalog, products: Collection[str]) -> str:
    columns, keys = catalog.product_columns, [catalog.product_keys[name] for name in products]
    if len(columns) <= 1:
        return _format_membership(columns[0], [key[0] for key in keys]) if columns else ""
    conjunctions = (
        " and ".join(_format_membership(name, [x]) for name, x in zip(columns, key, strict=True))
        for key in keys
    )
    return f"({' or '.join(conjunctions)})"


def _format_membership(column: str, levels: Sequence[str]) -> str:
    literals = ", ".join(map(format_text, levels))
    return f"{quote_name(column)} {f'== {literals}' if len(levels) == 1 else f'in ({literals})'}"


def _format_labels(labels: Iterable[str]) -> str:
    return ", ".join(map(format_label, labels))


def _format_where(conditions: Iterable[str]) -> str:
    condition = " and ".join(filter(None, conditions))
    return f" where {condition}" if condition else ""
