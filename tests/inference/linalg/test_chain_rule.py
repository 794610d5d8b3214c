"""The Hessian that is assembled case by case, against dense finite differences."""

import numpy as np
import pytest

from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.parameters.graph import Tuning
from choicec.inference.hessian_sparsity import get_random_effect_coordinates
from choicec.inference.linalg.chain_rule import ChainRule
from choicec.inference.linalg.sparse_derivatives import NoSparseDerivativeError
from tests import samples
from tests.samples import SALES, WIDE
from tests.support import lower_spec

PANEL, MARKET = samples.simulate_panel(8, 9), samples.simulate_market(2, 6)
SMALL_SALES = MARKET.assign(units=MARKET["units"] // 100)
ORDER = MARKET.groupby(["store", "week"])["units"].rank("first")
RANKS = MARKET.assign(order=ORDER.where(ORDER < 4), best=(ORDER == 1) * 1, worst=(ORDER == 2) * 1)
CROSSED = "x + (1 + x | shop) + (1 | t)\n"
MODELS = {
    "normal": (f"y ~ {CROSSED}weights w", PANEL),
    "large units": (f"let big = 1e9 * y\nbig ~ {CROSSED}", PANEL),
    "student": (f"heavy ~ {CROSSED}family student_t", PANEL),
    "negative binomial": (f"count ~ {CROSSED}family negative_binomial", PANEL),
    "binomial": (f"wins ~ {CROSSED}family binomial(trials = trials)", PANEL),
    "nested": ("count ~ x + (1 | region/shop) + (1 | t)\nfamily poisson", PANEL),
    "ar1": ("count ~ x + (1 | shop)\npool x along t: ar1\nfamily poisson", PANEL),
    "sales": (
        f"{SALES}utility ~ log(price) + (1 | sku:week) + (1 | sku:store)\nnests by segment\n"
        "pool log(price) by week: partial\nfamily multinomial",
        MARKET,
    ),
    "instrument": (
        f"{SALES}utility ~ log(price) + (0 + log(price) | week)\ninstrument log(price) ~ cost\n"
        "family multinomial",
        MARKET,
    ),
    "ordered": ("w ~ x + (1 | shop) + (1 | t)\nfamily ordered(levels = (1, 2, 3))", PANEL),
    "total": (f"{SALES}utility ~ (1 | sku)\ntotal ~ inclusive_value + holiday", SMALL_SALES),
    "outside good": (f"{SALES}utility ~ (1 | sku:week)\nmarket_size size", SMALL_SALES),
    "log share": (f"{SALES}utility ~ (1 | sku:week)\nmarket_size size\nfamily log_share", MARKET),
    "rank": ("rank order of sku per store, week\nutility ~ price + (1 | sku:week)", RANKS),
    "best-worst": (
        "best_worst best, worst of sku per store, week\nutility ~ (1 | sku:week)",
        RANKS,
    ),
    "choice": (
        f"{WIDE}utility ~ price + time\navailable av\npool price, time by person: partial",
        samples.simulate_wide(60),
    ),
}


def build_density(text, data, is_partially_centred=False):
    lowered = lower_spec(text + "\n", data, fast_forms=False)
    effects = [v for v in lowered.graph.variables if v.block.role == "effect"]
    centring = {v.name: np.full(v.size, 0.6) for v in effects if is_partially_centred}
    density = LogPosterior(lowered, True, Tuning(centring=centring))
    return density, get_random_effect_coordinates(density.coordinates)


def differentiate(function, x, directions, step):
    changes = [function(x + step * each) - function(x - step * each) for each in directions]
    return np.array(changes) / (2 * step)


@pytest.mark.parametrize("is_partially_centred", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_hessian_and_its_derivative_match_finite_differences(name, is_partially_centred):
    density, effects = build_density(*MODELS[name], is_partially_centred)
    chain_rule, rng = ChainRule(density, effects, effects[:0]), np.random.default_rng(0)
    x, local = rng.normal(0, 0.05, density.coordinates.size), chain_rule.coordinates

    def factor_hessian(point):
        return chain_rule.factor_hessian(point, None, None)

    factor = factor_hessian(x)
    expected = -differentiate(
        lambda p: density.program(p)[1][local], x, np.eye(len(x))[local], 1e-5
    )
    inverse_factor = factor.solve_factor(np.eye(len(local)))
    whitened = inverse_factor @ expected @ inverse_factor.T
    np.testing.assert_allclose(whitened, np.eye(len(local)), atol=1e-4)

    directions = rng.normal(size=(3, len(x)))
    np.testing.assert_allclose(
        directions @ chain_rule.differentiate_log_determinant(x, factor),
        differentiate(lambda p: factor_hessian(p).log_determinant, x, directions, 1e-4),
        rtol=1e-3,
        atol=1e-3,
    )
    slopes = differentiate(
        lambda p: density.compute_parameters(p[None])[0], x, np.eye(len(x))[local], 1e-3
    )
    variances = ((inverse_factor @ slopes) ** 2).sum(axis=0)
    np.testing.assert_allclose(
        chain_rule.compute_parameter_variances(x, factor), variances, atol=1e-8 * variances.max()
    )


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("y ~ x\npool x by shop: partial(positive)", PANEL),
        (f"{SALES}utility ~ price\ntotal ~ 1 + (1 | week)", MARKET),
    ],
)
def test_effects_outside_an_affine_predictor_are_refused(text, data):
    density, effects = build_density(text, data)
    with pytest.raises(NoSparseDerivativeError):
        ChainRule(density, effects, effects[:0])
