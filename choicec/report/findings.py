"""The report's first screen: each answer as a sentence about products, with its uncertainty."""

from collections.abc import Sequence
from typing import assert_never

import pandas as pd

from choicec.analysis.queries.recommendations import Recommendation
from choicec.dsl.diagnostics import Diagnostic, format_count, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Label, get_literal_number
from choicec.dsl.ir.printing import format_expression
from choicec.report.html import Finding
from choicec.report.text import format_number

_MAX_LISTED_ITEMS = 4
_MIN_MOVE = 5e-4
_MIN_CHANGE = 1e-9


def format_change(row: pd.Series) -> str:
    change, lower, upper = (f"{row[name]:+z.1%}" for name in ("change", "lower", "upper"))
    return change if change == lower == upper else f"{change} ({lower} to {upper})"


def describe_changes(subject: str, rows: pd.DataFrame) -> list[str]:
    """Return a sentence on the quantities that change in `rows` of a scenario table, if any do."""
    rows = rows[rows["quantity"] != "share"].dropna(subset="change")
    changed_rows = rows[rows[["lower", "upper"]].abs().max(axis=1) > _MIN_CHANGE]
    changes = "; ".join(f"{x['quantity']} {format_change(x)}" for _, x in changed_rows.iterrows())
    return [f"{subject}: {changes}."] if changes else []


def describe_totals(table: pd.DataFrame) -> list[str]:
    return describe_changes("Over all products", table[table["alternative"].isna()])


def describe_scenario(scenario: st.Scenario) -> str:
    """Return the actions of `scenario` as an instruction, such as "Raise price by 5% for A"."""
    phrases = [_describe_action(action) for action in scenario.actions]
    return _join_phrases(phrases, "action") or "Change nothing"


def summarize_scenario(title: str, table: pd.DataFrame) -> Finding:
    """Describe the product whose volume changes most among those that remain, and the totals."""
    rows = table[table["alternative"].notna() & (table["quantity"] == table["quantity"].iloc[0])]
    rows = rows[(rows["scenario"] != 0) & rows["change"].notna()]
    lines = describe_totals(table)
    if len(rows) > 1:
        product = rows["alternative"].iloc[(rows["scenario"] - rows["baseline"]).abs().argmax()]
        product_rows = table[table["alternative"] == product]
        lines[:0] = describe_changes(f"{product} is affected most", product_rows)
    return Finding("What if", title, lines)


def summarize_recommendation(statement: st.Optimize, recommendation: Recommendation) -> Finding:
    prices = recommendation.prices
    moves = prices.assign(size=(prices["multiplier"] - 1).abs()).query(f"size > {_MIN_MOVE}")
    phrases = [
        f"{verb} {format_list(names, _MAX_LISTED_ITEMS)}"
        for verb, names in (("delist", recommendation.removed), ("add", recommendation.added))
        if names
    ]
    largest_first = moves.sort_values("size", ascending=False, kind="stable")
    is_scaled = bool(statement.find_all(st.Lever))
    phrases += [_describe_move(row, is_scaled) for _, row in largest_first.iterrows()]
    absolute, relative = (row for _, row in recommendation.gain.iterrows())
    subject = recommendation.totals["products"].iloc[0]
    estimate, lower, upper = (
        f"{'+' * bool(absolute[x] > 0)}{format_number(absolute[x], 3)}"
        for x in ("estimate", "lower", "upper")
    )
    lines = [
        f"Expected change in {absolute['gain']} for {subject}: {estimate} ({lower} to {upper}), "
        f"or {relative['estimate']:+.1%}.",
        f"The chance of a gain is {_format_probability(absolute['chance_positive'])}.",
    ]
    if bounded_count := int(prices["at_bound"].sum()):
        lines.append(f"The allowed range limits {format_count(bounded_count, 'price')}.")
    title = _join_phrases(phrases, "change") or "Keep today's prices and products"
    return Finding("What to do", title, lines, is_recommendation=True)


