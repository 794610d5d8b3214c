"""The default priors of `scale` and `wtp_space`."""

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data.rows import Rows
from choicec.compiler.likelihoods.scaled_logit.scaling import UtilityScaling
from choicec.compiler.parameters.default_priors import DEFAULT_PRIOR_WIDTH, DefaultPriorBuilder
from choicec.compiler.parameters.identification import compute_coefficient_scales
from choicec.compiler.parameters.priors import DefaultPrior, build_prior
from choicec.dsl.diagnostics import SpecError, create_error

_LOG_SCALE_UNIT = 0.4
"""A change of one sd in a term of `scale` then has a Normal(0, 1) effect on the log scale."""
_PRICE_SDS_PER_UTIL = 4.0
"""The money that a unit of utility is worth if the price has a weak effect, in sds of the price."""


def add_scaling_defaults(
    defaults: DefaultPriorBuilder, scaling: UtilityScaling, rows: Rows, weights: Floats
) -> None:
    """Replace the defaults of the unscaled utility where units differ. `weights` are by row."""
    inside_weights = weights if rows.inside is None else weights * rows.inside
    if scaling.log_scale.pieces:
        defaults.add_predictor_defaults(
            scaling.log_scale, inside_weights, 0.0, _LOG_SCALE_UNIT, None, DEFAULT_PRIOR_WIDTH
        )
        _validate_scale_variation(defaults, scaling, inside_weights)
    if (price := scaling.price_term) is None or price.block is None:
        return
    unit = defaults.by_block[price.block].unit
    # Money has the wrong sign beyond 0, and no optimiser could cross it: the others are infinite.
    if not defaults.get_sign_constraint(price.block):
        prior = build_prior("HalfNormal", -1, sigma=DEFAULT_PRIOR_WIDTH * unit)
        defaults.by_block[price.block] = DefaultPrior(prior, unit, bounds=(-np.inf, 0.0))
    mean_price = np.average(price.pieces[0].get_values(len(rows)), weights=inside_weights)
    defaults.add_predictor_defaults(
        scaling.split_utility()[1],
        weights,
        0.0 if rows.inside is None else float(mean_price),
        _PRICE_SDS_PER_UTIL / float(np.median(unit)),
        rows.case,
        2 * DEFAULT_PRIOR_WIDTH,
    )


def _validate_scale_variation(
    defaults: DefaultPriorBuilder, scaling: UtilityScaling, weights: Floats
) -> None:
    """Raise if the terms of `scale` span a constant, which the utility's coefficients absorb."""
    parameters, constraints, log_scale = (
        defaults.parameters,
        defaults.constraints,
        scaling.log_scale,
    )
    # An offset or a coefficient fixed away from 0 sets the utility's unit.
    positions = (x for term in scaling.utility.terms if term.block for x in term.block.positions)
    has_offset = bool(scaling.utility.offsets) and scaling.price_term is None
    if has_offset or any(constraints.fixed.get(position) for position in positions):
        return
    single_case = np.zeros(len(weights), dtype=np.int64)  # It centres every column.
    try:
        compute_coefficient_scales(parameters, constraints, log_scale, weights, single_case)
    except SpecError as error:
        node = next(term.block.node for term in log_scale.terms if term.block)
        message = (
            "a term of `scale`, or a combination of its terms, is constant in the fitted rows, so "
            "it cannot be told from the size of the utility's coefficients"
        )
        hint = "Remove a term, so that some reference group has scale 1."
        raise create_error("unidentified", node, message, hint) from error
