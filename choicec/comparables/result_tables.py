"""A fit's results as tables. Under `split by`, each starts with the column `group`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from choicec.comparables.contracts import ContractDataset, Contracts, Family
from choicec.comparables.pricing import PricedBatch
from choicec.comparables.training import TrainedPriceModel
from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import Dates, Labels, to_labels

PriceModels = Mapping[str | None, TrainedPriceModel]
_BIN_COUNT = 5


def to_relative_change(log10_effect: Any) -> Any:
    """Convert `log10_effect` to a relative change, where 0.05 is +5%."""
    return 10**log10_effect - 1


def build_price_table(dataset: ContractDataset, batches: Sequence[PricedBatch]) -> pd.DataFrame:
    """Return one row per target, in data order, indexed by the target's row in the data."""
    frames, has_holdout = [], any(family.held_out for family in dataset.families.values())
    for batch in batches:
        targets, counts = batch.targets, batch.peer_counts
        low, reference, high = batch.compute_quantiles()
        peer_ids = batch.family.contracts.ids[batch.peers].tolist()
        columns: dict[str, Any] = {
            "group": batch.family.name,
            "id": targets.ids,
            "price": targets.price,
            "reference_price": reference,
            "low": low,
            "high": high,
            "gap": targets.price / reference - 1,
            "peers": counts,
            "comparables": [ids[:count] for ids, count in zip(peer_ids, counts, strict=True)],
            "note": batch.notes,
        }
        if has_holdout:
            columns["held_out"] = targets is batch.family.held_out
        frames.append(pd.DataFrame(columns, targets.rows))
    return _drop_unused_group_column(dataset, pd.concat(frames).sort_index())


def build_peer_table(
    dataset: ContractDataset, batches: Sequence[PricedBatch], contract: str | None = None
) -> pd.DataFrame:
    """One row for each target and peer. The index is the target's row in the data."""
    frames = []
    for batch in batches:
        peer_mask = batch.peers >= 0
        if contract is not None:
            peer_mask &= (batch.targets.ids == contract)[:, None]
        target, rank = np.nonzero(peer_mask)
        candidates, peer = batch.family.contracts, batch.peers[peer_mask]
        columns = {
            "group": batch.family.name,
            "id": batch.targets.ids[target],
            "rank": rank + 1,
            "peer": candidates.ids[peer],
            "distance": batch.distances[peer_mask],
            "price": candidates.price[peer],
            "corrected_price": batch.corrected[peer_mask],
        }
        frames.append(pd.DataFrame(columns, batch.targets.rows[target]))
    return _drop_unused_group_column(dataset, pd.concat(frames).sort_index(kind="stable"))


def build_weight_table(dataset: ContractDataset, price_models: PriceModels) -> pd.DataFrame:
    records = []
    for name, price_model in price_models.items():
        varying = dataset.families[name].varying_drivers
        statistics = zip(
            price_model.weights, price_model.importances, price_model.beats_probes, strict=False
        )
        statistics_by_driver = dict(zip(varying, statistics, strict=True))
        driver_rows = [
            (driver, *statistics_by_driver.get(driver, (0.0, 0.0, False)))
            for driver in dataset.rules.drivers
        ]
        for driver, weight, importance, beats_probes in sorted(
            driver_rows, key=lambda row: -row[1]
        ):
            use = "adjust" if driver in dataset.rules.adjusted else "distance"
            use = use if driver in statistics_by_driver else "constant"
            records.append(
                (name, driver, weight, to_relative_change(importance), beats_probes, use)
            )
    columns = ["group", "driver", "weight", "typical_effect", "beats_probes", "use"]
    return _drop_unused_group_column(dataset, pd.DataFrame(records, columns=columns))


