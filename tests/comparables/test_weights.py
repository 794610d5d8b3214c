import numpy as np
import pytest

import choicec

REAL = ["country", "use", "purity", "volume"]


def get_codes(fit):
    return [diagnostic.code for diagnostic in fit.diagnostics]


@pytest.fixture(scope="module")
def known(simulated, fitted):
    table = simulated(2000, noise=0.06)
    return table, fitted(table, f"drivers {', '.join(REAL)}, shoe_size, customer\nadjust volume")


def test_weights_recover_the_known_drivers(known):
    table, fit = known
    parts = table[[f"true_{name}" for name in REAL]]
    sizes = (parts - parts.mean()).abs().mean().to_numpy()
    weights = fit.weights().set_index("driver")
    assert weights["weight"].sum() == pytest.approx(1)
    assert weights.loc[REAL, "weight"].to_numpy() == pytest.approx(sizes / sizes.sum(), abs=0.03)
    assert weights.loc[REAL, "typical_effect"].to_numpy() == pytest.approx(10**sizes - 1, abs=0.012)


def test_irrelevant_high_cardinality_drivers_warn(known):
    _, fit = known
    weights = fit.weights()
    assert set(weights["driver"][~weights["beats_probes"]]) == {"shoe_size", "customer"}
    assert get_codes(fit) == ["weak-driver", "weak-driver"]


def test_r2_is_just_below_theoretical_maximum(known):
    table, fit = known
    log_price = np.log10(table["price"])
    best = 1 - (log_price - table.filter(like="true_").sum(axis=1)).var() / log_price.var()
    assert best - 0.03 < fit.r2 < best


def test_effects_are_fractions_of_price(known):
    table, fit = known
    effects = fit.effects().query("driver == 'country'").set_index("level")
    truth = 10 ** (table.groupby("country")["true_country"].mean() - table["true_country"].mean())
    assert effects["effect"].to_numpy() == pytest.approx(truth.to_numpy() - 1, abs=0.03)
    assert effects["contracts"].to_dict() == table["country"].value_counts().to_dict()


def test_prices_that_are_noise_warn_of_low_r2(simulated, fitted):
    fit = fitted(simulated(), "drivers customer, shoe_size")
    assert fit.r2 < 0.05
    assert "low-r2" in get_codes(fit)
    assert "low-r2" not in get_codes(fitted(simulated(), "drivers customer", "allow low-r2"))


def test_a_leaking_driver_warns_of_high_r2(simulated):
    table = simulated().assign(invoice=lambda t: t["price"] * 1.2)
    model = choicec.compile(choicec.parse("comparables price of id { drivers invoice }"), table)
    with pytest.warns(choicec.SpecWarning, match="high-r2.*leakage"):
        model.fit()


def test_target_encoding_excludes_own_price(simulated, fitted):
    from choicec.comparables.encoding import TargetEncoder

    def encoded(table):
        learned = fitted(table, "drivers customer, country\nlearner { n_estimators: 1 }").learned
        encoder = TargetEncoder(learned.dataset.families[None], learned.price_models[None].folds)
        return encoder.encode_out_of_fold(), encoder.build_split(encoder.folds[0])

    table = simulated(100)
    before, split = encoded(table)
    table.loc[0, "price"] *= 100
    after, changed_split = encoded(table)
    assert (before[0] == after[0]).all() and (before != after).any()
    assert (split.train == changed_split.train).all() and (split.test == changed_split.test).all()


def test_learner_settings_apply_per_family(simulated, fitted):
    rules = """drivers country, purity
        learner { num_iterations: 7, num_leaves: 3 }
        learner { n_estimators: 12 } where family == "paint" """
    fit = fitted(simulated(), rules, "split by family")
    assert [fit[family].booster().num_trees() for family in fit] == [7, 12]
    assert {t["num_leaves"] for t in fit["paint"].booster().dump_model()["tree_info"]} == {3}


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
def test_tune_matches_grid_search_and_settings_reproduce_score(fitted, capfd):
    from benchmarks.comparables import run_grid_search, simulate_contracts

    table = simulate_contracts(400).rename(columns={"contract_id": "id"})
    rules = "drivers product_group, country, segment, volume\nlearner { n_estimators: 5 }"
    spec = choicec.parse(f"split by family\ncomparables price of id {{ {rules} }}")
    model = choicec.compile(spec, table)
    tuned = model.tune()
    assert capfd.readouterr().out == ""
    (scores,) = tuned.scores.to_dict("records")
    grid = {"num_leaves": [4, 16], "n_estimators": [60, 200], "min_child_samples": [5, 20]}
    assert scores["current"] + 0.1 < run_grid_search(model, grid) < scores["booster"] + 0.01
    refit = fitted(table, f"{rules}\n{tuned.block}", "split by family")
    assert refit.r2 == pytest.approx(scores["booster"], abs=1e-9)


def test_tune_warns_when_baseline_model_wins(simulated):
    spec = choicec.parse(f"comparables price of id {{ drivers {', '.join(REAL)} }}")
    with pytest.warns(choicec.SpecWarning, match="reference-wins.*lasso"):
        tuned = choicec.compile(spec, simulated(100)).tune()
    assert tuned.scores["winner"].tolist() == ["lasso"]
