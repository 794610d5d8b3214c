"""The default priors of a nested logit."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.nested_logit.nest_scales import compute_nest_scale
from choicec.compiler.likelihoods.regression.priors import add_regression_defaults
from choicec.compiler.parameters.default_priors import DEFAULT_PRIOR_WIDTH, DefaultPriorBuilder
from choicec.compiler.parameters.priors import DefaultPrior, build_prior
from choicec.compiler.predictors.design_matrix import IndexedColumn, compact_indexes
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import Parameters

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def add_utility_defaults(defaults: DefaultPriorBuilder, likelihood: NestedLogitLikelihood) -> None:
    rows, inside = likelihood.rows, likelihood.rows.inside
    weights, level = likelihood.weights[rows.case], 0.0
    if inside is not None and inside.any() and not inside.all():
        mean_counts = [
            np.average(likelihood.counts[r], weights=weights[r]) for r in (inside, ~inside)
        ]
        level = float(np.log(mean_counts[0] / mean_counts[1])) if min(mean_counts) > 0 else 0.0
    # Shares differ by orders of magnitude, so the intercepts' prior sd is doubled.
    defaults.add_predictor_defaults(
        likelihood.predictor, weights, level, 1.0, rows.case, 2 * DEFAULT_PRIOR_WIDTH
    )
    for term in likelihood.predictor.terms:
        if term.block and not defaults.get_sign_constraint(term.block):
            scale = compute_nest_scale(likelihood, term, defaults.parameters)
            defaults.by_block[term.block] = replace(defaults.by_block[term.block], nest_scale=scale)
    if "concentration" in likelihood.dispersion:
        log_concentration = np.log(10 * len(rows) / rows.case_count)
        defaults.add_positive_default(
            likelihood.dispersion["concentration"],
            build_prior("LogNormal", mu=log_concentration, sigma=3),
        )
    if likelihood.total:
        add_regression_defaults(
            defaults,
            likelihood.total,
            _approximate_mean_inclusive_value(defaults.parameters, likelihood),
        )
    if likelihood.inclusive_value:
        block = defaults.parameters.get_block(likelihood.inclusive_value)
        defaults.by_block[block] = DefaultPrior(build_prior("Normal", mu=0, sigma=1), np.ones(1))


def add_nest_defaults(defaults: DefaultPriorBuilder, tree: NestTree) -> None:
    if tree.allocations:
        sizes = np.concatenate(
            [
                np.full(len(allocation_set), len(allocation_set))
                for allocation_set in tree.allocation_sets
            ]
        )
        symmetric_prior = build_prior("Beta", alpha=2, beta=2.0 * (sizes - 1))
        defaults.by_block[tree.allocations] = DefaultPrior(
            symmetric_prior, np.ones(len(sizes)), bounds=(0, 1)
        )
    if tree.block is None:
        return
    depth = max(len(list(tree.iterate_ancestors(nest))) for nest in range(len(tree.parent)))
    ones = np.ones(len(tree.block.labels))
    if tree.unbounded:
        ratio = build_prior("LogNormal", mu=0, sigma=0.5 / np.sqrt(depth))
        defaults.by_block[tree.block] = DefaultPrior(ratio, ones, bounds=(0.0, np.inf))
    else:
        # The mean of -log(lambda) at the innermost level then stays below 1 at any depth.
        defaults.by_block[tree.block] = DefaultPrior(
            build_prior("Beta", alpha=1 + depth, beta=1), ones, bounds=(0, 1)
        )


def _approximate_mean_inclusive_value(
    parameters: Parameters, shares: NestedLogitLikelihood
) -> Symbolic | None:
    """Approximate the mean contribution of the inclusive value to `shares.total`, for centring
    its intercept.
    """
    if not shares.inclusive_value:
        return None
    row_count = len(shares.rows)
    pieces, positions = compact_indexes([IndexedColumn(None, 0), *shares.predictor.common])
    means = sum(
        np.bincount(p.get_indexes(row_count), p.get_values(row_count) / row_count, len(positions))
        for p in pieces
    )
    utility = symbolic.sum_elements(symbolic.lookup_parameters(positions) * means)
    log_count = float(np.log(row_count / shares.rows.case_count))
    return symbolic.lookup_parameters(shares.inclusive_value) * (utility + log_count)
