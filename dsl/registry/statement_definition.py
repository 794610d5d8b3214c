"""The record that describes one kind of statement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from choicec.dsl.ir.expressions import Expression, Label, get_literal_label
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import ModelKind


def format_subject(expression: Expression) -> str:
    return get_literal_label(expression) or format_expression(expression)


@dataclass(frozen=True)
class Subject:
    """What distinguishes two statements of one kind, for `extends`, `drop` and duplicate checks."""

    field: str
    """The node's field that holds the subject, or a tuple of subjects."""
    format_key: Callable[[Expression], str] = format_subject
    is_divisible: bool = False
    """Whether overriding some of a base statement's subjects retains the others."""

    def list_keys(self, statement: Node) -> list[str]:
        value = getattr(statement, self.field)
        subjects = value if isinstance(value, tuple) else (value,)
        return [s.text if isinstance(s, Label) else self.format_key(s) for s in subjects]


@dataclass(frozen=True)
class StatementDefinition:
    node: type[Node]
    usage: tuple[str, ...]
    """An example of each form."""
    help: str
    model_kinds: tuple[ModelKind, ...]
    """`check` rejects the statement in any other kind of model."""
    subject: Subject | None = None
    """None if the keyword alone identifies the statement."""
    is_cumulative: bool = False
    """Whether a spec may repeat the statement with the same subject."""
    conflicts_with: str | None = None
    """The keyword of a statement that counts as a duplicate of this one."""
    recovery: Literal["required", "filter", "optional", "leaf"] = "required"
    """How checking continues after an error in the statement.

    It stops at a `required` one. A `filter` selects rows, so data errors after its removal are
    unreliable. An `optional` one is removed with the statements that depend on it, and a `leaf`
    has no dependents.
    """
    is_query: bool = False
    """Whether the statement is evaluated after fitting, so that the fit does not depend on it."""
    operands: Literal["literals", "columns", "parameters", "expressions", "quantities"] = (
        "expressions"
    )
    """What follows the keyword, for completion."""
    has_conditions: bool = True
    """Whether an unexpected `=` may be a mistyped `==`."""
    clauses: tuple[str, ...] = ()
    block_keywords: tuple[str, ...] = ()
    """The keywords that start a line inside the statement's braces."""

    @property
    def keyword(self) -> str:
        return str(self.node.model_fields["kind"].default)

    def format_usage(self) -> str:
        return " or ".join(f"`{example}`" for example in self.usage)
