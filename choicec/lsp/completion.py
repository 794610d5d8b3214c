"""Completion items, computed from the text before the cursor, which usually does not parse."""

import re
from collections.abc import Iterable, Iterator

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as Kind

from choicec.dsl.checks.nests import list_nest_members
from choicec.dsl.checks.parameters import (
    DRIFT_MODES,
    PARTIAL_OPTIONS,
    POOLING_MODES,
    collect_parameter_names,
)
from choicec.dsl.checks.structure import ROLES
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formula_parts import extract_attribute
from choicec.dsl.ir.nodes import Span
from choicec.dsl.ir.printing import quote_label, quote_name
from choicec.dsl.registry import keywords as words
from choicec.dsl.registry.codes import WARNINGS
from choicec.dsl.registry.distributions import DISTRIBUTIONS
from choicec.dsl.registry.families import FAMILIES
from choicec.dsl.registry.functions import FUNCTIONS
from choicec.dsl.registry.settings import DataOptions, Sampling
from choicec.dsl.registry.statements import KEYWORDS, STATEMENTS
from choicec.grammar.lines import find_comments, split_statements
from choicec.lsp.documents import Document
from choicec.lsp.position_encoding import PositionConverter
from choicec.lsp.worker_protocol import DataInfo

_Item = tuple[str, Kind, str | None]
_TOKEN_PATTERN = re.compile(r"\"[^\"]*\"?|'[^']*'?|`[^`]*`?|(?:[\w.]|[^\x00-\x7f\s])+")
_LABEL_CONTEXT = re.compile(
    r"(\b(for|remove|like|among)\b(?!.*\bwhere\b).*|\b(lambda|diversion)\([^()]*|\[[^\]]*"
    r"|\b(of|wrt)\s*=\s*|^(reference|outside)\s+)$"
)
_OPTIONS: dict[str, Iterable[str]] = {
    "data": DataOptions.model_fields,
    "sample": Sampling.model_fields,
    "roles": ROLES,
}


def get_completions(
    converter: PositionConverter, data_info: DataInfo, point: Span
) -> list[types.CompletionItem]:
    document = converter.document
    line = document.get_line(point.file, point.line)[: point.column - 1]
    if any(find_comments(line)):
        return []
    prefix = next((m.group() for m in _TOKEN_PATTERN.finditer(line) if m.end() == len(line)), "")
    if line.lstrip().startswith("allow "):
        prefix = re.split(r"[^\w-]", line)[-1]
    start = point.model_copy(update={"column": point.column - len(prefix)})
    # The placeholder extends the last statement to the cursor.
    before = document.get_text(Span(file=point.file, end_line=point.line, end_column=start.column))
    statement = split_statements(before + "_")[-1].text[:-1]
    items = {
        label: (kind, detail)
        for label, kind, detail in _CompletionProvider(document, data_info).get_items(statement)
    }
    replacement_range = converter.to_range(start)
    return [
        types.CompletionItem(
            label,
            kind=kind,
            detail=detail,
            sort_text=f"{rank:05}",
            filter_text=label if prefix[:1] in ('"', "`") else label.strip('"`'),
            text_edit=types.TextEdit(replacement_range, label),
        )
        for rank, (label, (kind, detail)) in enumerate(items.items())
    ]


def _create_items(names: Iterable[str], kind: Kind = Kind.Keyword) -> list[_Item]:
    return [(name, kind, None) for name in names]


