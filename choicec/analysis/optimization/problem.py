"""The objective and rules of an `optimize` block on one set of draws, and its local solver."""

from copy import copy
from functools import lru_cache

import numpy as np

from choicec.analysis.optimization.assortment import Changes
from choicec.analysis.optimization.rules import FEASIBILITY_TOLERANCE, RuleEvaluator, Rules
from choicec.analysis.optimization.scenario_sums import TrialSums
from choicec.analysis.posterior import Posterior
from choicec.analysis.queries.substitution import FINITE_DIFFERENCE_STEP
from choicec.compiler.arrays import Bools, Floats, split_draws

_VIOLATION_PENALTY = 1e4
_SLACK = 4e-6
_MAX_PASSES = 8
_MAX_CACHED_SIZE = 200
_MIN_SCALED_VARIABLES = 8
_STEP = 1e-6


class Problem:
    """A copy from `restrict` shares the caches, and has its own assortment, rules or correction."""

    def __init__(self, rules: Rules, posterior: Posterior, sums: TrialSums) -> None:
        self.rules, self.posterior, self.sums, self.variables = (
            rules,
            posterior,
            sums,
            rules.space.variables,
        )
        self.changes: Changes = frozenset()
        self.is_active = np.ones(len(rules), dtype=bool)
        baseline_sums = sums.compute_sums(None, self.changes)
        self._estimate = posterior.summariser.compute_estimate
        self.size = abs(float(self._estimate(baseline_sums)[0])) or 1.0
        """Of the objective in the baseline. Objectives are relative to it."""
        self._evaluator = RuleEvaluator(rules, posterior, baseline_sums)
        self.linear = rules.linearize(self._evaluator)
        self.is_linear = np.isin(np.arange(len(rules)), self.linear.indexes)
        self._values: dict[tuple[bytes, Changes], Floats] = {}
        self._offsets, self._tilt = np.zeros(1 + len(rules)), np.zeros(len(self.variables))

    def restrict(self, changes: Changes | None = None, is_active: Bools | None = None) -> Problem:
        result = copy(self)
        result.changes = self.changes if changes is None else changes
        result.is_active = self.is_active if is_active is None else is_active
        return result

    def correct(self, exact: Problem, x: Floats) -> Problem:
        """Return a copy with the margins and the objective's gradient of `exact` at `x`."""
        result = self.restrict(exact.changes, exact.is_active)
        if len(exact.posterior) == len(self.posterior):
            return result
        result._offsets, result._tilt = self._offsets * 0, self._tilt * 0
        if self._has_draw_rules:
            result._offsets = exact.evaluate(x[None])[0] - result.evaluate(x[None])[0]
        if len(x) and self.rules.space.responding_rows is None:
            result._tilt = exact.compute_gradient(x) - result.compute_gradient(x)
        return result

    @property
    def _has_draw_rules(self) -> bool:
        return bool((self.is_active & ~self.is_linear).any())

    def _compute_values(self, x: Floats) -> Floats:
        key = x.tobytes(), self.changes
        if (values := self._values.get(key)) is None:
            questions = self.rules.evaluate_questions(self.posterior, x, self.changes)
            values = np.hstack([self.sums.compute_sums(x, self.changes), questions])
            if values.size > _MAX_CACHED_SIZE:
                self._values.clear()
            self._values[key] = values
        return values

    def evaluate(self, points: Floats, is_smooth: bool = False) -> Floats:
        """Return by point the objective, followed by each rule's margin."""
        parts = []
        for chunk in split_draws(len(points), len(self.posterior) * len(self.rules.sums)):
            values = np.stack(list(map(self._compute_values, points[chunk])), axis=2)
            parts.append(self._summarise(points[chunk], values, is_smooth))
        return np.concatenate(parts)

    def _summarise(self, points: Floats, values: Floats, is_smooth: bool) -> Floats:
        table = np.ones((len(points), 1 + len(self.rules)))
        table[:, 0] = self._estimate(values[:, 0]) / self.size + points @ self._tilt
        table[:, 1 + self.linear.indexes] = self.linear.compute_margins(points)
        self._evaluator.set_trials(points, values)
        for index in np.flatnonzero(self.is_active & ~self.is_linear).tolist():
            table[:, 1 + index] = self._evaluator.compute_margin(index, is_smooth)
        table += np.nan_to_num(self._offsets)
        # A rule about a product that is not offered is undefined, and does not apply.
        is_void = ~self.is_active | (
            np.isnan(table[:, 1:]) & bool(self.rules.space.assortment.names)
        )
        table[:, 1:][is_void] = 1.0
        return table

    def compute_scores(self, points: Floats) -> Floats:
        """Return the objectives, less a penalty that puts every infeasible point last."""
        return compute_penalized_scores(self.evaluate(points))

    def compute_score(self, x: Floats) -> float:
        return float(self.compute_scores(x[None])[0])

    def is_feasible(self, x: Floats) -> bool:
        return bool((self.evaluate(x[None])[0, 1:] >= -FEASIBILITY_TOLERANCE).all())

    def compute_gradient(self, x: Floats) -> Floats:
        slopes = self.sums.differentiate(x, self.changes, 1)[:, 0]
        return np.asarray(self._estimate(slopes) / self.size + self._tilt)

    def _compute_jacobian(self, x: Floats) -> Floats:
        """Return the derivatives of `evaluate`, by [objective or rule, variable]."""
        table = np.zeros((1 + len(self.rules), len(x)))
        if self._has_draw_rules:
            values, sum_count = self._compute_values(x), len(self.rules.sums)
            slopes = self.sums.differentiate(x, self.changes, sum_count)
            if self.rules.questions:
                points = x + FINITE_DIFFERENCE_STEP * np.eye(len(x))
                answers = (
                    self.rules.evaluate_questions(self.posterior, y, self.changes) for y in points
                )
                changes = np.stack([y - values[:, sum_count:] for y in answers], axis=2)
                slopes = np.hstack([slopes, changes / FINITE_DIFFERENCE_STEP])
            trials = np.concatenate([values[..., None], values[..., None] + _STEP * slopes], axis=2)
            results = self._summarise(np.vstack([x, x + _STEP * np.eye(len(x))]), trials, True)
            table = (results[1:] - results[0]).T / _STEP
        else:
            table[0] = self.compute_gradient(x)
        table[1 + self.linear.indexes] = self.linear.matrix
        return table

    def _estimate_scales(self, x: Floats) -> Floats:
        """Return each variable's scale: the inverse root of the objective's curvature in it."""
        gradient, signs = (
            self.compute_gradient(x),
            np.random.default_rng(0).choice([-1, 1], (4, len(x))),
        )
        products = [s * (self.compute_gradient(x + 1e-3 * s) - gradient) / 1e-3 for s in signs]
        curvatures = np.abs(np.mean(products, axis=0))
        return np.asarray(np.maximum(curvatures, 0.02 * curvatures.mean() or 1.0) ** -0.5)

    def maximize_locally(
        self, start: Floats, exact: Problem | None = None, is_fixed: Bools | bool = False
    ) -> Floats:
        """Return the local optimum from `start`, of `exact` if it is given.

        Each pass maximises this problem, corrected to match `exact` at the last point. That takes
        a few evaluations of `exact`, where a search on it would take dozens.
        """
        best, has_passes = (
            start,
            self.rules.is_random or len((exact or self).posterior) > len(self.posterior),
        )
        if not len(start) or np.all(is_fixed):
            return start
        for _ in range(_MAX_PASSES if has_passes else 1):
            before, best = (
                best,
                (self.correct(exact, best) if exact else self).solve_program(best, is_fixed)[0],
            )
            distance = np.abs(best - before).max()
            if distance < 1e-9 or (distance < 1e-3 and (exact or self).is_satisfied(best)):
                break
        return best

    def is_satisfied(self, x: Floats) -> bool:
        """Whether the rules that depend on the draws hold at `x`, with no tolerance."""
        return not self._has_draw_rules or bool(
            (self.evaluate(x[None])[0, 1:][~self.is_linear] >= 0).all()
        )

    def solve_program(self, start: Floats, is_fixed: Bools | bool = False) -> tuple[Floats, Floats]:
        """Return SciPy's local optimum from `start`, and each rule's Lagrange multiplier."""
        from scipy.optimize import Bounds, minimize

        lower, upper = (
            np.where(is_fixed, start, x) for x in (self.variables.lower, self.variables.upper)
        )
        active, multipliers, count = (
            np.flatnonzero(self.is_active),
            np.zeros(len(self.rules)),
            len(start),
        )
        is_free = lower < upper
        if not is_free.any():
            return start, multipliers
        self.evaluate(start[None])  # This fixes the chance rules' numbers of sds.
        is_scaled = len(active) and count >= _MIN_SCALED_VARIABLES
        scales = (self._estimate_scales(start) if is_scaled else np.ones(count))[is_free]

        def expand(z: Floats) -> Floats:
            x = start.copy()
            x[is_free] += z * scales
            return np.asarray(np.clip(x, lower, upper))

        @lru_cache(1)
        def get_table(key: bytes) -> Floats:
            return self.evaluate(expand(np.frombuffer(key))[None], is_smooth=True).ravel()

        @lru_cache(1)
        def get_jacobian(key: bytes) -> Floats:
            return np.asarray(
                self._compute_jacobian(expand(np.frombuffer(key)))[:, is_free] * scales
            )

        # Without scaling, this brings the curvature near the 1 that the solvers start from.
        weight = 1.0 if is_scaled else float(count)
        slack = np.where(self.is_linear[active], -_SLACK / 40, _SLACK)
        constraint = {
            "type": "ineq",
            "fun": lambda z: get_table(z.tobytes())[1 + active] - slack,
            "jac": lambda z: get_jacobian(z.tobytes())[1 + active],
        }
        settings = (
            {
                "method": "SLSQP",
                "constraints": constraint,
                "options": {"ftol": 1e-9, "maxiter": 100},
            }
            if len(active)
            else {"method": "L-BFGS-B", "options": {"ftol": 1e-11, "gtol": 1e-6}}
        )
        result = minimize(
            lambda z: -weight * get_table(z.tobytes())[0],
            np.zeros(len(scales)),
            jac=lambda z: -weight * get_jacobian(z.tobytes())[0],
            bounds=Bounds(*((x - start)[is_free] / scales for x in (lower, upper))),
            **settings,
        )
        if len(active):
            multipliers[active] = result.multipliers / weight
        return expand(result.x), multipliers


def compute_penalized_scores(table: Floats) -> Floats:
    """`table` is the result of `Problem.evaluate`."""
    violations = np.maximum(-table[:, 1:] - FEASIBILITY_TOLERANCE, 0)
    scores = table[:, 0] - _VIOLATION_PENALTY * (violations.any(axis=1) + violations.sum(axis=1))
    return np.where(np.isfinite(scores), scores, -np.inf)
