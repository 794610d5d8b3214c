"""Post-fit diagnostics: convergence, separation, and estimates on a bound."""

from collections.abc import Iterator

import numpy as np

from choicec.compiler.arrays import Bools, Floats, split_draws
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.backends.tape.prior_logpdfs import LOG_DENSITIES
from choicec.compiler.design import Design
from choicec.compiler.expressions import symbolic
from choicec.compiler.parameters.effect_scales import (
    find_correlated_intercept,
    list_sd_positions,
    order_effects,
)
from choicec.compiler.parameters.priors import Prior
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.pooling import RandomEffectGroup
from choicec.dsl.diagnostics import (
    Diagnostic,
    create_diagnostic,
    create_error,
    format_count,
    format_list,
)
from choicec.dsl.ir.nodes import Node
from choicec.inference.hessian_sparsity import HessianSparsity
from choicec.inference.optimizer import maximize_objective
from choicec.inference.results import Method, Run

_MAX_R_HAT, _MAX_EFFECT_R_HAT = 1.01, 1.05
_MIN_ESS_PER_CHAIN = 100
_UNBOUNDED_SD = 30
_MAX_SEPARATION_COEFFICIENTS = 300
_SEPARATION_DRAWS = 50
_MAX_TRUNCATED_SHARE = 0.01
_MIN_RELATIVE_SIGMA = 1e-6
_MAX_FINITE_ESTIMATE = 1e4
_BOUNDARY_SD_RATIO = 0.6
"""Sd over mean distance from a bound, for a normal that is cut off one sd from its peak."""


def check_fit(design: Design, method: Method, run: Run, adjusted: Run) -> Iterator[Diagnostic]:
    """Check the method's own `run`, and the lambdas of its `adjusted` draws."""
    if _is_exact_fit(design, run):
        message = f"the terms predict `{design.likelihoods[0].name}` exactly, so sigma is 0"
        hint = "Remove any term that is computed from the outcome, or add rows."
        if method == "nuts":  # The posterior is degenerate, so the draws are invalid.
            raise create_error("unidentified", design.spec.equations[0], message, hint)
        yield create_diagnostic("separation", design.spec.equations[0], message, hint)
        return
    separated = _find_separated_coefficients(design, method, run)
    singular = list(_check_perfect_correlations(design, run)) if method == "mle" else []
    if separated:
        effect = (
            "they have no finite estimate"
            if method == "mle"
            else "only the prior limits their size"
        )
        message = (
            f"the outcome is predicted perfectly in some rows by {format_list(separated)}, so "
            f"{effect}"
        )
        hint = (
            "Drop the term, merge rare levels or alternatives, or write a prior that you believe."
        )
        block = design.parameters.get_block(design.parameters.position_of[separated[0]])
        yield create_diagnostic("separation", block.node, message, hint)
    elif infinite := list(_check_infinite_parameters(design, run)):
        yield from infinite
    elif not run.converged and not singular:
        message = "the optimiser found no clear maximum, so the errors cannot be trusted"
        hint = "Some parameter is barely identified. Simplify the model, or use `nuts`."
        yield create_diagnostic("not-converged", design.spec.equations[0], message, hint)
    if run.efficiency is not None and run.efficiency < 0.1:
        message = "the posterior is far from normal, so these intervals are rough"
        yield create_diagnostic(
            "poor-approximation", design.spec.equations[0], message, "Use the `nuts` method."
        )
    if method == "nuts":
        yield from _check_chains(design, run)
    yield from _check_lambdas(design, method, adjusted)
    if method == "mle":
        yield from _check_zero_sds(design, run)
        yield from singular


def _is_exact_fit(design: Design, run: Run) -> bool:
    main = design.likelihoods[0]
    position = main.dispersion.get("sigma")
    if position in (None, *design.constraints.fixed):
        return False
    sigma = run.table["estimate"][design.parameters.reported == position]
    return bool(sigma[0] < _MIN_RELATIVE_SIGMA * main.compute_working_response().std())


