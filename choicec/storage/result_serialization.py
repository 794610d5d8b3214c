"""Serialises a `Result` as JSON metadata and arrays, for saved fits and checkpoints."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from choicec.compiler.arrays import Array
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.registry.settings import Sampling
from choicec.inference.results import Clustering, GmmSummary, InstrumentTest, Result, Variable

FORMAT_VERSION = 2


def serialize_result(result: Result) -> dict[str, object]:
    clustering = result.clustering
    return {
        "method": result.method,
        "sampler": result.sampler,
        "settings": result.settings.model_dump(),
        "variables": [asdict(variable) for variable in result.variables],
        "auxiliaries": list(result.auxiliaries),
        "log_likelihood": result.log_likelihood,
        "diagnostics": [diagnostic.model_dump() for diagnostic in result.diagnostics],
        "per_unit": result.per_unit,
        "robust_errors": result.robust_errors,
        "gmm": result.gmm and asdict(result.gmm),
        "clustering": {
            "is_written": clustering.is_written,
            "is_robust": clustering.is_robust,
            "keys": {
                name: {"columns": key.columns, "block_length": key.block_length}
                for name, key in _name_cluster_keys(clustering).items()
            },
        },
    }


def get_cluster_levels(result: Result) -> dict[str, Array]:
    """Return each key's level by fitted row. These are ranks, so no id is stored."""
    keys = _name_cluster_keys(result.clustering)
    return {name: key.levels.astype(np.int32) for name, key in keys.items()}


def _name_cluster_keys(clustering: Clustering) -> dict[str, ClusterKey]:
    keys = {f"key_{number}": key for number, key in enumerate(clustering.keys)}
    return keys | ({"time_key": clustering.time_key} if clustering.time_key else {})


def _read_clustering(record: Mapping[str, Any] | None, levels: Mapping[str, Array]) -> Clustering:
    """A fit of format version 1 has no `record`: its intervals are the likelihood's own."""
    if record is None:
        return Clustering()
    keys = {
        name: ClusterKey(tuple(key["columns"]), levels[name].astype(np.int64), key["block_length"])
        for name, key in record["keys"].items()
    }
    time_key = keys.pop("time_key", None)
    return Clustering(record["is_written"], tuple(keys.values()), record["is_robust"], time_key)


def _read_gmm_summary(record: Mapping[str, Any] | None) -> GmmSummary | None:
    if record is None:
        return None
    return GmmSummary(record["objective"], tuple(InstrumentTest(**x) for x in record["tests"]))


def deserialize_result(
    metadata: Mapping[str, Any],
    draws: Array,
    holdout: Array | None,
    auxiliaries: dict[str, Array],
    statistics: dict[str, Array],
    table: dict[str, Array],
    cluster_levels: Mapping[str, Array],
    unadjusted_draws: Array | None,
) -> Result:
    """Build a `Result` from its arrays and `metadata`, the output of `serialize_result`."""
    return Result(
        method=metadata["method"],
        sampler=metadata.get("sampler", "nuts" if metadata["method"] == "nuts" else None),
        settings=Sampling(**metadata["settings"]),
        variables=[Variable(**variable) for variable in metadata["variables"]],
        draws=draws,
        auxiliaries=auxiliaries,
        statistics=statistics,
        table=table,
        log_likelihood=metadata["log_likelihood"],
        diagnostics=[Diagnostic(**diagnostic) for diagnostic in metadata["diagnostics"]],
        per_unit={name: tuple(value) for name, value in metadata["per_unit"].items()},
        robust_errors=metadata["robust_errors"],
        holdout=holdout,
        gmm=_read_gmm_summary(metadata.get("gmm")),
        clustering=_read_clustering(metadata.get("clustering"), cluster_levels),
        unadjusted_draws=unadjusted_draws,
    )
