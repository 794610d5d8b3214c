"""Weak default priors, scaled by the data so that a change of units changes no conclusion."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Lookup, Symbolic
from choicec.compiler.parameters.constraints import TargetResolver
from choicec.compiler.parameters.effect_scales import (
    ColumnMoments,
    compute_column_moments,
    find_correlated_intercept,
    order_effects,
)
from choicec.compiler.parameters.identification import compute_coefficient_scales
from choicec.compiler.parameters.prior_moments import approximate_prior_moments
from choicec.compiler.parameters.priors import (
    Centring,
    DefaultPrior,
    Prior,
    PriorAssignment,
    assign_priors,
    build_prior,
)
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup

if TYPE_CHECKING:
    from choicec.compiler.design import Design

DEFAULT_PRIOR_WIDTH = 2.5
"""A default prior's sd, in units of the outcome's sd divided by the column's sd."""
MIN_BLOCKED_MEMBERS = 12
"""A term with fewer members is always in the dense part of the Hessian."""
FAR_ORIGIN = 100.0
"""A column's mean in sds, from which its coefficient is nearly collinear with intercepts."""
_POSITIVE = (0.0, np.inf)


@dataclass
class DefaultPriorBuilder:
    design: Design
    by_block: dict[ParameterBlock, DefaultPrior] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parameters, self.constraints = self.design.parameters, self.design.constraints
        self.groupings = self.design.predictors.groupings

    def _add_remaining_defaults(self) -> None:
        """Add defaults for correlations, and unit scales for each `param` and its random
        effects.
        """
        for grouping in self.groupings:
            for effect in grouping.effects:
                if effect.sd not in self.by_block:
                    self._add_effect_default(effect, np.ones(len(effect.sd.labels)))
                if effect.loading:
                    block, source = effect.loading
                    ratio = self.by_block[effect.sd].unit / self.by_block[source.sd].unit
                    self._add_coefficient_default(block, ratio, DEFAULT_PRIOR_WIDTH)
                if effect.rho:
                    self.by_block[effect.rho] = DefaultPrior(
                        build_prior("Beta", alpha=2, beta=2),
                        np.ones(len(effect.rho.labels)),
                        bounds=(0, 1),
                    )
            if grouping.correlation:
                ones = np.ones(len(grouping.correlation.labels))
                self.by_block[grouping.correlation] = DefaultPrior(build_prior("LKJ", eta=2), ones)
        for block in self.parameters.blocks:
            if block.role == "param":
                self._add_coefficient_default(
                    block, np.ones(len(block.labels)), DEFAULT_PRIOR_WIDTH
                )

    def assign_priors(self, targets: TargetResolver) -> list[PriorAssignment]:
        """Return the written priors, and the defaults wherever none is written."""
        self._add_remaining_defaults()
        predictors = self.design.predictors
        terms = predictors.main.terms + predictors.params
        terms += predictors.total.terms if predictors.total else []
        terms += predictors.scale.terms if predictors.scale else []
        pieces = {term.block: term.pieces for term in terms if term.block}
        blocks = (b for b in self.parameters.blocks if b.role not in ("effect", "share"))
        defaults = {block: self.by_block[block] for block in blocks}
        assigned = assign_priors(
            predictors.expression_builder, targets, self.constraints, defaults, pieces
        )
        return rescale_param_effect_priors(assigned, self.groupings)

    def add_positive_default(self, position: int, default: Prior, upper: float = np.inf) -> None:
        block = self.parameters.get_block(position)
        self.by_block[block] = DefaultPrior(
            default, np.ones(len(block.labels)), bounds=(0.0, upper)
        )

    def add_predictor_defaults(
        self,
        predictor: Predictor,
        weights: Floats,
        level: symbolic.Operand,
        outcome_scale: float,
        case: Ints | None,
        intercept_width: float,
    ) -> None:
        measures = compute_coefficient_scales(
            self.parameters, self.constraints, predictor, weights, case
        )
        for block in (term.block for term in predictor.terms if term.block):
            if block in measures.shifts:
                centre = measures.shifts[block] + level
                sigma = intercept_width * outcome_scale
                unit = np.full(len(block.labels), outcome_scale)
                far_centre = self._select_far_centre(measures.shifts[block], measures.units)
                normal = build_prior("Normal", mu=centre, sigma=sigma)
                self.by_block[block] = DefaultPrior(normal, unit, centre, far_centre=far_centre)
                if self.get_sign_constraint(block):
                    self._add_coefficient_default(block, unit, intercept_width)
            else:
                units = np.array(
                    [measures.units.get(position, 1.0) for position in block.positions.tolist()]
                )
                if block.zero_sum is not None:
                    largest = np.zeros(block.zero_sum.max() + 1)
                    np.maximum.at(largest, block.zero_sum, units)
                    units = largest[block.zero_sum]
                self._add_coefficient_default(block, outcome_scale * units, DEFAULT_PRIOR_WIDTH)
        for piece in predictor.offsets:
            if isinstance(piece.index, int) and piece.index in self.parameters.reported:
                block = self.parameters.get_block(piece.index)
                if block.role == "coefficient":  # On a first stage's residual, which is small.
                    self._add_coefficient_default(
                        block,
                        np.array([outcome_scale / _compute_column_sd(piece, weights)]),
                        4 * DEFAULT_PRIOR_WIDTH,
                    )
        self._set_effect_defaults(predictor, weights, outcome_scale, case)

    def _select_far_centre(self, shift: Symbolic, units: dict[int, float]) -> Symbolic | None:
        """The terms of an intercept's `shift` whose columns are `FAR_ORIGIN` sds or more from 0.

        Terms with many members are left out, since they would make a sparse Hessian dense.
        """
        if not (isinstance(shift, symbolic.Linear) and isinstance(shift.operands[0], Lookup)):
            return None
        unit = np.zeros(self.parameters.size)
        for block in (b for b in self.parameters.blocks if len(b.labels) < MIN_BLOCKED_MEMBERS):
            unit[block.positions] = [
                units.get(position, 0.0) for position in block.positions.tolist()
            ]
        positions = shift.operands[0].positions[shift.columns]
        is_far = np.abs(shift.weights) * unit[positions] > FAR_ORIGIN
        if not is_far.any():
            return None
        return symbolic.sum_weighted_parameters(
            shift.rows[is_far], positions[is_far], shift.weights[is_far], shift.size
        )

    def _set_effect_defaults(
        self, predictor: Predictor, weights: Floats, outcome_scale: float, case: Ints | None
    ) -> None:
        moments = {
            effect: compute_column_moments(effect, pieces, weights, case)
            for effect, pieces in predictor.effects.items()
        }
        for grouping in self.groupings:
            # An intercept's effect must offset the uncentred slopes that vary by the same group.
            siblings = [
                moments[effect]
                for other in self.groupings
                if other.group.columns == grouping.group.columns
                for effect in other.effects
                if effect in moments
            ]
            leverage = np.sqrt(1 + sum(((m.mean / m.sd) ** 2).sum() for m in siblings))
            for effect in (effect for effect in grouping.effects if effect in moments):
                unit = (
                    outcome_scale
                    / moments[effect].sd
                    * (leverage if effect.term.is_intercept else 1)
                )
                self._add_effect_default(
                    effect, unit, outcome_scale / moments[effect].root_mean_square
                )
            if all(effect in moments and not effect.sign for effect in grouping.effects):
                self._centre_intercept(grouping, moments, outcome_scale)

    def _centre_intercept(
        self,
        grouping: RandomEffectGroup,
        moments: dict[RandomEffect, ColumnMoments],
        outcome_scale: float,
    ) -> None:
        intercept = find_correlated_intercept(grouping)
        if intercept is None or grouping.correlation is None:
            return
        constrained = [*self.constraints.fixed, *self.constraints.tied_to]
        if intercept.sd.start in (*constrained, *self.constraints.tied_to.values()):
            return
        slopes = order_effects(grouping)[:-1]
        totals = np.concatenate([moments[e].total * (moments[e].mean != 0) for e in slopes])
        positions = np.append(intercept.sd.positions, grouping.correlation.positions)
        centring = Centring(
            totals / moments[intercept].total, positions, self.by_block[intercept.sd]
        )
        self.by_block[intercept.sd] = replace(
            _build_sd_default(np.full(1, outcome_scale)), centring=centring
        )

    def _add_coefficient_default(self, block: ParameterBlock, unit: Floats, width: float) -> None:
        if sign := self.get_sign_constraint(block):
            bounds = _POSITIVE if sign > 0 else (-np.inf, 0.0)
            self.by_block[block] = DefaultPrior(
                build_prior("HalfNormal", sign, sigma=width * unit), unit, bounds=bounds
            )
        else:
            self.by_block[block] = DefaultPrior(
                build_prior("Normal", mu=0, sigma=width * unit), unit
            )

    def get_sign_constraint(self, block: ParameterBlock) -> int:
        effects = (effect for grouping in self.groupings for effect in grouping.effects)
        return next(
            (effect.sign for effect in effects if effect.term.block is block and effect.sign), 0
        )

    def _add_effect_default(
        self, effect: RandomEffect, unit: Floats, uncentred_unit: Floats | None = None
    ) -> None:
        log_scale_default = DefaultPrior(
            build_prior("HalfNormal", sigma=1), np.ones(len(unit)), bounds=_POSITIVE
        )
        linear_scale_default = replace(_build_sd_default(unit), uncentred_unit=uncentred_unit)
        self.by_block[effect.sd] = log_scale_default if effect.sign else linear_scale_default


