"""The driver: decides the cluster keys, and how far they widen each direction of a posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.clustering.cluster_keys import ClusterKey, is_nested
from choicec.compiler.design import Design
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, create_error
from choicec.dsl.ir import statements as st
from choicec.inference.results import Clustering, Run
from choicec.inference.uncertainty.directions import Directions, build_directions
from choicec.inference.uncertainty.key_selection import KeySelector
from choicec.inference.uncertainty.sandwich import SandwichEstimator, compute_matrix_maximum
from choicec.inference.uncertainty.scores import ScoreEvaluator, Units
from choicec.inference.uncertainty.stretch import Stretch
from choicec.inference.uncertainty.written_priors import combine_with_written_priors

_TOO_NARROW_RATIO = 1.5
_MIN_NUISANCE_STRETCH = 1.05
_MAX_TARGETS_PER_CLUSTER = 0.25
_SAMPLING_WEIGHT_FLOOR = 0.25
"""A weighted likelihood's curvature is no variance, so there the sandwich may also be smaller."""


@dataclass(frozen=True)
class Adjustment:
    clustering: Clustering
    stretch: Stretch | None = None
    robust_errors: dict[str, dict[str, float]] = field(default_factory=dict)
    """By key, then by parameter."""
    omitted_keys: tuple[ClusterKey, ...] = ()
    """The keys that the default would use, and that a written `cluster` leaves out."""


def compute_adjustment(design: Design, run: Run) -> Adjustment:
    """Compare the posterior's curvature in `run` with the sandwich of each key of `design`."""
    geometry = run.preconditioner
    units = Units.from_density(geometry.density)
    _validate_written_keys(design, units)
    is_written = design.spec.find_first(st.Cluster) is not None
    directions = build_directions(geometry, len(units.frequencies))
    evaluator = directions and ScoreEvaluator(geometry.density, directions, units)
    if not (directions and evaluator and np.isfinite(evaluator.compute_scores().values).all()):
        return Adjustment(Clustering(is_written))
    estimator = SandwichEstimator(design, evaluator)
    selector, unit_key = KeySelector(estimator, directions.build_subspaces()), estimator.unit_key
    candidates = [
        (key, selector.merge_periods(key))
        for key in design.candidate_cluster_keys
        if not units.are_people or is_nested(units.codes, key.codes)
    ]
    # A key with one unit in each cluster adds nothing to the unit key.
    candidates = [pair for pair in candidates if pair[1].cluster_count <= units.codes.max()]
    selected = selector.select(candidates)
    if design.sampling_weight_scale and unit_key not in selected:
        selected.insert(0, unit_key)
    used = design.written_cluster_keys if is_written else selected
    keys = [key for key in used if key is not unit_key]
    covariances = {
        key.name: estimator.estimate(key).covariance
        for key in (*(key for pair in candidates for key in pair), unit_key, *keys)
    }
    periods = (key for key in design.candidate_cluster_keys if key.block_length)
    time_key = next((key for key in (*selected, *periods) if key.block_length), None)
    named = keys or [unit_key] * (units.are_people and unit_key in used)
    clustering = Clustering(is_written, tuple(named), unit_key in used, time_key)
    if len(keys) > 1:
        covariances[clustering.key_names] = estimator.combine(keys, student=False)
    parts = [estimator.combine(keys, student=not is_written)] if keys else []
    unblocked = {blocked: key for key, blocked in candidates if blocked is not key}
    if unblocked.keys() & keys:  # A few blocks can show less variance than their periods do.
        parts.append(estimator.combine([unblocked.get(key, key) for key in keys], student=False))
    parts += [estimator.estimate(unit_key).compute_student_covariance()] * (unit_key in used)
    stretch = None
    if parts:
        floor = _SAMPLING_WEIGHT_FLOOR if design.sampling_weight_scale else 1.0
        covariance = reduce(compute_matrix_maximum, [*parts, floor * np.eye(len(parts[0]))])
        cluster_count = min(estimator.estimate(key).cluster_count for key in used)
        if len(covariance) > _MAX_TARGETS_PER_CLUSTER * cluster_count:
            singles = [estimator.estimate(key).covariance for key in keys]
            covariance = _trim_noise(covariance, [*parts, *singles], floor, directions)
        shift, covariance = combine_with_written_priors(geometry.density, directions, covariance)
        nuisance = _estimate_nuisance_stretch(estimator, keys + [unit_key] * (unit_key in selected))
        stretch = Stretch(directions, covariance, shift, nuisance, evaluator.slopes)
    # The directions hold the group effects' sds fixed, and the posterior does not.
    omitted = np.maximum(np.nan_to_num(run.table["sd"]) ** 2 - (evaluator.slopes**2).sum(axis=0), 0)
    omitted *= bool(design.predictors.groupings and geometry.density.coordinates.priors)
    errors = _convert_to_errors(design, directions, evaluator.slopes, covariances, omitted)
    return Adjustment(clustering, stretch, errors, tuple(selected) if is_written else ())


