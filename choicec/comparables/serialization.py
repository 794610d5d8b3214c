"""Serializes a comparables fit in the netCDF format that every kind of fit uses.

Peers are not stored: the search is exact, so they are recomputed from the contracts and the trained
models.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from choicec.comparables.contracts import ContractDataset, bind_contracts
from choicec.comparables.corrections import PiecewiseLinear
from choicec.comparables.training import PROBES, TrainedPriceModel
from choicec.compiler.arrays import Array
from choicec.dsl.diagnostics import Diagnostic
from choicec.storage.fit_context import FitContext
from choicec.storage.netcdf_reader import read_group_arrays


@dataclass(frozen=True)
class ComparablesFitState:
    dataset: ContractDataset
    price_models: dict[str | None, TrainedPriceModel]
    """A family that is too small has none."""
    seed: int
    diagnostics: dict[str | None, list[Diagnostic]]
    """By family; under None, those about the whole spec."""
    hashes: dict[str, str] | None = None
    """Of a loaded fit, whose table lacks the rows and levels that it does not need."""

    @property
    def study(self) -> FitContext:
        states = {name: family.state.learned for name, family in self.dataset.families.items()}
        return FitContext(self.dataset.spec, self.dataset.table, {}, states, self.hashes)


def write_fit_state(path: Path, learned: ComparablesFitState, force: bool = False) -> None:
    import xarray as xr

    from choicec.storage.netcdf_writer import write_fit_file

    price_models = list(learned.price_models.values())
    # One group for all families: netCDF takes milliseconds for each variable.
    arrays = {
        "folds": _concatenate_arrays(price_model.folds for price_model in price_models).astype(
            np.int8
        ),
        "explained": _concatenate_arrays(price_model.shap_rows for price_model in price_models),
        "shap": _concatenate_arrays(price_model.shap for price_model in price_models),
        "boosters": np.frombuffer(
            "".join(x.booster for x in price_models).encode(), dtype=np.uint8
        ),
    }
    fits = []
    for name, family in learned.dataset.families.items():
        price_model = learned.price_models.get(name)
        metadata = price_model and {
            "r2": price_model.r2,
            "explained": len(price_model.shap_rows),
            "curves": {column: asdict(curve) for column, curve in price_model.curves.items()},
            "booster": len(price_model.booster),
            "scales": {column: asdict(curve) for column, curve in price_model.scales.items()},
            "one_hot": price_model.one_hot,
        }
        fits.append({"group": name, "state": family.state.learned, "lesson": metadata})
    diagnostics = [
        [g, [d.model_dump() for d in family_diagnostics]]
        for g, family_diagnostics in learned.diagnostics.items()
    ]
    group = xr.Dataset({name: (f"{name}_index", values) for name, values in arrays.items()})
    contents = {"fits": fits, "seed": learned.seed, "diagnostics": diagnostics}
    write_fit_file(path, learned.study, {"comparables": group}, contents, force)


def read_fit_state(
    tree: Any, study: FitContext, contents: Mapping[str, Any]
) -> ComparablesFitState:
    dataset = bind_contracts(study.spec, study.table, study.learned)
    dataset = replace(dataset, families={name: dataset.families[name] for name in study.learned})
    arrays: dict[str, Any] = read_group_arrays(tree["comparables"])
    arrays["boosters"] = arrays["boosters"].tobytes().decode()
    offsets = dict.fromkeys(arrays, 0)

    def read_slice(name: str, count: int) -> Any:
        offsets[name] += count
        if offsets[name] > len(arrays[name]):
            raise ValueError(f"{name} is truncated")
        return arrays[name][offsets[name] - count : offsets[name]]

    price_models = {}
    for fit in (fit for fit in contents["fits"] if fit["lesson"]):
        family, metadata = dataset.families[fit["group"]], fit["lesson"]
        row_count, column_count = metadata["explained"], len(family.varying_drivers) + len(PROBES)
        price_models[family.name] = TrainedPriceModel(
            folds=read_slice("folds", len(family.contracts)).astype(np.int64),
            r2=metadata["r2"],
            shap_rows=read_slice("explained", row_count),
            shap=read_slice("shap", row_count * column_count).reshape(row_count, column_count),
            curves={
                column: PiecewiseLinear(**curve) for column, curve in metadata["curves"].items()
            },
            booster=read_slice("boosters", metadata["booster"]),
            scales={
                name: PiecewiseLinear(**curve) for name, curve in metadata.get("scales", {}).items()
            },
            one_hot=tuple(metadata.get("one_hot", ())),
        )
    diagnostics = {
        g: [Diagnostic(**record) for record in records] for g, records in contents["diagnostics"]
    }
    return ComparablesFitState(dataset, price_models, contents["seed"], diagnostics, study.hashes)


def _concatenate_arrays(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *(array.ravel() for array in arrays)])
