"""One self-contained HTML page from sections of notes, warnings, figures and tables."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from choicec.analysis.plots import Figure
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.spec import Spec
from choicec.report.text import format_cells
from choicec.storage.atomic_write import replace_atomically

_MAX_ROWS = 600
_MAX_UNFOLDED_ROWS = 15
_FOLDED_ROW_COUNT = 10
_MAX_ANSWER_FINDINGS = 4


@dataclass
class Finding:
    """A card on the first screen, which links to its section."""

    label: str
    title: str
    lines: list[str]
    is_recommendation: bool = False
    is_warning: bool = False


@dataclass
class Section:
    title: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    tables: list[pd.DataFrame] = field(default_factory=list)
    code: str = ""
    source: str = ""
    """The statement that the section answers, such as `scenario rise`."""
    finding: Finding | None = None


def build_warnings_chapter(diagnostics: Sequence[Diagnostic]) -> list[Section]:
    return [
        Section(
            notes=[] if diagnostics else ["The checks found nothing to warn about."],
            warnings=list(diagnostics),
        )
    ]


def build_spec_chapter(spec: Spec, hashes: Mapping[str, str]) -> list[Section]:
    sections = [
        Section(Path(source.file).name if source.file else "", code=source.text)
        for source in spec.sources
    ]
    return [
        *sections,
        Section("Fingerprints", [f"SHA-256 of the {name}: {x}" for name, x in hashes.items()]),
    ]


def write_page(
    path: Path, title: str, subtitle: str, chapters: Mapping[str, Sequence[Section]]
) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
    )
    environment.filters["png"] = lambda figure: base64.b64encode(figure.png()).decode()
    environment.filters["cells"] = lambda table: (
        *format_cells(table.iloc[:_MAX_ROWS]),
        max(0, len(table) - _MAX_ROWS),
    )
    non_empty_chapters = {name: sections for name, sections in chapters.items() if sections}
    page = environment.get_template("report.html.j2").render(
        title=title,
        subtitle=subtitle,
        chapters=non_empty_chapters,
        findings=_select_findings(non_empty_chapters),
        max_unfolded_rows=_MAX_UNFOLDED_ROWS,
        folded_row_count=_FOLDED_ROW_COUNT,
    )
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _select_findings(chapters: Mapping[str, Sequence[Section]]) -> list[tuple[str, Finding]]:
    """Return each chapter's first findings with their anchors, recommendations first."""
    selected = []
    for chapter_number, sections in enumerate(chapters.values(), 1):
        candidates = [
            (f"part{chapter_number}-{number}", section.finding)
            for number, section in enumerate(sections, 1)
            if section.finding
        ]
        candidates.sort(key=lambda pair: not pair[1].is_recommendation)
        selected += candidates[:_MAX_ANSWER_FINDINGS]
    return selected
