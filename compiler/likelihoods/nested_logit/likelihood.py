"""A nested logit on cases. Multinomial logit is the tree with no nests."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from scipy.special import gammaln

from choicec.compiler.arrays import Floats, Ints, split_rows
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.data.rows import Rows
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.nested_logit import identification, packing, priors
from choicec.compiler.likelihoods.nested_logit.inclusive_value import validate_inclusive_value
from choicec.compiler.likelihoods.nested_logit.predict import NestedLogitResponseModel
from choicec.compiler.likelihoods.protocols import (
    BindingContext,
    Equations,
    Likelihood,
    PackedLikelihood,
)
from choicec.compiler.likelihoods.regression.family import Parameter
from choicec.compiler.likelihoods.regression.likelihood import (
    RegressionLikelihood,
    add_first_stages,
)
from choicec.compiler.likelihoods.scaled_logit.priors import add_scaling_defaults
from choicec.compiler.likelihoods.scaled_logit.scaling import UtilityScaling
from choicec.compiler.parameters.default_priors import DefaultPriorBuilder
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.dsl.diagnostics import Diagnostic

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.model import ModelBuilder
    from choicec.compiler.backends.pymc.tensor_design import DesignConverter
    from choicec.compiler.likelihoods.exploded_logit.stages import ChoiceStages
    from choicec.compiler.likelihoods.latent_class.classes import LatentClasses


@dataclass(frozen=True)
class ExplodedLogit:
    """A likelihood with a case for each choice that another's responses consist of."""

    shares: NestedLogitLikelihood
    rows: Ints
    """For each row of `shares`, the other's row."""
    cases: Ints
    """For each case of `shares`, the other's case."""


