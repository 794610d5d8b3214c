"""Maps unconstrained coordinates to the graph's random variables, with their log prior and
Jacobian.

Every coordinate is relative to its variable's initial value, so the density is finite at the
origin.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logit

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.prior_logpdfs import HALF_LOG_TAU, LOG_DENSITIES
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import (
    Constant,
    Lookup,
    NumpyInterpreter,
    Symbolic,
    apply_function,
    broadcast_to_size,
    create_constant,
    sum_elements,
)
from choicec.compiler.parameters.graph import ParameterGraph, RandomVariable, Standardised, Tuning
from choicec.compiler.parameters.prior_moments import approximate_prior_moments
from choicec.dsl.registry.distributions import DISTRIBUTIONS
from choicec.dsl.registry.families import inverts_shares

_DEFAULT_SHARPNESS = 8.0


@dataclass(frozen=True, eq=False)
class Input(Symbolic):
    start: int


class PointEvaluator(NumpyInterpreter):
    """Evaluates any node at points of shape (draws, coordinates)."""

    def __init__(self, coordinates: Coordinates, points: Floats) -> None:
        super().__init__(points)
        self._coordinates = coordinates

    def expand_node(self, node: Symbolic) -> Symbolic:
        return self._coordinates.resolve_node(node)

    def emit_node(self, node: Symbolic, operands: list[Floats]) -> Floats:
        if isinstance(node, Input):
            return self.parameters[:, node.start : node.start + node.size]
        return super().emit_node(node, operands)


class Coordinates:
    def __init__(self, graph: ParameterGraph, tuning: Tuning, priors: bool) -> None:
        """Without `priors`, only group effects have a density, as maximum likelihood requires."""
        self.graph, self.tuning, self.priors = graph, tuning, priors
        self.variables = [
            variable for variable in graph.variables if priors or self._is_in_likelihood(variable)
        ]
        self.index: dict[RandomVariable, Ints] = {}
        self.size = 0
        for variable in self.variables:
            self.index[variable] = np.arange(self.size, self.size + variable.size)
            self.size += variable.size
        self.is_linear = np.zeros(self.size, dtype=bool)
        self.warps = np.zeros((self.size, 2))
        """A lambda's log ratio is a multiple of softplus(a u + b): these are a and b, or zeros."""
        self._definitions: dict[Symbolic, Symbolic] = {}
        self._standardised: dict[Symbolic, Symbolic] = {}
        self._terms: list[Symbolic] = []
        self._origin = PointEvaluator(self, np.zeros((1, self.size)))
        for variable in self.variables:
            self.resolve_node(variable)

    @property
    def log_prior(self) -> Symbolic:
        return sum_elements(symbolic.concatenate_vectors([0.0, *self._terms]))

    def evaluate_at_origin(self, node: Symbolic) -> Floats:
        return np.array(self._origin(node)[0])

    def is_random(self, variable: RandomVariable) -> bool:
        """Return whether `variable` has a hierarchical prior, so that its joint mode is not a
        useful estimate.
        """
        if variable in self.graph.scale_precisions:
            return False
        return variable.block.role == "effect" or (self.priors and variable.prior.is_hierarchical)

    def resolve_node(self, node: Symbolic) -> Symbolic:
        if node not in self._definitions:
            if isinstance(node, Lookup):
                self._definitions[node] = self.graph.resolve_lookup(node)
            elif isinstance(node, RandomVariable):
                self._definitions[node] = (
                    self._lower_variable(node)
                    if node in self.index
                    else create_constant(np.full(node.size, np.nan))
                )
            elif isinstance(node, Standardised):
                self.resolve_node(node.operands[0])
                self._definitions[node] = self._standardised[node.operands[0]]
        return self._definitions.get(node, node)

    def _is_in_likelihood(self, variable: RandomVariable) -> bool:
        return (
            variable.block.role != "param"
            or variable.block.name in self.graph.design.spec.formula_names
        )

    def _lower_variable(self, variable: RandomVariable) -> Symbolic:
        u = Input(variable.size, (), int(self.index[variable][0]))
        variable_prior, role = variable.prior, variable.block.role
        if role == "cutpoint":
            return self._lower_increasing(variable, u)
        if variable in self.graph.scale_precisions:
            return self._lower_pooled_scale(variable, u)
        if self.is_random(variable) and variable_prior.is_normal:
            return self._lower_partially_centred(variable, u)
        if not self.priors and role != "param":
            return self._lower_without_prior(variable, u)
        start, unit = self._choose_start(variable)
        support = DISTRIBUTIONS[variable_prior.distribution].support
        lower = (
            create_constant(0.0)
            if support in ("positive", "unit")
            else variable_prior.arguments.get("lower")
        )
        upper = create_constant(1.0) if support == "unit" else variable_prior.arguments.get("upper")
        if not self.priors:  # A bound that is itself a param belongs to the prior alone.
            lower, upper = (
                bound if isinstance(bound, Constant) else None for bound in (lower, upper)
            )
        if lower is not None and upper is not None:
            width = upper - lower
            fraction = (start - self.evaluate_at_origin(lower)) / self.evaluate_at_origin(width)
            to_unit_interval = (
                partial(self._transform_ratio, variable)
                if role == "lambda"
                else _transform_logistic
            )
            share, jacobian = to_unit_interval(u, np.clip(fraction, 1e-9, 1 - 1e-9))
            value, jacobian = lower + width * share, jacobian + apply_function("log", width)
        elif (bound := upper if lower is None else lower) is not None:
            jacobian = u + np.log(np.abs(start - self.evaluate_at_origin(bound)))
            value = bound + apply_function("exp", jacobian) * (-1.0 if lower is None else 1.0)
        else:
            origin, scale = variable.frame or (create_constant(0.0), create_constant(1.0))
            if variable.name in self.tuning.widths:
                sd, (floor, precision) = (
                    self.graph.find_child_sds(variable)[0],
                    self.tuning.widths[variable.name],
                )
                origin, scale = (
                    create_constant(start),
                    1 / apply_function("sqrt", 1 / (sd * sd + floor) + precision),
                )
            scale = scale * (unit / self.evaluate_at_origin(scale))
            value = origin + scale * (u + (start - self.evaluate_at_origin(origin)) / unit)
            value += self._build_displacement(variable.far_centre) * variable_prior.sign
            jacobian = apply_function("log", scale)
            self.is_linear[self.index[variable]] = True
        if self.priors:
            density = LOG_DENSITIES[variable_prior.distribution](value, **variable_prior.arguments)
            self._terms.append(sum_elements(broadcast_to_size(density + jacobian, variable.size)))
        return value

    def _lower_increasing(self, variable: RandomVariable, u: Input) -> Symbolic:
        """The coordinates are the first member's change, and the logs of the gaps that follow."""
        assert variable.centre is not None
        start = self.tuning.starts.get(variable.name, self.evaluate_at_origin(variable.centre))
        is_gap, gaps = np.arange(variable.size) > 0, np.diff(start, prepend=start[0])
        self.is_linear[self.index[variable][0]] = True
        steps = apply_function("exp", u * is_gap) * gaps + u * ~is_gap
        rows, columns = np.tril_indices(variable.size)
        value = symbolic.multiply_sparse_matrix(rows, columns, np.ones(len(rows)), u.size, steps)
        value += self._build_displacement(variable.far_centre) + float(start[0])
        if self.priors:
            density = LOG_DENSITIES[variable.prior.distribution](value, **variable.prior.arguments)
            self._terms.append(sum_elements(density + u * is_gap + np.log(gaps + ~is_gap)))
        return value

    def _transform_ratio(
        self, variable: RandomVariable, u: Symbolic, start: Floats
    ) -> tuple[Symbolic, Symbolic]:
        """As `_transform_logistic`, but log-linear in `u` until just below 1.

        The posterior of log lambdas has linear ridges, which a logistic transform would curve.
        """
        sharpness = np.broadcast_to(
            self.tuning.sharpness.get(variable.name, _DEFAULT_SHARPNESS), variable.size
        )
        depth = -sharpness * np.log(start)
        offset = depth + np.log(-np.expm1(-depth))
        self.warps[self.index[variable]] = np.column_stack([sharpness, offset])
        a = u * sharpness + offset
        log_ratio = apply_function("softplus", a) / -sharpness
        return apply_function("exp", log_ratio), log_ratio - apply_function("softplus", -a)

    def _choose_start(self, variable: RandomVariable) -> tuple[Floats, Floats]:
        """Return an initial value of `variable` and its typical step size."""
        variable_prior, role = variable.prior, variable.block.role
        # Under `mle`, a param that only other priors use has no value.
        arguments = {
            name: np.nan_to_num(self.evaluate_at_origin(value), nan=1.0)
            for name, value in variable_prior.arguments.items()
        }
        location, standard_deviation = (
            np.broadcast_to(x, variable.size)
            for x in approximate_prior_moments(variable_prior.distribution, arguments)
        )
        low, high = sorted(bound * variable_prior.sign for bound in variable_prior.bounds)
        is_real = (low, high) == (-np.inf, np.inf)
        unit = (
            standard_deviation if role == "param" else np.minimum(variable.unit, standard_deviation)
        )
        if variable.name in self.tuning.starts:
            return self.tuning.starts[variable.name], unit
        if role == "param":  # At exactly 0, the factors that a param multiplies have no gradient.
            return location + 0.1 * standard_deviation * is_real, unit
        if variable.centre is not None and is_real:
            return self.evaluate_at_origin(variable.centre) * variable_prior.sign, unit
        if (
            role == "coefficient"
            and variable_prior.distribution != "Uniform"
            and (is_real or low == 0)
        ):
            # A vague prior's middle may be far beyond what the column's scale allows.
            max_magnitude = np.maximum(
                0.3 * variable.unit, np.abs(location) - 2 * standard_deviation
            )
            return np.clip(location, -max_magnitude, max_magnitude), unit
        return location, unit

    def _lower_without_prior(self, variable: RandomVariable, u: Input) -> Symbolic:
        """Return the value of `variable` for maximum likelihood.

        Bounds that a maximum may lie on are reached at finite `u`.
        """
        role, start = variable.block.role, self.tuning.starts.get(variable.name)
        bounds = next(
            a.default.bounds for a in self.graph.design.assignments if a.block is variable.block
        )
        default = next(
            a.default.prior for a in self.graph.design.assignments if a.block is variable.block
        )
        if role in ("cor", "allocation") or (role == "dispersion" and bounds[1] == 1):
            return 0.5 + 0.5 * apply_function(
                "sin", u + (0.0 if start is None else np.arcsin(2 * start - 1))
            )
        if role == "sd":
            return apply_function(
                "abs", (u + 1) * (0.5 * variable.unit if start is None else start)
            )
        if role == "lambda" and inverts_shares(self.graph.design.spec):
            # Lambda is a regression coefficient here, so a step can overshoot towards 0. A
            # transform whose gradient vanishes there would trap the optimiser.
            if bounds[1] == 1:
                return 0.5 + 0.5 * apply_function(
                    "sin", u + np.arcsin(0.6 if start is None else 2 * start - 1)
                )
            root = u + (1.0 if start is None else np.sqrt(start))
            return root * root
        if role == "lambda" and bounds[1] == 1:
            root = u + (0.5 if start is None else np.sqrt(np.maximum(1 / start - 1, 0.01)))
            return 1 / (1 + root * root)
        if start is None and role in ("dispersion", "lambda"):
            arguments = {
                name: self.evaluate_at_origin(value) for name, value in default.arguments.items()
            }
            start = np.broadcast_to(
                approximate_prior_moments(default.distribution, arguments)[0], variable.size
            )
        if bounds != (-np.inf, np.inf):
            sign = variable.prior.sign * (1 if bounds[0] == 0 else -1)
            return apply_function("exp", u) * (
                0.3 * sign * variable.unit if start is None else start
            )
        if start is None:
            start = (
                np.zeros(variable.size)
                if variable.centre is None
                else self.evaluate_at_origin(variable.centre) * variable.prior.sign
            )
        self.is_linear[self.index[variable]] = True
        return (
            u * variable.unit
            + start
            + self._build_displacement(variable.far_centre) * variable.prior.sign
        )

    def _build_displacement(self, origin: Symbolic | None) -> Symbolic:
        """Return `origin` minus its initial value, or 0 if it is None."""
        return create_constant(0.0) if origin is None else origin - self.evaluate_at_origin(origin)

    def _lower_partially_centred(self, variable: RandomVariable, u: Input) -> Symbolic:
        """Standardise each member of `variable` by its conditional posterior under a normal
        approximation of its likelihood.

        This gives the centred parameterisation where the data dominate the prior, the non-centred
        one where they do not, and interpolates as the sd changes. Without centring weights, `u` is
        the value itself.
        """
        mu, sigma = variable.prior.arguments["mu"], variable.prior.arguments["sigma"]
        is_log = variable.prior.distribution == "LogNormal"
        mu0, sigma0 = self.evaluate_at_origin(mu), self.evaluate_at_origin(sigma)
        start, weight = (
            self.tuning.starts.get(variable.name),
            self.tuning.centring.get(variable.name),
        )
        score0 = 0.0 if start is None else ((np.log(start) if is_log else start) - mu0) / sigma0
        centre = variable.centre if self.tuning.follow_centres else variable.far_centre
        shift = self._build_displacement(centre)
        shift += self._build_displacement(variable.frame[0] if variable.frame else None)
        ratio, displacement = sigma / sigma0, (mu0 - mu + shift) / sigma0
        if weight is None:
            scale_factor = 1 / ratio
            score = (u + (displacement + score0)) * scale_factor
            value = (u + score0) * sigma0 + (shift + mu0)  # Free of `mu`, for a sparse Jacobian.
        else:
            odds = weight / (1 - weight)
            gain = ratio * self._build_child_precision_ratio(variable, odds / sigma0**2)
            scale_factor = 1 / apply_function("sqrt", 1 + ratio * gain * odds)
            score = (
                u + (displacement * odds + score0 * (1 + odds)) * gain * scale_factor
            ) * scale_factor
            value = mu + sigma * score
        self._standardised[variable] = score
        self.is_linear[self.index[variable]] = True
        jacobian = sum_elements(apply_function("log", scale_factor)) * (
            variable.size / scale_factor.size
        )
        self._terms.append(
            sum_elements(score * score) * -0.5 + (jacobian - variable.size * HALF_LOG_TAU)
        )
        return apply_function("exp", value) if is_log else value

    def _lower_pooled_scale(self, variable: RandomVariable, u: Input) -> Symbolic:
        """Standardise the lognormal `variable` by its approximate conditional posterior.

        The Jacobian is then the Laplace correction for integrating it out, so the joint mode does
        not put its sd at 0.
        """
        mu, sigma = variable.prior.arguments["mu"], variable.prior.arguments["sigma"]
        precision, start = (
            self.graph.scale_precisions[variable],
            self.tuning.starts.get(variable.name),
        )
        mu0, sigma0 = self.evaluate_at_origin(mu), self.evaluate_at_origin(sigma)
        # The likelihood's centre, at which `u` = 0 reproduces the start.
        centre = (
            mu0
            if start is None
            else mu0 + (np.log(start) - mu0) * (1 + 1 / (precision * sigma0**2))
        )
        variance = 1 / (1 / (sigma * sigma) + precision)
        deviation = variance * precision * (centre - mu) + apply_function("sqrt", variance) * u
        score = deviation / sigma
        terms = (apply_function("log", variance / (sigma * sigma)) - score * score) * 0.5
        self._terms.append(sum_elements(terms) - self.priors * variable.size * HALF_LOG_TAU)
        return apply_function("exp", mu + deviation)

    def _build_child_precision_ratio(self, variable: RandomVariable, precision: Floats) -> Symbolic:
        """Return the precision that nested levels give each member of `variable`, relative to its
        initial value.

        It grows as their sd shrinks.
        """
        sd, level_counts = self.graph.find_child_sds(variable)
        if not level_counts.any():
            return create_constant(1.0)
        variance = self.evaluate_at_origin(sd) ** 2
        floor = np.maximum(
            level_counts / (precision + 1e-300) - variance, 0.01 * variance + (level_counts == 0)
        )
        return apply_function("/", variance + floor, sd * sd + floor)


def _transform_logistic(u: Symbolic, start: Floats) -> tuple[Symbolic, Symbolic]:
    """A value in (0, 1), and the log of its derivative."""
    odds = u + logit(start)
    return apply_function("logistic", odds), odds - 2 * apply_function("softplus", odds)
