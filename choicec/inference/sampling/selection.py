"""Selects the exact sampler for the default method.

Split HMC, Gibbs and Metropolis each apply to some models only, and each runs a pilot. NUTS runs if
none applies, if the pilot fails, or if the draws fail the convergence checks.
"""

import numpy as np

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.fit_checks import has_mixing_failure
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.preconditioning import Preconditioner, build_preconditioner
from choicec.inference.results import Run, Sampler
from choicec.inference.sampling.chains import ProgressCallback
from choicec.inference.sampling.gibbs import GibbsSampler
from choicec.inference.sampling.gibbs_model import HierarchicalModel
from choicec.inference.sampling.metropolis import sample_metropolis
from choicec.inference.sampling.nuts import fit_nuts
from choicec.inference.sampling.split_hmc import build_marginal_preconditioner, sample_split_hmc

MIN_METROPOLIS_ROWS = 10_000
"""With fewer rows, NUTS takes a fraction of a second."""
_MAX_METROPOLIS_COORDINATES = 200
_MIN_CHECKED_DRAWS = 1000
"""Shorter chains can fail the convergence checks under any sampler."""
_GIBBS_THINNING_FACTORS = (1, 3)


def sample_posterior(
    lowered: LoweredDesign, settings: Sampling, rng: np.random.Generator, progress: ProgressCallback
) -> Run:
    """Sample `lowered` by the first sampler that succeeds.

    A `target_accept` or a JAX `backend` in `settings` selects NUTS, which alone uses them.
    """
    if settings.target_accept is not None or settings.backend != "numba":
        return fit_nuts(build_preconditioner(lowered), settings, rng, progress)
    if run := _fit_split_hmc(lowered, settings, rng, progress):
        return run
    arguments = build_preconditioner(lowered), settings, rng, progress
    return _fit_gibbs(*arguments) or _fit_metropolis(*arguments) or fit_nuts(*arguments)


def _build_run(
    sampler: Sampler,
    preconditioner: Preconditioner,
    settings: Sampling,
    draws: Floats,
    auxiliaries: dict[str, Floats],
    statistics: dict[str, Array],
    points: Floats | None = None,
) -> Run | None:
    """Return the run of `draws`, [chain and draw, parameter], or None if it has not converged."""
    shape = (settings.chains, settings.draws, -1)
    run = Run(
        preconditioner,
        draws.reshape(shape),
        {name: values.reshape(shape) for name, values in auxiliaries.items()},
        summarize_draws(draws.reshape(shape), settings.interval),
        statistics | {"diverging": np.zeros(shape[:2], bool)},
        points=points,
        sampler=sampler,
    )
    is_checked = settings.draws >= _MIN_CHECKED_DRAWS and settings.chains > 1
    return None if is_checked and has_mixing_failure(preconditioner.density.design, run) else run


def _fit_split_hmc(
    lowered: LoweredDesign, settings: Sampling, rng: np.random.Generator, progress: ProgressCallback
) -> Run | None:
    preconditioner = build_marginal_preconditioner(lowered)
    if preconditioner is None:
        return None
    sampled = sample_split_hmc(preconditioner, settings, rng, progress)
    if sampled is None:
        return None
    points, statistics = sampled
    density, points = preconditioner.density, points.reshape(-1, len(preconditioner.x))
    draws = density.compute_parameters(points, rng)
    auxiliaries = density.compute_auxiliaries(points, draws)
    return _build_run("split_hmc", preconditioner, settings, draws, auxiliaries, statistics, points)


def _fit_gibbs(
    preconditioner: Preconditioner,
    settings: Sampling,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Run | None:
    model = HierarchicalModel.from_preconditioner(preconditioner)
    if model is None:
        return None
    sampler = GibbsSampler(model, settings, rng)
    thinning = sampler.warm_up(progress)
    if thinning is None:
        return None
    for factor in _GIBBS_THINNING_FACTORS:
        states = sampler.sample_states(factor * thinning, progress)
        draws, unreported = model.decode_states(states.reshape(-1, model.state_size))
        del states
        # The preconditioner's coordinates matter only to the variables that `unreported` replaces.
        points = np.broadcast_to(preconditioner.x, (len(draws), len(preconditioner.x)))
        auxiliaries = preconditioner.density.compute_auxiliaries(points, draws) | unreported
        if run := _build_run("gibbs", preconditioner, settings, draws, auxiliaries, {}):
            return run
    return None


def _fit_metropolis(
    preconditioner: Preconditioner,
    settings: Sampling,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Run | None:
    density, hessian = preconditioner.density, preconditioner.hessian
    design = density.design
    if (
        len(design.scope.rows) < MIN_METROPOLIS_ROWS
        or design.likelihoods[0].is_gaussian
        or design.predictors.membership
        or hessian.dimension > _MAX_METROPOLIS_COORDINATES
    ):
        return None
    program = density.program.apply_whitening(preconditioner.build_whitening())
    axes = hessian.unwhiten_draws(np.eye(hessian.dimension)).T
    sampled = sample_metropolis(program, axes, settings, rng, progress)
    if sampled is None:
        return None
    z, statistics = sampled
    points = program.unwhiten_points(z.reshape(-1, program.size))
    draws = density.compute_parameters(points, rng)
    auxiliaries = density.compute_auxiliaries(points, draws)
    return _build_run(
        "metropolis", preconditioner, settings, draws, auxiliaries, statistics, points
    )