class _CompletionProvider:
    def __init__(self, document: Document, data_info: DataInfo) -> None:
        self._document, self._spec, self._data_info = document, document.spec, data_info

    def get_items(self, before: str) -> Iterable[_Item]:
        """Return the completion items after `before`, the statement's text up to the token at
        the cursor.
        """
        if not before:
            keywords = [(word, Kind.Keyword, STATEMENTS[word].usage[0]) for word in KEYWORDS]
            is_utility = self._spec.layout is not None
            left = (
                [*_create_items(["utility"]), *self._list_label_items()]
                if is_utility
                else self._iter_value_items()
            )
            return [*keywords, *left]
        first_word = "" if re.match(r"\S+\s*~", before) else re.split(r"[\s{(]", before)[0]
        starts_item = re.search(r"[{\n]\s*$", before) is not None
        if first_word in _OPTIONS and (starts_item or before.rstrip().endswith(",")):
            return _create_items(_OPTIONS[first_word], Kind.Property)
        match first_word:
            case "allow":
                return [(code, Kind.Constant, detail) for code, detail in WARNINGS.items()]
            case "drop" if len(before.split()) == 1:
                return _create_items(KEYWORDS)
            case "family" if "(" not in before:
                names = (name for name, f in FAMILIES.items() if self._spec.kind in f.models)
                return _create_items(names, Kind.Class)
            case "pool" if re.search(r"\balong\b[^=]*:", before):
                return _create_items(DRIFT_MODES)
            case "pool" if re.search(r"\bby\b.*:", before):
                return _create_items(
                    PARTIAL_OPTIONS if "(" in before.split(":")[-1] else POOLING_MODES
                )
            case "prior" | "param" if re.search(r"~\s*-?\s*$", before):
                return [(name, Kind.Class, words.format_signature(name)) for name in DISTRIBUTIONS]
            case "nests" if "{" in before:
                return self._list_label_items()
            case "nests" if not re.search(r"\bby\b", before):
                return _create_items(["by", "unbounded", "overlapping"])
        definition = STATEMENTS[first_word if first_word in KEYWORDS else "equation"]
        if definition.operands == "literals":
            return []
        if _LABEL_CONTEXT.search(before.split("\n")[-1]):
            return [
                *self._list_label_items(),
                *_create_items(["where"] * (first_word == "scenario")),
            ]
        clauses, operands = _create_items(definition.clauses), definition.operands
        if operands == "parameters" and not re.search(r"[~=]|\bby\b", before):
            return [*self._list_parameter_items(), *clauses]
        if definition.block_keywords and starts_item:
            return [*_create_items(definition.block_keywords), *self._iter_value_items()]
        if operands == "columns" or first_word == "pool":
            return [*self._iter_value_items(), *clauses]
        queries = self._list_query_items() if operands == "quantities" else []
        functions = [(name, Kind.Function, words.format_signature(name)) for name in FUNCTIONS]
        return [*queries, *self._iter_value_items(), *functions, *clauses]

    def _iter_value_items(self) -> Iterator[_Item]:
        yield from ((quote_name(name), Kind.Variable, "let") for name in self._spec.lets)
        yield from ((quote_name(name), Kind.Variable, "param") for name in self._spec.params)
        for attribute, columns in group_columns_by_attribute(
            self._document, self._data_info
        ).items():
            yield quote_name(attribute), Kind.Field, ", ".join(columns)
        for name, summary in self._data_info.columns.items():
            yield quote_name(name), Kind.Field, summary

    def _list_label_items(self) -> list[_Item]:
        nests = [m.label.text for m in list_nest_members(self._spec) if m.members is not None]
        alternatives = [*self._spec.among, *self._data_info.alternatives]
        return [
            *((quote_label(label), Kind.EnumMember, "alternative") for label in alternatives),
            *(
                (quote_label(label), Kind.Enum, "nest")
                for label in [*nests, *self._data_info.nests]
            ),
        ]

    def _list_parameter_items(self) -> list[_Item]:
        try:
            return _create_items(collect_parameter_names(self._spec), Kind.Variable)
        except SpecError:
            return []

    def _list_query_items(self) -> list[_Item]:
        scenarios = [s for s in self._spec.statements if isinstance(s, st.Scenario | st.Optimize)]
        return [
            *((name, Kind.Function, detail) for name, detail in words.QUERY_DESCRIPTIONS.items()),
            *((quote_label(scenario.name.text), Kind.Event, "scenario") for scenario in scenarios),
        ]


def group_columns_by_attribute(document: Document, data_info: DataInfo) -> dict[str, list[str]]:
    """Map each attribute of wide data to its columns in `data_info`."""
    pattern = document.spec.pattern
    columns_by_attribute: dict[str, list[str]] = {}
    for label in document.spec.among if "{attribute}" in pattern else ():
        for column in data_info.columns:
            if attribute := extract_attribute(column, pattern, label):
                columns_by_attribute.setdefault(attribute, []).append(column)
    return columns_by_attribute
