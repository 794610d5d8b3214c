"""`mle` with crossed effects, against Laplace's method in dense NumPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

from tests.inference.crossed_data import simulate_crossed
from tests.support import fit_spec, get_codes

FORMULA = "x + (1 + x | rater) + (1 | item)"
NAMES = [
    "intercept",
    "x",
    "sd(intercept|rater)",
    "sd(x|rater)",
    "cor(intercept,x|rater)",
    "sd(intercept|item)",
]


def compute_normal_terms(frame, eta, sigma):
    """Return each row's log density, its slope in `eta`, and minus its second derivative."""
    y = frame["y"].to_numpy()
    return stats.norm.logpdf(y, eta, sigma), (y - eta) / sigma**2, np.full(len(y), sigma**-2)


def compute_poisson_terms(frame, eta):
    y, mean = frame["count"].to_numpy(), np.exp(eta)
    return stats.poisson.logpmf(y, mean), y - mean, mean


def compute_negative_binomial_terms(frame, eta, alpha):
    y, share = frame["count"].to_numpy(), np.exp(eta) / (alpha + np.exp(eta))
    weights = (y + alpha) * share * (1 - share)
    return stats.nbinom.logpmf(y, alpha, 1 - share), y - (y + alpha) * share, weights


def compute_laplace(frame, compute_terms, values):
    intercept, slope, level_sd, slope_sd, correlation, item_sd, *dispersion = values
    x = frame["x"].to_numpy()
    raters, items = (np.eye(frame[key].max() + 1)[frame[key]] for key in ("rater", "item"))
    factor = [[level_sd, 0], [slope_sd * correlation, slope_sd * np.sqrt(1 - correlation**2)]]
    scales = block_diag(np.kron(factor, np.eye(raters.shape[1])), item_sd * np.eye(items.shape[1]))
    design = np.hstack([raters, raters * x[:, None], items]) @ scales
    z = np.zeros(design.shape[1])
    for _ in range(50):
        logp, score, weights = compute_terms(frame, intercept + slope * x + design @ z, *dispersion)
        precision = design.T * weights @ design + np.eye(len(z))
        step = np.linalg.solve(precision, design.T @ score - z)
        if np.abs(step).max() < 1e-10:
            break
        z += step / max(1, np.abs(design @ step).max())
    return logp.sum() - z @ z / 2 - np.linalg.slogdet(precision)[1] / 2


@pytest.mark.parametrize(
    ("outcome", "family", "compute_terms", "dispersion"),
    [
        ("y", "normal", compute_normal_terms, ["sigma"]),
        ("count", "poisson", compute_poisson_terms, []),
        ("count", "negative_binomial", compute_negative_binomial_terms, ["alpha"]),
    ],
)
def test_estimates_and_errors_match_dense_laplace(outcome, family, compute_terms, dispersion):
    frame = simulate_crossed()
    fit = fit_spec(f"{outcome} ~ {FORMULA}\nfamily {family}\ncluster none", frame)
    summary = fit.summary().loc[NAMES + dispersion]
    estimate, steps = summary["estimate"].to_numpy(), 0.01 * np.diag(summary["sd"])

    def evaluate(step):
        return compute_laplace(frame, compute_terms, estimate + step)

    centre = evaluate(0)
    assert fit.log_likelihood == pytest.approx(centre, abs=1e-5)
    assert max(abs(evaluate(step) - evaluate(-step)) / 0.02 for step in steps) < 2e-3
    curvatures = np.zeros(steps.shape)
    for row, column in zip(*np.tril_indices(len(steps)), strict=True):
        step = steps[row] + steps[column]
        curvatures[row, column] = curvatures[column, row] = (
            2 * centre - evaluate(step) - evaluate(-step)
        ) / 0.01**2
    diagonal = np.diag(curvatures) / 4
    precision = (curvatures - diagonal - diagonal[:, None]) / 2
    np.testing.assert_allclose(np.sqrt(np.diag(np.linalg.inv(precision))), 1, rtol=0.01)


def test_origin_of_a_slope_does_not_change_the_maximum():
    frame = simulate_crossed()
    near, far = (
        fit_spec(f"count ~ {FORMULA}\nfamily poisson", frame.assign(x=frame["x"] + origin))
        for origin in (0, 700)
    )
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-5)


@pytest.mark.parametrize(("outcome", "family"), [("y", "normal"), ("count", "negative_binomial")])
def test_sd_on_its_bound_gives_the_smaller_model(outcome, family):
    frame = simulate_crossed(item_sd=0.0, seed=1)
    full, reduced = (
        fit_spec(f"{outcome} ~ x + (1 + x | rater){item}\nfamily {family}\ncluster none", frame)
        for item in (" + (1 | item)", "")
    )
    assert get_codes(full) == ["sd-at-zero"]
    assert full.log_likelihood == pytest.approx(reduced.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(
        *(fit.summary().loc[NAMES[:5], ["estimate", "sd"]] for fit in (full, reduced)), rtol=0.01
    )
