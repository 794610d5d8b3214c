"""Split Hamiltonian Monte Carlo, for crossed group effects whose posterior is close to normal.

Whitened by the marginal Laplace approximation, the log density is -z'z / 2 plus a small residual.
The dynamics of the first part are a rotation, which is exact, and a quarter turn gives an
independent draw. Only the residual is integrated numerically, so a draw takes a few gradients where
NUTS takes 15 or more. A Metropolis step corrects the integration error.
"""

import math
from contextlib import suppress

import numpy as np

from choicec.compiler.arrays import Array, Floats, split_draws
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.registry.settings import Sampling
from choicec.inference.centring import estimate_joint_tuning, is_joint_mode_informative
from choicec.inference.hessian import Objective
from choicec.inference.hessian_sparsity import get_random_effect_coordinates, get_scale_coordinates
from choicec.inference.marginal_likelihood import approximate_marginal_mode
from choicec.inference.preconditioning import Preconditioner
from choicec.inference.sampling.chains import ProgressCallback, sample_chains, warm_up_chains
from choicec.inference.starting_values import find_starting_values

MIN_ROW_COUNT = 5000
"""With fewer rows, NUTS takes a few seconds."""
_MAX_NONLINEAR_SD = 0.3
"""A scale whose logarithm is less certain has a skewed posterior, and makes a funnel."""
_STEP_COUNTS = (2, 3, 4, 6)
_DEFAULT_WARMUP_DRAWS = 5
_PILOT_DRAWS = 48
_MIN_ACCEPTANCE_RATE = 0.6
_ANGLE_JITTER = 0.1
_MAX_ENERGY_ERROR = 100.0
_MAX_REJECTION_RUN = 30


class _SplitChain:
    """Its state is z, then the log density, then the last proposal's acceptance probability."""

    def __init__(self, density: Objective, size: int, rng: np.random.Generator) -> None:
        self._density, self._rng, self.step_count = density, rng, _STEP_COUNTS[-1]
        self._z = rng.standard_normal(size)
        self._value, self._gradient = density(self._z)
        self._rejection_run, self.has_failed = 0, False
        """`has_failed` shows a region that the integrator cannot enter or leave."""

    def sample_draws(self, draws: Floats, thinning: int) -> None:
        for draw in draws:
            probabilities = [self._run_trajectory() for _ in range(thinning)]
            draw[:-2], draw[-2], draw[-1] = self._z, self._value, probabilities[-1]

    def _run_trajectory(self) -> float:
        """Propose a move, accept or reject it, and return its acceptance probability."""
        rng, z, value, gradient = self._rng, self._z, self._value, self._gradient
        angle = math.pi / 2 * (1 + rng.uniform(-_ANGLE_JITTER, _ANGLE_JITTER)) / self.step_count
        cosine, sine, momentum = math.cos(angle), math.sin(angle), rng.standard_normal(len(z))
        initial_energy = momentum @ momentum / 2 - value
        for _ in range(self.step_count):
            momentum += angle / 2 * (gradient + z)
            z, momentum = cosine * z + sine * momentum, cosine * momentum - sine * z
            value, gradient = self._density(z)
            momentum += angle / 2 * (gradient + z)
        error = float(np.nan_to_num(momentum @ momentum / 2 - value - initial_energy, nan=np.inf))
        probability = math.exp(-max(error, 0.0))
        self._rejection_run += 1
        if rng.random() < probability:
            self._z, self._value, self._gradient, self._rejection_run = z, value, gradient, 0
        self.has_failed |= error > _MAX_ENERGY_ERROR or self._rejection_run > _MAX_REJECTION_RUN
        return probability


def build_marginal_preconditioner(lowered: LoweredDesign) -> Preconditioner | None:
    """Return the marginal Laplace approximation of `lowered`, if split HMC is worth a pilot."""
    if len(lowered.design.scope.rows) < MIN_ROW_COUNT or not is_joint_mode_informative(lowered):
        return None
    with suppress(SpecError):  # The effects are too many to integrate out.
        tuning = estimate_joint_tuning(lowered, True, find_starting_values(lowered, True))
        density = LogPosterior(lowered, True, tuning, sampling=True)
        coordinates = density.coordinates
        optimum = approximate_marginal_mode(
            density, get_random_effect_coordinates(coordinates), get_scale_coordinates(coordinates)
        )
        if optimum and optimum.converged:
            axes = optimum.hessian.compute_shared_axes()[:, ~coordinates.is_linear]
            if (np.linalg.norm(axes, axis=0) < _MAX_NONLINEAR_SD).all():
                return Preconditioner(density, optimum.x, optimum.hessian)
    return None


def sample_split_hmc(
    preconditioner: Preconditioner,
    settings: Sampling,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[Floats, dict[str, Array]] | None:
    """Return draws as [chain, draw, coordinate] of `preconditioner`, and their statistics.

    Return None if the pilot or the chains show that the posterior is too far from normal.
    """
    hessian, size = preconditioner.hessian, len(preconditioner.x)
    program = preconditioner.density.program.apply_whitening(
        hessian.build_whitening(preconditioner.x)
    )
    chains = [_SplitChain(program, size, chain_rng) for chain_rng in rng.spawn(settings.chains)]
    warm_up_chains(chains, settings.tune or _DEFAULT_WARMUP_DRAWS, size + 2, progress)
    for step_count in _STEP_COUNTS:
        for chain in chains:
            chain.step_count, chain.has_failed = step_count, False
        pilot = sample_chains(chains, -(-_PILOT_DRAWS // len(chains)), size + 2, 1)
        if pilot[..., -1].mean() >= _MIN_ACCEPTANCE_RATE:
            break
    else:
        return None
    states = sample_chains(chains, settings.draws, size + 2, 1, progress)
    if any(chain.has_failed for chain in chains):
        return None
    statistics = {"lp": states[..., -2].copy(), "acceptance_rate": states[..., -1].copy()}
    statistics["n_steps"] = np.full(states.shape[:2], step_count)
    points = states.reshape(-1, size + 2)[:, :size]
    for chunk in split_draws(len(points), size):
        points[chunk] = preconditioner.x + hessian.unwhiten_draws(points[chunk])
    return states[..., :size], statistics
