"""Each target's peers, their corrected prices, and the reference price that they give."""

from dataclasses import dataclass

import numpy as np

from choicec.comparables.contracts import Contracts, Family
from choicec.comparables.encoding import FOLD_COUNT, TargetEncoder
from choicec.comparables.feature_space import build_unit_vectors
from choicec.comparables.search import CandidateEmbedding, PeerSearch
from choicec.comparables.training import TrainedPriceModel, normalize_weights
from choicec.compiler.arrays import Array, Bools, Floats, Ints
from choicec.compiler.data.values import Labels
from choicec.dsl.ir.comparables_rules import Boundary, ComparablesRules, Match

NO_PEERS, FEW_PEERS, TOO_SMALL = "no peers", "few peers", "family too small"
_FEW_PEERS_THRESHOLD = 3


@dataclass(frozen=True)
class PricedBatch:
    """Matrices are targets by peers, nearest first; `peers` pads with -1, the others with NaN."""

    family: Family
    targets: Contracts
    peers: Ints
    distances: Floats
    corrected: Floats
    notes: Array
    coverage_losses: dict[str, int]
    """For each `boundary` and `match`, how many more targets would have a peer without it."""

    @property
    def peer_counts(self) -> Ints:
        counts: Ints = (self.peers >= 0).sum(axis=1)
        return counts

    def compute_quantiles(self) -> tuple[Floats, Floats, Floats]:
        """The lowest, median and highest corrected price."""
        ranked, last = np.sort(self.corrected, axis=1), np.maximum(self.peer_counts - 1, 0)
        rows = np.arange(len(ranked))
        median = (ranked[rows, last // 2] + ranked[rows, (last + 1) // 2]) / 2
        return ranked[:, 0], median, ranked[rows, last]


def price_contracts(
    family: Family,
    rules: ComparablesRules,
    price_model: TrainedPriceModel | None,
    targets: Contracts,
) -> PricedBatch:
    target_count = len(targets)
    if price_model is None:
        missing_values, notes = (
            np.full((target_count, 1), np.nan),
            np.full(target_count, TOO_SMALL, dtype=object),
        )
        return PricedBatch(
            family,
            targets,
            np.full((target_count, 1), -1),
            missing_values,
            missing_values,
            notes,
            {},
        )
    search = PeerSearch(rules, family.contracts, targets)
    encoder = TargetEncoder(family, price_model.folds)
    compared = [index for index, name in enumerate(encoder.names) if name not in rules.adjusted]
    weights = normalize_weights(price_model.weights[compared]) if compared else np.zeros(1)
    queries, views, candidate_effects = np.empty((target_count, 0)), list[CandidateEmbedding](), []
    target_effects = np.empty(target_count)
    for target_mask, excluded_folds in _group_targets_by_fold(encoder, search.self_indexes):
        encoded_candidates, encoded_targets = (
            encoder.encode(contracts, excluded_folds) for contracts in (family.contracts, targets)
        )
        candidates = _build_coordinates(
            encoder, price_model, family.contracts, encoded_candidates, compared
        )
        coordinates = _build_coordinates(encoder, price_model, targets, encoded_targets, compared)
        points, target_vectors = build_unit_vectors(
            candidates, [x[target_mask] for x in coordinates], weights
        )
        queries = queries if views else np.empty((target_count, points.shape[1]))
        queries[target_mask], target_effects[target_mask] = (
            target_vectors,
            _compute_adjustment(encoder, price_model, encoded_targets[target_mask]),
        )
        views.append(CandidateEmbedding(points, target_mask))
        candidate_effects.append(_compute_adjustment(encoder, price_model, encoded_candidates))
    peers, distances = search.find_nearest(queries, views)
    corrected = np.where(peers < 0, np.nan, family.contracts.price[peers])
    for view, effect in zip(views, candidate_effects, strict=True):
        target_mask = view.targets
        corrected[target_mask] *= 10 ** (
            target_effects[target_mask, None] - effect[peers[target_mask]]
        )
    has_no_peers = peers[:, 0] < 0
    constraints: list[Boundary | Match] = [*rules.boundaries, *rules.matches]
    coverage_losses = {
        str(rule): int((search.has_peers(without=rule) & has_no_peers).sum())
        if has_no_peers.any()
        else 0
        for rule in constraints
    }
    notes = np.full(target_count, "", dtype=object)
    notes[(peers >= 0).sum(axis=1) < min(_FEW_PEERS_THRESHOLD, rules.top)] = FEW_PEERS
    _note_extrapolation(notes, family, targets)
    notes[has_no_peers] = NO_PEERS
    return PricedBatch(family, targets, peers, distances, corrected, notes, coverage_losses)


def _build_coordinates(
    encoder: TargetEncoder,
    price_model: TrainedPriceModel,
    contracts: Contracts,
    encoded: Floats,
    compared: list[int],
) -> list[Floats]:
    """Return one matrix for each of the `compared` columns of `encoded`, with a row a contract."""
    matrices = []
    for index in compared:
        name, column = encoder.names[index], encoded[:, [index]]
        fitted, labels = encoder.contracts.drivers[name], contracts.drivers[name]
        if (
            name in price_model.one_hot
            and isinstance(fitted, Labels)
            and isinstance(labels, Labels)
        ):
            # The last row is for code -1, a level that this family lacks: it is average.
            shares = np.bincount(fitted.codes) / len(fitted.codes)
            column = np.vstack([np.eye(len(shares)), shares])[
                labels.recode_to_levels(fitted.levels)
            ]
        matrices.append(price_model.scales[name](column) if name in price_model.scales else column)
    return matrices or [np.zeros((len(contracts), 1))]


def _group_targets_by_fold(
    encoder: TargetEncoder, self_indexes: Ints
) -> list[tuple[Bools, set[int]]]:
    """Return target masks, each with the folds whose prices its encoding must exclude.

    For a fitted contract, both it and every candidate are encoded without its own fold.
    """
    if not encoder.is_category.any():
        return [(np.ones(len(self_indexes), dtype=bool), set())]
    folds = np.where(self_indexes < 0, FOLD_COUNT, encoder.folds[self_indexes])
    return [(folds == fold, {fold}) for fold in np.unique(folds).tolist()]


def _compute_adjustment(
    encoder: TargetEncoder, price_model: TrainedPriceModel, matrix: Floats
) -> Floats:
    effect = np.zeros(len(matrix))
    for name, curve in price_model.curves.items():
        effect += curve(matrix[:, encoder.names.index(name)])
    return effect


def _note_extrapolation(notes: Array, family: Family, targets: Contracts) -> None:
    """Append to `notes` where a driver of `targets` has an unseen level or is outside the range
    of `family`.
    """
    for name, fitted_column in family.contracts.drivers.items():
        target_column = targets.drivers[name]
        if target_column is fitted_column:
            continue
        if isinstance(fitted_column, Labels):
            assert isinstance(target_column, Labels)
            is_outside, note = (
                target_column.recode_to_levels(fitted_column.levels) < 0,
                f"{name} is new to the family",
            )
        else:
            is_outside = (np.asarray(target_column) < fitted_column.min()) | (
                np.asarray(target_column) > fitted_column.max()
            )
            note = f"{name} is outside the family's range"
        notes[is_outside] = [
            f"{existing_note}; {note}" if existing_note else note
            for existing_note in notes[is_outside]
        ]
