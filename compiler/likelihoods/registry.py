"""The kinds of likelihood, and the conditions under which each is bound."""

from collections.abc import Callable
from dataclasses import dataclass

from choicec.compiler.likelihoods.best_worst.bind import read_best_worst
from choicec.compiler.likelihoods.exploded_logit.stages import ChoiceStages
from choicec.compiler.likelihoods.inverted_shares.bind import bind_inverted_shares
from choicec.compiler.likelihoods.latent_class.bind import bind_latent_classes
from choicec.compiler.likelihoods.mixed_logit.bind import bind_mixed_logit, has_random_coefficients
from choicec.compiler.likelihoods.nested_logit.bind import bind_nested_logit
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.ordered.bind import bind_ordered
from choicec.compiler.likelihoods.protocols import BindingContext, Likelihood
from choicec.compiler.likelihoods.random_coefficients.bind import (
    bind_random_coefficients,
    has_consumers,
)
from choicec.compiler.likelihoods.rank.bind import read_rankings
from choicec.compiler.likelihoods.regression.bind import bind_regression
from choicec.compiler.likelihoods.scaled_logit.bind import scale_utilities
from choicec.dsl.ir import statements as st
from choicec.dsl.registry.families import has_cutpoints, inverts_shares


@dataclass(frozen=True)
class LikelihoodKind:
    applies: Callable[[BindingContext], bool]
    bind: Callable[[BindingContext], Likelihood]


LIKELIHOOD_KINDS = {
    "ordered": LikelihoodKind(lambda c: has_cutpoints(c.scope.spec), bind_ordered),
    "regression": LikelihoodKind(lambda c: c.scope.spec.kind == "regression", bind_regression),
    "random_coefficients": LikelihoodKind(has_consumers, bind_random_coefficients),
    "inverted_shares": LikelihoodKind(lambda c: inverts_shares(c.scope.spec), bind_inverted_shares),
    "latent_class": LikelihoodKind(lambda c: bool(c.predictors.membership), bind_latent_classes),
    "mixed_logit": LikelihoodKind(has_random_coefficients, bind_mixed_logit),
    "nested_logit": LikelihoodKind(lambda c: c.tree is not None, bind_nested_logit),
}
"""A special case precedes the kind that it specialises."""
STAGE_READERS: dict[str, Callable[[BindingContext], ChoiceStages]] = {
    "rank": read_rankings,
    "best_worst": read_best_worst,
}
"""By statement, the responses that are sequences of choices under any kind of logit."""


def bind_likelihood(context: BindingContext) -> Likelihood:
    """Bind the first kind that applies. Raises `LookupError` if none does."""
    for kind in LIKELIHOOD_KINDS.values():
        if kind.applies(context):
            return _add_stages(context, _add_scaling(context, kind.bind(context)))
    raise LookupError(f"no likelihood is registered for a {context.scope.spec.kind} model")


def _add_scaling(context: BindingContext, likelihood: Likelihood) -> Likelihood:
    if not (context.predictors.scale or context.scope.spec.find_first(st.WtpSpace)):
        return likelihood
    assert isinstance(likelihood, NestedLogitLikelihood)
    return scale_utilities(context, likelihood)


def _add_stages(context: BindingContext, likelihood: Likelihood) -> Likelihood:
    layout = context.scope.spec.layout
    if layout is None or layout.kind not in STAGE_READERS:
        return likelihood
    assert isinstance(likelihood, NestedLogitLikelihood)
    return likelihood.replace_stages(STAGE_READERS[layout.kind](context))
