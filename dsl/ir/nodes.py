"""Base classes of the IR, and source spans."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # Schemas are built on first use: a spec uses few of the statement types.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Span(Frozen):
    """A source range. Lines and columns count characters from 1; the end is exclusive."""

    file: str | None = None
    line: int = 1
    column: int = 1
    end_line: int = 1
    end_column: int = 1

    def contains(self, other: Span) -> bool:
        return (
            self.file == other.file
            and (self.line, self.column) <= (other.line, other.column)
            and (other.end_line, other.end_column) <= (self.end_line, self.end_column)
        )


class Node(Frozen):
    span: Span | None = None

    optional_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that `strip_spans` omits when they are None, so that adding one keeps hashes."""

    def iter_children(self) -> Iterator[Node]:
        return iter(_collect_nodes(self.__dict__.values(), []))

    def walk(self) -> Iterator[Node]:
        """Yield this node and its descendants in source order."""
        stack: list[Node] = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(_collect_nodes(node.__dict__.values(), [])))


def _collect_nodes(values: Iterable[Any], nodes: list[Node]) -> list[Node]:
    # Every check walks the tree, and `isinstance` is slow on Pydantic's classes.
    for value in values:
        value_type = type(value)
        if value_type is tuple:
            _collect_nodes(value, nodes)
        elif Node in value_type.__mro__:
            nodes.append(value)
    return nodes


def strip_spans(value: object) -> object:
    """Convert `value` to nested lists without spans.

    Saved fits store a hash of this form, so it must not change.
    """
    if isinstance(value, Node):
        fields = (
            field
            for name, field in value.__dict__.items()
            if name != "span" and not (field is None and name in value.optional_fields)
        )
        return [type(value).__name__, *map(strip_spans, fields)]
    return list(map(strip_spans, value)) if isinstance(value, tuple) else value
