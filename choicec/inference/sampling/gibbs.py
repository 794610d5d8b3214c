"""Metropolis-within-Gibbs sampling of hierarchical choice models, with its warm-up and pilot."""

import math

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.sampling.chains import ProgressCallback, sample_chains, warm_up_chains
from choicec.inference.sampling.gibbs_kernel import (
    ChainModel,
    Point,
    StepTuning,
    evaluate_likelihood,
)
from choicec.inference.sampling.gibbs_model import HierarchicalModel
from choicec.inference.sampling.interweaving_kernel import (
    evaluate_noncentred,
    run_iterations,
    standardize_coefficients,
)

_DEFAULT_WARMUP_ITERATIONS = 100
_WINDOW_COUNT = 10
_PILOT_ITERATIONS = 600
"""In all chains together."""
_MIN_AVERAGING_WEIGHT = 0.15
_INDIVIDUAL_ACCEPTANCE_RATE = 0.65
_POPULATION_ACCEPTANCE_RATE = 0.7
_DIFFERENCE_STEP = 1e-2
"""Relative to the sd for a mean or sd. It must exceed the panel kernel's rounding error."""
_USUAL_THINNING = 4
_MIN_ESS_PER_DRAW = 0.25
"""Chains that would fall below this at `_USUAL_THINNING` are thinned further."""
_MAX_AUTOCORRELATION_TIME = 60
"""In iterations. NUTS needs fewer evaluations than a slower chain does."""
_LEAPFROG_COUNT = 3
_CENTRED_COUNT = 3


class GibbsChain:
    def __init__(self, model: HierarchicalModel, rng: np.random.Generator) -> None:
        layout, size = model.layout, model.population_size
        self._likelihood, lane_logp = model.record_likelihood()
        hyperparameter_count = 2 * len(layout.means) + np.count_nonzero(layout.partials >= 0)
        self.model = ChainModel(
            layout=layout,
            population_size=size,
            function=model.prior.address,
            prior_table=model.prior.table.ctypes.data,
            likelihood_table=self._likelihood.table.ctypes.data,
            lane_logp=lane_logp,
            lane_weights=model.panel.lane_weights.ravel(),
            lane_individuals=model.panel.lane_individuals.ravel(),
            has_common_parameters=bool(size > hyperparameter_count),
        )
        self._rng, self._individual_count = rng, model.individual_count
        self.point = self._create_point(model.sample_initial_state(rng))
        self._trial = self._create_point(self.point.state.copy())
        self.accepted_counts = np.zeros(model.individual_count + 1)
        self.tuning: StepTuning | None = None
        steps = self._difference_steps = np.full(size, _DIFFERENCE_STEP)
        steps[layout.means] = steps[layout.sds] = _DIFFERENCE_STEP * self.point.state[layout.sds]

    def is_conditionally_independent(self) -> bool:
        """Return whether the likelihood is finite, and is independent of the population's means
        and sds given the coefficients, as the centred steps assume. A `tie` can prevent that.
        """
        layout, moved = self.model.layout, self.point.state.copy()
        moved[layout.means] += moved[layout.sds]
        moved[layout.sds] *= 2
        moved_logp, logp = self._create_point(moved).individual_logp, self.point.individual_logp
        return bool(np.isfinite(logp).all()) and np.allclose(moved_logp, logp, 1e-10, 1e-10)

    def sample_draws(self, draws: Floats, thinning: int) -> None:
        assert self.tuning is not None
        arguments = self.model, self.tuning, self.point, self._trial, self.accepted_counts
        for draw in draws:
            run_iterations(*arguments, self._rng, thinning)
            draw[:] = self.point.state[: len(draw)]

    def compute_individual_curvatures(self) -> Floats:
        """Return the negative Hessians of the log-likelihood, as [row, column, individual]."""
        point, size = self.point, self.model.population_size
        steps = self._difference_steps[self.model.layout.means]
        curvatures = np.empty((len(steps), len(steps), self._individual_count))
        for row, step in enumerate(steps):
            state = point.state.copy()
            state[size:].reshape(len(steps), -1)[row] += step
            change = point.gradient - self._create_point(state).gradient
            curvatures[row] = change[size:].reshape(len(steps), -1) / step
        return np.nan_to_num((curvatures + curvatures.swapaxes(0, 1)) / 2, posinf=0, neginf=0)

    def compute_population_curvature(self) -> Floats:
        """Return the negative Hessian of the non-centred step's log density."""
        steps, scores = (
            self._difference_steps,
            standardize_coefficients(self.model, self.point.state),
        )
        gradients = np.empty((len(steps) + 1, len(steps)))
        for gradient, step in zip(gradients, [0 * steps, *np.diag(steps)], strict=True):
            self._trial.state[: len(steps)] = self.point.state[: len(steps)] + step
            evaluate_noncentred(self.model, self._trial, scores, gradient, True)
        curvature: Floats = (gradients[0] - gradients[1:]) / steps[:, None]
        return np.nan_to_num((curvature + curvature.T) / 2, posinf=0, neginf=0)

    def _create_point(self, state: Floats) -> Point:
        point = Point(state, np.zeros(len(state)), np.zeros(self._individual_count))
        evaluate_likelihood(self.model, point)
        return point


