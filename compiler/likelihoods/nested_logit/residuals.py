"""What the residuals of a model of shares imply: baselines and the error structure."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.prediction import baseline_imputation
from choicec.compiler.prediction.error_structure import (
    MIN_SHOCK_FRACTION,
    ErrorStructure,
    estimate_multiplicative_errors,
)
from choicec.compiler.prediction.panel_layout import select_cases
from choicec.compiler.prediction.residuals import FittedResiduals
from choicec.compiler.prediction.variance_components import VarianceComponent, estimate_components

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.predict import NestedLogitResponseModel
    from choicec.compiler.likelihoods.response_model import Prediction

_MAX_INVERSION_STEPS = 400


class SharesResiduals(FittedResiduals):
    model: NestedLogitResponseModel

    @cached_property
    def prediction(self) -> Prediction:
        return next(
            self.model.predict_mean(self.reported, self.controls if self.design.controls else None)
        )

    @cached_property
    def baseline_volumes(self) -> Floats:
        """The total units of each case in a sales model's baseline."""
        shares, prediction = self.model.shares, self.prediction if self.design.spec.total else None
        if shares.total is None or prediction is None or prediction.volume is None:
            return shares.totals if shares.sizes is None else shares.sizes
        alpha = self.model.get_total_shape(prediction)
        groups = np.zeros(shares.rows.case_count, dtype=np.int64)
        return baseline_imputation.impute_zero_counts(
            shares.totals, prediction.volume, alpha, shares.weights, groups
        )

    @cached_property
    def baseline_shares(self) -> Floats:
        shares = self.model.shares
        probabilities = shares.counts
        concentration: float | Floats = np.inf
        if not shares.counts.all():
            probabilities = np.nan_to_num(self.prediction.rate)
            concentration = self.model.get_concentration(self.prediction)
        return baseline_imputation.compute_baseline_shares(
            shares, probabilities, concentration, self.baseline_volumes
        )

    @cached_property
    def utility_shocks(self) -> Floats:
        """The shocks that reproduce `baseline_shares`, by Berry's contraction mapping.

        They are zero for an outside good, and otherwise leave each inclusive value unchanged.
        """
        shares = self.model.shares
        response_model, rows = self.model.add_row_shocks(), shares.rows
        shocks, targets = np.zeros(len(rows)), np.log(self.baseline_shares)
        current = model = next(response_model.predict_mean(self.reported, shocks[None]))
        damping = model.parameters[shares.tree.lambdas].min()
        for _ in range(_MAX_INVERSION_STEPS):
            errors = targets - np.log(np.maximum(current.rate, 1e-300))
            if not np.abs(errors).max() > 1e-10:
                break
            shocks += damping * errors
            current = next(response_model.predict_mean(self.reported, shocks[None]))
        levels = current.linear - model.linear
        if rows.inside is not None:
            levels[rows.case[~rows.inside]] = shocks[~rows.inside]
        return shocks - levels[rows.case]

    def estimate_error_structure(self) -> ErrorStructure:
        if self.design.spec.kind == "choice":
            return ErrorStructure()
        shares, rate = self.model.shares, self.prediction.rate
        totals = shares.totals[shares.rows.case]
        multinomial = rate * totals * (1 - rate)
        variances = multinomial * (
            1 + (totals - 1) / (self.model.get_concentration(self.prediction) + 1)
        )
        return estimate_multiplicative_errors(
            self, shares.counts, rate * totals, variances, multinomial, rate
        )

    def estimate_total_components(self) -> list[VarianceComponent]:
        shares = self.model.shares
        if shares.total is None:
            return []
        means, alpha = (
            np.asarray(self.prediction.volume),
            self.model.get_total_shape(self.prediction),
        )
        errors = (shares.totals - means) / np.sqrt(means + means**2 / alpha)
        panel = select_cases(self.layout.fitted, shares.rows.case_starts)
        return estimate_components(
            errors, panel, np.maximum(means / (means + alpha), MIN_SHOCK_FRACTION)
        )
