"""Writes a fit as one netCDF file: the draws, the spec, the learned state and the columns used."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from choicec.compiler.arrays import Array
from choicec.compiler.data.arrow_columns import serialize_cell
from choicec.compiler.data.table import Table
from choicec.compiler.parameters.graph import get_level_dimension
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.spec import Spec
from choicec.inference.results import Result, Variable
from choicec.storage.fingerprints import convert_to_array
from choicec.storage.fit_context import FitContext, FittedModel
from choicec.storage.input_paths import list_input_paths, serialize_input_paths
from choicec.storage.outputs import OutputKind, is_saved_fit, open_output
from choicec.storage.result_serialization import (
    FORMAT_VERSION,
    get_cluster_levels,
    serialize_result,
)
from choicec.storage.stored_rows import StoredRows, drop_keep_statistics, select_stored_rows


def build_inference_groups(result: Result) -> dict[str, xr.Dataset]:
    """The groups that ArviZ reads."""
    groups = {"posterior": _build_posterior(result.variables, result.draws, result.auxiliaries)}
    if result.unadjusted_draws is not None:
        groups["unadjusted_posterior"] = _build_posterior(
            result.variables, result.unadjusted_draws, {}
        )
    if result.statistics:
        statistics = {name: (("chain", "draw"), x) for name, x in result.statistics.items()}
        coords = {name: groups["posterior"][name] for name in ("chain", "draw")}
        groups["sample_stats"] = xr.Dataset(statistics, coords)
    return groups


def _build_posterior(
    variables: Sequence[Variable], draws: Array, auxiliaries: Mapping[str, Array]
) -> xr.Dataset:
    coords: dict[str, Any] = {"chain": np.arange(len(draws)), "draw": np.arange(draws.shape[1])}
    posterior: dict[str, tuple[tuple[str, ...], Array]] = {}
    ends = np.cumsum([len(variable.names) for variable in variables])
    for variable, values in zip(variables, np.split(draws, ends[:-1], axis=2), strict=True):
        if variable.labels == [""]:
            posterior[variable.name] = ("chain", "draw"), values[:, :, 0]
        else:
            posterior[variable.name] = ("chain", "draw", get_level_dimension(variable.name)), values
            coords[get_level_dimension(variable.name)] = np.array(variable.labels, dtype=object)
    for name, values in auxiliaries.items():
        posterior[name] = ("chain", "draw", get_level_dimension(name)), values
        coords[get_level_dimension(name)] = np.arange(values.shape[2])
    return xr.Dataset(posterior, coords)


def save_fits(
    path: Path,
    fits: Sequence[FittedModel],
    failures: Mapping[str, Sequence[Diagnostic]] | None = None,
    force: bool = False,
) -> None:
    """Write `fits` to `path`, with the errors of the `split by` groups in `failures`."""
    study = fits[0].study
    groups: dict[str, xr.Dataset] = {}
    metadata = []
    for fit_index, fitted in enumerate(fits):
        group, result = fitted.group, fitted.result
        group_prefix = "" if group is None else f"group_{fit_index}/"
        groups |= {
            group_prefix + name: dataset for name, dataset in build_inference_groups(result).items()
        }
        extras = {name: ("parameter", values) for name, values in result.table.items()}
        extras |= {} if result.holdout is None else {"holdout": ("case", result.holdout)}
        groups[f"{group_prefix}summary"] = xr.Dataset(extras)
        if levels := get_cluster_levels(result):
            groups[f"{group_prefix}clusters"] = xr.Dataset(
                {k: ("fitted_row", x) for k, x in levels.items()}
            )
        metadata.append(
            {
                "group": group,
                "folder": group_prefix,
                "state": study.learned[group],
                **serialize_result(result),
            }
        )
    errors = {
        g: [d.model_dump() for d in diagnostics] for g, diagnostics in (failures or {}).items()
    }
    write_fit_file(path, study, groups, {"fits": metadata, "failures": errors}, force)


def write_fit_file(
    path: Path,
    study: FitContext,
    groups: dict[str, xr.Dataset],
    metadata: Mapping[str, Any],
    force: bool = False,
) -> None:
    """Write `groups` and `metadata` to `path`, with the spec and the data columns of `study`."""
    stored = select_stored_rows(study, {fit["group"] for fit in metadata["fits"]})
    used_columns = stored.columns
    # Saving a loaded fit over its own file loses nothing.
    input_paths = [p for p in list_input_paths(study) if not is_saved_fit(p)]
    columns = {key: convert_to_array(value) for key, value in used_columns.items()}
    kinds = [type(value).__name__ for value in used_columns.values()]
    groups["columns"] = xr.Dataset(
        {f"c{n}": ("row", x) for n, (x, _) in enumerate(columns.values())}
    )
    if stored.row_mask is not None:
        groups["columns"]["row_mask"] = "row", stored.row_mask
    origin = study.table.origin
    names = pd.Index(origin.row_names).to_flat_index()[stored.indexes]
    is_numbered = pd.api.types.is_integer_dtype(names) and not names.hasnans
    if is_numbered:
        groups["columns"]["row_name"] = "row", names.to_numpy(np.int64)
    contents = {
        "spec": study.spec.model_dump(mode="json"),
        "row_noun": origin.noun if names.name is None else str(names.name),
        "row_names": None if is_numbered else list(map(str, names)),
        "has_index": isinstance(origin.row_names, pd.Index),
        "columns": [
            [*key, kind, levels]
            for (key, (_, levels)), kind in zip(columns.items(), kinds, strict=True)
        ],
        "shelves": {
            path: _serialize_market_table(market_table)
            for path, market_table in study.market_tables.items()
        },
        "hashes": study.hashes,
        "context_columns": stored.context_columns,
        "input_paths": serialize_input_paths(input_paths, path),
        **_redact_records(metadata, study.spec, stored),
    }
    text = np.frombuffer(json.dumps(contents).encode(), dtype=np.uint8)
    groups["choicec"] = xr.Dataset(
        {"contents": ("byte", text)}, attrs={"format_version": FORMAT_VERSION}
    )
    tree = xr.DataTree.from_dict(groups)
    # With checksums, a damaged file is refused rather than read as other numbers.
    encoding = {
        node.path: {name: {"fletcher32": True} for name, x in node.data_vars.items() if x.size}
        for node in tree.subtree
    }
    # HDF5 crashes the process after a failed write, so it only ever writes to memory.
    image = io.BytesIO()
    tree.to_netcdf(image, engine="h5netcdf", encoding=encoding)
    with open_output(path, OutputKind.FIT, input_paths, force) as temporary_path:
        temporary_path.write_bytes(image.getvalue())


def _redact_records(metadata: Mapping[str, Any], spec: Spec, stored: StoredRows) -> dict[str, Any]:
    """Return `metadata` without the statistics and warnings of rows that are not `stored`."""
    redacted = dict(metadata, fits=[dict(fit) for fit in metadata["fits"]])
    for fit in redacted["fits"]:
        fit["state"] = stored.filter_statistics(drop_keep_statistics(spec, fit["state"]))
        if "diagnostics" in fit:
            fit["diagnostics"] = stored.filter_diagnostics(fit["diagnostics"])
    if "diagnostics" in metadata:  # A comparables fit lists them by family.
        redacted["diagnostics"] = [
            [family, stored.filter_diagnostics(records)]
            for family, records in metadata["diagnostics"]
        ]
    return redacted


def _serialize_market_table(market_table: Table) -> dict[str, object]:
    cells = {
        name: [
            None if is_null else serialize_cell(cell)
            for cell, is_null in zip(column, column.isna(), strict=True)
        ]
        for name, column in market_table.to_frame().items()
    }
    return {
        "cells": cells,
        "rows": list(map(str, market_table.origin.row_names)),
        "separator": market_table.origin.separator,
    }
