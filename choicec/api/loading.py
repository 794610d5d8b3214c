"""Opening a saved fit."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from choicec.api.fit import Fit, SplitFit
from choicec.storage.fit_context import FitContext
from choicec.storage.netcdf_reader import load_fit_file, read_fits


def load_fit(path: str | os.PathLike[str]) -> Any:
    """Return the `Fit` saved at `path`, or a `SplitFit` if its spec has `split by`."""
    return load_fit_file(Path(path), _read_fit)


def _read_fit(tree: Any, study: FitContext, contents: Mapping[str, Any]) -> Any:
    if study.spec.kind == "comparables":
        from choicec.api.comparables import read_comparables_fit

        return read_comparables_fit(tree, study, contents)
    fits = {fitted.group: Fit(fitted) for fitted in read_fits(tree, study, contents)}
    return (
        fits[None] if None in fits else SplitFit({str(group): fit for group, fit in fits.items()})
    )