def summarize_elasticities(rows: pd.DataFrame) -> Finding:
    """Describe the extremes of the own-price elasticities `rows`."""
    rows = rows.sort_values("estimate")
    lines = [
        f"{'All products' if pd.isna(row['responding']) else row['responding']}: "
        f"units {row['estimate']:+.2f}% ({row['lower']:+.2f}% to {row['upper']:+.2f}%)."
        for _, row in rows.iloc[sorted({0, len(rows) - 1})].iterrows()
    ]
    extremes = ", for the most and least sensitive products" * (len(rows) > 2)
    return Finding("Elasticities", f"The effect of a 1% price rise{extremes}", lines)


def summarize_confidence(interval_text: str, diagnostics: Sequence[Diagnostic]) -> Finding:
    title = (
        f"Read the {format_count(len(diagnostics), 'warning')} before acting"
        if diagnostics
        else "The checks found nothing to warn about"
    )
    errors_first = sorted(diagnostics, key=lambda diagnostic: diagnostic.severity != "error")
    messages = [f"{_capitalize_first(x.message)}." for x in errors_first[:2]]
    return Finding("How sure we are", title, [*messages, interval_text], is_warning=bool(messages))


def _describe_action(action: st.Assign | st.Remove | st.Add | st.Market | st.Equilibrium) -> str:
    match action:
        case st.Assign():
            products = _format_labels(action.alternatives)
            phrase = _describe_assignment(action) + f" for {products}" * bool(products)
        case st.Remove():
            phrase = f"remove {_format_labels(action.alternatives) or 'the products'}"
        case st.Add():
            return f"add {action.label.text}, like {action.like.text}"
        case st.Market():
            return f"offer the products in {action.path}"
        case st.Equilibrium():
            return "let every owner reset its prices"
        case _:
            assert_never(action)
    return phrase + (f" where {format_expression(action.where)}" if action.where else "")


def _describe_assignment(action: st.Assign) -> str:
    column, value = action.column.name.replace("_", " "), format_expression(action.value)
    if action.operator == "*=" and (factor := get_literal_number(action.value)) is not None:
        return f"{'raise' if factor > 1 else 'cut'} {column} by {100 * abs(factor - 1):.4g}%"
    verbs = {"=": "set", "+=": "raise", "-=": "cut", "*=": "multiply", "/=": "divide"}
    return f"{verbs[action.operator]} {column} {'to' if action.operator == '=' else 'by'} {value}"


def _describe_move(row: pd.Series, is_scaled: bool) -> str:
    """If `is_scaled`, the optimum is a mean over all rows, and no price to put on a shelf."""
    column = row["column"].replace("_", " ")
    parts = [row["alternative"], column * (column != "price"), row["group"] and f"({row['group']})"]
    subject = " ".join(part for part in parts if isinstance(part, str) and part) or column
    verb, optimum = "raise" if row["multiplier"] > 1 else "cut", row["optimum"]
    value = f"{optimum:,.2f}" if abs(optimum) >= 0.1 else format_number(optimum, 3)
    return f"{verb} {subject} by {row['size']:.1%}" if is_scaled else f"{verb} {subject} to {value}"


def _format_labels(labels: Sequence[Label]) -> str:
    return format_list((label.text for label in labels), _MAX_LISTED_ITEMS)


def _format_probability(probability: float) -> str:
    """Finitely many draws cannot show a certainty."""
    return (
        "over 99%"
        if probability > 0.99
        else "under 1%"
        if probability < 0.01
        else f"{probability:.0%}"
    )


def _join_phrases(phrases: list[str], noun: str) -> str:
    omitted_count = max(0, len(phrases) - _MAX_LISTED_ITEMS)
    suffix = f"; and {format_count(omitted_count, f'more {noun}')}" * bool(omitted_count)
    return _capitalize_first("; ".join(phrases[:_MAX_LISTED_ITEMS]) + suffix)


def _capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]
