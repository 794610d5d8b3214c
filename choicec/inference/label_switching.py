"""Latent classes: multi-start mode search, correction of label switching, and posterior class
probabilities.
"""

from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.latent_class.classes import LatentClasses
from choicec.compiler.predictors.terms import PlannedTerm, list_class_labels
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.parameter_references import parse_reference
from choicec.inference.hessian_sparsity import HessianSparsity
from choicec.inference.optimizer import maximize_objective, run_lbfgs
from choicec.inference.parameter_mapping import ParameterMapper

_STARTS_PER_CLASS = 5
_START_SD = 0.4
_MIN_MODE_GAP, _MAX_MODE_DEFICIT = 0.3, 10.0
_SCREENING_ITERATIONS, _ITERATIONS = 50, 150


def find_class_modes(lowered: LoweredDesign, classes: LatentClasses) -> list[dict[str, Floats]]:
    """The draws' values at the highest distinct posterior modes found, the best first.

    Many random starts get a few iterations, and the best of them more. Then each class in turn
    starts again while the others stay, which escapes modes that differ in one class.
    """
    density, rng = LogPosterior(lowered, priors=True), np.random.default_rng(0)
    coordinates, program = density.coordinates, density.program
    is_linear, class_count = coordinates.is_linear, len(classes.components)
    # From the origin the classes stay alike, which gives the pooled fit and its curvature.
    sparsity = HessianSparsity.create_dense(np.arange(coordinates.size))
    pooled = maximize_objective(program, np.zeros(coordinates.size), sparsity, is_linear, 1.0)
    scale = 1 / np.maximum(np.abs(pooled.hessian.diagonal), 1)

    def draw_start() -> Floats:
        return pooled.x + _START_SD * is_linear * rng.standard_normal(len(scale))

    def maximize_from(start: Floats, max_iterations: int) -> tuple[float, Floats]:
        point, value, _ = run_lbfgs(
            program, start, lambda g: g * scale, is_linear, 1e-3, max_iterations
        )
        return value, point

    starts = (draw_start() for _ in range(_STARTS_PER_CLASS * class_count))
    screened = sorted((maximize_from(x, _SCREENING_ITERATIONS) for x in starts), key=itemgetter(0))
    modes = [maximize_from(x, _ITERATIONS) for _, x in screened[-class_count - 1 :]]
    for restart in range(2 * class_count if class_count > 2 else 0):
        class_index = restart % class_count
        terms = [
            *classes.components[class_index].predictor.terms,
            *classes.membership[class_index].terms,
        ]
        blocks = [
            t.block for t in terms if t.class_label or t in classes.membership[class_index].terms
        ]
        start, random_start = max(modes, key=itemgetter(0))[1].copy(), draw_start()
        for index in (index for draw, index in coordinates.index.items() if draw.block in blocks):
            start[index] = random_start[index]
        modes.append(maximize_from(start, _ITERATIONS))
    modes.sort(key=itemgetter(0), reverse=True)
    gaps = -np.diff([np.inf, *(value for value, _ in modes)])
    return [
        _read_start(density, point[None])
        for (value, point), gap in zip(modes, gaps, strict=True)
        if gap > _MIN_MODE_GAP and value > modes[0][0] - _MAX_MODE_DEFICIT
    ]


def _read_start(density: LogPosterior, best: Floats) -> dict[str, Floats]:
    """Return each random variable's value at the single point `best`, with the classes in
    descending order of share.
    """
    lowered, coordinates = density.lowered, density.coordinates
    values, evaluate_at_best = density.compute_parameters(best), PointEvaluator(coordinates, best)
    if relabeller := ClassRelabeller.from_design(lowered.design):
        values = relabeller.permute_classes(
            values, np.argsort(-values[:, relabeller.share_columns], axis=1, kind="stable")
        )
    columns = {
        d: np.searchsorted(lowered.design.parameters.reported, d.positions)
        for d in coordinates.variables
        if d.positions is not None
    }
    return {
        draw.name: values[0, columns[draw]] * draw.prior.sign
        if draw in columns
        else np.array(evaluate_at_best(draw)[0])
        for draw in coordinates.variables
    }


