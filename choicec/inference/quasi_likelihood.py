"""The `quasi_multinomial` family: multinomial means, with Dirichlet-multinomial noise.

A Dirichlet-multinomial fit matches average log shares, so it misses products' totals when the
noise has another shape. The multinomial's score equations match the totals for any noise. So the
concentration comes from a Dirichlet-multinomial fit, and the other parameters from a multinomial
likelihood that is tempered by the variance inflation which that concentration implies.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from choicec.compiler.arrays import Floats, Ints, split_draws
from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import lookup_parameters
from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.hessian_sparsity import find_hessian_sparsity
from choicec.inference.mle_laplace import fit_laplace
from choicec.inference.optimizer import maximize_objective, run_lbfgs
from choicec.inference.preconditioning import estimate_tuning
from choicec.inference.results import Run

_QUANTILE_COUNT = 1001
_POOLED_SAMPLE_COUNT = 4000
_ROUGH_TOLERANCE = 1.0
_STEP = 1e-3


@dataclass(frozen=True)
class Tempering:
    lowered: LoweredDesign
    """The tempered multinomial model, in which the concentration is fixed."""
    original: LoweredDesign
    positions: Ints
    """Of the concentration and, if it is pooled, of its levels and their sds."""
    samples: Floats
    """By [sample, position], from their posterior."""

    @classmethod
    def from_lowered(cls, original: LoweredDesign) -> Tempering | None:
        """Return None unless the likelihood of `original` is tempered."""
        design = original.design
        if (position := design.outcome.tempering_position) is None:
            return None
        positions = _list_concentration_positions(design, position)
        if design.outcome.pooled_dispersion is None:
            samples = _estimate_concentration(original, position)[:, None]
        else:
            run = fit_laplace(
                original, Sampling(draws=_POOLED_SAMPLE_COUNT, chains=1), np.random.default_rng(0)
            )
            samples = run.draws[0][:, np.searchsorted(design.parameters.reported, positions)]
        tempered = _temper_design(design, positions, np.median(samples, axis=0))
        return cls(LoweredDesign(tempered), original, positions, samples)

    def restore_concentration(self, run: Run, settings: Sampling) -> Run:
        """Return `run` with the concentration's draws, and the untempered log-likelihood."""
        column = np.searchsorted(self.original.design.parameters.reported, self.positions)
        draws = np.random.default_rng(settings.seed).choice(self.samples, run.draws.shape[:2])
        run.draws[:, :, column] = draws
        summary = summarize_draws(draws, settings.interval, chains="r_hat" in run.table)
        table = {name: values.copy() for name, values in run.table.items()}
        log_likelihood = run.log_likelihood
        if log_likelihood is not None:
            estimate = table["estimate"][None]
            log_likelihood += self.original.compute_log_likelihood(estimate)
            log_likelihood -= self.lowered.compute_log_likelihood(estimate)
            del summary["estimate"]
        for name, values in summary.items():
            table[name][column] = values
        return replace(run, table=table, log_likelihood=log_likelihood)


def _estimate_concentration(lowered: LoweredDesign, position: int) -> Floats:
    """Return quantiles of a normal approximation in the concentration's own coordinate."""
    fixed = lowered.design.constraints.fixed
    if position in fixed:
        return np.array([fixed[position]])
    density = LogPosterior(lowered, True, estimate_tuning(lowered, priors=True))
    coordinates, program = density.coordinates, density.program
    # With group effects, tuning has already moved the origin to the posterior's centre.
    mode = np.zeros(coordinates.size)
    if not lowered.design.predictors.groupings:
        sparsity = find_hessian_sparsity(density, np.arange(coordinates.size))
        optimum = maximize_objective(
            program, mode, sparsity, coordinates.is_linear, _ROUGH_TOLERANCE
        )
        mode = run_lbfgs(
            program,
            optimum.x,
            optimum.hessian.compute_newton_step,
            coordinates.is_linear,
            1e-12,
            200,
        )[0]
    direction = np.zeros(coordinates.size)
    for draw, index in coordinates.index.items():
        direction[index] = position in draw.block.positions
    slopes = [program(mode + step * direction)[1] @ direction for step in (-_STEP, _STEP)]
    precision = max(float(slopes[0] - slopes[1]) / (2 * _STEP), 0.1)
    steps = ndtri((np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT) / np.sqrt(precision)
    points = (mode + np.outer(steps[c], direction) for c in split_draws(len(steps), len(mode)))
    return np.concatenate(
        [PointEvaluator(coordinates, x)(lookup_parameters(position))[:, 0] for x in points]
    )


def lower_tempered(design: Design, draws: Floats) -> LoweredDesign | None:
    """Return the tempered multinomial that the reported `draws` are from, if `design` has one."""
    if (position := design.outcome.tempering_position) is None:
        return None
    positions = _list_concentration_positions(design, position)
    values = np.median(draws[:, np.searchsorted(design.parameters.reported, positions)], axis=0)
    return LoweredDesign(_temper_design(design, positions, values))


def _list_concentration_positions(design: Design, position: int) -> Ints:
    block = design.parameters.get_block(position)
    effects = [e for g in design.predictors.groupings for e in g.effects if e.term.block is block]
    blocks = [block, *(each for effect in effects for each in (effect.sd, effect.block))]
    return np.concatenate([each.positions for each in blocks])


def _temper_design(design: Design, positions: Ints, values: Floats) -> Design:
    """Return `design` with the concentration's `positions`, which ascend, fixed at `values`."""
    main, *first_stages = design.likelihoods
    by_observation = main.get_dispersion_positions()["concentration"]
    fixed = design.constraints.fixed | dict(zip(positions.tolist(), values.tolist(), strict=True))
    groupings = [
        grouping
        for grouping in design.predictors.groupings
        if not any(effect.block.start in positions for effect in grouping.effects)
    ]
    return replace(
        design,
        predictors=replace(design.predictors, groupings=groupings),
        likelihoods=[
            main.temper(values[np.searchsorted(positions, by_observation)]),
            *first_stages,
        ],
        constraints=replace(design.constraints, fixed=fixed),
        assignments=[a for a in design.assignments if a.block.start not in positions],
    )
