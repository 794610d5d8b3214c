"""Clause keywords, operators and the descriptions of functions, for editors and highlighters."""

from choicec.dsl.registry.distributions import DISTRIBUTIONS
from choicec.dsl.registry.functions import FUNCTIONS

CLAUSES = (
    "along",
    "among",
    "by",
    "of",
    "per",
    "for",
    "where",
    "like",
    "within",
    "between",
    "ends",
    "from",
    "unbounded",
    "overlapping",
)
OPERATOR_WORDS = ("and", "or", "not", "in")
QUERY_DESCRIPTIONS = {
    "coef": "A parameter, by its name.",
    "elasticity": "The per cent change in units for 1% more of a column.",
    "diversion": "The share of the first alternative's lost units that goes to the second.",
    "change": "The relative change in units, volume, share, revenue or profit under a scenario.",
    "price": "The mean price of a product, nest or owner.",
    "margin": "Profit over revenue.",
    "P": "The posterior probability of a condition.",
}
FUNCTION_DESCRIPTIONS = {
    "log": "The natural logarithm.",
    "log1p": "log(1 + x).",
    "logistic": "1 / (1 + exp(-x)).",
    "clip": "x, held between two bounds.",
    "if": "a where the condition holds, and b elsewhere.",
    "label": "One label for each combination of the columns.",
    "missing": "1 where x is missing.",
    "center": "x less its mean in the fitting data.",
    "scale": "x less its mean, over its sd, both from the fitting data.",
    "minmax": "x rescaled so that the fitting data run from 0 to 1.",
    "mean": "The mean in the fitting data.",
    "sd": "The standard deviation in the fitting data.",
    "years": "Years since the first date in the fitting data.",
    "market_mean": "The mean over a market's alternatives.",
    "market_sum": "The sum over a market's alternatives.",
    "baseline": "x before any scenario.",
    "lag": "x at n periods earlier, which need not be the row before.",
    "regular_price": "x without temporary cuts, judged from n periods on each side.",
    "C": "x as a factor.",
    "poly": "A polynomial in x.",
    "spline": "A smooth curve in x.",
    "fourier": "Sines and cosines, for a season.",
    "rival_mean": "The mean of x over the other products in the same period; 0 if there is none.",
    "cross": "A coefficient for each other product's x in the same period.",
    "I": "Arithmetic inside a formula, with one coefficient.",
    "offset": "Added with no coefficient. It may use params.",
}


def format_signature(name: str) -> str | None:
    if name in DISTRIBUTIONS:
        defaults = DISTRIBUTIONS[name].defaults
        arguments = [
            f"{a} = {defaults[a]}" if a in defaults else a for a in DISTRIBUTIONS[name].arguments
        ]
    elif function := FUNCTIONS.get(name):
        optional = (f"{argument} = ..." for argument in function.optional)
        arguments = [*function.required, *optional, *["..."] * function.variadic]
    else:
        return None
    return f"{name}({', '.join(arguments)})"