def _check_infinite_parameters(design: Design, run: Run) -> Iterator[Diagnostic]:
    """Warn of a family parameter that tends to infinity, where the optimiser's own test of
    convergence depends on rounding.
    """
    for position, parameter in design.likelihoods[0].get_family_parameters().items():
        estimates = run.table["estimate"][design.parameters.reported == position]
        is_free = position not in design.constraints.fixed
        if parameter.limiting_family and is_free and (estimates > _MAX_FINITE_ESTIMATE).any():
            message = f"`{parameter.name}` has no finite estimate, so its error cannot be trusted"
            hint = f"Write `family {parameter.limiting_family}`, which fits these data as well."
            yield create_diagnostic("not-converged", design.spec.family, message, hint)


def get_r_hat_limits(design: Design) -> Floats:
    """Return the highest acceptable R-hat of each reported parameter."""
    is_effect = [b.role == "effect" for b in design.parameters.blocks for _ in b.labels]
    return np.where(is_effect, _MAX_EFFECT_R_HAT, _MAX_R_HAT)


def has_mixing_failure(design: Design, run: Run) -> bool:
    """Return whether any parameter of `run` has a high R-hat or a low bulk ESS."""
    return any(failure_mask.any() for failure_mask in _find_mixing_failures(design, run))


def _find_mixing_failures(design: Design, run: Run) -> tuple[Bools, Bools]:
    """Return two masks over the parameters of `run`: R-hat above its limit, and bulk ESS below
    its minimum.
    """
    has_high_r_hat = run.table["r_hat"] > get_r_hat_limits(design)
    return has_high_r_hat, run.table["ess_bulk"] < _MIN_ESS_PER_CHAIN * len(run.draws)


def _check_chains(design: Design, run: Run) -> Iterator[Diagnostic]:
    names = np.array(design.parameters.names)
    r_hat, ess = run.table["r_hat"], run.table["ess_bulk"]
    has_high_r_hat, has_low_ess = _find_mixing_failures(design, run)

    def format_worst_names(failure_mask: Bools, severity: Floats) -> str:
        return format_list(names[failure_mask][np.argsort(-severity[failure_mask])], 4)

    def find_worst_node(failure_mask: Bools, severity: Floats) -> Node | None:
        position = design.parameters.reported[failure_mask][severity[failure_mask].argmax()]
        return design.parameters.get_block(position).node

    if (failure_mask := has_high_r_hat).any():
        message = (
            f"the chains disagree about {format_worst_names(failure_mask, r_hat)}: R-hat is up to "
            f"{r_hat[failure_mask].max():.3f}"
        )
        hint = "Take more `draws`. If that does not help, simplify the model or tighten its priors."
        yield create_diagnostic("r-hat", find_worst_node(failure_mask, r_hat), message, hint)
    if (failure_mask := has_low_ess).any():
        message = (
            f"there are as few as {ess[failure_mask].min():.0f} effective draws of "
            f"{format_worst_names(failure_mask, -ess)}"
        )
        suggested_draw_count = (
            int(
                np.ceil(
                    1.5
                    * _MIN_ESS_PER_CHAIN
                    * run.draws[..., 0].size
                    / ess[failure_mask].min()
                    / 500
                )
            )
            * 500
        )
        yield create_diagnostic(
            "low-ess",
            find_worst_node(failure_mask, -ess),
            message,
            f"Write `sample {{ draws: {suggested_draw_count} }}`.",
        )
    if divergence_count := int(run.statistics["diverging"].sum()):
        message = (
            f"{format_count(divergence_count, 'draw')} diverged, so part of the posterior may be "
            "missing"
        )
        hint = "Raise `target_accept`, or tighten the priors of weakly informed sds and lambdas."
        yield create_diagnostic("divergences", design.spec.equations[0], message, hint)
    truncated_fraction = np.mean(run.statistics.get("maxdepth_reached", False))
    if truncated_fraction > _MAX_TRUNCATED_SHARE:
        message = (
            f"{truncated_fraction:.0%} of the draws stopped at the maximum tree depth, so mixing "
            "is slow"
        )
        hint = "Lower `target_accept`, tighten weak priors, or remove terms that trade off."
        yield create_diagnostic("tree-depth", design.spec.equations[0], message, hint)


