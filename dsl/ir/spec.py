"""The root node of the IR, and the accessors that later stages use."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from choicec.dsl.ir import statements as st
from choicec.dsl.ir.dependencies import walk_dependencies
from choicec.dsl.ir.expressions import (
    Call,
    Expression,
    Keyword,
    Map,
    Name,
    find_names,
    get_literal_label,
)
from choicec.dsl.ir.nodes import Frozen, Node, Span

DEFAULT_PATTERN = "{attribute}_{alternative}"
ModelKind = Literal["regression", "choice", "sales", "comparables"]


class Comment(Node):
    text: str


class Source(Frozen):
    file: str | None = None
    text: str


class Spec(Frozen):
    statements: tuple[st.Statement, ...] = ()
    comments: tuple[Comment, ...] = ()
    sources: tuple[Source, ...] = ()
    """The spec's own text, then that of each spec it extends."""

    def find_all[S: Node](self, kind: type[S]) -> list[S]:
        return [statement for statement in self.statements if type(statement) is kind]

    def find_first[S: Node](self, kind: type[S]) -> S | None:
        return next((statement for statement in self.statements if type(statement) is kind), None)

    @property
    def start(self) -> Span:
        """The span for diagnostics that belong to no single statement."""
        return Span(file=self.sources[0].file if self.sources else None)

    @property
    def lines(self) -> dict[str | None, list[str]]:
        """The source lines of each file.

        If a spec extends itself, its own text takes precedence.
        """
        return {source.file: source.text.split("\n") for source in reversed(self.sources)}

    @property
    def layout(self) -> st.Layout | None:
        find = self.find_first
        return find(st.Choice) or find(st.Sales) or find(st.Rank) or find(st.BestWorst)

    @property
    def is_unlabelled(self) -> bool:
        """Whether the rows are alternatives that no column or `among` names."""
        return self.layout is not None and self.layout.alternative is None and not self.among

    @property
    def kind(self) -> ModelKind:
        layout = self.layout
        if layout is None:
            return "comparables" if self.find_first(st.Comparables) else "regression"
        return "sales" if layout.kind == "sales" else "choice"

    @property
    def among(self) -> list[str]:
        """The alternatives of wide data; empty for any other layout."""
        choice = self.find_first(st.Choice)
        return [alternative.label.text for alternative in choice.among] if choice else []

    @property
    def pattern(self) -> str:
        columns = self.find_first(st.Columns)
        return columns.pattern if columns else DEFAULT_PATTERN

    @property
    def family(self) -> Call:
        statement = self.find_first(st.Family)
        default = {"sales": "quasi_multinomial", "choice": "multinomial"}.get(self.kind)
        if self.kind == "sales" and self.find_first(st.Consumers):
            default = "log_share"
        return statement.call if statement else Call(function=default or "normal")

    @property
    def weights(self) -> st.Weights | st.SamplingWeights | None:
        return self.find_first(st.Weights) or self.find_first(st.SamplingWeights)

    @property
    def lets(self) -> dict[str, Expression]:
        return {let.name.name: let.value for let in self.find_all(st.Let)}

    def walk_definitions(
        self, root: Node, is_leaf: Callable[[Node], bool] = lambda _: False
    ) -> Iterator[Node]:
        """Apply `walk_dependencies` to `root` with this spec's `let`s."""
        return walk_dependencies([root], self.lets, is_leaf)

    def find_source_columns(self, node: Node) -> list[str]:
        """Return the names in `node`, with each `let` replaced by what it reads."""
        lets = self.lets
        names = (inner.name for inner in self.walk_definitions(node) if isinstance(inner, Name))
        return [name for name in dict.fromkeys(names) if name not in lets]

    def find_source_variables(
        self, expressions: Iterable[Expression], with_keywords: bool = False
    ) -> dict[str, Node]:
        """Map each column and `let` name that `expressions` use to the first of them to use it.

        An earlier row's value, from `lag`, is another variable.
        """

        def is_leaf(node: Node) -> bool:
            is_lag = isinstance(node, Call) and node.function == "lag"
            return is_lag or (isinstance(node, Keyword) and not with_keywords)

        first_uses: dict[str, Node] = {}
        for expression in expressions:
            for node in self.walk_definitions(expression, is_leaf):
                if isinstance(node, Name):
                    first_uses.setdefault(node.name, expression)
        return first_uses

    @property
    def scenario_names(self) -> list[str]:
        """An `optimize` is a scenario too."""
        return [s.name.text for s in self.statements if isinstance(s, st.Scenario | st.Optimize)]

    def list_block_names(self, kind: str) -> list[str]:
        """Return the names of the blocks that the keyword `kind` opens."""
        blocks = (s for s in self.statements if isinstance(s, st.Scenario | st.PlanningBlock))
        return [block.name.text for block in blocks if block.kind == kind]

    @property
    def params(self) -> dict[str, st.Param]:
        return {param.name.name: param for param in self.find_all(st.Param)}

    @property
    def total(self) -> st.Equation | None:
        """The equation for each market's total units."""
        matches = (e for e in self.find_all(st.Equation) if _is_named(e.left, "total"))
        return next(matches, None) if self.layout else None

    @property
    def scale(self) -> st.Equation | None:
        """The equation for the log of what multiplies a choice model's utility."""
        matches = (e for e in self.find_all(st.Equation) if _is_named(e.left, "scale"))
        return next(matches, None) if self.kind == "choice" and "scale" not in self.among else None

    @property
    def equations(self) -> list[st.Equation]:
        """A regression's formula, or the equations that add up to the utility."""
        total, scale = self.total, self.scale
        return [e for e in self.find_all(st.Equation) if e is not total and e is not scale]

    @property
    def formula_names(self) -> set[str]:
        return {
            name.name for equation in self.find_all(st.Equation) for name in find_names(equation)
        }

    @property
    def column_names(self) -> set[str]:
        """Every name in the spec that may be a column."""
        return {name.name for statement in self.statements for name in find_names(statement)}

    @property
    def functions(self) -> set[str]:
        """The names of all functions that the spec calls."""
        nodes = (node for statement in self.statements for node in statement.walk())
        names = {node.function for node in nodes if isinstance(node, Call)}
        return names | {"lag"} if "regular_price" in names else names

    @property
    def allowed_codes(self) -> set[str]:
        return {code.text for allow in self.find_all(st.Allow) for code in allow.codes}


def _is_named(expression: Expression, name: str) -> bool:
    return isinstance(expression, Name) and expression.name == name


def get_equation_owner(equation: st.Equation) -> str | None:
    """The alternative or nest on a utility equation's left; None for `utility` itself."""
    return None if _is_named(equation.left, "utility") else get_literal_label(equation.left)


def get_options(options: Map | None) -> dict[str, Expression]:
    return {entry.key.text: entry.value for entry in options.entries} if options else {}


def resolve_statement_path(
    statement: st.Data | st.Extends | st.Market | st.Consumers | st.Plan | st.AddUpTo,
) -> Path:
    """Return the path of `statement`, joined to the directory of the file that contains it."""
    file = statement.span.file if statement.span else None
    return (Path(file).parent if file else Path()) / (statement.path or "")
