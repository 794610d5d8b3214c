"""Metropolis sampling from a Student-t approximation, for posteriors that are close to normal.

An iteration costs one evaluation of the log density and no gradient. The proposal is the
autoregressive step y' = rho y + noise that is reversible with respect to the Student-t, so the
acceptance ratio is the ratio of importance weights. With rho = 0 this is independence Metropolis.
A negative rho makes successive draws antithetic, as those of NUTS are.
"""

import math

import numpy as np

from choicec.compiler.arrays import Array, Floats
from choicec.dsl.registry.settings import Sampling
from choicec.inference.sampling.chains import ProgressCallback, sample_chains, warm_up_chains
from choicec.inference.sampling.metropolis_pilot import (
    StudentProposal,
    WhitenedDensity,
    fit_proposal,
)

_DEFAULT_WARMUP_DRAWS = 25
_ANTITHETIC_CORRELATION = -0.6
_MIN_UNTHINNED_ACCEPTANCE_RATE = 0.85
_THINNING = 3
_MAX_REJECTION_RUN = 50
"""More consecutive rejections show a region of high weight that the pilot missed."""


class _MetropolisChain:
    """Its state is y, then the log density, then the acceptance rate since the last draw."""

    def __init__(
        self,
        density: WhitenedDensity,
        proposal: StudentProposal,
        correlation: float,
        rng: np.random.Generator,
    ) -> None:
        self._density, self._proposal, self._correlation = density, proposal, correlation
        self._rng = rng
        self._y = proposal.sample_standard_points(1, rng)[0]
        self._value, self._squared_norm, self._log_weight = self._evaluate_point(self._y)
        self._rejection_run = self.longest_rejection_run = 0

    def sample_draws(self, draws: Floats, thinning: int) -> None:
        size, degrees, rng = len(self._y), self._proposal.degrees_of_freedom, self._rng
        shape = (len(draws), thinning)
        variances = (1 - self._correlation**2) / rng.chisquare(degrees + size, (*shape, 1))
        steps = np.sqrt(variances) * rng.standard_normal((*shape, size))
        log_uniforms = (-rng.standard_exponential(shape)).tolist()
        for draw, draw_steps, draw_log_uniforms in zip(draws, steps, log_uniforms, strict=True):
            accepted_count = sum(map(self._take_step, draw_steps, draw_log_uniforms, strict=True))
            draw[:size], draw[size], draw[size + 1] = (
                self._y,
                self._value,
                accepted_count / thinning,
            )

    def _take_step(self, step: Floats, log_uniform: float) -> bool:
        scale = math.sqrt(self._proposal.degrees_of_freedom + self._squared_norm)
        y = self._correlation * self._y + scale * step
        value, squared_norm, log_weight = self._evaluate_point(y)
        if not log_weight - self._log_weight > log_uniform:
            self._rejection_run += 1
            self.longest_rejection_run = max(self.longest_rejection_run, self._rejection_run)
            return False
        self._y, self._value, self._squared_norm = y, value, squared_norm
        self._log_weight, self._rejection_run = log_weight, 0
        return True

    def _evaluate_point(self, y: Floats) -> tuple[float, float, float]:
        """Return the log density, the squared norm and the log importance weight at `y`."""
        value = self._density.compute_value(self._proposal.transform_points(y))
        squared_norm = float(y @ y)
        return value, squared_norm, value - self._proposal.compute_log_density(squared_norm)


def sample_metropolis(
    density: WhitenedDensity,
    axes: Floats,
    settings: Sampling,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[Floats, dict[str, Array]] | None:
    """Return draws of `density` as [chain, draw, coordinate] and their statistics, or None if the
    pilot or the chains show that no Student-t is close enough. `axes` is as in `fit_proposal`.
    """
    pilot = fit_proposal(density, axes)
    if pilot is None:
        return None
    proposal, acceptance_rate = pilot
    is_close = acceptance_rate >= _MIN_UNTHINNED_ACCEPTANCE_RATE
    correlation, thinning = (_ANTITHETIC_CORRELATION, 1) if is_close else (0.0, _THINNING)
    chains = [
        _MetropolisChain(density, proposal, correlation, chain_rng)
        for chain_rng in rng.spawn(settings.chains)
    ]
    state_size = density.size + 2
    warmup_iterations = thinning * (settings.tune or _DEFAULT_WARMUP_DRAWS)
    warm_up_chains(chains, warmup_iterations, state_size, progress)
    states = sample_chains(chains, settings.draws, state_size, thinning, progress)
    if max(chain.longest_rejection_run for chain in chains) > _MAX_REJECTION_RUN:
        return None
    statistics = {"lp": states[..., -2].copy(), "acceptance_rate": states[..., -1].copy()}
    return proposal.transform_points(states[..., :-2]), statistics
