"""The results of a spec's queries, computed once for text, JSON and HTML output."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from choicec.analysis.queries.recommendations import Recommendation
from choicec.analysis.queries.registry import QUERIES
from choicec.api.fit import Fit, SplitFit
from choicec.compiler.pipeline import add_group_prefix
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.report.text import (
    build_fit_record,
    format_fit,
    format_group_heading,
    format_table,
    to_records,
)

type Blocks = dict[str, dict[str, pd.DataFrame]]
"""The table of each named block, by the kind of statement and then by name."""


@dataclass(frozen=True)
class QueryResults:
    asks: pd.DataFrame
    expectations: pd.DataFrame
    blocks: Blocks
    recommendations: dict[str, Recommendation]
    diagnostics: list[Diagnostic]
    """Flags on the answers, and an error for each `expect` that fails."""

    @classmethod
    def from_fit(cls, fit: Fit) -> QueryResults:
        spec = fit.spec
        blocks = evaluate_blocks(fit, is_joint=False)
        scenario_tables = [table for tables in blocks.values() for table in tables.values()]
        recommendations = {
            s.name.text: fit.optimize(s.name.text) for s in spec.find_all(st.Optimize)
        }
        expectations = fit.expectations()
        expects: dict[object, st.Expect] = dict(enumerate(spec.find_all(st.Expect)))
        diagnostics = [x for table in scenario_tables for x in table.attrs["diagnostics"]]
        diagnostics += [
            warning
            for recommendation in recommendations.values()
            for warning in recommendation.diagnostics
        ]
        for index, values in expectations.loc[~expectations["holds"].astype(bool), "found"].items():
            message, hint = f"this does not hold: {values}", "Review the model, or the expectation."
            diagnostics.append(create_diagnostic("expect-failed", expects[index], message, hint))
        return cls(fit.ask(), expectations, blocks, recommendations, diagnostics)

    def format_sections(self) -> list[str]:
        parts = _format_blocks(self.blocks)
        parts += [
            f"Optimize {name}\n{format_recommendation(recommendation)}"
            for name, recommendation in self.recommendations.items()
        ]
        return parts + [
            format_table(table) for table in (self.asks, self.expectations) if len(table)
        ]

    def to_record(self) -> dict[str, Any]:
        return {
            "scenarios": {},
            **_build_block_records(self.blocks),
            "optimize": {
                name: build_recommendation_record(recommendation)
                for name, recommendation in self.recommendations.items()
            },
            "asks": {row.pop("question"): row for row in to_records(self.asks)},
            "expects": to_records(self.expectations),
        }


def evaluate_blocks(fit: Fit | SplitFit, is_joint: bool) -> Blocks:
    """Evaluate the blocks of the queries that do, or do not, sum across `split by` groups."""
    records = ((x, record) for x, record in QUERIES.items() if record.is_joint == is_joint)
    return {
        record.statement: {name: getattr(fit, method)(name) for name in names}
        for method, record in records
        if record.statement and (names := fit.spec.list_block_names(record.statement))
    }


def _format_blocks(blocks: Blocks, with_notes: bool = False) -> list[str]:
    return [
        "\n".join(
            [f"{kind.capitalize()} {name}", format_table(table), *table.attrs["notes"] * with_notes]
        )
        for kind, tables in blocks.items()
        for name, table in tables.items()
    ]


def _build_block_records(blocks: Blocks) -> dict[str, Any]:
    return {
        kind if kind == "decompose" else f"{kind}s": {
            name: {"rows": to_records(table), "notes": table.attrs["notes"]}
            for name, table in tables.items()
        }
        for kind, tables in blocks.items()
    }


class RunResults:
    """Each `split by` group's fit and query results. The key is None without `split by`."""

    def __init__(self, fit: Fit | SplitFit) -> None:
        fits = list(fit.items()) if isinstance(fit, SplitFit) else [(None, fit)]
        self.groups: dict[str | None, tuple[Fit, QueryResults]] = {
            group: (group_fit, QueryResults.from_fit(group_fit)) for group, group_fit in fits
        }
        self.fit, self.blocks = fit, evaluate_blocks(fit, is_joint=True)
        self.diagnostics = fit.diagnostics + [
            add_group_prefix(entry, group)
            for group, (_, results) in self.groups.items()
            for entry in results.diagnostics
        ]
        tables = (table for by_name in self.blocks.values() for table in by_name.values())
        self.diagnostics += [x for table in tables for x in table.attrs["diagnostics"]]

    def to_text(self) -> str:
        joint_text = "".join(f"\n{text}\n" for text in _format_blocks(self.blocks, with_notes=True))
        group_text = "\n".join(
            format_group_heading(group)
            + "\n\n".join([format_fit(fit), *results.format_sections()])
            + "\n"
            for group, (fit, results) in self.groups.items()
        )
        return group_text + joint_text

    def to_record(self) -> dict[str, Any]:
        group_records = {
            g: build_fit_record(fit) | results.to_record()
            for g, (fit, results) in self.groups.items()
        }
        groups = [{"group": group, **record} for group, record in group_records.items()]
        run_record = group_records.get(None) or {"method": self.fit.method, "groups": groups}
        run_record |= _build_block_records(self.blocks)
        return run_record | {"diagnostics": [entry.to_record() for entry in self.diagnostics]}


def format_recommendation(recommendation: Recommendation) -> str:
    tables = recommendation.list_tables()
    return "\n\n".join([*map(format_table, tables), *recommendation.notes])


def build_recommendation_record(recommendation: Recommendation) -> dict[str, Any]:
    return {
        "prices": to_records(recommendation.prices),
        "gain": to_records(recommendation.gain),
        "rows": to_records(recommendation.outcomes),
        "totals": to_records(recommendation.totals),
        "removed": recommendation.removed,
        "added": recommendation.added,
        "rules": to_records(recommendation.rules),
        "notes": recommendation.notes,
        "diagnostics": [entry.to_record() for entry in recommendation.diagnostics],
    }
