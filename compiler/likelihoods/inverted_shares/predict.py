"""The demand model of `family log_share`, whose errors are shocks to utility."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.nested_logit.inversion import build_demand_shock_columns
from choicec.compiler.likelihoods.nested_logit.predict import NestedLogitResponseModel
from choicec.compiler.likelihoods.nested_logit.residuals import SharesResiduals
from choicec.compiler.likelihoods.response_model import Observations, Prediction
from choicec.compiler.prediction.error_structure import ErrorStructure, estimate_additive_errors
from choicec.dsl.ir import statements as st

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
    from choicec.compiler.prediction.noise import Noise
    from choicec.compiler.prediction.residuals import PointEstimate


class InvertedSharesResponseModel(NestedLogitResponseModel):
    def __init__(self, design: Design, shares: NestedLogitLikelihood) -> None:
        super().__init__(design, shares, has_shocks=True)
        # With nests, shares are on both sides of the equation.
        self.has_predictive_density = design.spec.find_first(st.Nests) is None

    @property
    def is_discrete(self) -> bool:
        return False

    @property
    def term_rows(self) -> Ints:
        rows = self.shares.rows
        return np.arange(len(rows)) if rows.inside is None else np.flatnonzero(rows.inside)

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        if self.conditioning is None or self.conditioning.origins is None:
            return None
        residuals = self.conditioning.residuals
        assert residuals.design.shares is not None
        pieces = build_demand_shock_columns(residuals.design.shares)
        return residuals.compute_shocks(pieces, draws, self.conditioning.origins)

    def sample_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        shocks = rng.normal(0, self._get_sigma(prediction), len(self.shares.rows))
        return self.shift_utilities(prediction, shocks).rate * volumes[self.shares.rows.case]

    def sample_calibrated_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator, noise: Noise
    ) -> Floats:
        sd = np.hypot(self._get_sigma(prediction), noise.control_sd) * np.sqrt(
            noise.errors.inflation
        )
        shocks = noise.errors.draw_errors(rng) * sd
        return self.shift_utilities(prediction, shocks).rate * volumes[self.shares.rows.case]

    def _get_sigma(self, prediction: Prediction) -> Floats:
        return prediction.parameters[self.shares.get_dispersion_positions()["sigma"]]

    def build_residuals(self, estimate: PointEstimate) -> SharesResiduals:
        return _InvertedSharesResiduals(self, estimate)

    def build_observations(self, repeats: Ints) -> Observations:
        equation = self.design.likelihoods[0]
        return equation.build_response_model(self.design).build_observations(repeats)


class _InvertedSharesResiduals(SharesResiduals):
    def estimate_error_structure(self) -> ErrorStructure:
        equation = self.design.likelihoods[0]
        observed = equation.build_response_model(self.design).observed
        (means,) = self.evaluate_columns(equation.predictor.pieces, self.reported, len(observed))
        return estimate_additive_errors(self, observed - means)
