"""Inverted shares in PyMC. The observed variable is that of their regression."""

from dataclasses import replace
from typing import TYPE_CHECKING

from choicec.compiler.backends.pymc.data_columns import choose_unused_name
from choicec.compiler.backends.pymc.model import ModelBuilder
from choicec.compiler.backends.pymc.tensor_design import DesignConverter
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.nested_logit import pymc as nested_logit
from choicec.compiler.likelihoods.nested_logit.tensors.conversion import convert_shares
from choicec.compiler.predictors.linear_predictors import Predictor

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.inverted_shares.likelihood import InvertedShares


def convert_to_tensors(
    fitted: InvertedShares, converter: DesignConverter, predictor: Predictor
) -> Design:
    shares, equation = convert_shares(converter, fitted, predictor), converter.fitted.likelihoods[0]
    inside = converter.take_rows(shares.predictor, equation.get_observation_rows(fitted.rows))
    extra_columns = [
        *equation.predictor.common[len(fitted.predictor.common) :],
        *equation.predictor.offsets[len(fitted.predictor.offsets) :],
    ]
    converted = replace(equation, predictor=inside.with_offsets(extra_columns))  # type: ignore[type-var]
    return converter.build_design(converted, shares)


def expose_variables(shares: InvertedShares, builder: ModelBuilder) -> None:
    # The dimension `case` already indexes the regression's rows.
    nested_logit.expose_variables(shares, builder, choose_unused_name(builder.model, "market", "_"))
