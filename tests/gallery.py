"""Example specs that together cover every part of the compiler."""

from functools import cache

from tests import samples
from tests.samples import LONG, SALES, WIDE

WIDE += "available av\n"
LONG += "available av\n"
SALES += "available acv\n"
NESTS = "nests { ab { a, b }, cd { c, d } }\n"
DEEP = "nests { abc { ab { a, b }, c }, d }\n"
DEMAND = SALES + "utility ~ log(price) + feature\n"

PANEL = {
    "ols": "y ~ x + log(price) + kind",
    "no intercept": "y ~ 0 + kind + kind:x",
    "intercept only": "y ~ 1",
    "bases": "y ~ poly(x, 2) + spline(z, df = 4) + fourier(date, period = 91, order = 2)",
    "learned": "scale(y) ~ scale(x, by = shop) + center(z) + minmax(price) + years(date)",
    "lag": "y ~ x + lag(x, along = date, by = shop, fill = 0)",
    "regular price": "y ~ x + log(price / regular_price(price, along = date, by = shop, n = 2))",
    "cross": 'keep shop == "s00"\ny ~ cross(log(price), of = shop, per = t)',
    "weights": "weights w\ny ~ x + (1 | shop)",
    "holdout": "holdout t > 16\ny ~ x + (1 + x | shop)",
    "new groups held out": 'holdout shop == "s03"\ny ~ x + (1 + x | shop)',
    "log response": "log(volume) ~ log(price) + offset(0.5 * x)",
    "student_t": "family student_t\nheavy ~ x + (1 | shop)",
    "log link": "family normal(link = log)\nvolume ~ x + log(price)",
    "lognormal": "family lognormal\nvolume ~ x + (1 + x || shop)",
    "gamma": "family gamma\nvolume ~ x + (1 | shop)",
    "poisson": "family poisson\ncount ~ x + offset(log(w)) + (1 + x | shop)",
    "negative_binomial": "family negative_binomial\ncount ~ x + kind + (1 | region/shop)",
    "zero-inflated": "family zero_inflated_negative_binomial\n"
    "let sold = count * (z > -0.5)\nsold ~ x + (1 | shop)",
    "bernoulli": "family bernoulli\nwon ~ x + log(price)",
    "binomial": "family binomial(trials = trials)\nwins ~ x + (1 | shop) + (1 | t)",
    "beta": "family beta\nrate ~ x + (1 | shop)",
    "drift": "y ~ x\npool intercept by region along date: ar1(step = 2)\n"
    "pool x along t: random_walk",
    "pooled sigma": "y ~ x + (1 | shop)\npool sigma by shop: partial",
    "three correlated": "y ~ x + z + (1 + x + z | shop)",
    "crossed": "y ~ x + (1 | shop) + (1 | t) + (1 | region:kind)",
    "factor slopes": "y ~ kind + (0 + kind | shop)",
    "slope without a mean": "y ~ 1 + (0 + x | shop)",
    "unpooled": "y ~ x + log(price)\npool intercept, x by shop: none",
    "hierarchy": "y ~ x\npool intercept, x by region > shop: partial",
    "correlated hierarchy": "y ~ x\npool intercept, x by region > shop: partial(correlated)",
    "combined groups": "y ~ x\npool x by region, kind: partial",
    "none then partial": "y ~ x\npool x by region: none\npool x by shop: partial",
    "signed": "y ~ x + log(price)\npool log(price) by shop: partial(negative)",
    "signed hierarchy": "y ~ x\npool x by region > shop: partial(positive)\nprior x ~ Normal(1, 1)",
    "pooled basis": "y ~ x + fourier(t, period = 10, order = 1)\npool fourier by shop: partial",
    "fix and tie": "y ~ x + z + price + kind\nfix z = 0.1\ntie kind[q], kind[r]\nfix sigma = 0.9",
    "fixed sd": "y ~ x + (1 | shop)\nfix sd(intercept | shop) = 0.5",
    "tied sds": "y ~ x + (1 + x || shop)\ntie sd(intercept | shop), sd(x | shop)",
    "written priors": """y ~ x + log(price) + (1 + x | shop)
        prior intercept ~ StudentT(3, mean(y), 2 * sd(y))
        prior log(price) ~ -Gamma(2, 2)
        prior sd(x | shop) ~ Exponential(2)
        prior cor(shop) ~ LKJ(3)
        prior sigma ~ HalfStudentT(nu = 10, sigma = 5)""",
    "hyperpriors": """y ~ x + log(price)
        pool log(price) by region: none
        param a ~ Gamma(3, 5)
        param b ~ Gamma(5, 3)
        prior log(price) ~ -Beta(a, b)""",
    "nonlinear": """rate ~ 0 + offset(height * logistic(growth * x)) + center(log(price))
        param height[region] ~ Normal(0, 5)
        param growth ~ HalfNormal(2)""",
    "pooled param": """y ~ offset(slope * x)
        param slope ~ Normal(0, 2)
        pool slope by shop: partial""",
    "param with a param": """y ~ offset(slope * x)
        param spread ~ HalfNormal(1)
        param slope[shop] ~ Normal(0.5, spread)""",
    "power": "volume ~ 0 + offset(a * price ^ b)\nparam a ~ LogNormal(1, 1)\n"
    "param b ~ Normal(-1, 1)",
}
CHOICES = {
    "mnl": "utility ~ price + time | income",
    "three parts": "utility ~ price | area | time",
    "no constants": "utility ~ price + time | 0",
    "constants only": "utility ~ 1",
    "sum to zero": "reference none\nutility ~ price | income",
    "nested": "utility ~ price + time | income\n" + NESTS,
    "nested, sum to zero": "reference none\nutility ~ price + time | income\n" + NESTS,
    "two levels": "weights w\nutility ~ price + time\n" + DEEP,
    "unbounded": "utility ~ price + time\n" + DEEP.replace("nests", "nests unbounded"),
    "tied lambdas": "utility ~ price + time\ntie lambda(ab), lambda[cd]\n" + NESTS,
    "fixed child": "utility ~ price + time\nfix lambda(ab) = 0.5\n" + DEEP,
    "lambda priors": "utility ~ price + time\nprior lambda ~ Beta(2, 2)\n"
    "prior price ~ Normal(-1, 0.5)\nprior intercept ~ Normal(0, 1)\n" + DEEP,
    "tied in nests": "utility ~ price + time\ntie intercept[a], intercept[b]\n" + NESTS,
    "fixed in nests": "utility ~ price + time\nfix intercept[a] = 0.2\nfix price = -1\n" + NESTS,
    "equations": "a ~ price_a + time_a\nb ~ time_b + price_b | income\nutility ~ 1\n"
    "c ~ price_c\nab ~ w\n" + NESTS,
    "outside": "outside d\nutility ~ price + time | income\nnests { ab { a, b }, c }",
    "map": "let t = { a: time_a, cd: 2 * time, else: 0 }\nutility ~ price + t\n" + NESTS,
    "mixed": "utility ~ price + time\npool price by person: partial",
    "mixed, signed": "utility ~ price + time\npool price by person: partial(negative)\n" + NESTS,
    "mixed, correlated": "utility ~ price + time + (0 + price + time | person)",
    "mixed intercepts": "utility ~ price + time\npool intercept by person: partial",
    "nested, by area": "utility ~ price + time + (1 + price | area)\n" + NESTS,
    "segments": "utility ~ price + time\npool intercept, price by area: none\n" + NESTS,
    "classes": "utility ~ price + time | 0\nclasses 2 by person",
    "classes in nests": "utility ~ price | 0\nclasses 2 by person ~ income\n" + NESTS,
    "overlapping": "utility ~ price + time\nnests overlapping { x { a, b }, y { b, c, d } }",
    "overlapping, mixed": "utility ~ price + time\npool price by person: partial\n"
    "nests overlapping { x { a, b }, y { b, c, d } }\nfix allocation[x/b] = 0.7",
    "control function": "utility ~ price + time\nlet z = price > 1.6\ninstrument price ~ z",
    "held-out people": "holdout person < 5\nutility ~ price\npool price by person: partial",
}
LONG_CHOICES = {
    "long": "utility ~ log(price) + time | income\nnests by pair",
    "long, intercepts by nest": "utility ~ price + time\npool intercept by pair: none",
    "long, relative price": "utility ~ I(price / market_mean(price)) + time:income",
}
MARKETS = {
    "sales": DEMAND,
    "multinomial": DEMAND + "family multinomial\nreference none",
    "tree": DEMAND + "nests by segment > brand",
    "by depth": DEMAND + "nests by segment > brand\ntie lambda by depth",
    "pooled tree": DEMAND + "nests by segment > brand\npool log(price) by segment > brand: partial",
    "pooled intercepts": DEMAND + "nests by brand\npool intercept by brand: partial",
    "brand prices": DEMAND + "pool log(price) by brand: none\nprior log(price) ~ Normal(-1, 0.5)",
    "store intercepts": DEMAND + "pool intercept by store: partial",
    "shocks": SALES + "utility ~ log(price) + feature + (1 | sku:week)",
    "store concentration": DEMAND + "pool concentration by store: partial",
    "market size": DEMAND + "market_size size\nnests by segment > brand",
    "market size, pooled": DEMAND + "market_size size\npool intercept by segment > brand: partial",
    "market terms": SALES + "market_size size\nutility ~ log(price) + holiday",
    "total": DEMAND + "nests by brand\ntotal ~ inclusive_value + holiday",
    "total by store": DEMAND + "total ~ inclusive_value + market_sum(feature) + (1 | store)",
    "held-out weeks": DEMAND + "nests by brand\nholdout week > 12\ntotal ~ inclusive_value",
    "lagged": SALES
    + "utility ~ log(price) + lag(feature, along = week, by = (store, sku), fill = 0)",
    "log_share": DEMAND + "family log_share\nmarket_size size",
    "log_share, closed": DEMAND + "family log_share",
    "log_share, pooled": DEMAND
    + "family log_share\nmarket_size size\npool feature by sku: partial",
    "instrument": DEMAND + "family log_share\nmarket_size size\ninstrument log(price) ~ cost\n"
    "holdout week > 12",
    "nested instrument": DEMAND + "family log_share\nmarket_size size\nnests by brand\n"
    "tie lambda by depth\ninstrument price ~ cost + market_mean(cost) + market_sum(feature)",
    "pooled instrument": DEMAND + "family log_share\nmarket_size size\ninstrument price ~ cost\n"
    "pool log(price) by sku: partial",
    "closed instrument": DEMAND + "family log_share\ninstrument price ~ cost",
}
_SPECS = {
    name: (start + text, sample)
    for start, specs, sample in [
        ("", PANEL, samples.simulate_panel),
        (WIDE, CHOICES, samples.simulate_wide),
        (LONG, LONG_CHOICES, samples.simulate_long),
        ("", MARKETS, samples.simulate_market),
    ]
    for name, text in specs.items()
}
NAMES = list(_SPECS)


@cache
def _load_sample(sample):
    return sample()


def get_example(name):
    """The text of a spec, and its data."""
    text, sample = _SPECS[name]
    return text, _load_sample(sample)
