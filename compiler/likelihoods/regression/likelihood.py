"""A regression: one observation in each row, from the distribution of a family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.checks.collinearity import check_between_series
from choicec.compiler.data.rows import Rows
from choicec.compiler.design import Design
from choicec.compiler.expressions import symbolic
from choicec.compiler.likelihoods.moment_equation import MomentEquation
from choicec.compiler.likelihoods.protocols import (
    BindingContext,
    Equations,
    Likelihood,
    LikelihoodKernel,
    PackedLikelihood,
)
from choicec.compiler.likelihoods.regression import packing
from choicec.compiler.likelihoods.regression.family import Family, Parameter
from choicec.compiler.likelihoods.regression.first_stage_effects import find_pooled_intercepts
from choicec.compiler.likelihoods.regression.first_stages import build_first_stages
from choicec.compiler.likelihoods.regression.links import LINKS, Link
from choicec.compiler.likelihoods.regression.predict import RegressionResponseModel
from choicec.compiler.likelihoods.regression.price_scale import check_rescaled_price
from choicec.compiler.likelihoods.regression.priors import add_regression_defaults
from choicec.compiler.likelihoods.regression.registry import get_family
from choicec.compiler.likelihoods.regression.variance_components import validate_variance_components
from choicec.compiler.parameters.default_priors import DefaultPriorBuilder
from choicec.compiler.predictors import column_centring
from choicec.compiler.predictors.design_matrix import IndexedColumn, build_sparse_matrix
from choicec.compiler.predictors.endogeneity import EndogenousVariable
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.compiler.predictors.terms import get_coding_version
from choicec.dsl.diagnostics import Diagnostic, create_error
from choicec.dsl.ir import statements as st

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.model import ModelBuilder
    from choicec.compiler.backends.pymc.tensor_design import DesignConverter
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


@dataclass(frozen=True, eq=False)
class RegressionLikelihood(Likelihood):
    name: str
    family: str
    link: str
    response: Floats
    trials: Floats
    weights: Floats
    predictor: Predictor
    dispersion: dict[str, int]
    pooled_dispersion: Ints | None = field(default=None, kw_only=True)
    tree = None
    classes = None

    @property
    def distribution(self) -> Family:
        """The record of `family`."""
        return get_family(self.family)

    @property
    def category_codes(self) -> Ints | None:
        return self.response.astype(np.int64) if self.distribution.is_binary else None

    @property
    def link_function(self) -> Link:
        return LINKS[self.link]

    @cached_property
    def constant(self) -> Floats:
        return self.distribution.compute_constant(self.response, self.trials)

    def filter_rows(self, row_mask: Bools | None) -> Self:
        if row_mask is None:
            return self
        predictor = self.predictor.take_rows(np.flatnonzero(row_mask))
        response, trials, weights = (
            self.response[row_mask],
            self.trials[row_mask],
            self.weights[row_mask],
        )
        pooled = None if self.pooled_dispersion is None else self.pooled_dispersion[row_mask]
        return replace(
            self,
            response=response,
            trials=trials,
            weights=weights,
            predictor=predictor,
            pooled_dispersion=pooled,
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether the response, or its log, is normal around the predictor itself."""
        return self.distribution.has_normal_errors and self.link == self.distribution.kernel_link

    @property
    def gaussian_response(self) -> Floats:
        return np.log(self.response) if self.distribution.is_log_scale else self.response

    def build_equations(self, context: BindingContext) -> Equations:
        equations = add_first_stages(context, self)
        return replace(equations, outcome=equations.likelihoods[0])

    def validate_outcomes(self) -> None:
        if np.ptp(self.response) == 0 and not self.distribution.allows_constant_outcome:
            message = f"`{self.name}` is {self.response[0]:g} in every row"
            hint = "There is nothing to explain; check the data."
            raise create_error("unidentified", None, message, hint)

    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        add_regression_defaults(defaults, self)

    def validate_identification(self, design: Design) -> None:
        if get_coding_version(design.scope) > 1:
            validate_variance_components(self, design.predictors.groupings, design.constraints)

    def collect_warnings(self, design: Design) -> Iterator[Diagnostic]:
        yield from check_rescaled_price(design, self)
        yield from check_between_series(design)

    def replace_rows(self, rows: Rows) -> Self:
        return self

    def compute_working_response(self) -> Floats:
        return self.gaussian_response / np.maximum(self.trials, 1)

    def get_family_parameters(self) -> dict[int, Parameter]:
        return {self.dispersion[p.name]: p for p in self.distribution.parameters}

    def get_observation_codes(self, rows: Rows) -> Ints:
        return np.arange(len(rows))

    def get_observation_rows(self, rows: Rows) -> Ints:
        return np.arange(len(rows)) if rows.inside is None else np.flatnonzero(rows.inside)

    def build_response_model(self, design: Design) -> RegressionResponseModel:
        return RegressionResponseModel(design, self)

    def describe_computation(self, lowered: LoweredDesign) -> list[str]:
        if lowered.fast_forms and packing.has_sufficient_statistics(self):
            return [
                "The likelihood runs on sufficient statistics, so the number of rows costs nothing."
            ]
        return ["The likelihood runs on the fused regression kernel."]

    def pack(self, parameters: Parameters) -> PackedLikelihood:
        return packing.pack_regression(self, parameters)

    def build_kernel(self, density: LogPosterior) -> LikelihoodKernel:
        lowered, design = density.lowered, density.design
        if not (lowered.fast_forms and packing.has_sufficient_statistics(self)):
            return super().build_kernel(density)
        integrated = lowered.integrated if self is design.likelihoods[0] else []
        statistics = packing.SufficientStatistics(self, design.parameters, integrated)
        sigma = symbolic.lookup_parameters(self.dispersion["sigma"])
        factor = lowered.graph.build_covariance_factor(integrated)
        return LikelihoodKernel(
            symbolic.concatenate_vectors([statistics.coefficients, sigma, factor]),
            statistics.build_kernel(
                density.coordinates.evaluate_at_origin(statistics.coefficients)
            ),
            statistics if integrated else None,
        )

    def find_integrable_groupings(self, design: Design) -> list[RandomEffectGroup]:
        groupings = design.predictors.groupings
        if any(effect.loading for grouping in groupings for effect in grouping.effects):
            return []  # The first stages read the effects too.
        return packing.find_integrable_groupings(self, groupings)

    def build_effect_centring(self, effects: Sequence[RandomEffect]) -> Floats:
        return column_centring.build_effect_centring(self.predictor, effects)

    def build_moment_equation(self, design: Design) -> MomentEquation | None:
        if self.pooled_dispersion is not None:
            message = "`gmm` has no likelihood, so cannot pool a dispersion"
            raise create_error("not-supported", None, message, "Remove that line, or use `mle`.")
        if not self.is_gaussian:
            return None
        return MomentEquation(self.gaussian_response, self.get_structural_pieces(design))

    def get_structural_pieces(self, design: Design) -> list[IndexedColumn]:
        """Return the common terms and the offsets, except the first stages' residuals."""
        offsets = self.predictor.offsets
        return self.predictor.common + offsets[: len(offsets) - len(design.controls)]

    def estimate_starting_values(self, parameters: Parameters) -> dict[int, float]:
        from scipy.sparse.linalg import lsqr, norm

        root = np.sqrt(self.weights)
        positions = np.concatenate([t.block.positions for t in self.predictor.terms if t.block])
        matrix = build_sparse_matrix(self.predictor.common, len(root), parameters.size)
        columns = matrix[:, positions] * root[:, None]
        norms = np.maximum(norm(columns, axis=0), 1e-300)
        solution, _, _, residual_norm, *_ = lsqr(
            columns / norms, self.response * root, atol=1e-12, btol=1e-12
        )
        estimates = dict(zip(positions.tolist(), solution / norms, strict=True))
        return estimates | {self.dispersion["sigma"]: residual_norm / np.linalg.norm(root)}

    def convert_to_tensors(self, converter: DesignConverter, predictor: Predictor) -> Design:
        from choicec.compiler.likelihoods.regression import pymc

        return pymc.convert_to_tensors(self, converter, predictor)

    def add_to_pymc(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.regression import pymc

        pymc.add_observed_variable(self, builder)

    def expose_pymc_variables(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.regression import pymc

        pymc.expose_variables(self, builder)


def add_first_stages(
    context: BindingContext,
    main: RegressionLikelihood | NestedLogitLikelihood,
    implied_endogenous: Sequence[EndogenousVariable] = (),
) -> Equations:
    """Return `main` with the residuals of the first stages of `instrument`, and those stages.

    `implied_endogenous` are the variables that the form of `main` makes endogenous.
    """
    scope = context.scope
    if not (scope.spec.find_first(st.Instrument) and scope.state.learning):
        return Equations(main, [main])
    pooled = find_pooled_intercepts(scope, context.predictors)
    stages = build_first_stages(
        scope, context.parameters, main.predictor, [*implied_endogenous], pooled
    )
    ones = np.ones(len(scope.rows))
    regressions = [
        RegressionLikelihood(
            column.name, "normal", "identity", column.values, ones, scope.weights, predictor, sigma
        ).filter_rows(scope.rows.inside)
        for column, predictor, sigma in stages.equations
    ]
    controlled = replace(main, predictor=main.predictor.with_offsets(stages.controls))
    return Equations(
        main, [controlled, *regressions], stages.controls, stages.warnings, stages.groupings
    )