def _check_lambdas(design: Design, method: Method, run: Run) -> Iterator[Diagnostic]:
    tree, parameters, constraints = (
        design.tree,
        design.parameters,
        design.constraints,
    )
    if tree is None or tree.block is None:
        return
    draws = (
        run.table["estimate"][None]
        if method == "mle"
        else run.draws.reshape(-1, run.draws.shape[2])
    )
    column = np.searchsorted(parameters.reported, tree.block.positions)
    draws_by_position = {1: np.ones(len(draws))} | dict(
        zip(tree.block.positions.tolist(), draws[:, column].T, strict=True)
    )
    at_upper_bound, at_zero, above_parent = [], [], []
    for assignment in (a for a in design.assignments if a.block is tree.block):
        for member, position in enumerate(assignment.positions.tolist()):
            floor, name = constraints.lower_bound.get(position, 0.0), parameters.get_name(position)
            upper_bound = draws_by_position[constraints.parent_lambda[position]]
            ratio = (draws_by_position[position] - floor) / (upper_bound - floor)
            if np.median(draws_by_position[position]) < 0.01:
                at_zero.append(name)
            elif tree.unbounded:
                lower = run.table["lower"][np.searchsorted(parameters.reported, position)]
                above_parent += [name] * bool(lower > upper_bound.mean())
            elif method == "mle":
                at_upper_bound += [name] * bool(ratio[0] > 0.999)
            else:
                # The prior already favours 1, so test for posterior mass beyond the prior's.
                prior_upper_decile = _compute_upper_decile(
                    assignment.prior.select_members(np.array([member]))
                )
                is_near = ratio.std() > _BOUNDARY_SD_RATIO * (
                    assignment.prior.bounds[1] - ratio.mean()
                )
                at_upper_bound += [name] * bool(
                    is_near and (ratio > prior_upper_decile).mean() > 0.25
                )
    if at_upper_bound:
        message = (
            f"the data do not support these nests: {format_list(at_upper_bound)} (at the upper "
            "bound)"
        )
        hint = "Nothing shows their members to be close. Regroup them, or try `nests unbounded`."
        yield create_diagnostic("lambda-at-bound", tree.block.node, message, hint)
    if at_zero:
        message = f"{format_list(at_zero)} is near 0, as if choice within the nest were certain"
        hint = "The data say little about it. Use `nuts`, whose prior keeps it away, or `fix` it."
        yield create_diagnostic("lambda-at-bound", tree.block.node, message, hint)
    if above_parent:
        message = (
            f"the data put {format_list(above_parent)} above the parent's, against utility "
            "maximisation"
        )
        yield create_diagnostic(
            "lambda-above-bound", tree.block.node, message, "Regroup those alternatives."
        )


def _compute_upper_decile(prior: Prior) -> float:
    low, high = prior.bounds
    grid = low + (high - low) * (np.arange(2000) + 0.5) / 2000
    density = LOG_DENSITIES[prior.distribution](
        symbolic.create_constant(grid * prior.sign), **prior.arguments
    )
    if not isinstance(density, symbolic.Constant):
        return 0.97
    mass = np.cumsum(np.broadcast_to(np.exp(density.values), grid.shape))
    return float(grid[np.searchsorted(mass, 0.9 * mass[-1])])


def _check_zero_sds(design: Design, run: Run) -> Iterator[Diagnostic]:
    reported = design.parameters.reported
    for assignment in (a for a in design.assignments if a.block.role == "sd"):
        default = assignment.default
        estimates = run.table["estimate"][np.searchsorted(reported, assignment.positions)]
        unit = default.unit if default.uncentred_unit is None else default.uncentred_unit
        if default.centring:
            grouping = next(
                grouping
                for grouping in design.predictors.groupings
                if order_effects(grouping)[-1].sd is assignment.block
            )
            estimates = np.sqrt(np.abs(_estimate_covariance(design, run, grouping)[-1, -1:]))
        elif _is_correlated_slope(design, assignment.block):
            unit = default.unit
        zero_members = assignment.members[estimates < 1e-4 * unit[assignment.members]]
        if len(zero_members):
            message = (
                f"{format_list(assignment.block.names[member] for member in zero_members)} is "
                "estimated at zero"
            )
            hint = "The groups differ no more than chance allows. Pool completely, or use `nuts`."
            yield create_diagnostic("sd-at-zero", assignment.block.node, message, hint)


def _is_correlated_slope(design: Design, sd: ParameterBlock) -> bool:
    return any(
        find_correlated_intercept(grouping)
        and any(e.sd is sd for e in order_effects(grouping)[:-1])
        for grouping in design.predictors.groupings
    )


