from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import choicec

CONFOUNDED = "g -> x, g -> y, x -> y"
M_SHAPED = "a -> x, a -> m, b -> m, b -> y, x -> y"


def check_causal_graph(model, graph):
    return choicec.check(choicec.parse(f"{model}\ncauses {{ {graph} }}\neffect x -> y"))


@pytest.mark.parametrize(
    ("model", "graph", "code"),
    [
        ("y ~ x", CONFOUNDED, "open-back-door"),
        ("log(y) ~ log(x) + C(g)", CONFOUNDED, None),
        ("y ~ x + (1 | g)", CONFOUNDED, None),
        ("y ~ x\nsplit by g", CONFOUNDED, None),
        ("let h = g > 2\nlet p = log(x)\ny ~ p + h", CONFOUNDED, None),
        ("y ~ x\npool intercept by g: none", CONFOUNDED, None),
        ("y ~ x\npool intercept by g: complete", CONFOUNDED, "open-back-door"),
        ("y ~ x\npool x by g: partial", CONFOUNDED, "open-back-door"),
        ("y ~ x + lag(g, along = t)", CONFOUNDED, "open-back-door"),
        ("sales y of g per t\nutility ~ x", CONFOUNDED, None),
        ("sales y of g per t\nutility ~ x | 0", CONFOUNDED, "open-back-door"),
        (
            "sales y of k per t\nmarket_size 9\nfamily log_share\nutility ~ x\ninstrument x ~ z",
            CONFOUNDED + ", z -> x",
            None,
        ),
        ("y ~ x + m", "x -> m -> y", "adjusts-mediator"),
        ("y ~ x + d", "x -> m -> y, m -> d", "adjusts-mediator"),
        ("y ~ x + m", "x -> y, m -> y", None),
        ("y ~ x + c", "x -> y, x -> c, y -> c", "adjusts-collider"),
        ("y ~ x + m", M_SHAPED, "adjusts-collider"),
        ("y ~ x + d", M_SHAPED + ", m -> d", "adjusts-collider"),
        ("y ~ x + m + b", M_SHAPED, None),
        ("y ~ x", M_SHAPED, None),
        ("y ~ g", CONFOUNDED, "effect-not-modelled"),
        ("y ~ x\nallow open-back-door", CONFOUNDED, None),
    ],
)
def test_causal_graph_reports_expected_code(model, graph, code):
    assert [diagnostic.code for diagnostic in check_causal_graph(model, graph)] == [code] * bool(
        code
    )


def test_hint_lists_sufficient_adjustment_set():
    (diagnostic,) = check_causal_graph(
        "y ~ x + a", "a -> x, a -> y, b -> x, b -> y, c -> x, c -> y, x -> y, d -> y"
    )
    assert diagnostic.hint.startswith("Adjust for `b`, `c`,")


ORDER = ["a", "b", "c", "x", "m", "y", "d"]
PAIRS = list(combinations(range(len(ORDER)), 2))


@settings(max_examples=150)
@given(some.sets(some.sampled_from(PAIRS), min_size=3), some.sets(some.sampled_from("abcmd")))
def test_check_passes_iff_ols_identifies_total_effect(arrows, adjusted):
    arrows = sorted(arrows | {(3, 5)})
    direct = np.zeros((7, 7))
    direct[*zip(*arrows, strict=True)] = np.random.default_rng(0).uniform(0.5, 1.5, len(arrows))
    total = np.linalg.inv(np.eye(7) - direct)
    covariance, terms = total.T @ total, [3, *map(ORDER.index, sorted(adjusted))]
    slope = np.linalg.solve(covariance[np.ix_(terms, terms)], covariance[terms, 5])[0]
    graph = ", ".join(f"{ORDER[a]} -> {ORDER[b]}" for a, b in arrows)
    diagnostics = check_causal_graph("y ~ " + " + ".join(ORDER[term] for term in terms), graph)
    assert (not diagnostics) == (abs(slope - total[3, 5]) < 1e-9)
