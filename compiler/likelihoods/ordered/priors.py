"""The default priors of an ordered response."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.likelihoods.regression.links import LINKS
from choicec.compiler.parameters.default_priors import DEFAULT_PRIOR_WIDTH, DefaultPriorBuilder
from choicec.compiler.parameters.priors import DefaultPrior, build_prior
from choicec.compiler.predictors.design_matrix import ONE_COLUMN, IndexedColumn
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir.formulas import Term

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.ordered.likelihood import OrderedLikelihood


def add_ordered_defaults(defaults: DefaultPriorBuilder, likelihood: OrderedLikelihood) -> None:
    """The cutpoints are centred where minus an intercept would be: at the predictor's mean."""
    parameters, predictor = defaults.parameters.copy(), likelihood.predictor
    block = ParameterBlock("cutpoint", "intercept", (), [""], likelihood.cutpoints.node)
    column = IndexedColumn(None, parameters.add_block(block).start)
    term = PlannedTerm(Term(), ONE_COLUMN, block=block, pieces=[column])
    with_intercept = replace(
        predictor, terms=[term, *predictor.terms], common=[column, *predictor.common]
    )
    builder = DefaultPriorBuilder(
        replace(defaults.design, parameters=parameters), defaults.by_block
    )
    builder.add_predictor_defaults(with_intercept, likelihood.weights, 0.0, 1.0, None, 1.0)
    intercept = defaults.by_block.pop(block)
    assert intercept.centre is not None
    totals = np.cumsum(np.bincount(likelihood.codes, likelihood.weights))
    thresholds = LINKS[likelihood.link].apply(totals[:-1] / totals[-1])
    ones = np.ones(len(thresholds))
    defaults.by_block[likelihood.cutpoints] = DefaultPrior(
        build_prior("Normal", mu=intercept.centre * -ones, sigma=2 * DEFAULT_PRIOR_WIDTH),
        ones,
        centre=-intercept.centre + thresholds,
        far_centre=intercept.far_centre and intercept.far_centre * -ones,
    )
