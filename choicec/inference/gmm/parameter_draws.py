"""Draws of every parameter, from the normal approximation at a GMM estimate.

Absorbed levels, first stages and their residuals' coefficients are not in the moment conditions.
Each is a least-squares fit given the dense coordinates, with classical errors. In all arrays, row
0 is the estimate, and the other rows are draws.
"""

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.protocols import Likelihood
from choicec.compiler.likelihoods.regression.first_stages import find_control_positions
from choicec.inference.gmm.minimization import Minimum
from choicec.inference.gmm.moment_system import MomentSystem, build_weighted_matrix
from choicec.inference.linalg.least_squares import SparseLeastSquares

_MAX_REJECTION_ROUNDS = 50


def sample_coordinates(
    minimum: Minimum, covariance: Floats, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Draw the dense coordinates from a normal that is truncated to their bounds."""
    sds = np.sqrt(np.diag(covariance))
    scales = np.where(sds > 0, sds, 1.0)
    variances, vectors = np.linalg.eigh(covariance / scales / scales[:, None])
    factor = sds[:, None] * vectors * np.sqrt(np.maximum(variances, 0))
    draws, is_pending = np.empty((draw_count, len(sds))), np.ones(draw_count, dtype=bool)
    lower, upper = minimum.bounds
    for _ in range(_MAX_REJECTION_ROUNDS):
        noise = rng.standard_normal((int(is_pending.sum()), len(sds)))
        draws[is_pending] = minimum.coordinates + noise @ factor.T
        is_pending = ((draws < lower) | (draws > upper)).any(axis=1)
    return np.vstack([minimum.coordinates, np.clip(draws, lower, upper)])


class ParameterSampler:
    def __init__(
        self, system: MomentSystem, observation_count: float, rng: np.random.Generator
    ) -> None:
        self._system, self._observation_count, self._rng = system, observation_count, rng

    def complete_draws(self, minimum: Minimum, coordinates: Floats) -> Floats:
        """Return the values of every position, given the dense `coordinates`."""
        system, design = self._system, self._system.design
        values: Floats = system.constants + coordinates @ system.expansion.T
        multipliers = np.column_stack([np.ones(len(values)), coordinates[0] - coordinates])
        errors = np.column_stack([minimum.errors, minimum.jacobian])
        levels, errors = self._regress(system.absorbed, errors, multipliers)
        values += levels @ system.absorbed_expansion.T
        stage_residuals: list[Floats] = []
        for stage in design.likelihoods[1:]:
            residuals = self._fit_first_stage(stage, values)
            self._fit_controls(stage, stage_residuals, residuals, multipliers[:, :1], values)
            stage_residuals.append(residuals[:, 0])
        self._fit_controls(design.likelihoods[0], stage_residuals, errors, multipliers, values)
        return values

    def _regress(
        self, regression: SparseLeastSquares, responses: Floats, multipliers: Floats
    ) -> tuple[Floats, Floats]:
        """Return draws of the coefficients of `responses @ multipliers[draw]`, and the residuals
        of `responses`.
        """
        coefficients, residuals = regression.solve(responses)
        degrees = max(self._observation_count - regression.column_count, 1)
        draws = multipliers @ coefficients.T
        sigma = np.linalg.norm(residuals[:, 0]) / np.sqrt(degrees)
        draws[1:] += sigma * regression.sample_errors(len(draws) - 1, self._rng)
        return draws, residuals

    def _fit_first_stage(self, stage: Likelihood, values: Floats) -> Floats:
        """Set the coefficients of `stage` in `values`, and return its residuals as a column."""
        system, terms = self._system, stage.predictor.terms
        positions = np.concatenate([term.block.positions for term in terms if term.block])
        matrix = build_weighted_matrix(system.design, stage.predictor.common)[:, positions]
        response = system.root_weights * stage.compute_working_response()
        values[:, positions], residuals = self._regress(
            SparseLeastSquares(matrix), response[:, None], np.ones((len(values), 1))
        )
        return residuals

    def _fit_controls(
        self,
        equation: Likelihood,
        controls: list[Floats],
        errors: Floats,
        multipliers: Floats,
        values: Floats,
    ) -> None:
        """Set in `values` the `sigma` of `equation`, and its coefficients on the `controls`."""
        matrix = sparse.csr_array(np.reshape(controls, (len(controls), len(errors))).T)
        positions = find_control_positions(self._system.design.parameters, equation.predictor)
        values[:, positions], residuals = self._regress(
            SparseLeastSquares(matrix), errors, multipliers
        )
        count = self._observation_count
        noise = np.append(0.0, self._rng.standard_normal(len(values) - 1)) / np.sqrt(2 * count)
        sigma = np.linalg.norm(residuals[:, 0]) / np.sqrt(count)
        values[:, equation.dispersion["sigma"]] = sigma * np.exp(noise)
