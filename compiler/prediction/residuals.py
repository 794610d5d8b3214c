"""What the residuals of the fitted rows imply, at the point estimate. Computed once for a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.compiler.data.values import Labels
from choicec.compiler.prediction.error_structure import ErrorStructure
from choicec.compiler.prediction.panel_layout import PanelLayout
from choicec.compiler.prediction.series_keys import (
    SeriesKey,
    find_intercept_keys,
    find_series_keys,
    label_rows,
)
from choicec.compiler.prediction.variance_components import VarianceComponent
from choicec.compiler.predictors.design_matrix import IndexedColumn, compute_linear_predictor

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.response_model import Prediction, ResponseModel


@dataclass(frozen=True)
class PointEstimate:
    values: Floats
    map_draws: Callable[[Floats], Floats]
    """Maps draws in the fit's columns to the fitted design's reported parameters."""
    cluster_keys: Sequence[ClusterKey]
    time_key: ClusterKey | None


class FittedResiduals:
    """A kind whose errors may exceed its family's overrides the methods that estimate them."""

    def __init__(self, model: ResponseModel, estimate: PointEstimate) -> None:
        self.model, self.design, self._estimate = model, model.design, estimate
        self.map_draws = estimate.map_draws
        self.reported = self.map_draws(estimate.values[None])

    @cached_property
    def prediction(self) -> Prediction:
        """The model's own means in the fitted rows."""
        return next(self.model.predict_mean(self.reported))

    def evaluate_columns(
        self, pieces: list[IndexedColumn], reported: Floats, row_count: int
    ) -> Floats:
        """Return the sum of `pieces`, which index the fitted parameters, by [draw, row]."""
        parameters = self.design.parameters
        values = parameters.compute_deviations(parameters.expand_draws(reported))
        return np.array([compute_linear_predictor(pieces, x, row_count) for x in values])

    def compute_shocks(self, pieces: list[IndexedColumn], draws: Floats, origins: Ints) -> Floats:
        """Return the sum of `pieces` in the fitted rows `origins`, or 0 where that is -1."""
        shocks = self.evaluate_columns(pieces, self.map_draws(draws), len(self.design.index))
        return np.where(origins >= 0, shocks[:, origins], 0.0)

    @cached_property
    def controls(self) -> Floats:
        """What the first stages' residuals add to each row's predictor, by [1, row]."""
        return self.evaluate_columns(self.design.controls, self.reported, len(self.design.index))

    @cached_property
    def control_variance(self) -> float:
        if not self.design.controls:
            return 0.0
        rows = self.inside_rows
        return float(
            np.average(self.controls[0, rows] ** 2, weights=self.design.scope.weights[rows])
        )

    @cached_property
    def inside_rows(self) -> Ints:
        inside = self.design.scope.rows.inside
        return np.arange(len(self.design.index)) if inside is None else np.flatnonzero(inside)

    @cached_property
    def groupings(self) -> list[tuple[SeriesKey, Labels]]:
        """Each series key and its groups, from all rows together to the finest."""
        keys = [(), *find_series_keys(self.design)]
        return [(key, labels) for key in keys if (labels := label_rows(self.design.scope, key))]

    @cached_property
    def intercept_groups(self) -> list[Labels]:
        keys = find_intercept_keys(self.design)
        return [labels for key in keys if (labels := label_rows(self.design.scope, key))]

    @cached_property
    def layout(self) -> PanelLayout:
        return PanelLayout.from_fit(
            self.design, self._estimate.cluster_keys, self._estimate.time_key
        )

    @cached_property
    def error_structures(self) -> tuple[ErrorStructure, list[VarianceComponent]]:
        """Of the main equation, and of `total`."""
        return self.estimate_error_structure(), self.estimate_total_components()

    def estimate_error_structure(self) -> ErrorStructure:
        return ErrorStructure()

    def estimate_total_components(self) -> list[VarianceComponent]:
        return []
