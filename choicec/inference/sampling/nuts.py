"""NUTS, by nutpie's sampler on the whitened tape or on the PyMC graph under JAX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.backends.tape.coordinates import Coordinates, PointEvaluator
from choicec.compiler.backends.tape.recorder import Program, record_program
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import lookup_parameters
from choicec.compiler.parameters.graph import ParameterGraph, Tuning
from choicec.compiler.runtime.thread_pool import count_available_cores, share_cores
from choicec.dsl.diagnostics import create_error
from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.fit_checks import has_mixing_failure
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.label_switching import ClassRelabeller
from choicec.inference.preconditioning import Preconditioner
from choicec.inference.results import Run
from choicec.inference.sampling.chains import ProgressCallback
from choicec.inference.sampling.nutpie_adapter import CallbackDensity, NutpieSampler, NutsOptions

_DEFAULT_WARMUP_DRAWS = 200
"""Whitening has already done most of what warm-up is for."""
_THINNING_FACTORS = (1, 3)
_TARGET_ACCEPT_RATES = (0.8, 0.95, 0.99)
_POLL_SECONDS = 0.1

_DecodedDraws = tuple[Floats, Callable[[Floats], dict[str, Floats]]]
"""The reported parameters, and how to get the auxiliaries once any classes are relabelled."""


@dataclass(frozen=True)
class _SamplerBackend:
    """A backend's log density, and its map from sampler coordinates to parameters."""

    density: Program | CallbackDensity
    decode_draws: Callable[[Floats, np.random.Generator], _DecodedDraws]