class ClassRelabeller:
    """Permutes latent classes in draws.

    It holds the column of each reported parameter as [class, parameter].
    """

    def __init__(self, design: Design, classes: LatentClasses) -> None:
        reported = design.parameters.reported

        def find_columns(terms: Sequence[PlannedTerm]) -> Ints:
            blocks = [term.block for term in terms if term.class_label and term.block]
            return np.searchsorted(
                reported, np.concatenate([reported[:0], *(b.positions for b in blocks)])
            )

        self._coefficient_columns = np.array(
            [find_columns(part.predictor.terms) for part in classes.components]
        )
        self._varying_columns = np.array(
            [
                np.searchsorted(reported, _list_effect_positions(design, x))
                for x in list_class_labels(design.spec)
            ]
        )
        self._membership_columns = np.array(
            [find_columns(predictor.terms) for predictor in classes.membership[1:]]
        )
        self.share_columns = np.searchsorted(
            reported, next(b for b in design.parameters.blocks if b.role == "share").positions
        )

    @classmethod
    def from_design(cls, design: Design) -> ClassRelabeller | None:
        """Return None if `design` has no exchangeable classes, as when a `prior`, `fix` or `tie`
        names one class.
        """
        spec, classes = design.spec, design.outcome.classes
        targets = [s.target for s in spec.statements if isinstance(s, st.Prior | st.Fix)]
        targets += [target for tie in spec.find_all(st.Tie) for target in tie.targets]
        names_one_class = any(
            "class" in (parse_reference(target).index or "") for target in targets
        )
        sums_to_zero = any(block.zero_sum is not None for block in design.parameters.blocks)
        return None if classes is None or names_one_class or sums_to_zero else cls(design, classes)

    def permute_classes(self, draws: Floats, order: Ints) -> Floats:
        """In each draw, class k becomes what class `order[draw, k]` was."""
        result, rows = draws.copy(), np.arange(len(draws))[:, None]
        result[:, self._coefficient_columns] = draws[:, self._coefficient_columns][rows, order]
        result[:, self._varying_columns] = draws[:, self._varying_columns][rows, order]
        result[:, self.share_columns] = draws[:, self.share_columns][rows, order]
        odds = np.pad(draws[:, self._membership_columns], ((0, 0), (1, 0), (0, 0)))[rows, order]
        result[:, self._membership_columns] = odds[:, 1:] - odds[:, :1]
        return result

    def align_classes(self, draws: Floats, pivot: Floats) -> Floats:
        """Permute the classes in each row of `draws` to minimise their distance from the classes
        of `pivot`.
        """
        from scipy.optimize import linear_sum_assignment

        coefficients, centres = (
            draws[:, self._coefficient_columns],
            pivot[self._coefficient_columns],
        )
        scale = np.median(np.abs(coefficients - centres), axis=(0, 1)) + 1e-300
        costs = (
            np.abs((centres[:, None] - draw_coefficients) / scale).sum(axis=2)
            for draw_coefficients in coefficients
        )
        return self.permute_classes(
            draws, np.array([linear_sum_assignment(cost)[1] for cost in costs])
        )


def _list_effect_positions(design: Design, class_label: str) -> Ints:
    """Return the positions of one class's group effects, and of their sds and correlations."""
    blocks = [
        block
        for grouping in design.predictors.groupings
        if grouping.effects[0].term.class_label == class_label
        for block in (grouping.correlation, *(x for e in grouping.effects for x in (e.block, e.sd)))
    ]
    return np.concatenate([np.arange(0), *(block.positions for block in blocks if block)])


def compute_class_log_probabilities(
    fitted_design: Design, new_design: Design, names: Sequence[str], draws: Floats
) -> Iterator[Floats]:
    """Yield, for each of `draws`, log class probabilities as [class, individual of `new_design`].

    Individuals who are also in `fitted_design` are conditioned on their observed choices.
    """
    classes = new_design.outcome.classes
    assert classes is not None
    reported, fitted = (ParameterMapper(x, names, 0)(draws) for x in (new_design, fitted_design))
    return classes.compute_log_posteriors(new_design, reported, fitted_design, fitted)
