"""A `Result` from draws that another sampler took of the PyMC model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.design import Design
from choicec.compiler.parameters.graph import ParameterGraph
from choicec.compiler.predictors.rescaling import compute_per_unit_factors
from choicec.dsl.diagnostics import (
    Diagnostic,
    create_diagnostic,
    create_error,
    format_count,
    format_list,
    normalize_diagnostics,
)
from choicec.dsl.registry.settings import parse_sampling_settings
from choicec.inference.diagnostics.fit_checks import get_r_hat_limits
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.driver import compute_holdout_logp
from choicec.inference.parameter_mapping import ParameterMapper
from choicec.inference.results import Result, Variable, list_variables

_SAMPLE_DIMENSIONS = ("chain", "draw")
_RANGES = {
    "lambda": (0.0, np.inf),
    "dispersion": (0.0, np.inf),
    "sd": (0.0, np.inf),
    "cor": (-1.0, 1.0),
    "allocation": (0.0, 1.0),
}


def import_draws(
    design: Design, idata: object, interval: float | None, spec_warnings: Sequence[Diagnostic]
) -> Result:
    """Match the variables of `idata` to `design` by name and label.

    The result's diagnostics include `spec_warnings`.
    """
    groups = _get_groups(idata)
    posterior = groups["posterior"]
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    settings = parse_sampling_settings(
        design.spec, {"chains": shape[0], "draws": shape[1], "seed": 0, "interval": interval}
    )
    # `pm.do` turns the variables that it sets into data.
    arrays = {**groups.get("constant_data", xr.Dataset()).data_vars, **posterior.data_vars}
    variables = list_variables(design)
    if missing := [variable.name for variable in variables if variable.name not in arrays]:
        hint = (
            "Sample `model.pymc` of this spec and data. If the sampler stored only free variables, "
            "add the others with `pm.compute_deterministics(..., merge_dataset=True)`."
        )
        raise create_error(
            "missing-parameter", None, f"the posterior has no {format_list(missing)}", hint
        )
    draws = np.concatenate([_read_variable(arrays[v.name], v, shape) for v in variables], axis=2)
    reported_names = {variable.name for variable in variables}
    auxiliaries = {
        draw.name: _get_values(posterior[draw.name], shape)
        for draw in ParameterGraph(design).variables
        if draw.name in posterior and draw.name not in reported_names
    }
    statistics: dict[str, Array] = {}
    if "diverging" in groups.get("sample_stats", ()):
        diverging = groups["sample_stats"]["diverging"]
        is_aligned = diverging.shape == shape and diverging.dims == _SAMPLE_DIMENSIONS
        statistics = {"diverging": diverging.to_numpy().astype(bool)} if is_aligned else {}
    table, holdout = summarize_draws(draws, settings.interval), None
    if design.holdout:
        names, flat_draws = design.parameters.names, draws.reshape(-1, draws.shape[2])
        ParameterMapper(design.holdout, names, 0).validate_levels()
        holdout = (
            compute_holdout_logp(design, names, flat_draws, 0)
            * design.holdout.likelihoods[0].weights
        )
    warnings = [
        *spec_warnings,
        *design.warnings,
        *_check_chains(design, table["r_hat"], statistics),
    ]
    return Result(
        method="imported",
        settings=settings,
        variables=variables,
        draws=draws,
        auxiliaries=auxiliaries,
        statistics=statistics,
        table=table,
        log_likelihood=None,
        diagnostics=normalize_diagnostics(warnings, design.spec),
        per_unit=compute_per_unit_factors(design),
        holdout=holdout,
    )


def _get_groups(idata: object) -> dict[str, xr.Dataset]:
    groups = {}
    if isinstance(idata, xr.DataTree):
        groups = {name: node.to_dataset() for name, node in idata.children.items()}
        groups = groups or {"posterior": idata.to_dataset()}
    elif isinstance(idata, xr.Dataset):
        groups = {"posterior": idata}
    if "posterior" not in groups or not set(_SAMPLE_DIMENSIONS) <= set(groups["posterior"].dims):
        message = "`idata` has no `posterior` group with the dimensions `chain` and `draw`"
        hint = "Pass the `DataTree` that `pm.sample` returns, or a `Dataset` of draws."
        raise create_error("bad-argument", None, message, hint)
    return groups


def _get_values(array: xr.DataArray, shape: tuple[int, int]) -> Floats:
    """Return `array` by [chain, draw, member]. One without sample dimensions is repeated."""
    sizes = dict(zip(_SAMPLE_DIMENSIONS, shape, strict=True))
    expanded = array.expand_dims({name: n for name, n in sizes.items() if name not in array.dims})
    return np.array(expanded.transpose(*_SAMPLE_DIMENSIONS, ...), dtype=float).reshape(*shape, -1)


def _read_variable(array: xr.DataArray, variable: Variable, shape: tuple[int, int]) -> Floats:
    name, is_scalar = variable.name, variable.labels == [""]
    # ArviZ gives a scalar in `constant_data` a dimension of length 1.
    array = (
        array.squeeze(
            [d for d in array.dims if d not in _SAMPLE_DIMENSIONS and array.sizes[d] == 1]
        )
        if is_scalar
        else array
    )
    dimensions = [dimension for dimension in array.dims if dimension not in _SAMPLE_DIMENSIONS]
    hint = "The draws must be of `model.pymc` for this spec and these data, with its coordinates."
    if len(dimensions) != (not is_scalar):
        expected = "no dimension" if is_scalar else "one dimension"
        message = f"`{name}` must have {expected} besides `chain` and `draw`, and has {dimensions}"
        raise create_error("bad-value", None, message, hint)
    values = _get_values(array, shape)
    if not is_scalar:
        labels = pd.Index(map(str, array[dimensions[0]].to_numpy()))
        if missing := [label for label in variable.labels if label not in labels]:
            message = (
                f"`{name}` has no label {format_list(missing)}; its labels are "
                f"{format_list(labels)}"
            )
            raise create_error("missing-parameter", None, message, hint)
        # An extra level means another reference level, and so another meaning of every value.
        if len(labels) != len(variable.labels):
            surplus = labels[labels.duplicated() | ~labels.isin(variable.labels)]
            message = f"`{name}` has repeated or unknown labels: {format_list(surplus)}"
            raise create_error("unknown-parameter", None, message, hint)
        values = values[:, :, labels.get_indexer(pd.Index(variable.labels))]
    lower, upper = _RANGES.get(variable.role, (-np.inf, np.inf))
    is_valid = np.isfinite(values) & (values >= lower) & (values <= upper)
    if not is_valid.all():
        message = f"`{name}` is {values[~is_valid][0]} in some draws"
        raise create_error(
            "bad-value", None, message, f"It must be finite, from {lower} to {upper}."
        )
    return values


def _check_chains(
    design: Design, r_hat: Floats, statistics: dict[str, Array]
) -> Iterator[Diagnostic]:
    equation = design.spec.equations[0]
    if (has_failed := r_hat > get_r_hat_limits(design)).any():
        names = format_list(np.array(design.parameters.names)[has_failed], 4)
        message = f"the chains disagree about {names}: R-hat is up to {r_hat[has_failed].max():.3f}"
        yield create_diagnostic("r-hat", equation, message, "Sample again with more draws.")
    if statistics and (count := int(statistics["diverging"].sum())):
        message = f"{format_count(count, 'draw')} diverged, so part of the posterior may be missing"
        yield create_diagnostic(
            "divergences", equation, message, "Raise the sampler's `target_accept`."
        )
