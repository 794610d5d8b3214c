"""Reads a spec's data in a subprocess, so that a large file cannot block the language server.

Each line of standard input is a JSON `WorkerRequest`, and each line of output a JSON `DataInfo`.
"""

import os
import sys
import traceback
from contextlib import suppress
from copy import copy
from functools import lru_cache
from pathlib import Path

import numpy as np

from choicec.analysis.model_description import build_parameter_lines
from choicec.api.error_recovery import compile_with_recovery
from choicec.api.model import Model
from choicec.compiler.clustering.cluster_keys import describe_clustering
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import Dates, Labels, is_missing
from choicec.dsl.diagnostics import SpecError, format_count, format_list, normalize_diagnostics
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec, resolve_statement_path
from choicec.dsl.registry.settings import parse_data_options
from choicec.dsl.syntax.parsing import Parser
from choicec.lsp.documents import Document
from choicec.lsp.worker_protocol import DataInfo, TermInfo, WorkerRequest

_MAX_LISTED = 2000
_MAX_PRIORS = 8
_table_cache: dict[object, Table] = {}
"""The last table read."""


def handle_request(request: WorkerRequest) -> DataInfo:
    analysis = Document(request.file, request.text, Parser(), request.open_texts).analysis
    spec, statement = analysis.spec, analysis.spec.find_first(st.Data)
    if statement is None:
        return DataInfo()
    try:
        table = _load_table(spec, resolve_statement_path(statement))
    except SpecError as error:
        return DataInfo(diagnostics=tuple(normalize_diagnostics(error.diagnostics, spec)))
    diagnostics, model = (
        compile_with_recovery(analysis, _copy_without_label_cache(table))
        if analysis.can_bind
        else ([], None)
    )
    alternatives: tuple[str, ...] = ()
    if spec.layout and spec.layout.alternative:
        alternatives = _get_levels(table, spec.layout.alternative.name)
    nests = spec.find_first(st.Nests)
    return DataInfo(
        diagnostics=tuple(
            diagnostic for diagnostic in diagnostics if diagnostic not in analysis.diagnostics
        ),
        columns=_summarize_columns(table),
        alternatives=alternatives,
        nests=tuple(x for by in (nests.by if nests else ()) for x in _get_levels(table, by.name)),
        terms=_describe_terms(model) if isinstance(model, Model) else (),
        clustering=_describe_clustering(model) if isinstance(model, Model) else "",
    )


def _load_table(spec: Spec, path: Path) -> Table:
    if os.path.isdir(path):  # Parquet files, any of which may have changed.
        return read_table(spec)
    if not os.path.isfile(path):
        if not os.path.exists(path):
            return read_table(spec)  # For its error.
        raise SpecError([])  # A pipe or a device might never end.
    status = path.stat()
    key = (path.resolve(), status.st_mtime_ns, status.st_size, parse_data_options(spec))
    if key not in _table_cache:
        _table_cache.clear()
        _summarize_columns.cache_clear()
        _table_cache[key] = read_table(spec)
    return _table_cache[key]


def _copy_without_label_cache(table: Table) -> Table:
    """Copy `table` without its cached labels and warnings, so that label warnings get spans in
    the current spec.
    """
    fresh = copy(table)
    fresh.warnings, fresh.read_labels = [], {}
    return fresh


def _get_levels(table: Table, name: str) -> tuple[str, ...]:
    with suppress(SpecError):
        if column := table.find_column(name):
            return table.get_labels(column, None).levels[:_MAX_LISTED]
    return ()


@lru_cache(1)
def _summarize_columns(table: Table) -> dict[str, str]:
    return {name: _summarize_column(table, name) for name in table.names[:_MAX_LISTED] if name}


def _summarize_column(table: Table, name: str) -> str:
    scratch = _copy_without_label_cache(table)
    scratch.read_values = {}  # Typed columns that the spec does not use are not worth their memory.
    try:
        value = scratch.get_values(name, None)
    except SpecError as error:
        return error.diagnostics[0].message
    missing_mask = is_missing(value)
    row_summary = f"{format_count(len(table), 'row')}, {missing_mask.sum():,} missing"
    if missing_mask.all():
        return row_summary
    if isinstance(value, Labels):
        return (
            f"text, {format_count(len(value.levels), 'level')}: {format_list(value.levels)}; "
            f"{row_summary}"
        )
    if isinstance(value, Dates):
        first, last = (np.datetime64(int(f(value.days)), "D") for f in (np.nanmin, np.nanmax))
        return f"dates from {first} to {last}; {row_summary}"
    x = value[~missing_mask]
    moments = f"mean {x.mean():.4g}, sd {x.std():.3g}"
    return f"numbers from {x.min():.4g} to {x.max():.4g}, {moments}; {row_summary}"


def _describe_clustering(model: Model) -> str:
    design = next(iter(model.designs.values()), None)
    return describe_clustering(design.spec, design.candidate_cluster_keys) if design else ""


def _describe_terms(model: Model) -> tuple[TermInfo, ...]:
    """Describe the terms of the first design of `model`.

    `Model.describe` is avoided because it also tunes a sampler.
    """
    design = next(iter(model.designs.values()), None)
    if design is None:
        return ()
    term_infos = []
    for block in design.parameters.blocks:
        lines = build_parameter_lines(design, block)
        term = next((t for t in design.predictors.main.terms if t.block is block), None)
        if lines and block.role != "effect":
            term_infos.append(
                TermInfo(
                    name=block.name,
                    spans=tuple(f.span for f in (term.term.factors if term else ()) if f.span),
                    meaning=lines[0].meaning,
                    priors=tuple(f"{line.name} {line.prior}" for line in lines[:_MAX_PRIORS]),
                )
            )
    return tuple(term_infos)


def main() -> None:
    response_stream, sys.stdout = sys.stdout.buffer, sys.stderr
    for line in sys.stdin.buffer:
        try:
            data_info = handle_request(WorkerRequest.model_validate_json(line))
        except Exception:  # One bad spec must not end the checks for the others.
            traceback.print_exc()
            data_info = DataInfo()
        response_stream.write(data_info.model_dump_json().encode() + b"\n")
        response_stream.flush()


if __name__ == "__main__":
    main()
