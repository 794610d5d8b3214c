"""The files behind a fit, which a saved fit records so that no later output replaces them."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from choicec.dsl.ir.spec import Spec
from choicec.dsl.paths import list_spec_paths, resolve_input_paths
from choicec.storage.fit_context import FitContext


def list_input_paths(study: FitContext) -> list[Path]:
    """Return the spec, data and market files of `study`, and the file that it was loaded from."""
    tables = [study.table, *study.market_tables.values()]
    return list(dict.fromkeys(path for table in tables for path in table.input_paths))


def attach_input_paths(table: pd.DataFrame, study: FitContext, data: object = None) -> pd.DataFrame:
    """Record in `table.attrs` the files of `study` and `data`, which `export` must not replace."""
    if paths := [*list_input_paths(study), *resolve_input_paths(Spec(), data)]:
        table.attrs["input_paths"] = list(map(str, paths))
    return table


def serialize_input_paths(input_paths: Iterable[Path], fit_path: Path) -> list[str]:
    """Return each path both absolute and relative to `fit_path`, as either may move later."""
    texts = []
    for path in input_paths:
        texts.append(path.as_posix())
        with suppress(ValueError):  # The two are on different Windows drives.
            texts.append(Path(os.path.relpath(path, fit_path.resolve().parent)).as_posix())
    return texts


def restore_input_paths(
    contents: Mapping[str, Any], spec: Spec, fit_path: Path
) -> tuple[Path, ...]:
    """Return `fit_path` and the inputs that its `contents` record."""
    directory = fit_path.resolve().parent
    if "input_paths" in contents:
        paths = [directory / text for text in contents["input_paths"]]
    else:  # Version 1 has only the paths in `spec`, relative to an unknown working directory.
        bases = (Path(), directory, *directory.parents)
        paths = [base / path for base in bases for path in list_spec_paths(spec)]
    paths = [path for path in paths if os.path.exists(path)]
    return resolve_input_paths(Spec(), fit_path, *paths)