def build_effect_table(dataset: ContractDataset, price_models: PriceModels) -> pd.DataFrame:
    """Return the mean SHAP value of each level, or of each quintile of a numeric driver, as a
    relative price change.
    """
    records = []
    for name, price_model in price_models.items():
        family = dataset.families[name]
        for index in np.argsort(-price_model.weights, kind="stable"):
            driver = family.varying_drivers[index]
            bins = _bin_values(
                family.contracts.drivers[driver], dataset.driver_kinds[driver] == "date"
            )
            codes, bin_count = bins.codes[price_model.shap_rows], len(bins.levels)
            sizes, sample_sizes = (
                np.bincount(bin_codes, minlength=bin_count) for bin_codes in (bins.codes, codes)
            )
            totals = np.bincount(codes, price_model.shap[:, index], bin_count)
            records += [
                (
                    name,
                    driver,
                    bins.levels[c],
                    sizes[c],
                    to_relative_change(totals[c] / sample_sizes[c]),
                )
                for c in np.flatnonzero(sample_sizes)
            ]
    columns = ["group", "driver", "level", "contracts", "effect"]
    return _drop_unused_group_column(dataset, pd.DataFrame(records, columns=columns))


def build_quality_table(
    dataset: ContractDataset, price_models: PriceModels, batches: Iterable[PricedBatch]
) -> pd.DataFrame:
    """Return one row per family.

    Each error is the median absolute gap over the priced contracts.
    """
    records: dict[str | None, dict[str, object]] = {}
    for batch in batches:
        family, price_model = batch.family, price_models.get(batch.family.name)
        scores = _compute_errors(batch)
        if batch.targets is family.held_out:
            records[family.name] |= {"held_out": len(batch.targets)}
            records[family.name] |= {f"held_out_{name}": x for name, x in scores.items()}
            continue
        records[family.name] = {
            "group": family.name,
            "contracts": len(family.contracts),
            "r2": price_model.r2 if price_model else np.nan,
            "coverage": float(np.mean(batch.peer_counts > 0)),
            **scores,
        }
    return _drop_unused_group_column(dataset, pd.DataFrame(list(records.values())))


def build_coverage_table(dataset: ContractDataset, batches: Iterable[PricedBatch]) -> pd.DataFrame:
    """Return, for each `boundary` and `match` rule, the contracts that have no peer because of
    that rule alone.
    """
    fitted = (batch for batch in batches if batch.targets is batch.family.contracts)
    records = [
        (batch.family.name, rule, lost, lost / len(batch.targets))
        for batch in fitted
        for rule, lost in batch.coverage_losses.items()
    ]
    columns = ["group", "rule", "contracts_lost", "coverage_lost"]
    return _drop_unused_group_column(dataset, pd.DataFrame(records, columns=columns))


def iterate_targets(families: Iterable[Family]) -> Iterator[tuple[Family, Contracts]]:
    for family in families:
        yield from (
            (family, contracts) for contracts in (family.contracts, family.held_out) if contracts
        )


def _compute_errors(batch: PricedBatch) -> dict[str, float]:
    priced = batch.peer_counts > 0
    predictions: dict[str, Any] = {
        "error": batch.compute_quantiles()[1][priced],
        "error_of_median": np.median(batch.family.contracts.price),
    }
    actual = batch.targets.price[priced]
    return {
        name: float(np.median(np.abs(actual / prediction - 1))) if priced.any() else np.nan
        for name, prediction in predictions.items()
    }


def _bin_values(value: Floats | Labels, is_date: bool) -> Labels:
    if isinstance(value, Labels):
        return value
    edges = np.unique(value)
    if len(edges) > 2 * _BIN_COUNT:
        edges = np.unique(np.quantile(value, np.arange(_BIN_COUNT) / _BIN_COUNT, method="nearest"))
    codes = np.searchsorted(edges, value, side="right") - 1
    ends = np.append(edges, [value[codes == code].max() for code in range(len(edges))])
    texts = to_labels(Dates(ends)).to_texts().tolist() if is_date else [f"{x:,.6g}" for x in ends]
    pairs = zip(texts[: len(edges)], texts[len(edges) :], strict=True)
    return Labels(codes, tuple(low if low == high else f"{low} to {high}" for low, high in pairs))


def _drop_unused_group_column(dataset: ContractDataset, table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="group") if None in dataset.families else table
