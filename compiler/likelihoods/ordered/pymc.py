"""An ordered response as an observed PyMC variable, whose value is the index of the level."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from choicec.compiler.arrays import Tensor
from choicec.compiler.backends.pymc.data_columns import choose_unused_name
from choicec.compiler.backends.pymc.model import ModelBuilder
from choicec.compiler.expressions.symbolic import lookup_parameters
from choicec.compiler.likelihoods.ordered.kernel import UNBOUNDED
from choicec.compiler.likelihoods.pymc_predictors import build_linear_predictor, expose_variable
from choicec.compiler.likelihoods.regression.pymc import INVERSE_LINKS
from choicec.compiler.parameters.graph import sanitize_name

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.ordered.likelihood import OrderedLikelihood


def add_observed_variable(likelihood: OrderedLikelihood, builder: ModelBuilder) -> None:
    model, name, weights = builder.model, sanitize_name(likelihood.name), likelihood.weights
    model.add_coord("case", np.arange(len(weights)))
    observed = pm.Data(f"{name}_observed", likelihood.codes, dims="case")
    probabilities = _build_probabilities(likelihood, builder)[1]
    variable = pm.Categorical(name, p=probabilities, observed=observed, dims="case")
    if (weights != 1).any():
        pm.Potential(f"{name}_repeats", (weights - 1) * pm.logp(variable, observed))


def expose_variables(likelihood: OrderedLikelihood, builder: ModelBuilder) -> None:
    model, level = builder.model, choose_unused_name(builder.model, "level", "_")
    linear, probabilities = _build_probabilities(likelihood, builder)
    model.add_coord(level, likelihood.levels)
    expose_variable(model, "linear_predictor", linear, ("case",))
    expose_variable(model, "probability", probabilities, ("case", level))


def _build_probabilities(
    likelihood: OrderedLikelihood, builder: ModelBuilder
) -> tuple[Tensor, Tensor]:
    """Return the predictor by row, and the probabilities by [row, level]."""
    row_count, compute_cdf = len(likelihood.weights), INVERSE_LINKS[likelihood.link]
    linear = build_linear_predictor(builder.data, likelihood.predictor.pieces, row_count, builder)
    # Forward sampling ignores the transform that keeps the cutpoints in order.
    cutpoints = pt.sort(builder(lookup_parameters(likelihood.cutpoints.positions)))
    bounds = pt.concatenate([[-UNBOUNDED], cutpoints, [UNBOUNDED]]) - linear[:, None]
    # Intervals are reflected into the left tail, where their probabilities do not cancel.
    sign = pt.switch(bounds[:, :-1] + bounds[:, 1:] > 0, -1.0, 1.0)
    return linear, sign * (compute_cdf(sign * bounds[:, 1:]) - compute_cdf(sign * bounds[:, :-1]))
