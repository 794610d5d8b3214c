"""Parses a `comparables` block into the rules that later stages use."""

import math
from dataclasses import dataclass

from pydantic import Field

from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Map, Name, get_literal_number
from choicec.dsl.ir.nodes import Frozen
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.settings import parse_option_value, validate_options

DEFAULT_TOP = 10
MAX_PEERS = 1_000
MAX_DRIVERS = 100
MAX_MATCH_COMBINATIONS = 256
"""Each set of columns that satisfies `match` is one search."""

_LIGHTGBM_ALIASES = {
    "num_iterations": "n_estimators",
    "min_data_in_leaf": "min_child_samples",
    "bagging_fraction": "subsample",
    "feature_fraction": "colsample_bytree",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
}


class Learner(Frozen):
    """The booster's settings, under LightGBM's scikit-learn names."""

    n_estimators: int = Field(default=150, ge=1, le=20_000)
    learning_rate: float = Field(default=0.1, gt=0, le=1)
    num_leaves: int = Field(default=15, ge=2, le=4096)
    max_depth: int = Field(default=-1, ge=-1, le=64)
    min_child_samples: int = Field(default=20, ge=1, le=1_000_000)
    subsample: float = Field(default=1.0, ge=0.1, le=1)
    colsample_bytree: float = Field(default=1.0, gt=0, le=1)
    reg_alpha: float = Field(default=0.0, ge=0, le=1e9)
    reg_lambda: float = Field(default=0.0, ge=0, le=1e9)


@dataclass(frozen=True)
class Boundary:
    column: Name
    where: Expression | None

    def __str__(self) -> str:
        condition = f" where {format_expression(self.where)}" if self.where else ""
        return f"boundary {format_expression(self.column)}{condition}"


@dataclass(frozen=True)
class Match:
    fraction: float
    columns: tuple[Name, ...]

    @property
    def required_count(self) -> int:
        # 0.3 * 10 must not round up to 4.
        return max(0, math.ceil(self.fraction * len(self.columns) - 1e-9))

    def __str__(self) -> str:
        return f"match {self.fraction:g} of {', '.join(map(format_expression, self.columns))}"


@dataclass(frozen=True)
class ComparablesRules:
    block: st.Comparables
    drivers: dict[str, Name]
    """The `adjust` columns are among them, whether or not `drivers` lists them."""
    adjusted: tuple[str, ...]
    boundaries: tuple[Boundary, ...]
    matches: tuple[Match, ...]
    top: int
    learners: tuple[st.ComparableRule, ...]

    @property
    def keys(self) -> dict[str, Name]:
        """The columns that are compared for equality."""
        columns = [boundary.column for boundary in self.boundaries]
        columns += [column for match in self.matches for column in match.columns]
        return {column.name: column for column in columns}


def parse_comparables_rules(spec: Spec) -> ComparablesRules:
    block = spec.find_first(st.Comparables)
    assert block is not None

    def filter_rules(kind: str) -> list[st.ComparableRule]:
        return [rule for rule in block.rules if rule.kind == kind]

    def collect_columns(kind: str) -> dict[str, Name]:
        return {column.name: column for rule in filter_rules(kind) for column in rule.columns}

    return ComparablesRules(
        block=block,
        drivers=collect_columns("drivers") | collect_columns("adjust"),
        adjusted=tuple(collect_columns("adjust")),
        boundaries=tuple(Boundary(c, r.where) for r in filter_rules("boundary") for c in r.columns),
        matches=tuple(Match(get_rule_number(rule), rule.columns) for rule in filter_rules("match")),
        top=next((int(get_rule_number(rule)) for rule in filter_rules("top")), DEFAULT_TOP),
        learners=tuple(filter_rules("learner")),
    )


def get_rule_number(rule: st.ComparableRule) -> float:
    number = get_literal_number(rule.value) if rule.value else None
    assert number is not None, "the grammar gives `match` and `top` a number"
    return number


def parse_learner_settings(rule: st.ComparableRule) -> dict[str, float]:
    """Return the validated LightGBM settings that the `learner` line `rule` sets."""
    assert isinstance(rule.value, Map)
    expressions: dict[str, Expression] = {}
    keys_by_name: dict[str, str] = {}
    for entry in rule.value.entries:
        name = _LIGHTGBM_ALIASES.get(entry.key.text, entry.key.text)
        if keys_by_name.setdefault(name, entry.key.text) != entry.key.text:
            message = f"`{entry.key.text}` and `{keys_by_name[name]}` are one setting"
            raise create_error("duplicate-statement", entry, message, "Keep one of the two.")
        expressions[name] = entry.value
    values = {name: parse_option_value(value) for name, value in expressions.items()}
    return validate_options(Learner, values, expressions).model_dump(exclude_unset=True)


def create_learner(contract_count: int, settings: dict[str, float]) -> Learner:
    """Return `settings` merged over defaults that scale the leaf count and minimum leaf size
    with `contract_count`.
    """
    defaults = {
        "num_leaves": min(15, max(4, contract_count // 100)),
        "min_child_samples": min(20, max(3, contract_count // 20)),
    }
    return Learner.model_validate(defaults | settings)
