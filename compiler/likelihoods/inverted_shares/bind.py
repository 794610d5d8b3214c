"""Binds `family log_share`."""

from choicec.compiler.likelihoods.inverted_shares.likelihood import InvertedShares
from choicec.compiler.likelihoods.nested_logit.bind import bind_nested_logit
from choicec.compiler.likelihoods.protocols import BindingContext


def bind_inverted_shares(context: BindingContext) -> InvertedShares:
    return InvertedShares.from_likelihood(bind_nested_logit(context))
