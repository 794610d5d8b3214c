"""Market shares that follow a nested logit exactly, given a normal demand shock in each row."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Self

from choicec.compiler.data.rows import Rows
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.inverted_shares.inversion import (
    build_endogenous_shares,
    build_log_share_equation,
)
from choicec.compiler.likelihoods.inverted_shares.predict import InvertedSharesResponseModel
from choicec.compiler.likelihoods.nested_logit import priors
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.protocols import BindingContext, Equations
from choicec.compiler.likelihoods.regression.likelihood import (
    RegressionLikelihood,
    add_first_stages,
)
from choicec.compiler.parameters.constraints import TargetResolver, read_constraints
from choicec.compiler.parameters.default_priors import DefaultPriorBuilder
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.dsl.ir import statements as st

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.model import ModelBuilder
    from choicec.compiler.backends.pymc.tensor_design import DesignConverter


class InvertedShares(NestedLogitLikelihood):
    """It predicts as a nested logit, and is fitted as the regression of `build_equations`."""

    def build_equations(self, context: BindingContext) -> Equations:
        scope, parameters, within_nest_shares = context.scope, context.parameters, []
        equation = build_log_share_equation(scope, parameters, self)
        if scope.spec.find_first(st.Instrument) and scope.state.learning:
            builder, targets = (
                context.predictors.expression_builder,
                TargetResolver(parameters, True),
            )
            lambdas = read_constraints(builder, targets, self.tree, only_lambdas=True)
            within_nest_shares = build_endogenous_shares(parameters, self, lambdas)
        equations = add_first_stages(context, equation, within_nest_shares)
        main, *stages = equations.likelihoods
        values = {f.name: getattr(main, f.name) for f in fields(equation)}
        inside = LogShareLikelihood(**values, shares=self).filter_rows(scope.rows.inside)
        return replace(equations, outcome=self, likelihoods=[inside, *stages])

    def build_response_model(self, design: Design) -> InvertedSharesResponseModel:
        return InvertedSharesResponseModel(design, self)

    def convert_to_tensors(self, converter: DesignConverter, predictor: Predictor) -> Design:
        from choicec.compiler.likelihoods.inverted_shares import pymc

        return pymc.convert_to_tensors(self, converter, predictor)

    def expose_pymc_variables(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.inverted_shares import pymc

        pymc.expose_variables(self, builder)


@dataclass(frozen=True, eq=False)
class LogShareLikelihood(RegressionLikelihood):
    """The regression of inverted shares, in which the lambdas are coefficients."""

    shares: InvertedShares

    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        self.validate_outcomes()
        super().add_default_priors(defaults)
        priors.add_nest_defaults(defaults, self.shares.tree)

    def validate_identification(self, design: Design) -> None:
        super().validate_identification(design)
        self.shares.validate_identification(design)

    def replace_rows(self, rows: Rows) -> Self:
        return replace(self, shares=self.shares.replace_rows(rows))