def check_written_clustering(
    design: Design, adjustment: Adjustment, sds: Floats
) -> Iterator[Diagnostic]:
    """Warn if a key that `cluster` leaves out gives errors far above the reported `sds`."""
    reported = dict(zip(design.parameters.names, sds, strict=True))
    ratios = [
        (robust_error / reported[name], key.name, name)
        for key in adjustment.omitted_keys
        for name, robust_error in adjustment.robust_errors[key.name].items()
        if reported[name] > 0
    ]
    if ratios and max(ratios)[0] > _TOO_NARROW_RATIO:
        ratio, key_name, name = max(ratios)
        message = (
            f"the intervals are too narrow: `{name}` has sd {reported[name]:.2g}, and its error "
            f"clustered by {key_name} is {ratio:.1f} times as large"
        )
        hint = "Remove the `cluster` statement, so that the data decide the keys."
        yield create_diagnostic("too-narrow", design.spec.find_first(st.Cluster), message, hint)


def _validate_written_keys(design: Design, units: Units) -> None:
    for key in design.written_cluster_keys if units.are_people else ():
        if not is_nested(units.codes, key.codes):
            message = (
                f"`{key.name}` varies within `{units.name}`, whose choices are one observation "
                "of the simulated likelihood"
            )
            hint = "Use `laplace` or `nuts`, which can cluster across people."
            raise create_error("bad-cluster", design.spec.find_first(st.Cluster), message, hint)


def _trim_noise(
    covariance: Floats, parts: list[Floats], floor: float, directions: Directions
) -> Floats:
    """Scale each term's excess over `floor` down to its largest mean excess among `parts`.

    With few clusters for each target, the sandwiches have low rank, so their matrix maximum is
    nearly their sum.
    """
    identity, terms = floor * np.eye(len(covariance)), np.sort(directions.terms)
    contrasts = np.vstack(directions.build_subspaces())
    excess = contrasts @ (covariance - identity) @ contrasts.T
    traces = [np.bincount(terms, np.diag(contrasts @ part @ contrasts.T) - floor) for part in parts]
    required = np.maximum(np.max(traces, axis=0), 0)
    shares = required / (np.bincount(terms, np.diag(excess)) + 1e-12)
    scaling = np.linalg.inv(contrasts) * np.sqrt(np.clip(shares, 0, 1))[terms]
    return np.asarray(identity + scaling @ excess @ scaling.T)


def _estimate_nuisance_stretch(estimator: SandwichEstimator, keys: list[ClusterKey]) -> float:
    """Return one factor for all group effects and fixed levels, from their mean design effect."""
    sandwiches = filter(None, map(estimator.estimate_probes, keys))
    factor = float(np.sqrt(max([1.0, *(each.mean_variance for each in sandwiches)])))
    return factor if factor > _MIN_NUISANCE_STRETCH else 1.0


def _convert_to_errors(
    design: Design,
    directions: Directions,
    slopes: Floats,
    covariances: dict[str, Floats],
    omitted: Floats,
) -> dict[str, dict[str, float]]:
    """Return each covariance as standard errors of the reported parameters that are targets.

    `omitted` is each parameter's variance outside the directions.
    """
    targets = {variable.block for variable in directions.variables}
    blocks = [block for block in design.parameters.blocks if block in targets]
    names = np.array([name for block in blocks for name in block.names])
    positions = [position for block in blocks for position in block.positions]
    columns = np.searchsorted(design.parameters.reported, positions)
    slopes, omitted = slopes[:, columns], omitted[columns]
    is_free = slopes.any(axis=0)
    errors = {}
    for key_name, covariance in covariances.items():
        values = np.sqrt(np.maximum((slopes * (covariance @ slopes)).sum(axis=0), 0) + omitted)
        errors[key_name] = dict(zip(names[is_free].tolist(), values[is_free].tolist(), strict=True))
    return errors
