"""The features that generated specs combine, and the spec text for a combination of them."""

from types import SimpleNamespace

from hypothesis import strategies as st

MODELS = {
    "log": ("regression", "log(units)", None),
    "sales": ("sales", "utility", None),
    "choice": ("choice", "utility", None),
    "identity": ("regression", "units", None),
    "sqrt": ("regression", "sqrt(units)", None),
    "poisson": ("regression", "units", "poisson"),
    "negative_binomial": ("regression", "units", "negative_binomial"),
    "gamma": ("regression", "units", "gamma"),
    "lognormal": ("regression", "units", "lognormal"),
    "student_t": ("regression", "log(units)", "student_t"),
    "binomial": ("regression", "units", "binomial(trials = visits)"),
    "multinomial": ("sales", "utility", "multinomial"),
    "dirichlet_multinomial": ("sales", "utility", "dirichlet_multinomial"),
    "log_share": ("sales", "utility", "log_share"),
    "probit": ("regression", "units", "binomial(trials = visits, link = probit)"),
    "ordered": ("regression", "units", "ordered(levels = (1, 2, 3, 4))"),
    "rank": ("choice", "utility", None),
    "best_worst": ("choice", "utility", None),
    "scale": ("choice", "utility", None),
    "wtp_space": ("choice", "utility", None),
}
"""Each model's kind, left side and family."""

OPTIONS = {
    "price": ("log", "linear", "scale", "relative", "poly", "spline"),
    "covariate": (None, "deal", "by_product", "income", "interaction", "seasonal"),
    "lag": (None, "price", "outcome"),
    "pooling": (
        None,
        "fixed_slopes",
        "fixed_intercepts",
        "random_slopes",
        "random_intercepts",
        "drift",
    ),
    "nests": (None, "written", "by_column"),
    "category": (None, "market_size", "total", "outside"),
    "availability": (None, "binary", "fractional"),
    "weights": (None, "frequency", "sampling"),
    "cluster": (None, "none", "store", "two_way"),
    "keep": (None, "weeks", "store", "holdout"),
    "split": (None, "region"),
    "instrument": (None, "price"),
    "consumers": (None, "random"),
    "roles": (None, "cost"),
    "pricing": (None, "shelf", "follow", "nash", "range", "merger"),
    "action": ("multiply", "add_where", "assign", "two_actions", "remove"),
    "data_seed": tuple(range(20)),
}
"""The first option of each feature is the one that a failing example shrinks to."""

_EXCLUDED_OPTIONS = {
    "regression": {
        "nests": {"written", "by_column"},
        "category": {"market_size", "total", "outside"},
        "availability": {"binary", "fractional"},
        "action": {"remove"},
        "pricing": {"nash", "range", "merger"},
    },
    "sales": {},
    "choice": {"category": {"market_size", "total"}},
}
_EXCLUDED_BY_MODEL = {
    "ordered": {"lag": {"outcome"}, "pooling": {"fixed_intercepts"}, "instrument": {"price"}},
    "rank": {"nests": {"written", "by_column"}, "lag": {"outcome"}},
    "best_worst": {"nests": {"written", "by_column"}},
    "scale": {"instrument": {"price"}},
    "wtp_space": {"instrument": {"price"}, "price": set(OPTIONS["price"][1:])},
}
STORES = ("north", "south", "east", "west", "harbour", "airport")
PRODUCTS = ("apple", "berry", "cherry", "damson")


def get_options(model, feature):
    excluded = _EXCLUDED_OPTIONS[MODELS[model][0]].get(feature, set())
    excluded = excluded | _EXCLUDED_BY_MODEL.get(model, {}).get(feature, set())
    return [option for option in OPTIONS[feature] if option not in excluded]


class Features(SimpleNamespace):
    def __init__(self, model="log", **options):
        super().__init__(model=model, **{name: x[0] for name, x in OPTIONS.items()} | options)

    def __repr__(self):
        changed = {name: x for name, x in vars(self).items() if x != OPTIONS.get(name, [None])[0]}
        return f"Features({', '.join(f'{name}={x!r}' for name, x in changed.items())})"

    @property
    def kind(self):
        return MODELS[self.model][0]

    @property
    def has_consumers(self):
        is_suitable = (self.model, self.category) == ("log_share", "market_size")
        return self.consumers and is_suitable and self.lag != "outcome"

    @property
    def has_random_effects(self):
        return self.pooling in ("random_slopes", "random_intercepts", "drift")


@st.composite
def draw_features(draw, models=tuple(MODELS), **allowed):
    """Draw a combination from `models`, with the features in `allowed` limited to those options."""
    kind = draw(st.sampled_from(list(dict.fromkeys(MODELS[model][0] for model in models))))
    model = draw(st.sampled_from([model for model in models if MODELS[model][0] == kind]))
    chosen, allowed = {}, {"pricing": (None,)} | allowed  # Only its own properties query it.
    for name in OPTIONS:
        options = [x for x in get_options(model, name) if x in allowed.get(name, OPTIONS[name])]
        chosen[name] = draw(st.sampled_from(options))
    return Features(model, **chosen)


def get_price_term(features):
    product = "sku" if features.kind == "regression" else "alternative"
    return {
        "log": "money" if features.model == "wtp_space" else "log(price)",
        "linear": "price",
        "scale": "scale(log(price))",
        "relative": f"I(price / mean(price, by = {product}))",
        "poly": "poly(price, 2)",
        "spline": "spline(price, df = 4)",
    }[features.price]


