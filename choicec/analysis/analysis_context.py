"""The inputs of a query: one group's rows and draws, and its scenarios, resolved by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from choicec.analysis.markets.equilibrium import Equilibrium
from choicec.analysis.markets.ownership import restore_owner_attributes
from choicec.analysis.optimization.price_optimizer import Optimizer, Optimum
from choicec.analysis.optimization.rules import list_conditions
from choicec.analysis.optimization.search_space import SearchSpace, bind_search_space
from choicec.analysis.prediction.projection import Posterior
from choicec.analysis.queries.query_evaluator import QueryEvaluator
from choicec.analysis.scenarios.actions import AppliedScenario, apply_scenario
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.compiler.data.table import Table
from choicec.dsl.checks import check_spec
from choicec.dsl.diagnostics import (
    SpecError,
    attach_source_context,
    create_error,
    has_errors,
    suggest_name,
)
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.syntax.parsing import parse_file, parse_spec, read_text

_FIXED_VOLUME_NOTE = "Category volume is held fixed: what one product gains, the others lose."


@dataclass
class AnalysisContextGroup:
    """The contexts of one query, one for each `split by` group, which share row validation."""

    list_contexts: Callable[[], Iterable[AnalysisContext]]
    is_complete: bool = True
    """False if groups are omitted, in which the spec's own statements may match rows."""
    validated: set[str] = field(default_factory=set)


