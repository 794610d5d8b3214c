"""Warns about user-specified priors whose scale or sign conflicts with the data."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.checks.collinearity import approximate_t_values
from choicec.compiler.expressions.symbolic import Constant
from choicec.compiler.parameters.priors import Prior, PriorAssignment
from choicec.compiler.predictors.price_terms import (
    find_price_terms,
    get_role_column,
    is_increasing_in,
)
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st

if TYPE_CHECKING:
    from choicec.compiler.design import Design

# In units of `Default.unit`: a coefficient that moves the outcome by its whole spread.
_MAX_PRIOR_DISTANCE, _MIN_PRIOR_EXTENT, _MAX_PRIOR_WIDTH = 10, 1 / 50, 1000
_MIN_DISPERSION_EXTENT = 1 / 15
_MIN_CONFLICTING_T_VALUE = 5


def check_prior_signs(design: Design) -> Iterator[Diagnostic]:
    spec, terms = design.spec, design.predictors.main.terms
    signed = [
        assignment for assignment in design.assignments if assignment.block.role == "coefficient"
    ]
    signed = [assignment for assignment in signed if _get_prior_sign(assignment.prior)]
    if not signed:
        return
    role = get_role_column(spec, "price")
    prices = {
        t.block for t in find_price_terms(design) if is_increasing_in(spec, t.term.factors[0], role)
    }
    # Least squares is a valid reference only for linear terms. Price is often endogenous, so
    # a negative prior on it may be correct whatever the sign of the least-squares estimate.
    is_plain = not (spec.params or spec.find_first(st.Instrument))
    written = [
        assignment
        for assignment in signed
        if assignment.prior.written and assignment.block not in prices
    ]
    t_values = approximate_t_values(design) if written and is_plain else {}
    for assignment in signed:
        name, sign, prior_node = (
            assignment.block.name,
            _get_prior_sign(assignment.prior),
            assignment.prior.written,
        )
        t_value = next(
            (t_values.get(term, 0.0) for term in terms if term.block is assignment.block), 0.0
        )
        if assignment.block in prices and sign > 0:
            qualifier = "can only be" if assignment.prior.bounds[0] >= 0 else "is almost surely"
            message = f"`{name}` {qualifier} positive, so a higher price raises demand"
            hint = "Flip the sign: `partial(negative)`, or a prior such as `-LogNormal(0, 1)`."
            yield create_diagnostic(
                "positive-price", prior_node or assignment.block.node, message, hint
            )
        elif (
            prior_node
            and assignment.block not in prices
            and sign * t_value < -_MIN_CONFLICTING_T_VALUE
        ):
            prior_sign, data_sign = ("positive", "negative")[::sign]
            message = (
                f"the prior makes `{name}` {prior_sign}, and in the data it is clearly {data_sign}"
            )
            hint = "Check the prior's sign, and look for a common cause that the model lacks."
            yield create_diagnostic("prior-sign", prior_node, message, hint)


def check_prior_scales(design: Design) -> Iterator[Diagnostic]:
    for assignment in design.assignments:
        interval = (
            _approximate_prior_interval(assignment.prior, 3) if assignment.prior.written else None
        )
        scale = _estimate_parameter_scale(design, assignment) if interval else None
        if interval is None or scale is None:
            continue
        centre, unit = scale
        low, high = (np.broadcast_to(end - centre, unit.shape) for end in interval)
        nearest = np.maximum(np.maximum(low, -high), 0) / unit
        farthest = np.maximum(np.abs(low), np.abs(high)) / unit
        min_extent = (
            _MIN_DISPERSION_EXTENT if assignment.block.role == "dispersion" else _MIN_PRIOR_EXTENT
        )
        if (nearest > _MAX_PRIOR_DISTANCE).all():
            problem = "far beyond what the data allow"
        elif (farthest < min_extent).all() and assignment.block.role != "intercept":
            problem = "so tight that it holds the parameter near 0"
        elif ((high - low) / 6 > _MAX_PRIOR_WIDTH * unit).all():
            problem = "over 1,000 times too wide"
        else:
            continue
        message = f"the prior on `{assignment.block.name}` is {problem}"
        size = f"{centre:.3g} +- " * bool(centre) + f"{np.median(unit):.3g}"
        hint = f"In the units written, the data's scale is about {size}. Rescale it, or remove it."
        yield create_diagnostic("prior-scale", assignment.prior.written, message, hint)


def _estimate_parameter_scale(
    design: Design, assignment: PriorAssignment
) -> tuple[float, Floats] | None:
    """Return the location and scale that the data imply for the parameter of `assignment`, or
    None if they imply none.
    """
    block, main, unit = (
        assignment.block,
        design.likelihoods[0],
        assignment.default.unit[assignment.members],
    )
    terms = design.predictors.main.terms
    if block.role == "coefficient" and any(term.block is block for term in terms):
        return 0.0, unit
    if not design.outcome.is_gaussian or main.predictor.offsets:
        return None
    y = main.compute_working_response()
    if block.name == "sigma" and not main.predictor.effects and len(design.parameters.names) < 50:
        return 0.0, np.full(1, y.std())
    if block.role != "intercept":
        return None
    # The intercept is uncentred, so each slope shifts it in proportion to its column's mean.
    units = {other.block: other.default.unit.max() for other in design.assignments}
    slope_contribution = sum(
        units.get(term.block, 0.0) * abs(piece.values.mean())
        for term in terms
        for piece in term.pieces
        if term.block and piece.values is not None
    )
    return float(y.mean()), unit + slope_contribution


def _get_prior_sign(prior: Prior) -> int:
    low, high = _approximate_prior_interval(prior, 2) or prior.bounds
    return int(np.all(low >= 0)) - int(np.all(high <= 0))


def _approximate_prior_interval(prior: Prior, sd_count: float) -> tuple[Floats, Floats] | None:
    """Approximate the interval within `sd_count` standard deviations of the centre of `prior`;
    None if an argument is itself a parameter.
    """
    arguments = {name: a.values for name, a in prior.arguments.items() if isinstance(a, Constant)}
    if len(arguments) < len(prior.arguments):
        return None
    if "nu" in arguments:
        sd_count *= 1 + 3 / float(arguments["nu"].min())
    location: Floats | float
    match prior.distribution:
        case "Normal" | "StudentT" | "TruncatedNormal" | "LogNormal":
            location, width = arguments["mu"], arguments["sigma"]
        case "HalfNormal" | "HalfStudentT":
            location, width = 0.0, arguments["sigma"]
        case "Cauchy" | "HalfCauchy":
            location, width = arguments.get("alpha", 0.0), 5 * arguments["beta"]
        case "Laplace" | "Logistic":
            location, width = arguments["mu"], 1.7 * arguments["b" if "b" in arguments else "s"]
        case "Exponential":
            location = width = 1 / arguments["lam"]
        case "Gamma":
            location, width = (
                arguments["alpha"] / arguments["beta"],
                arguments["alpha"] ** 0.5 / arguments["beta"],
            )
        case _ if np.isfinite(prior.bounds).all():
            return np.full(1, prior.bounds[0]), np.full(1, prior.bounds[1])
        case _:
            return None
    ends = np.array([location - sd_count * width, location + sd_count * width])
    ends = np.exp(ends) if prior.distribution == "LogNormal" else ends
    low, high = np.clip(np.sort(prior.sign * ends, axis=0), *prior.bounds)
    return low, high
