"""Gives written priors their due weight against data that are less precise than they seemed."""

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.backends.tape.prior_logpdfs import LOG_DENSITIES
from choicec.compiler.expressions.symbolic import Constant, create_constant
from choicec.compiler.parameters.graph import RandomVariable
from choicec.compiler.parameters.prior_moments import approximate_prior_moments
from choicec.inference.uncertainty.directions import Directions, get_step_lengths

_RIDGE = 1e-9


def combine_with_written_priors(
    density: LogPosterior, directions: Directions, covariance: Floats
) -> tuple[Floats, Floats]:
    """Return the shift of the centre and the covariance, in the basis of `directions`.

    The sandwich `covariance` describes an estimate that weighed the data by the likelihood's own
    precision A = I - P, where P is the priors' precision. The data's real precision is
    A (covariance - P)^-1 A, and the result is the normal posterior under that.
    """
    identity, steps = np.eye(len(covariance)), get_step_lengths(directions.basis)[:, None]
    gradient, precision = np.zeros(len(identity)), np.zeros_like(identity)
    moves = np.vstack([np.zeros(len(directions.centre)), steps * directions.basis])
    evaluate = PointEvaluator(density.coordinates, directions.centre + moves)
    for variable in directions.variables if density.coordinates.priors else ():
        prior = variable.prior
        is_coefficient = variable.block.role in ("coefficient", "intercept", "param")
        if is_coefficient and prior.written is not None and not prior.is_hierarchical:
            values = evaluate(variable)
            slopes = (values[1:] - values[0]) / steps
            prior_slope, prior_precision = _approximate_prior(variable, values[0])
            gradient += slopes @ prior_slope
            precision += (slopes * prior_precision) @ slopes.T
    if not precision.any():
        return np.zeros(len(identity)), covariance
    shares, vectors = np.linalg.eigh(precision)
    precision = (vectors * np.minimum(shares, 1)) @ vectors.T
    claimed = identity - precision
    values, vectors = np.linalg.eigh(covariance - precision)
    discount = claimed @ (vectors / np.maximum(values, _RIDGE)) @ vectors.T
    combined = np.linalg.inv(precision + discount @ claimed)
    return combined @ (gradient - discount @ gradient), combined


def _approximate_prior(variable: RandomVariable, values: Floats) -> tuple[Floats, Floats]:
    """Return the log prior's slope at `values`, and the precision of a normal that mimics it.

    That normal has the same slope and the same centre, which keeps a heavy tail heavy.
    """
    prior = variable.prior
    arguments = {name: a.values for name, a in prior.arguments.items() if isinstance(a, Constant)}
    centre, scale = approximate_prior_moments(prior.distribution, arguments)
    step = 1e-6 * np.minimum(scale, np.abs(values) + 1e-6 * scale)

    def compute_logp(x: Floats) -> Floats:
        logp = LOG_DENSITIES[prior.distribution](create_constant(x), **prior.arguments)
        assert isinstance(logp, Constant)
        return np.broadcast_to(logp.values, len(x))

    slope = np.nan_to_num((compute_logp(values + step) - compute_logp(values - step)) / (2 * step))
    secant = np.nan_to_num(np.abs(slope / (values - centre)), nan=np.inf)
    precision = np.minimum(secant, 1 / np.square(scale))
    # The slope must not carry a coefficient past the prior's centre.
    limit = precision * np.abs(values - centre)
    return np.clip(slope, -limit, limit), precision
