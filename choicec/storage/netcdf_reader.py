"""Reads a saved fit. A netCDF file is HDF5, and h5py reads one many times faster than xarray."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from choicec.compiler.arrays import Array
from choicec.compiler.data.arrow_columns import convert_cells
from choicec.compiler.data.table import Table, TableSource
from choicec.compiler.data.values import Dates, Labels, to_labels
from choicec.dsl.diagnostics import Diagnostic, create_error
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.settings import DataOptions, parse_data_options
from choicec.inference.results import Result
from choicec.storage.fit_context import FitContext, FittedModel
from choicec.storage.input_paths import restore_input_paths
from choicec.storage.result_serialization import FORMAT_VERSION, deserialize_result


def load_fit_file[T](path: Path, read: Callable[[Any, FitContext, Mapping[str, Any]], T]) -> T:
    """Open the saved fit at `path`, and return `read` applied to its HDF5 groups, its
    `FitContext` and its metadata.
    """
    try:
        with path.open("rb") as file, h5py.File(file, "r") as tree:
            version = np.asarray(tree["choicec"].attrs["format_version"]).item()
            if version > FORMAT_VERSION:
                message = f"{path} has format version {version}; this choicec's is {FORMAT_VERSION}"
                raise create_error("unreadable-file", None, message, "Upgrade choicec.")
            study, contents = _read_fit_context(tree)
            study.table.input_paths = restore_input_paths(contents, study.spec, path)
            return read(tree, study, contents)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as failure:
        raise create_error(
            "unreadable-file", None, f"cannot read {path}: {failure.strerror}", "Check the path."
        ) from None
    except OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError:
        message = f"{path} is not a saved choicec fit, or is damaged"
        raise create_error(
            "unreadable-file", None, message, "Fit the spec again with `choicec fit --out`."
        ) from None


def read_fits(tree: Any, study: FitContext, contents: Mapping[str, Any]) -> list[FittedModel]:
    fits = contents["fits"]
    results = {
        fit["group"]: _read_result(tree[fit["folder"].rstrip("/") or "/"], fit) for fit in fits
    }
    return [FittedModel(study, group, result) for group, result in results.items()]


def read_group_arrays(group: Any) -> dict[str, Array]:
    """A group's variables, without its dimensions. netCDF has no booleans, so xarray marks them."""
    return {
        name: x[()].astype(bool) if x.attrs.get("dtype") in ("bool", b"bool") else x[()]
        for name, x in group.items()
        if not x.is_scale
    }


def _read_fit_context(tree: Any) -> tuple[FitContext, dict[str, Any]]:
    contents = json.loads(tree["choicec"]["contents"][()].tobytes())
    # A state without a coding version was learned under version 1 (see `terms.get_coding_version`).
    states = {fit["group"]: {"coding version": 1} | fit["state"] for fit in contents["fits"]}
    study = FitContext(
        Spec.model_validate(contents["spec"]),
        _read_table(tree, contents),
        {},
        states,
        contents["hashes"],
    )
    for group, error_records in contents.get("failures", {}).items():
        study.failures[group] = [Diagnostic(**record) for record in error_records]
    for path, market_record in contents["shelves"].items():
        cells, origin = (
            pa.table(
                {name: convert_cells(cells) for name, cells in market_record["cells"].items()}
            ),
            TableSource(market_record["rows"], separator=market_record["separator"]),
        )
        study.market_tables[path] = Table(
            cells.column_names, cells.column, origin, parse_data_options(study.spec)
        )
    return study, contents


def _read_result(tree: Any, fit: Mapping[str, Any]) -> Result:
    posterior, table = read_group_arrays(tree["posterior"]), read_group_arrays(tree["summary"])
    unadjusted = read_group_arrays(tree.get("unadjusted_posterior", {}))

    def stack_draws(arrays: Mapping[str, Array]) -> Array:
        return np.concatenate([np.atleast_3d(arrays[v["name"]]) for v in fit["variables"]], axis=2)

    return deserialize_result(
        fit,
        stack_draws(posterior),
        table.pop("holdout", None),
        {name: posterior[name] for name in fit["auxiliaries"]},
        read_group_arrays(tree.get("sample_stats", {})),
        table,
        read_group_arrays(tree.get("clusters", {})),
        stack_draws(unadjusted) if unadjusted else None,
    )


def _read_table(tree: Any, contents: Mapping[str, Any]) -> Table:
    columns_by_form: dict[str, dict[str, Any]] = {"values": {}, "labels": {}}
    for column_index, (name, form, kind, levels) in enumerate(contents["columns"]):
        array = tree["columns"][f"c{column_index}"][()]
        as_text = kind == "Labels" and Labels(array.astype(np.int64), tuple(levels))
        columns_by_form[form][name] = as_text or (Dates(array) if kind == "Dates" else array)
    columns = columns_by_form["values"] | columns_by_form["labels"]

    def fetch_column(position: int) -> pa.ChunkedArray:
        value = list(columns.values())[position]
        cells = to_labels(value).to_texts() if isinstance(value, Labels | Dates) else value
        return pa.chunked_array([pa.array(cells, from_pandas=True)])

    names = contents["row_names"] or tree["columns"]["row_name"][()]
    names = pd.Index(names) if contents.get("has_index") else names
    table = Table(
        list(columns), fetch_column, TableSource(names, contents["row_noun"]), DataOptions()
    )
    table.read_values, table.read_labels = columns_by_form["values"], columns_by_form["labels"]
    if "row_mask" in tree["columns"]:
        table.row_mask = tree["columns"]["row_mask"][()].astype(bool)
        table.context_columns = tuple(contents["context_columns"])
    return table
