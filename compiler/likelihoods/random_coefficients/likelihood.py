"""Market shares that are exactly the mean of consumers' nested logit probabilities, given a
normal demand shock in each row.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import Symbolic, concatenate_vectors, lookup_parameters
from choicec.compiler.likelihoods.inverted_shares.likelihood import (
    InvertedShares,
    LogShareLikelihood,
)
from choicec.compiler.likelihoods.moment_equation import MomentEquation
from choicec.compiler.likelihoods.nested_logit.inversion import compute_outside_log_units
from choicec.compiler.likelihoods.packing import LaneLayout
from choicec.compiler.likelihoods.protocols import (
    BindingContext,
    Equations,
    Likelihood,
    LikelihoodKernel,
)
from choicec.compiler.likelihoods.random_coefficients.consumers import Consumers, ShareInversion
from choicec.compiler.likelihoods.random_coefficients.kernel import (
    ShareDensityArguments,
    evaluate_share_density,
)
from choicec.compiler.likelihoods.random_coefficients.predict import ConsumersResponseModel
from choicec.compiler.likelihoods.regression.likelihood import (
    RegressionLikelihood,
    add_first_stages,
)
from choicec.compiler.parameters.default_priors import DEFAULT_PRIOR_WIDTH, DefaultPriorBuilder
from choicec.compiler.parameters.priors import DefaultPrior, build_prior
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.predictors.pooling import RandomEffectGroup
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.thread_pool import build_partitioned_kernel
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.tensor_design import DesignConverter


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomCoefficientLogit(InvertedShares):
    """`predictor` is the mean utility."""

    consumers: Consumers

    @cached_property
    def inversion(self) -> ShareInversion:
        inside = self.consumers.inside_rows
        shares = self.counts[inside] / self.totals[self.rows.case[inside]]
        return ShareInversion(self.consumers, np.log(shares))

    def build_equations(self, context: BindingContext) -> Equations:
        """The Jacobian allows for the within-nest shares, so they need no first stage."""
        scope = context.scope
        equation = RegressionLikelihood(
            name="log_share",
            family="normal",
            link="identity",
            response=np.log(self.counts) - compute_outside_log_units(self)[self.rows.case],
            trials=np.ones(len(self.rows)),
            weights=scope.weights,
            predictor=self.predictor,
            dispersion=self.dispersion,
        )
        equations = add_first_stages(context, equation)
        main, *stages = equations.likelihoods
        values = {field.name: getattr(main, field.name) for field in fields(equation)}
        inside = MeanUtilityLikelihood(**values, shares=self).filter_rows(scope.rows.inside)
        return replace(equations, outcome=self, likelihoods=[inside, *stages])

    def build_response_model(self, design: Design) -> ConsumersResponseModel:
        return ConsumersResponseModel(design, self)

    def convert_to_tensors(self, converter: DesignConverter, predictor: Predictor) -> NoReturn:
        message = "a model with `consumers` has no PyMC form, because its shares invert numerically"
        statement = converter.fitted.spec.find_first(st.Consumers)
        raise create_error("not-supported", statement, message, "Fit it with the `numba` back end.")


@dataclass(frozen=True)
class PackedShares:
    inputs: Symbolic
    lanes: LaneLayout
    inversion: ShareInversion
    weights: Floats

    def build_kernel(self, pointwise: Floats | None = None) -> Kernel:
        consumers, size = self.inversion.consumers, self.inputs.size
        markets, output = consumers.markets, np.empty(0) if pointwise is None else pointwise[0]

        def build_partition(part: slice) -> Kernel:
            starts = markets.starts[part.start : part.stop + 1]
            selected = markets._replace(starts=starts, populations=markets.populations[part])
            arguments = ShareDensityArguments(
                selected, self.inversion.log_shares, self.weights, output
            )
            return Kernel(evaluate_share_density, size, arguments)

        work = consumers.count * int((np.diff(markets.starts) ** 2).sum())
        return build_partitioned_kernel(build_partition, len(markets.populations), work, size)


@dataclass(frozen=True, eq=False)
class MeanUtilityLikelihood(LogShareLikelihood):
    """The density of `response`, the log shares over the outside good's."""

    shares: RandomCoefficientLogit

    @property
    def is_gaussian(self) -> bool:
        return False

    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        super().add_default_priors(defaults)
        loadings = self.shares.consumers.parameters
        for position, unit in zip(loadings.positions, loadings.units[:, None], strict=True):
            block = defaults.parameters.get_block(position)
            defaults.by_block[block] = (
                DefaultPrior(
                    build_prior("HalfStudentT", nu=4, sigma=unit), unit, bounds=(0, np.inf)
                )
                if block.role == "sd"
                else DefaultPrior(
                    build_prior("Normal", mu=0, sigma=DEFAULT_PRIOR_WIDTH * unit), unit
                )
            )

    def describe_computation(self, lowered: LoweredDesign) -> list[str]:
        count = self.shares.consumers.count
        return [f"Each market's shares are inverted by Newton's method, over {count:,} consumers."]

    def pack(self, parameters: Parameters) -> PackedShares:
        row_count = len(self.weights)
        positions = np.append(self.dispersion["sigma"], self.shares.consumers.positions)
        means = parameters.build_linear_predictor(self.predictor.pieces, row_count)
        return PackedShares(
            concatenate_vectors([means, lookup_parameters(positions)]),
            LaneLayout(row_count, 1, row_count),
            self.shares.inversion,
            np.array(self.weights, dtype=float),
        )

    def build_kernel(self, density: LogPosterior) -> LikelihoodKernel:
        return Likelihood.build_kernel(self, density)

    def find_integrable_groupings(self, design: Design) -> list[RandomEffectGroup]:
        return []

    def build_moment_equation(self, design: Design) -> MomentEquation:
        pieces = self.get_structural_pieces(design)
        return MomentEquation(np.zeros(len(self.weights)), pieces, self.shares.inversion)
