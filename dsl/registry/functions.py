"""The closed set of functions, and how a call's arguments are matched to one."""

from dataclasses import dataclass
from typing import Literal

from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir.expressions import Call, Expression

FunctionKind = Literal["row", "learned", "across", "columns", "escape"]


@dataclass(frozen=True)
class Function:
    kind: FunctionKind
    required: tuple[str, ...] = ("x",)
    optional: tuple[str, ...] = ()
    variadic: bool = False
    takes_params: bool = False


_SMOOTH = Function("row", takes_params=True)
_LEARNED = Function("learned", optional=("by",))
FUNCTIONS = {
    **dict.fromkeys(("log", "log10", "log1p", "exp", "sqrt", "abs", "logistic"), _SMOOTH),
    **dict.fromkeys(("min", "max"), Function("row", ("a", "b"), variadic=True, takes_params=True)),
    "clip": Function("row", ("x", "lower", "upper"), takes_params=True),
    "if": Function("row", ("condition", "a", "b"), takes_params=True),
    "label": Function("row", variadic=True),
    "missing": Function("row"),
    **dict.fromkeys(("center", "scale", "minmax", "mean", "sd"), _LEARNED),
    "years": Function("learned"),
    **dict.fromkeys(("market_mean", "market_sum", "baseline"), Function("across")),
    "lag": Function("across", optional=("n", "along", "by", "fill")),
    "rival_mean": Function("across", ("x", "of", "per")),
    "regular_price": Function("across", ("x", "along"), ("by", "n")),
    "C": Function("columns", optional=("ref", "coding")),
    "poly": Function("columns", ("x", "degree")),
    "spline": Function("columns", optional=("df",)),
    "fourier": Function("columns", ("x", "period", "order")),
    "cross": Function("columns", ("x", "of", "per")),
    "I": Function("escape"),
    "offset": Function("escape", takes_params=True),
}
RIVAL_FUNCTIONS = frozenset({"cross", "rival_mean"})
"""These read other products' rows in the same period, even under `split by`."""
UNFILTERED_FUNCTIONS = RIVAL_FUNCTIONS | {"lag"}
"""These read rows that `keep` and `holdout` exclude."""


def bind_arguments(call: Call) -> dict[str, Expression]:
    """Return the arguments of `call`, a call to one of `FUNCTIONS`, keyed by parameter name."""
    function = FUNCTIONS[call.function]
    names = function.required + function.optional
    if function.variadic:
        names += tuple(f"x{n}" for n in range(len(names), len(call.arguments)))
    return match_arguments(call, names, function.required)


def match_arguments(
    call: Call, names: tuple[str, ...], required: tuple[str, ...] = ()
) -> dict[str, Expression]:
    usage_hint = f"Write `{call.function}({', '.join(names)})`."
    if len(call.arguments) > len(names):
        raise create_error(
            "bad-argument", call, f"`{call.function}` has too many arguments", usage_hint
        )
    arguments = dict(zip(names, call.arguments, strict=False))
    for keyword in call.keywords:
        if keyword.name not in names:
            message = f"`{call.function}` has no argument `{keyword.name}`"
            raise create_error("bad-argument", keyword, message, suggest_name(keyword.name, names))
        if keyword.name in arguments:
            raise create_error(
                "bad-argument", keyword, f"`{keyword.name}` is given twice", usage_hint
            )
        arguments[keyword.name] = keyword.value
    for name in required:
        if name not in arguments:
            raise create_error(
                "bad-argument", call, f"`{call.function}` needs `{name}`", usage_hint
            )
    return {name: arguments[name] for name in names if name in arguments}
