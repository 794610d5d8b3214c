"""Indexes every occurrence of a symbol in a spec, for go-to-definition, find-references and
rename.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node, Span
from choicec.dsl.ir.spec import Spec, get_equation_owner
from choicec.dsl.syntax.ir_builder import iter_index_labels

Namespace = Literal["value", "label", "scenario", "answer"]
"""Columns, lets and params; alternatives and nests; scenarios; what `ask` names."""


@dataclass(frozen=True)
class SymbolOccurrence:
    namespace: Namespace
    name: str
    span: Span
    definition_kind: str = ""
    """`let`, `param`, `nest`, `alternative`, `scenario` or `ask`, where the name is introduced."""
    quoting: Literal["name", "label", "text"] = "name"
    """The quoting rule that a replacement name must follow."""


def find_occurrences(spec: Spec) -> list[SymbolOccurrence]:
    visitor = _OccurrenceVisitor(spec)
    return [
        occurrence for statement in spec.statements for occurrence in visitor.visit_node(statement)
    ]


def _iter_occurrences(
    node: Node | None, namespace: Namespace, definition_kind: str = ""
) -> Iterator[SymbolOccurrence]:
    match node:
        case ex.Name(span=Span() as span):
            yield SymbolOccurrence(namespace, node.name, span, definition_kind)
        case ex.Label(span=Span() as span):
            yield SymbolOccurrence(namespace, node.text, span, definition_kind, "label")
        case ex.Text(span=Span() as span):
            yield SymbolOccurrence(namespace, node.value, span, definition_kind, "text")
        case ex.Series() | ex.Chain():
            for child in node.iter_children():
                yield from _iter_occurrences(child, namespace)


class _OccurrenceVisitor:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._lines = spec.lines
        self._ask_names = {ask.name.name for ask in spec.find_all(st.Ask)}
        self._is_in_query = False

    def visit_node(self, node: Node) -> Iterator[SymbolOccurrence]:
        children: Sequence[Node | None] = []
        match node:
            case st.Data() | st.Sample() | st.Allow() | st.ComparableRule(kind="learner"):
                children = [getattr(node, "where", None)]
            case st.Consumers():
                children = []
            case st.Let() | st.Param():
                yield from _iter_occurrences(node.name, "value", node.kind)
                children = list(node.iter_children())[1:]
            case st.Ask() | st.Expect():
                yield from _iter_occurrences(getattr(node, "name", None), "answer", "ask")
                self._is_in_query = True
                yield from self.visit_node(node.value)
                self._is_in_query = False
            case st.Scenario() | st.Optimize():
                yield from _iter_occurrences(node.name, "scenario", "scenario")
                children = list(node.iter_children())[1:]
            case st.PlanningBlock():
                children = list(node.clauses)
            case st.Alternative():
                yield from _iter_occurrences(node.label, "label", "alternative")
            case st.Member(members=tuple()):
                yield from _iter_occurrences(node.label, "label", "nest")
                children = list(node.members or ())
            case st.Equation() if self._spec.layout:
                yield from _iter_occurrences(
                    node.left if get_equation_owner(node) else None, "label"
                )
                children = list(node.parts)
            case st.Drop():
                is_scenario = node.keyword.text in ("scenario", "optimize")
                for target in node.targets:
                    yield from (
                        _iter_occurrences(target, "scenario")
                        if is_scenario
                        else self.visit_node(target)
                    )
            case st.Roles():
                children = [entry.value for entry in node.options.entries]
            case st.Pool():
                children = [*node.terms, *(column for level in node.hierarchy for column in level)]
                children += filter(None, [node.along])
            case st.Tie():
                children = list(node.targets)
            case st.Objective():
                children = [*node.alternatives, node.where]
            case st.Rivals():
                pass
            case ex.Call(function="lambda" | "diversion" | "price" | "margin"):
                for argument in (*node.arguments, *(keyword.value for keyword in node.keywords)):
                    yield from _iter_occurrences(argument, "label")
            case ex.Call(function="change", arguments=(_, scenario, *extra_arguments)):
                yield from _iter_occurrences(scenario, "scenario")
                children = [*extra_arguments, *node.keywords]
            case ex.Keyword(name="ref" | "coding" | "link"):
                pass
            case ex.Keyword(name="for" | "of" | "wrt") if self._is_in_query:
                yield from _iter_occurrences(node.value, "label")
            case ex.Subscript():
                yield from self._visit_subscript_labels(node)
                children = [node.target]
            case ex.Name():
                is_ask_name = self._is_in_query and node.name in self._ask_names
                yield from _iter_occurrences(node, "answer" if is_ask_name else "value")
            case ex.Label():
                yield from _iter_occurrences(node, "label")
            case _:
                children = list(node.iter_children())
        for child in filter(None, children):
            yield from self.visit_node(child)

    def _visit_subscript_labels(self, subscript: ex.Subscript) -> Iterator[SymbolOccurrence]:
        """Yield the labels of `subscript`.

        The IR stores no spans for them, so they are located in the source text.
        """
        span = subscript.span
        if span is None or span.file not in self._lines:
            return
        line = self._lines[span.file][span.end_line - 1][: span.end_column - 1]
        bracket_offset = line.rfind("[")
        for label, start, end in iter_index_labels(line[bracket_offset:]):
            position = {"line": span.end_line, "column": bracket_offset + start + 1}
            label_span = span.model_copy(update=position | {"end_column": bracket_offset + end + 1})
            yield SymbolOccurrence("label", label, label_span, quoting="label")