def build_statements(features, is_wide=False):
    """Return the spec's statements, including a scenario called `change`."""
    kind, _, family = MODELS[features.model]
    price = get_price_term(features)
    layouts = {
        "sales": "sales units of sku per store, week",
        "choice": "choice units of sku per store, week",
        "rank": "rank rank of sku per store, week",
        "best_worst": "best_worst units, worst of sku per store, week",
    }
    layout = layouts.get(features.model, layouts.get(kind))
    statements = [
        f"choice chosen among {', '.join(PRODUCTS)}" if is_wide else layout,
        family and f"family {family}",
        _build_formula(features, is_wide),
        features.model == "scale" and "let elapsed = week / 12",
        features.model == "scale" and "scale ~ elapsed",
        # A group has as few as 36 choices, for which a free scale may have no finite maximum.
        features.model == "scale" and "fix scale:elapsed = 0.5",
        features.model == "wtp_space" and "let money = log(price)",
        features.model == "wtp_space" and "wtp_space money",
        {
            "fixed_slopes": f"pool {price} by store: none",
            "fixed_intercepts": "pool intercept by store: none",
            "random_slopes": f"pool {price} by store: partial",
            "random_intercepts": "pool intercept by store: partial",
            "drift": "pool display along week: random_walk",
        }.get(features.pooling),
        {
            "written": "nests { soft { apple, berry }, cherry, damson }",
            "by_column": "nests by segment",
        }.get(features.nests),
        {
            "market_size": "market_size visits",
            "total": "total ~ inclusive_value + income",
            "outside": "outside damson",
        }.get(features.category),
        {"binary": "available listed", "fractional": "available acv"}.get(features.availability),
        {"frequency": "weights copies", "sampling": "sampling_weights survey_weight"}.get(
            features.weights
        ),
        {
            "weeks": "keep week != 3 and week > 1",
            "store": 'keep store != "south"',
            "holdout": "holdout week > 9 and week < 13",
        }.get(features.keep),
        {
            "none": "cluster none",
            "store": "cluster by store",
            "two_way": "cluster by store, week",
        }.get(features.cluster),
        features.split and "split by region",
        features.instrument and "instrument price ~ freight + tariff",
        features.has_consumers and "consumers { points: 3 }\npool display by consumer: partial",
        features.has_consumers and "fix sd(display|consumer) = 0.4",
        _build_roles(features),
        _build_pricing_block(features),
        f"scenario change {{ {_build_actions(features)} }}",
    ]
    return [statement for statement in statements if statement]


def _build_formula(features, is_wide):
    kind, left, _ = MODELS[features.model]
    series = "store" if is_wide else "(store, sku)"
    outcome = "chosen == alternative" if is_wide else "units"
    generic = [
        get_price_term(features),
        "display",
        "sku" if kind == "regression" else None,
        {
            "price": f"lag(price, along = week, by = {series}, fill = 0)",
            "outcome": f"log1p(abs(lag({outcome}, along = week, by = {series}, fill = 1)))",
        }.get(features.lag),
    ]
    season = "fourier(week, period = 7, order = 1)"
    if kind == "regression":
        covariates = {"by_product": "deal:sku", "income": "income", "seasonal": season}
    else:
        covariates = {"by_product": "| 1 | deal", "income": "| income", "seasonal": f"| {season}"}
    covariates |= {"deal": "deal", "interaction": "deal + deal:income"}
    right = " + ".join(filter(None, [*generic, covariates.get(features.covariate)]))
    return f"{left} ~ {right.replace('+ |', '|')}"


def _build_roles(features):
    has_cost = features.roles or features.pricing not in (None, "merger")
    roles = ["cost: cost"] * bool(has_cost) + ["owner: firm"] * bool(features.pricing)
    return roles and f"roles {{ price: price, {', '.join(roles)} }}"


def _build_pricing_block(features):
    """Return an `optimize` block called `plan`, or a scenario called `merger`."""
    if features.pricing in (None, "merger"):
        merger = 'scenario merger {\nfirm = "Us" where firm == "Them"\nequilibrium\n}'
        return features.pricing and merger
    shelf = "price between 1.4 and 2.5\nprice ends in 0.49, 0.99"
    decisions = {
        "shelf": f'{shelf}\nsubject to price("apple") + 0.5 <= price("cherry")',
        "follow": f"{shelf}\nrivals follow 0.5",
        "nash": f"{shelf}\nrivals nash",
        "range": "remove up to 1",
    }[features.pricing]
    return f"optimize plan {{\nmaximize profit for Us where week > 6\n{decisions}\n}}"


def _build_actions(features):
    def select(product):
        return f'where sku == "{product}"' if features.kind == "regression" else f"for {product}"

    return {
        "multiply": f"price *= 1.1 {select('apple')}",
        "add_where": "price += 0.2 where week > 5",
        "assign": f"display = 1.5 {select('berry')}",
        "two_actions": f"price *= 0.9 {select('apple')}\ndisplay = 0 {select('cherry')}",
        "remove": "remove berry",
    }[features.action]


def apply_actions(features, data):
    """Return `data` edited as the scenario `change` describes."""
    edited = data.copy()
    match features.action:
        case "multiply":
            edited.loc[data["sku"] == "apple", "price"] *= 1.1
        case "add_where":
            edited.loc[data["week"] > 5, "price"] += 0.2
        case "assign":
            edited.loc[data["sku"] == "berry", "display"] = 1.5
        case "two_actions":
            edited.loc[data["sku"] == "apple", "price"] *= 0.9
            edited.loc[data["sku"] == "cherry", "display"] = 0
        case "remove":
            edited = edited[data["sku"] != "berry"]
    return edited


def select_fitted_rows(features, data):
    """Return the mask of the rows that `keep` and `holdout` leave in the fit."""
    weeks = data["week"]
    return {
        None: weeks == weeks,
        "weeks": (weeks != 3) & (weeks > 1),
        "store": data["store"] != "south",
        "holdout": ~weeks.between(10, 12),
    }[features.keep]
