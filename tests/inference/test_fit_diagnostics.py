"""Diagnostics that a fit reports, and their hints."""

import numpy as np
import pytest

import choicec
from tests import gallery, samples
from tests.samples import SALES, WIDE
from tests.support import compile_text, fit_spec, get_codes

P, W = samples.simulate_panel(), samples.simulate_wide()


def get_diagnostic_text(fit, code):
    [diagnostic] = [candidate for candidate in fit.diagnostics if candidate.code == code]
    return f"{diagnostic.message} {diagnostic.hint}"


@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
@pytest.mark.parametrize(
    ("text", "frame", "name"),
    [
        ("family bernoulli\nwon ~ x", P.assign(won=P["x"] > 0), "x"),
        (
            "family poisson\ncount ~ kind",
            P.assign(count=P["count"] * (P["kind"] != "q")),
            "kind[q]",
        ),
        (WIDE + "utility ~ price", W[W["choice"] != "c"], "intercept[c]"),
    ],
    ids=["bernoulli", "poisson", "choice"],
)
def test_separation_names_its_cause(text, frame, name, method):
    assert name in get_diagnostic_text(fit_spec(text, frame, method, chains=1), "separation")


def test_exact_fit_warns_and_nuts_rejects_it():
    frame = P.assign(y=2 * P["x"] + 1)
    assert "exactly" in get_diagnostic_text(fit_spec("y ~ x", frame), "separation")
    with pytest.raises(choicec.SpecError, match="exactly"):
        fit_spec("y ~ x", frame, "nuts", chains=1, draws=20, tune=20, target_accept=0.8)


def test_a_lambda_on_its_bound_has_no_standard_error():
    fit = fit_spec(gallery.WIDE + "utility ~ price + time\nnests { ac { a, c }, b, d }", W)
    row = fit.summary().loc["lambda[ac]"]
    assert row["estimate"] == pytest.approx(1) and np.isnan(row["sd"])


def test_lambda_precisely_estimated_below_one_does_not_warn():
    text = WIDE + "utility ~ price\nnests { ab { a, b }, c, d }\nprior lambda ~ Beta(1, 1)"
    truth = dict.fromkeys(["intercept[a]", "intercept[b]", "intercept[c]"], 0)
    frame = compile_text(text, W).simulate(
        truth | {"price": -2, "lambda[ab]": 0.93}, rows=50_000, seed=1
    )
    assert get_codes(fit_spec(text, frame, "laplace")) == []


def test_low_ess_hint_suggests_draw_count():
    assert "draws: " in get_diagnostic_text(fit_spec("y ~ x", P, "nuts", draws=20), "low-ess")


def test_divergences_are_counted():
    fit = fit_spec(*gallery.get_example("signed hierarchy"), "nuts", draws=200, target_accept=0.2)
    assert f"{fit.divergences} draws diverged" in get_diagnostic_text(fit, "divergences")


def test_zero_sd_and_perfect_correlation_warn():
    level = P.assign(y=P["y"] - P.groupby("shop")["y"].transform("mean"))
    assert "sd(intercept|shop)" in get_diagnostic_text(
        fit_spec("y ~ (1 | shop)", level), "sd-at-zero"
    )
    assert "correlated" in get_diagnostic_text(
        fit_spec(*gallery.get_example("factor slopes")), "sd-at-zero"
    )


def test_too_narrow_names_the_key_that_a_written_cluster_omits():
    frame, rng = samples.simulate_market(12, 20), np.random.default_rng(0)
    cell = frame.groupby(["sku", "week"]).ngroup()
    deal, shock = rng.normal(0, 0.3, (2, cell.max() + 1))[:, cell]
    frame = frame.assign(deal=deal, units=rng.poisson(200 * np.exp(deal + shock)))
    text = SALES + "utility ~ deal"
    assert "week" in get_diagnostic_text(
        fit_spec(text + "\ncluster by store", frame, "laplace"), "too-narrow"
    )
    assert "too-narrow" not in get_codes(fit_spec(text, frame, "laplace"))


def test_diagnostics_emit_python_warnings_unless_allowed():
    with pytest.warns(choicec.SpecWarning, match="effective draws"):
        compile_text("y ~ x\nallow r-hat", P).fit(draws=20, seed=1)
    assert get_codes(fit_spec("y ~ x\nallow low-ess, r-hat", P, "nuts", draws=20)) == []


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "vi"},
        {"draws": 0},
        {"interval": 94},
        {"seed": -1},
        {"draws": 10**7, "chains": 99},
    ],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(choicec.SpecError) as caught:
        compile_text("y ~ x", P).fit(**settings)
    assert get_codes(caught.value) in (["bad-option"], ["limit"])