def _estimate_covariance(design: Design, run: Run, grouping: RandomEffectGroup) -> Floats:
    """Return the covariance of the effects of `grouping`, ordered as by `order_effects`, with
    any intercept at the column means.
    """
    assert grouping.correlation is not None
    reported, estimates = design.parameters.reported, run.table["estimate"]
    sd_positions = list_sd_positions(grouping.effects)
    sds = estimates[np.searchsorted(reported, sd_positions)]
    upper = np.zeros((len(sds), len(sds)))
    upper[np.triu_indices(len(sds), 1)] = estimates[
        np.searchsorted(reported, grouping.correlation.positions)
    ]
    effects = order_effects(grouping)
    transform = np.diag(sds)[np.searchsorted(sd_positions, list_sd_positions(effects))]
    for assignment in (a for a in design.assignments if a.block is effects[-1].sd):
        if assignment.default.centring:
            transform[-1] += assignment.default.centring.column_means @ transform[:-1]
    return np.asarray(transform @ (upper + upper.T + np.eye(len(sds))) @ transform.T)


def _check_perfect_correlations(design: Design, run: Run) -> Iterator[Diagnostic]:
    for grouping in design.predictors.groupings:
        if block := grouping.correlation:
            covariance = _estimate_covariance(design, run, grouping)
            sds = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
            if np.linalg.eigvalsh(covariance / np.outer(sds, sds))[0] < 1e-5:
                message = f"the effects of {grouping.group.name} are perfectly correlated"
                hint = "The data cannot tell them apart. Drop one, write `||`, or use `nuts`."
                yield create_diagnostic("sd-at-zero", block.node, message, hint)


def _find_separated_coefficients(design: Design, method: Method, run: Run) -> list[str]:
    """Return the names of the coefficients along which the likelihood, without priors, has no
    finite maximum.
    """
    main, parameters = design.likelihoods[0], design.parameters
    if design.predictors.membership and method != "mle":
        return []
    if main.is_gaussian or main.link == "identity":
        return []
    fixed = [a for a in design.assignments if a.block.role in ("intercept", "coefficient")]
    positions = np.concatenate([parameters.reported[:0], *(a.positions for a in fixed)])
    units = np.concatenate([[], *(a.default.unit[a.members] for a in fixed)])
    if not fixed:
        return []
    # An intercept is tested at the means of the other columns, whose origins then do not matter.
    centred = symbolic.lookup_parameters(positions) - symbolic.concatenate_vectors(
        [a.default.centre[a.members] if a.default.centre else 0.0 * a.members for a in fixed]
    )

    def evaluate_centred(draws: Floats) -> Floats:
        return symbolic.NumpyInterpreter(parameters.expand_draws(draws))(centred)

    draws = run.draws[0, :_SEPARATION_DRAWS]
    sd = np.vstack(
        [evaluate_centred(draws[c]) for c in split_draws(len(draws), parameters.size)]
    ).std(0)
    if method != "mle":
        if len(positions) > _MAX_SEPARATION_COEFFICIENTS or not (sd > 0.4 * units).any():
            return []
        density = LogPosterior(run.preconditioner.density.lowered, priors=False)
        coordinates = density.coordinates
        coefficient_indexes = [
            coordinates.index[d]
            for d in coordinates.variables
            if d.block.role in ("intercept", "coefficient", "cutpoint")
        ]
        sparsity, start = (
            HessianSparsity.create_dense(np.concatenate(coefficient_indexes)),
            np.zeros(coordinates.size),
        )
        optimum = maximize_objective(density.program, start, sparsity, coordinates.is_linear, 1e-8)
        perturbed_values = evaluate_centred(
            density.compute_parameters(
                optimum.x + np.vstack([start, 1e-6 * optimum.hessian.compute_axes()])
            )
        )
        sd = 1e6 * np.linalg.norm(perturbed_values[1:] - perturbed_values[0], axis=0)
    # An intercept may be vague just because its group effects are large.
    is_unbounded = sd > _UNBOUNDED_SD * units
    is_intercept = np.concatenate(
        [is_unbounded[:0], *([a.block.role == "intercept"] * len(a.members) for a in fixed)]
    )
    if not (is_unbounded & ~is_intercept).any():
        is_unbounded = sd > 100 * _UNBOUNDED_SD * units
    return [parameters.get_name(position) for position in positions[is_unbounded]]
