"""The groups of `fit.idata` that have a value for each observation, computed on first access."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from choicec.analysis.evaluation.model_comparison import find_fitted_units
from choicec.analysis.evaluation.psis import (
    get_unadjusted_draws,
    reweight_draws,
    tabulate_log_densities,
)
from choicec.compiler.arrays import Array, Floats, Ints, split_draws
from choicec.compiler.data.values import select_group_values
from choicec.compiler.likelihoods.response_model import Observations
from choicec.compiler.parameters.graph import sanitize_name
from choicec.inference.parameter_mapping import ParameterMapper
from choicec.storage.fit_context import FittedModel
from choicec.storage.netcdf_writer import build_inference_groups

_MAX_REPEATED_CELLS = 100_000_000
"""Above this, a frequency weight scales its observation's score and does not repeat it."""


def build_idata(fitted: FittedModel) -> xr.DataTree:
    return xr.DataTree.from_dict(
        build_inference_groups(fitted.result) | _ObservationGroupBuilder(fitted).build_groups()
    )


@dataclass
class _DeferredArray(xr.backends.BackendArray):
    """Calls `compute` on first read.

    A deep copy shares the instance, and a pickle stores the values.
    """

    compute: Callable[[], Array]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @cached_property
    def values(self) -> Array:
        with np.errstate(all="ignore"):
            return self.compute().reshape(self.shape).astype(self.dtype, copy=False)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self.values.__getitem__
        )

    def __deepcopy__(self, _: object) -> _DeferredArray:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _DeferredArray, (partial(np.asarray, self.values), self.shape, self.dtype)


class _ObservationGroupBuilder:
    """Uses the method's unadjusted draws, since PSIS-LOO reweights a posterior."""

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted, self._design = fitted, fitted.design
        self._model = fitted.design.build_response_model()
        self._main = fitted.design.likelihoods[0]
        self._sample_shape = fitted.result.draws.shape[:2]
        self._units = find_fitted_units(fitted)
        weights = self._main.weights
        is_frequency = self._design.sampling_weight_scale is None and not (weights % 1).any()
        cell_count = weights.sum() * np.prod(self._sample_shape)
        self._repeats = np.ones(len(weights), dtype=np.int64)
        if is_frequency and cell_count <= _MAX_REPEATED_CELLS:
            self._repeats = weights.astype(np.int64)
        self._cases = np.repeat(np.arange(len(weights)), self._repeats)

    def build_groups(self) -> dict[str, xr.Dataset]:
        main, name = self._main, sanitize_name(self._main.name)
        samples = dict(zip(("chain", "draw"), map(np.arange, self._sample_shape), strict=True))
        observations = self._model.build_observations(self._repeats)
        coords, observed = observations.coords, observations.values
        units = self._units
        if units.is_chooser:
            compute = partial(
                self._compute_log_likelihood, np.arange(len(units.frequency_weights)), 1.0
            )
            scored = {"chooser": np.arange(len(units.frequency_weights))}
        elif len(units.frequency_weights) < len(
            units.index
        ):  # `log_share` has a term for each product.
            repeats = select_group_values(self._repeats, units.index, len(units.frequency_weights))[
                0
            ]
            markets = np.repeat(np.arange(len(repeats)), repeats)
            scale = (units.frequency_weights / repeats)[markets]
            compute = partial(self._compute_log_likelihood, markets, scale)
            scored = {"market": np.arange(len(markets))}
        else:
            scale = (main.weights / self._repeats)[self._cases]
            compute = partial(self._compute_log_likelihood, units.index[self._cases], scale)
            scored = {"case": coords["case"]}
        return {
            "observed_data": xr.Dataset({name: (list(coords), observed)}, coords),
            "log_likelihood": _defer_dataset(name, compute, samples | scored, np.dtype(float)),
            "posterior_predictive": _defer_dataset(
                name, partial(self._draw_outcomes, observations), samples | coords, observed.dtype
            ),
        }

    def _get_draws(self) -> Floats:
        result = self._fitted.result
        return ParameterMapper(self._design, result.names, 0)(get_unadjusted_draws(result))

    def _draw_outcomes(self, observations: Observations) -> Array:
        draws, rng = (
            self._get_draws(),
            np.random.default_rng(self._fitted.result.settings.seed or 0),
        )
        chunks = split_draws(len(draws), self._design.parameters.size + self._model.latent_size)
        return observations.sample((draws[chunk] for chunk in chunks), rng)

    def _compute_log_likelihood(self, unit_index: Ints, scale: Floats | float) -> Floats:
        """Return the table from which `az.loo` gets the scores of `compare`, times `scale`.

        ArviZ takes one table for both the importance weights and the density that is scored. If
        those differ, the table is of the former, shifted by a constant for each unit.
        """
        units = self._units
        tables = tabulate_log_densities(
            self._fitted, self._get_draws(), units.index, units.row_index, units.frequency_weights
        )
        jacobian = np.bincount(units.index, self._model.compute_log_jacobian())
        shift = jacobian[unit_index]
        if len(tables) > 1 or np.any(scale != 1):
            scores = reweight_draws(tables[0], tables[-1])[0] + jacobian
            shift = (
                scale * scores[unit_index] - reweight_draws(tables[-1], tables[-1])[0][unit_index]
            )
        result: Floats = tables[-1][:, unit_index] + shift
        return result


def _defer_dataset(
    name: str, compute: Callable[[], Array], coords: dict[str, Any], dtype: np.dtype[Any]
) -> xr.Dataset:
    array = _DeferredArray(compute, tuple(map(len, coords.values())), dtype)
    return xr.Dataset({name: xr.Variable(list(coords), indexing.LazilyIndexedArray(array))}, coords)
