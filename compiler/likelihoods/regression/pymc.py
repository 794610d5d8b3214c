"""A regression as an observed PyMC variable."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from choicec.compiler.arrays import Tensor
from choicec.compiler.backends.pymc.model import ModelBuilder
from choicec.compiler.backends.pymc.tensor_design import DesignConverter
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import lookup_parameters
from choicec.compiler.likelihoods.pymc_predictors import build_linear_predictor, expose_variable
from choicec.compiler.parameters.graph import sanitize_name
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.dsl.registry.families import resolve_family

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood

INVERSE_LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda linear: linear,
    "log": pt.exp,
    "logit": pt.sigmoid,
    "probit": lambda linear: pt.erfc(-linear / np.sqrt(2)) / 2,
}


def convert_to_tensors(
    regression: RegressionLikelihood, converter: DesignConverter, predictor: Predictor
) -> Design:
    design, evaluate, add = (
        converter.fitted,
        converter.evaluator.evaluate,
        converter.result.add_tensor,
    )
    response = add(evaluate(design.spec.equations[0].left), regression.response.copy())
    trials, written_trials = regression.trials, resolve_family(design.spec).trials
    trials = trials if written_trials is None else add(evaluate(written_trials), trials.copy())
    predictor = predictor.with_offsets(design.controls)
    return converter.build_design(
        replace(regression, predictor=predictor, response=response, trials=trials)
    )


def add_observed_variable(regression: RegressionLikelihood, builder: ModelBuilder) -> None:
    mean = INVERSE_LINKS[regression.link](_build_predictor(regression, builder))
    dispersion = {
        name: builder(lookup_parameters(positions))[slice(None) if np.ndim(positions) else 0]
        for name, positions in regression.get_dispersion_positions().items()
    }
    add_distribution(builder, regression, mean, dispersion)


def expose_variables(regression: RegressionLikelihood, builder: ModelBuilder) -> None:
    linear = _build_predictor(regression, builder)
    expose_variable(builder.model, "linear_predictor", linear, ("case",))
    if regression.link_function.is_for_probabilities:
        probability = INVERSE_LINKS[regression.link](linear)
        expose_variable(builder.model, "probability", probability, ("case",))


def _build_predictor(regression: RegressionLikelihood, builder: ModelBuilder) -> Tensor:
    pieces, row_count = regression.predictor.pieces, len(regression.weights)
    return build_linear_predictor(builder.data, pieces, row_count, builder)


def add_distribution(
    builder: ModelBuilder,
    regression: RegressionLikelihood,
    mean: Tensor,
    dispersion: dict[str, Tensor],
) -> None:
    model, data = builder.model, builder.data
    name, trials = (
        sanitize_name(regression.name),
        data.get_tensor(regression.trials).astype("int64"),
    )
    distribution, arguments = regression.distribution.build_pymc_call(mean, trials, dispersion)
    dtype = "int64" if regression.distribution.support.is_discrete else "float64"
    # PyMC names the observed tensor, which must therefore not be the column itself.
    observed = data.get_tensor(regression.response).astype(dtype).copy()
    rows = _add_row_dimension(model, regression)
    variable = getattr(pm, distribution)(name, **arguments, observed=observed, dims=rows)
    if (regression.weights != 1).any():
        pm.Potential(
            f"{name}_repeats", (regression.weights - 1) * pm.logp(variable, observed), model=model
        )


def _add_row_dimension(model: pm.Model, regression: RegressionLikelihood) -> str:
    """Return the name of the row dimension of `regression`, adding it to `model` if needed.

    A choice model's first stage has a row for each alternative of each case.
    """
    size = len(regression.weights)
    name = "case" if len(model.coords.get("case", regression.weights)) == size else "offer"
    if name not in model.coords:
        model.add_coord(name, np.arange(size))
    return name