def fit_nuts(
    preconditioner: Preconditioner,
    settings: Sampling,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Run:
    """Sample by NUTS, adapting any of `settings` left at its default: divergences trigger a
    rerun with a higher `target_accept`, and poor mixing a longer, thinned rerun.
    """
    backend = (
        _create_jax_backend(preconditioner)
        if settings.backend == "jax"
        else _create_tape_backend(preconditioner)
    )
    target_accept_rates = (
        [settings.target_accept] if settings.target_accept else list(_TARGET_ACCEPT_RATES)
    )
    thinning_factors = (
        [1]
        if "draws" in settings.model_fields_set or settings.chains < 2
        else list(_THINNING_FACTORS)
    )
    while True:
        extended_settings = settings.model_copy(
            update={"draws": settings.draws * thinning_factors[0]}
        )
        sampled = _run_sampler(
            backend.density,
            extended_settings,
            target_accept_rates[0],
            int(rng.integers(2**63)),
            progress,
            len(target_accept_rates) == 1,
        )
        if sampled is None:
            del target_accept_rates[0]
            continue
        z, statistics = sampled
        statistics = {
            name: _thin_statistic(values, thinning_factors[0])
            for name, values in statistics.items()
        }
        run = _build_run(
            preconditioner,
            backend,
            z[:, thinning_factors[0] - 1 :: thinning_factors[0]],
            settings,
            rng,
        )
        del thinning_factors[0]
        if not thinning_factors or not has_mixing_failure(preconditioner.density.design, run):
            return replace(run, statistics=statistics, sampler="nuts")


def _create_tape_backend(preconditioner: Preconditioner) -> _SamplerBackend:
    density = preconditioner.density

    def decode_draws(points: Floats, rng: np.random.Generator) -> _DecodedDraws:
        return density.compute_parameters(points, rng), partial(density.compute_auxiliaries, points)

    return _SamplerBackend(
        density.program.apply_whitening(preconditioner.build_whitening()),
        decode_draws,
    )


def _create_jax_backend(preconditioner: Preconditioner) -> _SamplerBackend:
    from choicec.inference.jax_backend import JaxLogDensity

    jax_density = JaxLogDensity(preconditioner)

    def decode_draws(z: Floats, _: np.random.Generator) -> _DecodedDraws:
        flat_draws, unreported = jax_density.compute_parameters(z)
        # The tape's coordinates matter only to the variables that `unreported` replaces.
        points = np.broadcast_to(preconditioner.x, (len(z), len(preconditioner.x)))
        return (
            flat_draws,
            lambda aligned: (
                preconditioner.density.compute_auxiliaries(points, aligned) | unreported
            ),
        )

    return _SamplerBackend(
        CallbackDensity(jax_density.compute_log_density, jax_density.size),
        decode_draws,
    )


def _thin_statistic(values: Array, step: int) -> Array:
    """Keep every `step`-th draw of `values`.

    A boolean flag is set if any draw in its interval has it, so divergences are preserved.
    """
    grouped = values.reshape(len(values), -1, step)
    return np.asarray(grouped.any(axis=2)) if values.dtype == bool else grouped[:, :, -1]


def _build_run(
    preconditioner: Preconditioner,
    backend: _SamplerBackend,
    z: Floats,
    settings: Sampling,
    rng: np.random.Generator,
) -> Run:
    density = preconditioner.density
    shape = (*z.shape[:2], -1)
    flat_draws, compute_auxiliaries = backend.decode_draws(
        z.reshape(z.shape[0] * z.shape[1], -1), rng
    )
    points = None if settings.backend == "jax" else z.reshape(len(flat_draws), -1)
    if relabeller := ClassRelabeller.from_design(density.design):
        sampled, flat_draws = (
            flat_draws,
            relabeller.align_classes(
                flat_draws, density.compute_parameters(preconditioner.x[None])[0]
            ),
        )
        points = points if np.array_equal(sampled, flat_draws) else None
    auxiliaries = {name: x.reshape(shape) for name, x in compute_auxiliaries(flat_draws).items()}
    draws = flat_draws.reshape(shape)
    return Run(
        preconditioner, draws, auxiliaries, summarize_draws(draws, settings.interval), points=points
    )


def sample_prior(design: Design, draw_count: int, seed: int) -> Floats:
    """Return `draw_count` prior draws of the reported parameters of `design`, by NUTS without
    the likelihood.
    """
    graph = ParameterGraph(design)
    coordinates = Coordinates(
        graph, Tuning(centring={draw.name: np.zeros(1) for draw in graph.variables}), True
    )
    points = np.zeros((draw_count, coordinates.size))
    if coordinates.size:
        program = record_program(coordinates.log_prior, coordinates.size, coordinates.resolve_node)
        sampled = _run_sampler(
            program,
            Sampling(draws=2 * draw_count, chains=1),
            0.9,
            seed,
            lambda _: None,
            True,
        )
        assert sampled is not None
        points = sampled[0][0, ::2]
    return np.array(
        PointEvaluator(coordinates, points)(lookup_parameters(design.parameters.reported))
    )


def _run_sampler(
    density: Program | CallbackDensity,
    settings: Sampling,
    target_accept: float,
    seed: int,
    progress: ProgressCallback,
    is_last_attempt: bool,
) -> tuple[Floats, dict[str, Array]] | None:
    """Return the draws and sampler statistics, or None after a divergence unless
    `is_last_attempt` is set.
    """
    core_count = min(settings.chains, count_available_cores())
    warmup_count = settings.tune or _DEFAULT_WARMUP_DRAWS
    sampler = NutpieSampler(
        density,
        NutsOptions(seed, settings.chains, warmup_count, settings.draws, target_accept, core_count),
    )
    try:
        with share_cores(core_count) as update_core_count:
            while not sampler.wait(_POLL_SECONDS):
                completed_fractions = sampler.completed_fractions
                progress(sum(completed_fractions) / settings.chains)
                update_core_count(min(core_count, settings.chains - completed_fractions.count(1)))
                if not is_last_attempt and sampler.has_diverged:
                    sampler.abort()
                    return None
    except RuntimeError as failure:
        sampler.abort()
        hint = "Look for an `offset` or a prior that can overflow, or fit by `laplace` first."
        raise create_error(
            "fit-failed", None, f"the sampler stopped: {str(failure).splitlines()[0]}", hint
        ) from None
    except BaseException:
        sampler.abort()
        raise
    points, statistics = sampler.take_trace()
    return (points, statistics) if is_last_attempt or not statistics["diverging"].any() else None