@dataclass(frozen=True, eq=False)
class NestedLogitLikelihood(Likelihood):
    name: str
    family: str
    rows: Rows
    counts: Floats
    weights: Floats
    """By case."""
    predictor: Predictor
    tree: NestTree
    dispersion: dict[str, int]
    pooled_dispersion: Ints | None = field(default=None, kw_only=True)
    total: RegressionLikelihood | None = None
    """Each market's units, with a row for each case."""
    inclusive_value: int = 0
    """The position of that term's coefficient in `total`."""
    sizes: Floats | None = None
    """By case, under `market_size`."""
    classes: LatentClasses | None = None
    """With these, `predictor` only lists every class's terms, and the components are fitted."""
    power: float = 1.0
    """The exponent that tempers a multinomial likelihood."""
    stages: ChoiceStages | None = None
    """Under `rank` and `best_worst`, the whole response. `counts` then mark the first choice."""
    scaling: UtilityScaling | None = None
    """Under `scale` or `wtp_space`. Each latent class has its own."""
    link = "logit"

    @property
    def components(self) -> list[NestedLogitLikelihood]:
        return self.classes.components if self.classes else [self]

    @cached_property
    def totals(self) -> Floats:
        return np.bincount(self.rows.case, self.counts).astype(float)

    @cached_property
    def alternative_weights(self) -> Floats:
        """By alternative, the total weight of the cases that offer it."""
        return self.sum_by_alternative(np.broadcast_to(1.0, len(self.rows)))

    def sum_by_alternative(self, values: Floats) -> Floats:
        """Return each alternative's sum of the row-wise `values`, weighted by case."""
        case, alternatives = self.rows.case, self.rows.alternatives
        sums = np.zeros(len(alternatives.levels))
        for rows in split_rows(len(case)):
            weighted = values[rows] * self.weights[case[rows]]
            sums += np.bincount(alternatives.codes[rows], weighted, len(sums))
        return sums

    @cached_property
    def constant(self) -> Floats:
        result: Floats = np.zeros(self.rows.case_count)
        if self.totals.max() > 1:
            result = gammaln(self.totals + 1) - np.bincount(
                self.rows.case, gammaln(self.counts + 1)
            )
        return result + self.total.constant if self.total else result

    @classmethod
    def from_likelihood(cls, base: NestedLogitLikelihood, **changes: Any) -> Self:
        """Return an instance of this subclass with the fields of `base`, except `changes`."""
        return cls(**{f.name: getattr(base, f.name) for f in fields(base)} | changes)

    def replace_stages(self, stages: ChoiceStages) -> Self:
        return replace(self, stages=stages, counts=(stages.steps == 0).astype(float))

    def remove_scaling(self) -> Self:
        """Return the logit whose utility is the plain sum of the terms."""
        if self.scaling is None:
            return self
        predictor = self.scaling.utility.with_offsets(self.scaling.availability)
        return replace(self, predictor=predictor, scaling=None)

    def explode(self) -> ExplodedLogit:
        """Return the cases that the kernels evaluate. Without `stages`, they are its own."""
        if self.stages is None:
            return ExplodedLogit(self, np.arange(len(self.rows)), np.arange(self.rows.case_count))
        rows, shares = self.stages.explode(self)
        return ExplodedLogit(shares, rows, self.rows.case[rows[shares.rows.case_starts]])

    @cached_property
    def _stage_cases(self) -> Ints:
        return self.explode().cases

    def sum_by_observation(self, pointwise: Floats) -> Floats:
        if self.stages is None:
            return super().sum_by_observation(pointwise)
        return np.bincount(self._stage_cases, pointwise.ravel()[: len(self._stage_cases)])

    def build_equations(self, context: BindingContext) -> Equations:
        return add_first_stages(context, self)

    def validate_outcomes(self) -> None:
        identification.validate_choice_sets(self)
        if self.total:
            self.total.validate_outcomes()

    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        for component in self.components:
            priors.add_utility_defaults(defaults, component.remove_scaling())
            if component.scaling:
                weights = self.weights[self.rows.case]
                add_scaling_defaults(defaults, component.scaling, self.rows, weights)
        priors.add_nest_defaults(defaults, self.tree)

    def validate_identification(self, design: Design) -> None:
        # A first stage's residual is not a column that could identify a lambda.
        shares = (design.shares or self).remove_scaling()
        identification.validate_lambdas(design.parameters, design.constraints, shares)
        validate_inclusive_value(design.scope, shares, design.predictors.groupings)

    def collect_warnings(self, design: Design) -> Iterator[Diagnostic]:
        return identification.check_never_chosen(design, self)

    def replace_rows(self, rows: Rows) -> Self:
        return replace(self, rows=rows)

    @property
    def is_gaussian(self) -> bool:
        return False

    def compute_working_response(self) -> Floats:
        return np.asarray(self.counts / np.maximum(self.totals, 1e-300)[self.rows.case])

    def get_family_parameters(self) -> dict[int, Parameter]:
        return self.total.get_family_parameters() if self.total else {}

    def get_observation_codes(self, rows: Rows) -> Ints:
        return rows.case

    def get_observation_rows(self, rows: Rows) -> Ints:
        return rows.case_starts

    def build_response_model(self, design: Design) -> NestedLogitResponseModel:
        return NestedLogitResponseModel(design, self)

    def describe_computation(self, lowered: LoweredDesign) -> list[str]:
        lines = ["The likelihood runs on the fused tree kernel."]
        case_count = lowered.pack_likelihood(self).lanes.case_count
        if self.stages:
            lines.append(f"The responses are {case_count:,} successive logit choices.")
        if (distinct := lowered.pack_deduplicated(self).lanes.case_count) < case_count:
            lines.append(f"Cases that look alike are counted together, which leaves {distinct:,}.")
        return lines

    def pack(self, parameters: Parameters) -> PackedLikelihood:
        return packing.pack_nested_logit(self.explode().shares, parameters)

    def merge_duplicate_cases(self, packed: PackedLikelihood) -> PackedLikelihood:
        return packing.merge_duplicate_cases(cast(packing.PackedNestedLogit, packed))

    @property
    def tempering_position(self) -> int | None:
        return self.dispersion["concentration"] if self.family == "quasi_multinomial" else None

    def temper(self, value: float | Floats) -> Likelihood:
        """Return the multinomial, tempered by the variance inflation at concentration `value`."""
        units = self.totals * self.weights
        inflation = float(np.average((self.totals + value) / (1 + value), weights=units))
        power = 1 / max(inflation, 1.0)
        return replace(
            self, family="multinomial", dispersion={}, pooled_dispersion=None, power=power
        )

    def convert_to_tensors(self, converter: DesignConverter, predictor: Predictor) -> Design:
        from choicec.compiler.likelihoods.nested_logit import pymc

        return pymc.convert_to_tensors(self, converter, predictor)

    def add_to_pymc(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.nested_logit import pymc

        if self.stages:
            self.stages.add_to_pymc(self, builder)
        else:
            pymc.add_observed_variable(self, builder)

    def expose_pymc_variables(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.nested_logit import pymc

        pymc.expose_variables(self, builder)
