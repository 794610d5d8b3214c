"""Binds latent classes: one utility for each class, and each individual's membership log odds."""

from dataclasses import replace
from functools import reduce

import numpy as np

from choicec.compiler.data.values import Labels, select_group_values
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.latent_class.classes import LatentClasses
from choicec.compiler.likelihoods.latent_class.likelihood import (
    LatentClassLikelihood,
    MixedLatentClassLikelihood,
)
from choicec.compiler.likelihoods.nested_logit.bind import bind_nested_logit
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.compiler.predictors.grouping_factors import create_unseen_individual_ids
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.terms import list_class_labels
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.parameter_references import create_key


def bind_latent_classes(context: BindingContext) -> LatentClassLikelihood:
    """Bind one component for each latent class, and add the class shares to the parameters."""
    scope, parameters, predictors = context.scope, context.parameters, context.predictors
    shares = bind_nested_logit(context)
    statement, rows = scope.spec.find_first(st.Classes), scope.rows
    assert statement is not None and predictors.membership is not None
    individuals = _read_individual_ids(scope, statement)
    inside = np.arange(len(rows)) if rows.inside is None else np.flatnonzero(rows.inside)
    individual_index, representative_rows = (
        individuals.codes[rows.case[inside]],
        np.zeros(len(individuals.levels), dtype=np.int64),
    )
    representative_rows[individual_index] = inside
    for piece in predictors.membership.pieces:
        for values in (piece.get_values(len(rows)), piece.get_indexes(len(rows))):
            differs = select_group_values(
                values[inside], individual_index, len(representative_rows)
            )[1]
            if differs.any():
                row_description = rows.describe_rows(inside[differs])
                message = (
                    f"a term of class membership varies for one `{statement.by.name}`: "
                    f"{row_description}"
                )
                hint = (
                    f"Use what describes the person, such as `mean(x, by = {statement.by.name})`."
                )
                raise create_error("varies-within-case", statement.formula, message, hint)
    labels = list_class_labels(scope.spec)
    membership = [
        _select_class_terms(predictors.membership, label).take_rows(representative_rows)
        for label in labels
    ]
    log_odds = [
        parameters.build_linear_predictor(class_value.pieces, len(representative_rows))
        for class_value in membership
    ]
    max_log_odds = reduce(lambda a, b: symbolic.apply_function("max", a, b), log_odds)
    weights = [
        symbolic.apply_function("exp", class_value - max_log_odds) for class_value in log_odds
    ]
    normalizer = sum(weights[1:], weights[0]) * len(representative_rows)
    block = parameters.add_block(
        ParameterBlock("share", "share", (create_key("share"),), labels, statement)
    )
    parameters.derived.append(
        (
            block.positions,
            symbolic.concatenate_vectors([symbolic.sum_elements(w / normalizer) for w in weights]),
        )
    )
    components = [
        replace(shares, predictor=_select_class_terms(shares.predictor, label)) for label in labels
    ]
    classes = LatentClasses(components, individuals, membership, log_odds)
    kind = MixedLatentClassLikelihood if predictors.groupings else LatentClassLikelihood
    return kind.from_likelihood(shares, classes=classes)


def _read_individual_ids(scope: ExpressionEvaluator, statement: st.Classes) -> Labels:
    """Return the individual of each case, from the `by` column of `statement`."""
    rows = scope.rows
    row_ids = create_unseen_individual_ids(scope, (statement.by,)) or scope.require_labels(
        statement.by, rows.inside
    )
    has_id = row_ids.codes >= 0
    codes, differs = select_group_values(row_ids.codes[has_id], rows.case[has_id], rows.case_count)
    if differs.any():
        case_description = rows.describe_cases(np.unique(rows.case[has_id][differs]))
        message = f"`{statement.by.name}` varies within {case_description}"
        raise create_error("varies-within-case", statement.by, message, "It must name the chooser.")
    return Labels(codes, row_ids.levels).drop_unused_levels()


def _select_class_terms(predictor: Predictor, label: str) -> Predictor:
    return predictor.select_terms(lambda term: term.class_label in ("", label))