class GibbsSampler:
    """Chains that share one tuning, which is fixed after `warm_up`."""

    def __init__(
        self, model: HierarchicalModel, settings: Sampling, rng: np.random.Generator
    ) -> None:
        self._model, self._settings = model, settings
        self._chains = [GibbsChain(model, chain_rng) for chain_rng in rng.spawn(settings.chains)]

    def warm_up(self, progress: ProgressCallback = lambda _: None) -> int | None:
        """Tune the chains, and return the iterations to run for each draw. Return None if the
        sampler does not apply, or if a pilot shows that it mixes too slowly.
        """
        if not self._chains[0].is_conditionally_independent():
            return None
        self._adapt_tuning(progress)
        chain_length = max(100, _PILOT_ITERATIONS // len(self._chains))
        pilot = sample_chains(self._chains, chain_length, self._model.population_size, 1)
        self._model.normalize_signs(pilot.reshape(-1, pilot.shape[2]))
        ess = summarize_draws(pilot, self._settings.interval)["ess_bulk"].min()
        autocorrelation_time = pilot[..., 0].size / ess
        if not autocorrelation_time <= _MAX_AUTOCORRELATION_TIME:
            return None
        thinning = min(round(autocorrelation_time), _USUAL_THINNING)
        return max(int(thinning), math.ceil(_MIN_ESS_PER_DRAW * autocorrelation_time))

    def sample_states(self, thinning: int, progress: ProgressCallback) -> Floats:
        """Continue the chains, and return their states as [chain, draw, coordinate]."""
        draw_count, state_size = self._settings.draws, self._model.state_size
        states = sample_chains(self._chains, draw_count, state_size, thinning, progress)
        self._model.normalize_signs(states.reshape(-1, state_size))
        return states

    def _adapt_tuning(self, progress: ProgressCallback) -> None:
        """Average the curvatures over windows of iterations, and after each window move the step
        sizes towards their target acceptance rates.
        """
        chains, individual_count = self._chains, self._model.individual_count
        window_length = -(-(self._settings.tune or _DEFAULT_WARMUP_ITERATIONS) // _WINDOW_COUNT)
        targets = np.full(individual_count + 1, _INDIVIDUAL_ACCEPTANCE_RATE)
        attempt_counts = np.full(individual_count + 1, _CENTRED_COUNT)
        targets[-1], attempt_counts[-1] = _POPULATION_ACCEPTANCE_RATE, 1
        steps = np.full(individual_count + 1, 0.5)
        curvatures = population_curvature = np.zeros(1)
        for window in range(_WINDOW_COUNT):
            weight = max(1 / (window + 1), _MIN_AVERAGING_WEIGHT)
            latest = sum(chain.compute_individual_curvatures() for chain in chains) / len(chains)
            curvatures = curvatures + weight * (latest - curvatures)
            latest = chains[window % len(chains)].compute_population_curvature()
            population_curvature = population_curvature + weight * (latest - population_curvature)
            axes = steps[-1] * _compute_axes(population_curvature)
            tuning = StepTuning(curvatures, steps[:-1], axes, _LEAPFROG_COUNT, _CENTRED_COUNT)
            for chain in chains:
                chain.tuning, chain.accepted_counts[:] = tuning, 0
            warm_up_chains(chains, window_length, 0, progress)
            accepted_counts = np.mean([chain.accepted_counts for chain in chains], axis=0)
            rates = accepted_counts / (window_length * attempt_counts)
            steps = np.minimum(steps * np.exp(2 * (rates - targets) / np.sqrt(window + 1)), 1.0)


def _compute_axes(precision: Floats) -> Floats:
    """Return A with A' A the inverse of `precision`, after taking the absolute value of each of
    its eigenvalues.
    """
    scales = np.maximum(np.abs(np.diag(precision)), 1e-12) ** -0.5
    values, vectors = np.linalg.eigh(precision * np.outer(scales, scales))
    return np.ascontiguousarray(vectors.T * scales / np.sqrt(np.abs(values) + 1e-10)[:, None])