class AnalysisContext:
    def __init__(
        self,
        baseline: ScenarioData,
        posterior: Posterior,
        market_tables: dict[str, Table],
        group: AnalysisContextGroup | None = None,
    ) -> None:
        self.baseline, self.posterior, self.spec = baseline, posterior, baseline.spec
        self.market_tables = market_tables
        self._group = group or AnalysisContextGroup(
            lambda: [self], not self.spec.find_first(st.Split)
        )
        self._applied: dict[str, AppliedScenario] = {}
        self.sum_cache: dict[object, Floats] = {}
        """The baseline sums of the last scenario, for the next one."""
        self._optima: dict[str, Optimum] = {}
        self._spaces: dict[str, SearchSpace] = {}

    @property
    def has_all_groups(self) -> bool:
        return self._group.is_complete

    @property
    def notes(self) -> list[str]:
        is_closed = self.spec.layout and self.baseline.rows.outside is None and not self.spec.total
        return [_FIXED_VOLUME_NOTE] if is_closed else []

    @cached_property
    def query_evaluator(self) -> QueryEvaluator:
        return QueryEvaluator(self.baseline, self.posterior, self.get_scenario_data)

    def require_alternatives(self, operation: str) -> None:
        if self.spec.layout is None:
            message = f"{operation} needs alternatives, and a regression has none"
            raise create_error(
                "misplaced-statement", None, message, "Use a `choice` or `sales` model."
            )

    def find_statement(self, name: str) -> st.Scenario | st.Optimize | None:
        statements: list[st.Scenario | st.Optimize] = [
            *self.spec.find_all(st.Scenario),
            *self.spec.find_all(st.Optimize),
        ]
        return next((statement for statement in statements if statement.name.text == name), None)

    def get_scenario_data(self, scenario: str) -> ScenarioData:
        """Return the data after `scenario`: a name in the spec, or inline actions such as `price
        *= 1.05`.
        """
        statement = self.find_statement(scenario)
        if isinstance(statement, st.Optimize):
            return self.get_optimum(scenario).data
        self._require_matches(
            f"scenario {_build_cache_key(scenario, statement)}",
            lambda x: x._apply_scenario(scenario).unmatched,
            statement is not None,
        )
        return self._apply_scenario(scenario).data

    def is_affected_by(self, scenario: str) -> bool:
        """Return whether `scenario` edits, adds or removes any row of this group."""
        data = self.get_scenario_data(scenario)
        has_removals = data.removed is not None and bool(data.removed.any())
        return bool(data.assigned) or has_removals or data.origin is not None

    def _apply_scenario(self, scenario: str) -> AppliedScenario:
        statement = self.find_statement(scenario)
        if (key := _build_cache_key(scenario, statement)) in self._applied:
            return self._applied[key]
        if isinstance(statement, st.Scenario):
            applied = self._apply_actions(statement)
        elif _is_scenario_name(scenario):
            valid_names = self.spec.scenario_names
            hint = (
                suggest_name(scenario, valid_names)
                if valid_names
                else "Add one to the spec, or write its actions here."
            )
            raise create_error("unknown-label", None, f"there is no scenario `{scenario}`", hint)
        else:
            inline_spec = (
                self._read_scenario_file(Path(scenario))
                if scenario.endswith(".choice")
                else self.parse_inline_statements(f"scenario _ {{\n{scenario}\n}}")
            )
            with attach_source_context(inline_spec):
                applied = self._apply_actions(inline_spec.find_all(st.Scenario)[0])
            for failure in applied.unmatched.values():
                failure.sources = inline_spec.sources
        self._applied[key] = applied
        return applied

    def _read_scenario_file(self, path: Path) -> Spec:
        """Return the one `scenario` block in `path`, renamed so that the spec may have its name."""
        file_spec = parse_file(path)
        match file_spec.statements:
            case [st.Scenario() as block]:
                name = block.name.model_copy(update={"text": "_"})
                statements = (block.model_copy(update={"name": name}),)
                return self._check_statements(
                    file_spec.model_copy(update={"statements": statements})
                )
        message = f"{path} must hold one `scenario` block and nothing else"
        raise create_error("bad-scenario", None, message, "Name a scenario of the spec instead.")

    def _apply_actions(self, scenario: st.Scenario) -> AppliedScenario:
        applied = apply_scenario(self.baseline, scenario, self.market_tables)
        if not (scenario.actions and isinstance(last := scenario.actions[-1], st.Equilibrium)):
            return applied
        data = restore_owner_attributes(applied.data)
        return replace(applied, data=replace(data, pricing=Equilibrium(data, self.posterior, last)))

    def _require_matches(
        self,
        key: str,
        find_unmatched: Callable[[AnalysisContext], dict[int, SpecError]],
        is_in_spec: bool,
    ) -> None:
        """Raise an error that `find_unmatched` returns under the same index for every group.

        `key` identifies the statement, so that it is validated once for all groups.
        """
        group = self._group
        if key in group.validated or (is_in_spec and not group.is_complete):
            return
        unmatched, contexts = find_unmatched(self), iter(group.list_contexts())
        while unmatched and (context := next(contexts, None)):
            other_unmatched = find_unmatched(context)
            unmatched = {
                index: failure for index, failure in unmatched.items() if index in other_unmatched
            }
        if unmatched:
            raise next(iter(unmatched.values()))
        group.validated.add(key)

    def is_answerable(self, question: Expression, is_in_spec: bool = True) -> bool:
        """Return whether `question` is about this group's rows; raise if it is about no group's."""
        self._require_matches(
            f"ask {format_expression(question)}",
            lambda x: x.query_evaluator.find_unmatched(question),
            is_in_spec,
        )
        return not self.query_evaluator.is_about_other_groups(question)

    def validate_optimize(self, statement: st.Optimize) -> None:
        """Raise if the objective, a `within` line or a constraint of `statement` has no row."""
        self._require_matches(
            f"optimize {statement.name.text}",
            lambda x: x.get_search_space(statement).unmatched,
            is_in_spec=True,
        )
        for condition in list_conditions(statement):
            self._require_matches(
                f"optimize {statement.name.text} {format_expression(condition)}",
                partial(AnalysisContext._find_unmatched_rule, statement=statement, rule=condition),
                is_in_spec=True,
            )

    def _find_unmatched_rule(
        self, statement: st.Optimize, rule: Expression
    ) -> dict[int, SpecError]:
        data = self.get_search_space(statement).data
        return QueryEvaluator(data, self.posterior, self.get_scenario_data).find_unmatched(rule)

    def get_search_space(self, statement: st.Optimize) -> SearchSpace:
        if (name := statement.name.text) not in self._spaces:
            self._spaces[name] = bind_search_space(self.baseline, statement, self.market_tables)
        return self._spaces[name]

    def build_optimizer(self, statement: st.Optimize) -> Optimizer:
        self.validate_optimize(statement)
        return Optimizer(self.get_search_space(statement), self.posterior, self.get_scenario_data)

    def parse_inline_statements(self, text: str) -> Spec:
        """Parse `text`, and check its statements as if they were appended to the fitted spec."""
        return self._check_statements(parse_spec(text))

    def _check_statements(self, inline_spec: Spec) -> Spec:
        diagnostics = check_spec(
            self.spec.model_copy(
                update={"statements": self.spec.statements + inline_spec.statements}
            )
        )
        if has_errors(diagnostics):
            raise SpecError([x for x in diagnostics if x.severity == "error"], inline_spec.sources)
        return inline_spec

    def get_optimum(self, name: str) -> Optimum:
        if name not in self._optima:
            statement = self.find_statement(name)
            if not isinstance(statement, st.Optimize):
                hint = suggest_name(
                    name, [s.name.text for s in self.spec.find_all(st.Optimize)]
                ).replace("Remove it", "Add one to the spec")
                raise create_error("unknown-label", None, f"there is no `optimize {name}`", hint)
            self._optima[name] = self.build_optimizer(statement).find_optimum()
        return self._optima[name]


def _build_cache_key(scenario: str, statement: st.Scenario | st.Optimize | None) -> str:
    """A `.choice` file's key includes its text, which may change between queries."""
    is_file = statement is None and scenario.endswith(".choice")
    return f"{scenario}\n{read_text(Path(scenario))}" if is_file else scenario


def _is_scenario_name(text: str) -> bool:
    is_word = len(text.split()) == 1 and "=" not in text
    return is_word and text != "equilibrium" and not text.endswith(".choice")
