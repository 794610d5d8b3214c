"""Binds a logit whose coefficients vary between decision makers."""

from choicec.compiler.likelihoods.mixed_logit.likelihood import MixedLogitLikelihood
from choicec.compiler.likelihoods.nested_logit.bind import bind_nested_logit
from choicec.compiler.likelihoods.protocols import BindingContext


def has_random_coefficients(context: BindingContext) -> bool:
    """Whether all group effects of a choice model belong to one group of decision makers."""
    groups = [grouping.group for grouping in context.predictors.groupings]
    return (
        context.scope.spec.kind == "choice"
        and len({group.columns for group in groups}) == 1
        and groups[0].granularity == "cases"
    )


def bind_mixed_logit(context: BindingContext) -> MixedLogitLikelihood:
    return MixedLogitLikelihood.from_likelihood(bind_nested_logit(context))