def rescale_param_effect_priors(
    assignments: list[PriorAssignment], groupings: list[RandomEffectGroup]
) -> list[PriorAssignment]:
    """Return `assignments` with the sd of each pooled `param` scaled by the sd of that param's
    prior, since no data column gives it a scale.
    """
    prior_sds: dict[ParameterBlock | None, float] = {}
    for assignment in (a for a in assignments if a.block.role == "param"):
        arguments = assignment.prior.arguments
        values = {
            name: a.values for name, a in arguments.items() if isinstance(a, symbolic.Constant)
        }
        if len(values) == len(arguments):
            prior_sd = approximate_prior_moments(assignment.prior.distribution, values)[1]
            prior_sds[assignment.block] = float(np.max(prior_sd))
    effects = (e for grouping in groupings for e in grouping.effects if not e.sign)
    scales = {e.sd: prior_sds[e.term.block] for e in effects if e.term.block in prior_sds}

    def rescale_assignment(assignment: PriorAssignment) -> PriorAssignment:
        default = _build_sd_default(np.full(len(assignment.block.labels), scales[assignment.block]))
        selected_prior = assignment.prior if assignment.prior.written else default.prior
        return replace(assignment, prior=selected_prior, default=default)

    return [rescale_assignment(a) if a.block in scales else a for a in assignments]


def _build_sd_default(unit: Floats) -> DefaultPrior:
    return DefaultPrior(build_prior("HalfStudentT", nu=4, sigma=unit), unit, bounds=_POSITIVE)


def _compute_column_sd(piece: IndexedColumn, weights: Floats) -> float:
    return compute_mean_and_sd(piece.get_values(len(weights)), weights)[1] or 1.0


def compute_mean_and_sd(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))
