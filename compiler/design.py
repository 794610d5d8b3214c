"""The record of a model that is bound to its data."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.compiler.clustering.key_discovery import find_candidate_keys
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.parameters.constraints import Constraints
from choicec.compiler.parameters.priors import PriorAssignment
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictors
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.selection.row_selection import RowSelection
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.spec import Spec

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
    from choicec.compiler.likelihoods.protocols import Likelihood
    from choicec.compiler.likelihoods.response_model import ResponseModel


@dataclass(frozen=True, eq=False)
class Design:
    """A model's arrays. On new data it has no priors, and may have no outcome."""

    selection: RowSelection
    index: Ints
    """Which of the selection's rows these are."""
    scope: ExpressionEvaluator
    parameters: Parameters
    predictors: Predictors
    outcome: Likelihood
    """The distribution of the outcome, from which predictions are made."""
    likelihoods: list[Likelihood]
    """What is fitted: the outcome's equation, followed by any first stages."""
    constraints: Constraints = field(default_factory=Constraints)
    assignments: list[PriorAssignment] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    holdout: Design | None = None
    controls: list[IndexedColumn] = field(default_factory=list)
    """What the first stages' residuals add to the predictor."""
    sampling_weight_scale: float | None = None
    """The factor that took the written weights to mean 1; None unless they are sampling weights."""
    written_cluster_keys: list[ClusterKey] = field(default_factory=list)
    known_cluster_keys: list[ClusterKey] | None = None
    """The candidate keys of a detached design, which lacks the columns to find them in."""

    @property
    def spec(self) -> Spec:
        return self.scope.spec

    @property
    def tree(self) -> NestTree | None:
        return self.outcome.tree

    @property
    def shares(self) -> NestedLogitLikelihood | None:
        """The `outcome` of a choice or sales model."""
        return cast("NestedLogitLikelihood", self.outcome) if self.tree else None

    def build_response_model(self) -> ResponseModel:
        return self.outcome.build_response_model(self)

    @cached_property
    def candidate_cluster_keys(self) -> list[ClusterKey]:
        """The keys along which the errors may be dependent."""
        if self.known_cluster_keys is not None:
            return self.known_cluster_keys
        return find_candidate_keys(self.scope, self.selection.identifier_columns)

    def detach_from_table(self) -> Design:
        """Return an equal design that holds only its own rows, for a worker to fit.

        A group is bound where the whole table is, because `lag`, `cross` and the parsing of a
        column all read other groups' rows. The result cannot be bound again.
        """
        holdout = self.holdout and replace(self.holdout, known_cluster_keys=[]).detach_from_table()
        scope, every_row = self.scope.detach_from_table(), np.ones(len(self.index), dtype=bool)
        availability = self.selection.availability[self.index]
        builder = replace(self.predictors.expression_builder, scope=scope)
        return replace(
            self,
            selection=RowSelection(scope, availability, scope.weights, every_row, ~every_row, []),
            index=np.arange(len(self.index)),
            scope=scope,
            predictors=replace(self.predictors, expression_builder=builder),
            outcome=self.outcome.replace_rows(scope.rows),
            likelihoods=[likelihood.replace_rows(scope.rows) for likelihood in self.likelihoods],
            holdout=holdout,
            known_cluster_keys=self.candidate_cluster_keys,
        )
