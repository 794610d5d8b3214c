"""Refuses sampling weights of whole groups beside those groups' random effects or latent classes.

Such a weight should multiply the group's marginal log-likelihood. Applied to each of its cases
instead, it changes how much the group's own data count against its population, which biases the
estimates.
"""

import numpy as np

from choicec.compiler.data.identifier_columns import has_period_name
from choicec.compiler.data.values import is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.pooling import RandomEffectGroup
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st


def validate_sampling_weights(
    scope: ExpressionEvaluator, groupings: list[RandomEffectGroup]
) -> None:
    # Weights by period discount old data, and do not describe how a sample was drawn.
    groups = {g.group.name: g.group.labels for g in groupings if not has_period_name(g.group.name)}
    groups |= {
        classes.by.name: scope.evaluate_labels(classes.by)
        for classes in scope.spec.find_all(st.Classes)
    }
    for name, labels in groups.items() if np.ptp(scope.weights) else ():
        is_member = labels.codes >= 0
        if is_constant_within_groups(
            labels.codes[is_member], len(labels.levels), scope.weights[is_member]
        ):
            message = (
                f"sampling weights that describe a whole `{name}` cannot be combined with "
                f"random effects or latent classes by `{name}`"
            )
            hint = (
                "Remove the weights, and put the columns that they were computed from in the "
                "model. Or keep the weights, and remove the pooling or the classes."
            )
            raise create_error("not-supported", scope.spec.weights, message, hint)
