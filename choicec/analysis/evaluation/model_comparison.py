"""Model comparison by expected log predictive density (ELPD): holdout, PSIS-LOO or k-fold."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from choicec.analysis.evaluation.psis import estimate_loo, get_unadjusted_draws
from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.design import Design
from choicec.compiler.pipeline import hold_out_rows
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_diagnostic, create_error
from choicec.dsl.ir import statements as st
from choicec.execution.job_runner import JobRunner
from choicec.execution.jobs import Job
from choicec.inference import driver
from choicec.storage.fit_context import FittedModel

_MAX_FOLDS = 5
_MAX_FOLD_MARKET_FRACTION = 0.1
"""The share of the markets that one refit may leave out, when that needs fewer refits."""


@dataclass
class PointwiseElpd:
    """The log predictive density of each unit at weight 1, and the unit's frequency weight."""

    values: Floats
    frequency_weights: Floats
    method: str
    bad_k: int = 0
    warnings: list[Diagnostic] = field(default_factory=list)


def compare_models(
    models: Mapping[str, list[FittedModel]], workers: JobRunner
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Return the comparison table, by descending ELPD, and its warnings.

    `models` maps each name to its fits, one for each `split by` group.
    """
    _require_same_outcomes(models)
    choosers = (
        _map_rows_to_individuals(list(map(_get_scored_design, group_fits)))
        for group_fits in models.values()
    )
    individual_by_row = next((item for item in choosers if item is not None), None)
    scores = {
        name: _compute_pointwise_elpd(group_fits, individual_by_row, workers)
        for name, group_fits in models.items()
    }
    values = np.array([score.values for score in scores.values()])
    frequency_weights = next(iter(scores.values())).frequency_weights
    elpd = values @ frequency_weights
    differences = values - values[elpd.argmax()]

    # A sampling weight scales one observation, where a frequency weight repeats it.
    is_sampled = next(iter(models.values()))[0].design.sampling_weight_scale is not None
    variance_weights = frequency_weights**2 if is_sampled else frequency_weights

    def compute_standard_error(x: Floats) -> Floats:
        return np.sqrt(
            (x - (x @ frequency_weights / frequency_weights.sum())[:, None]) ** 2 @ variance_weights
        )

    kind = next(iter(models.values()))[0].spec.kind
    unit = (
        "chooser"
        if individual_by_row is not None
        else {"regression": "row", "sales": "market"}.get(kind, "choice")
    )
    table = pd.DataFrame(
        {
            "elpd": elpd,
            "se": compute_standard_error(values),
            "difference": differences @ frequency_weights,
            "difference_se": compute_standard_error(differences),
            "weight": _compute_stacking_weights(values, frequency_weights),
            "method": [score.method for score in scores.values()],
            "unit": unit,
            "bad_k": [score.bad_k for score in scores.values()],
        },
        pd.Index(list(scores), name="model"),
    )
    item = [
        w.model_copy(update={"message": f"{n}: {w.message}"})
        for n, s in scores.items()
        for w in s.warnings
    ]
    return table.sort_values("elpd", ascending=False, kind="stable"), item


def _get_scored_design(fitted: FittedModel) -> Design:
    """Return the holdout design of `fitted` if it has one, and otherwise the fitted design."""
    design = fitted.design
    return design.holdout or design


def _get_outcome_signature(group_fits: list[FittedModel]) -> tuple[object, Floats]:
    """Return the form of the outcome that `group_fits` predict, and its values in a
    model-independent order.
    """
    spec, tables = group_fits[0].spec, []
    for design in map(_get_scored_design, group_fits):
        model, rows = design.build_response_model(), design.scope.rows
        quantity = model.response_codes
        identity = _identify_alternatives(design) if model.demand else model.trials
        table: Floats = np.column_stack([rows.source, identity, quantity, design.scope.weights])
        tables.append(table[quantity != 0] if model.demand else table)
    table = np.concatenate(tables)
    # A density can stand in for the probability of a count, but not for that of a binary outcome.
    needs_mass = model.demand is not None or np.isin(table[:, 2], (0, 1)).all()
    form = (
        needs_mass and model.is_discrete,
        spec.kind,
        bool(spec.total),
        len(group_fits[0].design.likelihoods),
        bool(spec.find_first(st.Holdout)),
    )
    return form, table[np.lexsort(table.T[::-1])]


def _identify_alternatives(design: Design) -> Ints:
    """By row, a checksum of the alternative's label in wide data, and otherwise 0."""
    rows = design.scope.rows
    if not design.spec.among:
        return np.zeros(len(rows), dtype=np.int64)
    checksums = [zlib.crc32(label.casefold().encode()) for label in rows.alternatives.levels]
    return np.array(checksums)[rows.alternatives.codes]


def _require_same_outcomes(models: Mapping[str, list[FittedModel]]) -> None:
    if not models:
        raise create_error(
            "not-comparable", None, "there are no models to compare", "Give two or more."
        )
    (first, group_fits), *others = models.items()
    form, values = _get_outcome_signature(group_fits)
    for name, fits in others:
        other_form, other_values = _get_outcome_signature(fits)
        if (
            other_form != form
            or other_values.shape != values.shape
            or not _are_same_outcomes(other_values, values)
        ):
            message = f"`{first}` and `{name}` do not predict the same outcome in the same rows"
            hint = "They need the same data, `keep`, `weights`, `holdout` and category volume."
            raise create_error("not-comparable", None, message, hint)
    for name, fits in models.items():
        if not fits[0].design.build_response_model().has_predictive_density:
            message = (
                f"`{name}` has shares on both sides of its equation, so it does not predict them"
            )
            raise create_error(
                "not-comparable", None, message, "Compare nests under a count family."
            )


def _are_same_outcomes(first: Floats, second: Floats) -> bool:
    """Rows and alternatives must match exactly, and values up to the rounding of a transform."""
    tolerance = 1e-7 * np.abs(first[:, 2:]) + 1e-9 * np.abs(first[:, 2:]).mean(axis=0)
    return np.array_equal(first[:, :2], second[:, :2]) and bool(
        (np.abs(first[:, 2:] - second[:, 2:]) <= tolerance).all()
    )


def _map_rows_to_individuals(designs: list[Design]) -> dict[int, int] | None:
    """Return the individual's ID by table row, or None unless all `designs` are panel choice
    models.
    """
    individual_by_row: dict[int, int] = {}
    for group_index, design in enumerate(designs):
        person = design.build_response_model().individuals
        if person is None or design.spec.kind != "choice":
            return None
        codes = person.codes * len(designs) + group_index
        individual_by_row |= dict(
            zip(
                design.scope.rows.source[codes >= 0].tolist(),
                codes[codes >= 0].tolist(),
                strict=True,
            )
        )
    return individual_by_row


@dataclass(frozen=True)
class CrossValidationUnits:
    """The leave-one-out units: cases, or choosers with all their cases."""

    identities: Ints
    index: Ints
    """Each likelihood term's unit."""
    row_index: Ints
    """Each design row's unit."""
    frequency_weights: Floats
    is_chooser: bool


def find_fitted_units(fitted: FittedModel) -> CrossValidationUnits:
    """Return the units of the fitted rows, as a comparison of `fitted` alone has them."""
    return _find_units(fitted.design, _map_rows_to_individuals([fitted.design]))


def _find_units(design: Design, individual_by_row: dict[int, int] | None) -> CrossValidationUnits:
    rows, likelihood_rows = design.scope.rows, design.build_response_model().term_rows
    # A unit is known by its person, or by the first table row of its case.
    keys = np.minimum.reduceat(rows.source, rows.case_starts)[rows.case[likelihood_rows]]
    if individual_by_row is not None:
        last = rows.source[np.append(rows.case_starts[1:], len(rows)) - 1][
            rows.case[likelihood_rows]
        ]
        keys = np.array(
            [
                individual_by_row.get(a, individual_by_row.get(b, -1))
                for a, b in zip(keys, last, strict=True)
            ]
        )
    identities, unit = np.unique(keys, return_inverse=True)
    frequency_weights = np.ones(len(identities))
    if individual_by_row is None:
        frequency_weights = np.bincount(unit, design.likelihoods[0].weights) / np.bincount(unit)
    case_unit = np.zeros(rows.case_count, dtype=np.int64)
    case_unit[rows.case[likelihood_rows]] = unit
    return CrossValidationUnits(
        identities, unit, case_unit[rows.case], frequency_weights, individual_by_row is not None
    )


def _compute_pointwise_elpd(
    group_fits: list[FittedModel], individual_by_row: dict[int, int] | None, workers: JobRunner
) -> PointwiseElpd:
    scores, identities = [], []
    for fitted in group_fits:
        design = _get_scored_design(fitted)
        units = _find_units(design, individual_by_row)
        unit = units.index
        score = (
            _score_holdout(fitted, unit, units.frequency_weights)
            if fitted.design.holdout
            else _score_leave_one_out(fitted, units, workers)
        )
        score.values += np.bincount(unit, design.build_response_model().compute_log_jacobian())
        scores.append(score)
        identities.append(units.identities)
    order = np.argsort(np.concatenate(identities), kind="stable")
    return PointwiseElpd(
        np.concatenate([score.values for score in scores])[order],
        np.concatenate([score.frequency_weights for score in scores])[order],
        max((score.method for score in scores), key=len),
        sum(score.bad_k for score in scores),
        [warning for score in scores for warning in score.warnings],
    )


def _score_holdout(fitted: FittedModel, unit: Ints, frequency_weights: Floats) -> PointwiseElpd:
    result = fitted.result
    values = driver.compute_holdout_logp(
        fitted.design,
        result.names,
        result.flat_draws,
        result.settings.seed or 0,
        unit,
        frequency_weights,
    )
    return PointwiseElpd(values, frequency_weights, "holdout")


def _score_leave_one_out(
    fitted: FittedModel, units: CrossValidationUnits, workers: JobRunner
) -> PointwiseElpd:
    """Score `units` by PSIS-LOO, and by k-fold refits where the Pareto k is too high."""
    design, unit, frequency_weights = fitted.design, units.index, units.frequency_weights
    # Individual coefficients are conditioned on all of that individual's choices, so refit.
    is_refitted = (
        len(frequency_weights) < len(unit)
        and design.spec.kind == "choice"
        and bool(design.predictors.groupings)
        and fitted.result.method != "imported"
    )
    values, is_unreliable = estimate_loo(
        fitted, unit, None if is_refitted else units.row_index, frequency_weights
    )
    is_unreliable |= is_refitted
    score = PointwiseElpd(values, frequency_weights, "loo", int(is_unreliable.sum()))
    order = np.random.default_rng(0).permutation(np.flatnonzero(is_unreliable))
    # Influential rows often share a rare level and must be kept apart, but markets seldom do.
    max_fold_size = (
        max(1, _MAX_FOLD_MARKET_FRACTION * len(frequency_weights))
        if design.spec.kind == "sales"
        else 1
    )
    fold_count = min(_MAX_FOLDS, int(np.ceil(len(order) / max_fold_size)))
    folds = np.array_split(order, fold_count) if fold_count else []
    for fold, refit in zip(
        folds, _score_folds(fitted, unit, folds, frequency_weights, workers), strict=True
    ):
        if isinstance(refit, SpecError):
            message = (
                f"{len(fold)} influential cases cannot be left out: {refit.diagnostics[0].message}"
            )
            hint = "Their PSIS-LOO scores may overestimate ELPD. Pool rare levels with `partial`."
            score.warnings.append(create_diagnostic("unreliable-comparison", None, message, hint))
        else:
            score.values[np.sort(fold)] = refit
            score.method = "k-fold" if is_unreliable.all() else "loo + k-fold"
    return score


def _score_folds(
    fitted: FittedModel,
    unit: Ints,
    folds: list[Ints],
    frequency_weights: Floats,
    workers: JobRunner,
) -> list[Floats | SpecError]:
    """For each of `folds`, return its units' scores under a refit that excludes them, or the
    refit's error.
    """
    design, result = fitted.design, fitted.result
    if result.method == "imported":
        unsupported_error = create_error(
            "not-supported", None, "imported draws cannot be refitted", "Use `fit`."
        )
        return [unsupported_error] * len(folds)
    case = design.scope.rows.case
    # A `draws` that is set stops the sampler from running longer.
    fewer_draws = {"chains": min(result.settings.chains, 2), "draws": result.settings.draws}
    settings = result.settings.model_copy(update=fewer_draws)
    scores: dict[int, Floats | SpecError] = {}
    jobs: dict[int, Job] = {}
    for fold_index, fold in enumerate(folds):
        left_out = np.isin(case, case[design.build_response_model().term_rows[np.isin(unit, fold)]])
        try:
            jobs[fold_index] = Job(
                LoweredDesign(hold_out_rows(design, left_out)), result.method, settings
            )
        except SpecError as failure:
            scores[fold_index] = failure
    for fold_index, refit in workers.run_jobs(jobs) if jobs else ():
        training_design = jobs.pop(fold_index).lowered.design
        members, member_index = np.unique(
            unit[np.isin(unit, folds[fold_index])], return_inverse=True
        )
        scores[fold_index] = (
            refit
            if isinstance(refit, SpecError)
            else driver.compute_holdout_logp(
                training_design,
                refit.names,
                get_unadjusted_draws(refit),
                settings.seed or 0,
                member_index,
                frequency_weights[members],
            )
        )
    return [scores[fold_index] for fold_index in range(len(folds))]


def _compute_stacking_weights(values: Floats, frequency_weights: Floats) -> Floats:
    """Return the model weights that maximize the mixture's log score, given `values` by [model,
    unit].
    """
    from scipy.optimize import minimize

    density, unit_weights, model_count = (
        np.exp(values - values.max(axis=0)),
        frequency_weights / frequency_weights.sum(),
        len(values),
    )

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        # With this penalty the best non-negative weights sum to 1 by themselves.
        mixed = weights @ density + 1e-300
        return float(weights.sum() - unit_weights @ np.log(mixed)), 1 - density @ (
            unit_weights / mixed
        )

    options = {"ftol": 1e-14, "gtol": 1e-10}
    best: Floats = minimize(
        compute_loss,
        np.full(model_count, 1 / model_count),
        jac=True,
        bounds=[(0, 1)] * model_count,
        options=options,
    ).x
    return best / best.sum()
