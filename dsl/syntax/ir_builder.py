"""Builds the IR from a statement's Lark tree."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from lark import Token, Tree

from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node, Span
from choicec.dsl.ir.printing import is_plain_name

_INDEX_LABEL = re.compile(r'(?:"[^"]*"|[^,"])+')

# Rules whose children are, in order, the fields of a node.
_RULE_FIELDS: dict[str, tuple[type[Node], str]] = {
    "drop": (st.Drop, "keyword targets"),
    "let": (st.Let, "name value"),
    "keep": (st.Keep, "value"),
    "holdout": (st.Holdout, "value"),
    "weights": (st.Weights, "value"),
    "sampling_weights": (st.SamplingWeights, "value"),
    "cluster": (st.Cluster, "columns"),
    "cluster_none": (st.Cluster, ""),
    "split": (st.Split, "columns"),
    "alternative": (st.Alternative, "label code"),
    "long_choice": (st.Choice, "outcome alternative per"),
    "rank": (st.Rank, "outcome alternative per"),
    "best_worst": (st.BestWorst, "outcome worst alternative per"),
    "sales": (st.Sales, "outcome alternative per"),
    "available": (st.Available, "value"),
    "market_size": (st.MarketSize, "value"),
    "wtp_space": (st.WtpSpace, "price"),
    "outside": (st.Outside, "label"),
    "reference": (st.Reference, "label"),
    "instrument": (st.Instrument, "target formula"),
    "prior": (st.Prior, "target distribution"),
    "fix": (st.Fix, "target value"),
    "tie": (st.Tie, "targets by"),
    "nest": (st.Member, "label members"),
    "allocated": (st.Member, "label allocation"),
    "roles": (st.Roles, "options"),
    "effect": (st.Effect, "cause outcome"),
    "classes": (st.Classes, "count by formula"),
    "sample": (st.Sample, "options"),
    "assign": (st.Assign, "column operator value alternatives where"),
    "setting": (st.Assign, "column operator value"),
    "remove": (st.Remove, "alternatives where"),
    "equilibrium": (st.Equilibrium, ""),
    "objective": (st.Objective, "quantity alternatives where"),
    "endings": (st.Endings, "column endings alternatives"),
    "rivals": (st.Rivals, "mode fraction"),
    "remove_up_to": (st.RemoveUpTo, "count alternatives"),
    "lever": (st.Lever, "column per_cent alternatives by"),
    "constraint": (st.Constraint, "condition"),
    "ask": (st.Ask, "name value"),
    "expect": (st.Expect, "value"),
    "entry": (ex.Entry, "key value"),
    # A starred field takes all the remaining children.
    "wide_choice": (st.Choice, "outcome *among"),
    "equation": (st.Equation, "left *parts"),
    "causes": (st.Causes, "*paths"),
    "scenario": (st.Scenario, "name *actions"),
    "add": (st.Add, "label like *settings"),
    "optimize": (st.Optimize, "name *directives"),
    "comparables": (st.Comparables, "price identifier *rules"),
    "forecast": (st.Forecast, "name *clauses"),
    "decompose": (st.Decompose, "name *clauses"),
    "promotion": (st.Promotion, "name *clauses"),
    "series": (ex.Series, "*items"),
    "map": (ex.Map, "*entries"),
}
_COMPARABLE_RULES = {
    "drivers": "columns",
    "adjust": "columns",
    "boundary": "columns where",
    "match": "value columns",
    "top": "value",
    "learner": "value where",
}
_CLAUSE_FIELDS = {
    **dict.fromkeys(("start_clause", "end_clause", "spend_clause"), "kind value"),
    "by_clause": "kind columns",
    "of_clause": "kind *columns",
}
_CHAIN_RULES = ("disjunction", "conjunction", "sum", "product", "interaction", "compare")
_LIST_RULES = ("names", "numbers", "labels", "expressions", "hierarchy", "path")


class IRBuilder:
    """Converts Lark trees to IR nodes.

    A grammar rule that is absent from the module's tables is dispatched to the method `_<rule>`.
    """

    def __init__(self, get_span: Callable[[int, int], Span]) -> None:
        self._get_span = get_span

    def build_node(self, tree: Tree[Token]) -> Any:
        rule = str(tree.data)
        children: list[Any] = [
            self.build_node(c) if isinstance(c, Tree) else c for c in tree.children
        ]
        if rule in _LIST_RULES:
            return tuple(children)
        span = self._get_span(tree.meta.start_pos, tree.meta.end_pos)
        if rule in _CHAIN_RULES:
            operators = tuple(map(str, children[1::2]))
            return ex.Chain(span=span, operators=operators, operands=tuple(children[::2]))
        if rule in _RULE_FIELDS:
            node, fields = _RULE_FIELDS[rule]
            return node(span=span, **_map_children_to_fields(fields, children))
        if rule in _CLAUSE_FIELDS:
            children = [rule.removesuffix("_clause"), *children]
            return st.Clause(span=span, **_map_children_to_fields(_CLAUSE_FIELDS[rule], children))
        if rule in _COMPARABLE_RULES:
            field_values = _map_children_to_fields(
                f"kind {_COMPARABLE_RULES[rule]}", [rule, *children]
            )
            return st.ComparableRule(span=span, **field_values)
        return getattr(self, f"_{rule}")(span, *children)

    def _name(self, span: Span, token: Token) -> ex.Name:
        return ex.Name(span=span, name=_normalize_token_text(token, span))

    def _number(self, span: Span, token: Token) -> ex.Number:
        if not math.isfinite(float(token)):
            raise create_error(
                "syntax", span, f"{token} is too large a number", "Stay below 1e308."
            )
        return ex.Number(span=span, text=str(token))

    def _text(self, span: Span, token: Token) -> ex.Text:
        if "\0" in token:  # No path can hold one.
            raise create_error("syntax", span, "this text holds a NUL character", "Type it again.")
        return ex.Text(span=span, value=token[1:-1])

    def _label(self, span: Span, token: Token) -> ex.Label:
        quoted = token.type in ("STRING", "QUOTED_NAME")
        return ex.Label(span=span, text=_normalize_token_text(token, span), quoted=quoted)

    def _negative_code(self, span: Span, _: Token, number: Token) -> ex.Label:
        return ex.Label(span=span, text=f"-{number}")

    def _comparator(self, _: Span, token: Token) -> str:
        return str(token)

    _assignment = _comparator

    def _logical_not(self, span: Span, operand: ex.Expression) -> ex.Unary:
        return ex.Unary(span=span, operator="not", operand=operand)

    def _negate(self, span: Span, _: Token, operand: ex.Expression) -> ex.Unary:
        return ex.Unary(span=span, operator="-", operand=operand)

    def _unary_plus(self, _: Span, __: Token, operand: ex.Expression) -> ex.Expression:
        return operand

    def _raised(self, span: Span, *operands: ex.Expression) -> ex.Chain:
        return ex.Chain(span=span, operators=("^",), operands=operands)

    def _within(self, span: Span, *operands: ex.Expression) -> ex.Chain:
        return ex.Chain(span=span, operators=("in",), operands=operands)

    def _not_within(self, span: Span, *operands: ex.Expression) -> ex.Unary:
        return self._logical_not(span, self._within(span, *operands))

    def _subscript(self, span: Span, target: ex.Expression, index: Token) -> ex.Subscript:
        labels = tuple(label for label, _, _ in iter_index_labels(index))
        return ex.Subscript(span=span, target=target, labels=labels)

    def _bar(self, span: Span, terms: ex.Expression, bar: Token, group: ex.Expression) -> ex.Bar:
        return ex.Bar(span=span, terms=terms, group=group, correlated=bar == "|")

    def _keyword_argument(self, span: Span, name: Token, value: ex.Expression) -> ex.Keyword:
        return ex.Keyword(span=span, name=str(name), value=value)

    def _call(self, span: Span, function: Token, *arguments: ex.Expression | ex.Keyword) -> ex.Call:
        return ex.Call(
            span=span,
            function=_normalize_token_text(function, span),
            arguments=tuple(item for item in arguments if not isinstance(item, ex.Keyword)),
            keywords=tuple(item for item in arguments if isinstance(item, ex.Keyword)),
        )

    def _data(self, span: Span, path: ex.Text, options: ex.Map | None) -> st.Data:
        return st.Data(span=span, path=path.value, options=options)

    def _consumers(self, span: Span, path: ex.Text | None, options: ex.Map | None) -> st.Consumers:
        return st.Consumers(span=span, path=path.value if path else None, options=options)

    def _extends(self, span: Span, path: ex.Text) -> st.Extends:
        return st.Extends(span=span, path=path.value)

    def _market(self, span: Span, path: ex.Text) -> st.Market:
        return st.Market(span=span, path=path.value)

    def _plan(self, span: Span, path: ex.Text) -> st.Plan:
        return st.Plan(span=span, path=path.value)

    def _shelf_price(
        self, span: Span, column: Any, lower: Any, _: Token, *rest: Any
    ) -> st.ShelfPrice:
        fields = _map_children_to_fields("upper alternatives by", list(rest))
        return st.ShelfPrice(span=span, column=column, lower=lower, **fields)

    def _add_up_to(self, span: Span, count: ex.Number, path: ex.Text) -> st.AddUpTo:
        return st.AddUpTo(span=span, count=count, path=path.value)

    def _columns(self, span: Span, pattern: ex.Text) -> st.Columns:
        return st.Columns(span=span, pattern=pattern.value)

    def _family(self, span: Span, family: ex.Call | ex.Name) -> st.Family:
        return st.Family(span=span, call=_to_call(family))

    def _pool(self, span: Span, terms: Any, hierarchy: Any, mode: ex.Call | ex.Name) -> st.Pool:
        return st.Pool(span=span, terms=terms, hierarchy=hierarchy, mode=_to_call(mode))

    def _pool_along(
        self, span: Span, terms: Any, hierarchy: Any, along: ex.Name, mode: ex.Call | ex.Name
    ) -> st.Pool:
        return self._pool(span, terms, hierarchy or (), mode).model_copy(update={"along": along})

    def _param(self, span: Span, name: ex.Name, index: Token | None, prior: Any) -> st.Param:
        start = (index.start_pos or 0) if index else 0
        columns = tuple(
            ex.Name(span=self._get_span(start + first, start + last), name=label.strip("`"))
            for label, first, last in iter_index_labels(index or "")
        )
        return st.Param(span=span, name=name, index=columns, distribution=prior)

    def _members(self, _: Span, *members: ex.Label | st.Member) -> tuple[st.Member, ...]:
        return tuple(
            st.Member(span=member.span, label=member) if isinstance(member, ex.Label) else member
            for member in members
        )

    def _nests(self, span: Span, mode: Any, members: tuple[st.Member, ...]) -> st.Nests:
        return st.Nests(span=span, mode=mode.value if mode else "bounded", members=members)

    def _nests_by(self, span: Span, mode: Any, *columns: ex.Name) -> st.Nests:
        return st.Nests(span=span, mode=mode.value if mode else "bounded", by=columns)

    def _allow(self, span: Span, *codes: Any) -> st.Allow:
        labels = (
            ex.Label(span=self._get_span(c.start_pos, c.end_pos), text=c.value) for c in codes
        )
        return st.Allow(span=span, codes=tuple(labels))


def _map_children_to_fields(fields: str, children: list[Any]) -> dict[str, Any]:
    field_values = {}
    for position, field in enumerate(fields.split()):
        if field.startswith("*"):
            field_values[field[1:]] = tuple(children[position:])
        elif children[position] is not None:
            field_values[field] = children[position]
    return field_values


def _to_call(node: ex.Call | ex.Name) -> ex.Call:
    return ex.Call(span=node.span, function=node.name) if isinstance(node, ex.Name) else node


def iter_index_labels(index: str) -> Iterator[tuple[str, int, int]]:
    """Yield each label in the subscript text `index`, such as `[a, "b c"]`, with its start and
    end offsets.
    """
    for match in _INDEX_LABEL.finditer(index, 1, len(index) - 1):
        if label := match.group().strip():
            start = index.index(label, match.start())
            yield label.replace('"', ""), start, start + len(label)


def _normalize_token_text(token: Token, span: Span) -> str:
    text = unicodedata.normalize("NFC", token)
    if token.type in ("STRING", "QUOTED_NAME"):
        return text[1:-1]
    if token.type == "NAME" and not is_plain_name(text) and text != "not":
        hint = 'Put a column\'s name in backticks, and text in straight quotes: "like this".'
        raise create_error("syntax", span, f"`{text}` is not a valid name", hint)
    return text
