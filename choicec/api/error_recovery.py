"""Error recovery: reports as many errors in a spec and its data as possible in one run.

Binding stops at its first error, so the failing statement or term is removed and the rest is bound
again, until binding succeeds or the error is in a required statement.
"""

from dataclasses import dataclass, field

from choicec.api.compiled_model import CompiledModel
from choicec.api.model import compile
from choicec.compiler.data.readers import read_table
from choicec.dsl.checks.static_analysis import StaticAnalysis
from choicec.dsl.diagnostics import Diagnostic, SpecError, has_errors, normalize_diagnostics
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Chain, Expression, Number, find_names
from choicec.dsl.ir.nodes import Node, Span
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.statements import STATEMENTS

_MAX_BIND_ATTEMPTS = 20
_DATA_ERROR_CODES = frozenset(
    {
        "unknown-column",
        "unknown-label",
        "unknown-parameter",
        "wrong-type",
        "ambiguous-data",
        "missing-value",
        "not-finite",
        "bad-value",
        "bad-choice",
        "duplicate-row",
        "varies-within-case",
    }
)


def compile_with_recovery(
    analysis: StaticAnalysis, data: object
) -> tuple[list[Diagnostic], CompiledModel | None]:
    """Return the diagnostics of `analysis` with those from binding `data`, and the model if
    there are no errors.
    """
    diagnostics = list(analysis.diagnostics)
    try:
        table = read_table(analysis.spec, data)
    except SpecError as failure:
        return normalize_diagnostics(diagnostics + failure.diagnostics, analysis.spec), None
    recovery = _RecoveryState(analysis.spec)
    for _ in range(_MAX_BIND_ATTEMPTS):
        try:
            model = compile(recovery.spec, table)
        except SpecError as failure:
            errors = [
                diagnostic for diagnostic in failure.diagnostics if diagnostic.severity == "error"
            ]
            diagnostics += (
                filter(recovery.is_reliable, errors) if has_errors(diagnostics) else errors
            )
            if not recovery.remove_failing_nodes(
                [diagnostic.span for diagnostic in errors if diagnostic.span]
            ):
                break
        else:
            if has_errors(diagnostics):
                break
            return normalize_diagnostics(diagnostics + model.diagnostics, analysis.spec), model
    return normalize_diagnostics(diagnostics, analysis.spec), None


@dataclass
class _RecoveryState:
    spec: Spec
    reliable_codes: set[str] = field(default_factory=lambda: set(_DATA_ERROR_CODES))
    """The codes that setting things aside cannot have caused."""

    def is_reliable(self, diagnostic: Diagnostic) -> bool:
        return diagnostic.code in self.reliable_codes

    def remove_failing_nodes(self, error_spans: list[Span]) -> bool:
        """Remove the statements and terms at `error_spans`, and return whether binding can be
        retried.
        """
        original_statements = self.spec.statements
        retained_statements: list[st.Statement] = []
        reference_spans: list[Span] = []
        for statement in original_statements:
            if not _contains_error(statement, error_spans):
                retained_statements.append(statement)
            elif isinstance(statement, st.Equation) and not _contains_error(
                statement.left, error_spans
            ):
                parts = tuple(_remove_failing_terms(part, error_spans) for part in statement.parts)
                retained_statements.append(statement.model_copy(update={"parts": parts}))
                self.reliable_codes.discard("unknown-parameter")
            elif STATEMENTS[statement.kind].recovery == "filter":
                self.reliable_codes &= {"unknown-column"}
            elif STATEMENTS[statement.kind].recovery == "required":
                retained_statements.append(statement)
            elif statement.kind in ("nests", "pool"):
                self.reliable_codes -= {"unknown-parameter", "unknown-label"}
            elif isinstance(statement, st.Let):
                references = (name for other in original_statements for name in find_names(other))
                reference_spans += [
                    n.span for n in references if n.name == statement.name.name and n.span
                ]
        self.spec = self.spec.model_copy(update={"statements": tuple(retained_statements)})
        if reference_spans:
            self.remove_failing_nodes(reference_spans)
            if any(
                _contains_error(statement, reference_spans)
                for statement in self._list_required_nodes()
            ):
                return False
        return self.spec.statements != original_statements

    def _list_required_nodes(self) -> list[Node]:
        return [s.left if isinstance(s, st.Equation) else s for s in self.spec.statements]


def _contains_error(node: Node, error_spans: list[Span]) -> bool:
    return node.span is not None and any(map(node.span.contains, error_spans))


def _remove_failing_terms(formula: Expression, error_spans: list[Span]) -> Expression:
    """Replace each summand of `formula` that contains one of `error_spans` with a redundant
    intercept.
    """
    if isinstance(formula, Chain) and formula.operators[0] in "+-":
        operands = tuple(
            _remove_failing_terms(operand, error_spans) for operand in formula.operands
        )
        return formula.model_copy(update={"operands": operands})
    return Number(text="1") if _contains_error(formula, error_spans) else formula
