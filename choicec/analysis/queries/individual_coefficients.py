"""Individual-level (conditional) coefficients of mixed logit and latent class models."""

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.prediction.projection import Posterior
from choicec.analysis.queries.conjoint.segments import SegmentCoefficients, list_coefficient_names
from choicec.analysis.queries.draw_table import DrawTable
from choicec.compiler.data.values import Labels
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.latent_class.classes import LatentClasses
from choicec.dsl.diagnostics import create_error
from choicec.inference.label_switching import compute_class_log_probabilities


def evaluate_individual_coefficients(context: AnalysisContext) -> DrawTable:
    """Return each individual's coefficients.

    With latent classes, these are the class probabilities and the probability-weighted
    coefficients.
    """
    design, posterior = context.baseline.fitted, context.posterior
    if classes := design.outcome.classes:
        return _compute_class_weighted_coefficients(design, classes, posterior)
    index_by_name, records, columns = (
        {name: index for index, name in enumerate(posterior.names)},
        [],
        [],
    )
    for grouping in design.predictors.groupings:
        for effect in grouping.effects:
            terms = [effect.term.name + f"[{label}]" * bool(label) for label in effect.sd.labels]
            levels = grouping.group.labels.levels
            records += [
                (grouping.group.name, levels[a], terms[b])
                for a, b in zip(effect.level, effect.column, strict=True)
            ]
            columns += [index_by_name[name] for name in effect.block.names]
    if not records:
        message = "this model gives everyone the same coefficients"
        raise create_error(
            "misplaced-statement", None, message, "Add `pool price by id: partial`, or `classes`."
        )
    labels = pd.DataFrame(records, columns=["by", "person", "term"])
    return DrawTable(labels, (draw[columns] for draw in posterior.values), posterior)


def _compute_class_weighted_coefficients(
    design: Design, classes: LatentClasses, posterior: Posterior
) -> DrawTable:
    segments, class_count = SegmentCoefficients(design, posterior.names), len(classes.components)
    indexes = np.hstack([segments.find_term_indexes(term) for term in segments.terms])
    indexes = indexes.reshape(class_count, -1, indexes.shape[1])
    if person := design.predictors.person:
        levels = classes.individuals.levels
        indexes = indexes[:, Labels(np.arange(len(levels)), levels).recode_to_levels(person.levels)]
    terms = [name for term in segments.terms for name in list_coefficient_names(term)]
    terms += [f"P(class{class_index + 1})" for class_index in range(class_count)]
    labels = pd.MultiIndex.from_product(
        [classes.individuals.levels, terms], names=["person", "term"]
    ).to_frame(index=False)
    logs = compute_class_log_probabilities(design, design, posterior.names, posterior.values)
    draws = (
        np.hstack(
            [(probabilities[:, :, None] * draw[indexes]).sum(axis=0), probabilities.T]
        ).ravel()
        for draw, probabilities in zip(posterior.values, map(np.exp, logs), strict=True)
    )
    return DrawTable(labels, draws, posterior)
