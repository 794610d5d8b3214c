"""The distributions that a prior may use. Names, arguments and defaults are PyMC's."""

from dataclasses import dataclass, field
from typing import Literal

from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir.expressions import Call, Chain, Expression, Number, Unary
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.functions import match_arguments

Support = Literal["real", "positive", "unit", "interval", "correlation"]


@dataclass(frozen=True)
class Distribution:
    support: Support
    arguments: tuple[str, ...]
    defaults: dict[str, str] = field(default_factory=dict)
    alternatives: tuple[str, ...] = ()
    """Keywords of another parameterisation, which `_standardize_arguments` converts."""


_STANDARD_DEFAULTS = {"mu": "0", "sigma": "1"}
DISTRIBUTIONS = {
    "Normal": Distribution("real", ("mu", "sigma"), _STANDARD_DEFAULTS, ("tau",)),
    "StudentT": Distribution("real", ("nu", "mu", "sigma"), _STANDARD_DEFAULTS, ("lam",)),
    "Cauchy": Distribution("real", ("alpha", "beta")),
    "Laplace": Distribution("real", ("mu", "b")),
    "Logistic": Distribution("real", ("mu", "s"), {"mu": "0", "s": "1"}),
    "Gumbel": Distribution("real", ("mu", "beta")),
    "HalfNormal": Distribution("positive", ("sigma",), _STANDARD_DEFAULTS, ("tau",)),
    "HalfStudentT": Distribution("positive", ("nu", "sigma"), _STANDARD_DEFAULTS, ("lam",)),
    "HalfCauchy": Distribution("positive", ("beta",)),
    "Exponential": Distribution("positive", ("lam",), {"lam": "1"}, ("scale",)),
    "Gamma": Distribution("positive", ("alpha", "beta"), {}, ("mu", "sigma")),
    "InverseGamma": Distribution("positive", ("alpha", "beta"), {"beta": "1"}, ("mu", "sigma")),
    "LogNormal": Distribution("positive", ("mu", "sigma"), _STANDARD_DEFAULTS, ("tau",)),
    "Weibull": Distribution("positive", ("alpha", "beta")),
    "Beta": Distribution("unit", ("alpha", "beta"), {}, ("mu", "sigma", "nu")),
    "Kumaraswamy": Distribution("unit", ("a", "b")),
    "LogitNormal": Distribution("unit", ("mu", "sigma"), _STANDARD_DEFAULTS, ("tau",)),
    "Uniform": Distribution("interval", ("lower", "upper"), {"lower": "0", "upper": "1"}),
    "TruncatedNormal": Distribution(
        "interval", ("mu", "sigma", "lower", "upper"), _STANDARD_DEFAULTS
    ),
    "LKJ": Distribution("correlation", ("eta",), {"eta": "1"}),
}
BOUNDS = ("lower", "upper")


def must_be_positive(distribution: str, argument: str) -> bool:
    return argument not in ("mu", *BOUNDS) and (distribution, argument) != ("Cauchy", "alpha")


@dataclass(frozen=True)
class ParsedPrior:
    distribution: str
    arguments: dict[str, Expression]
    """In the standard parameterisation, defaults filled in."""
    sign: int


def parse_prior(expression: Expression) -> ParsedPrior:
    sign = 1
    if isinstance(expression, Unary) and expression.operator == "-":
        sign, expression = -1, expression.operand
    if not isinstance(expression, Call):
        message = f"`{format_expression(expression)}` is not a distribution"
        hint = "Write one such as `Normal(0, 1)`; to hold a parameter at a value, use `fix`."
        raise create_error("bad-prior", expression, message, hint)
    name = expression.function
    if name not in DISTRIBUTIONS:
        message = f"there is no distribution `{name}`"
        raise create_error(
            "unknown-distribution", expression, message, suggest_name(name, DISTRIBUTIONS)
        )
    distribution = DISTRIBUTIONS[name]
    usage_hint = f"Write `{name}({', '.join(distribution.arguments)})`."
    if len(expression.arguments) > len(distribution.arguments):
        raise create_error(
            "bad-argument", expression, f"`{name}` has too many arguments", usage_hint
        )
    supplied = _standardize_arguments(
        name, match_arguments(expression, distribution.arguments + distribution.alternatives)
    )
    if not supplied.keys() <= set(distribution.arguments):
        raise create_error(
            "bad-argument", expression, "these arguments do not go together", usage_hint
        )
    arguments = {}
    for argument in distribution.arguments:
        if argument in supplied:
            arguments[argument] = supplied[argument]
        elif argument in distribution.defaults:
            arguments[argument] = Number(text=distribution.defaults[argument])
        elif argument not in BOUNDS:
            raise create_error(
                "bad-argument", expression, f"`{name}` needs `{argument}`", usage_hint
            )
    return ParsedPrior(name, arguments, sign)


def _standardize_arguments(name: str, arguments: dict[str, Expression]) -> dict[str, Expression]:
    one, two = Number(text="1"), Number(text="2")
    precision = next((key for key in ("tau", "lam") if key in arguments), None)
    if name == "Exponential":
        return (
            {"lam": _create_binary_op(one, "/", arguments["scale"])}
            if arguments.keys() == {"scale"}
            else arguments
        )
    if precision and "sigma" not in arguments:
        other_arguments = {key: value for key, value in arguments.items() if key != precision}
        return other_arguments | {
            "sigma": _create_binary_op(arguments[precision], "^", Number(text="-0.5"))
        }
    if (
        name not in ("Gamma", "InverseGamma", "Beta")
        or len(arguments) != 2
        or "mu" not in arguments
    ):
        return arguments
    mean = arguments["mu"]
    if "sigma" in arguments:
        rate = _create_binary_op(mean, "/", _create_binary_op(arguments["sigma"], "^", two))
        if name == "Gamma":
            return {"alpha": _create_binary_op(mean, "*", rate), "beta": rate}
        if name == "InverseGamma":
            shape = _create_binary_op(_create_binary_op(mean, "*", rate), "+", two)
            return {
                "alpha": shape,
                "beta": _create_binary_op(mean, "*", _create_binary_op(shape, "-", one)),
            }
        arguments = {
            "nu": _create_binary_op(
                _create_binary_op(rate, "*", _create_binary_op(one, "-", mean)), "-", one
            )
        }
    if "nu" not in arguments:
        return arguments
    return {
        "alpha": _create_binary_op(mean, "*", arguments["nu"]),
        "beta": _create_binary_op(_create_binary_op(one, "-", mean), "*", arguments["nu"]),
    }


def _create_binary_op(left: Expression, operator: str, right: Expression) -> Chain:
    return Chain(span=left.span or right.span, operators=(operator,), operands=(left, right))
