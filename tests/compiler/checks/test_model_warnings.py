"""Each warning has a spec that triggers it and a similar spec that does not."""

import numpy as np
import pandas as pd
import pytest

import choicec


def simulate_panel(weeks=40):
    random = np.random.default_rng(1)
    store, week = (grid.ravel() for grid in np.indices((12, weeks)))

    def noise(sd):
        return random.normal(0, sd, len(store))

    level = np.linspace(-1, 1, 12)[store]
    price, ads = np.exp(level + noise(0.1)), noise(1)
    return pd.DataFrame(
        {
            "store_id": store,
            "week": week,
            "price": price,
            "even_price": np.exp(0.2 * level + noise(0.3)),
            "seasonal_price": np.exp(np.sin(week) + noise(0.1)),
            "z_price": (price - price.mean()) / price.std(),
            "ads": ads,
            "spend": ads + noise(0.03),
            "reach": ads + noise(0.4),
            "three": week % 3,
            "four": week % 4,
            "units": np.exp(6 + level - 0.5 * np.log(price) + 0.3 * ads + noise(0.1)),
        }
    )


def simulate_choices():
    random = np.random.default_rng(2)
    price = random.uniform(1, 3, (400, 3))
    best = np.argmax(random.gumbel(size=(400, 3)) - 2 * price, axis=1)
    columns = {"pick": np.array(list("abc"))[best], "two": np.array(list("aba"))[best]}
    columns["rare"] = np.where(np.arange(400) == 0, "c", columns["two"])
    for number, label in enumerate("abc"):
        columns[f"price_{label}"] = price[:, number]
        columns[f"fare_{label}"] = price[:, number] + random.normal(0, 0.01, 400)
        columns[f"time_{label}"] = price[:, number] + random.normal(0, 0.3, 400)
    return pd.DataFrame(columns)


PANEL, CHOICES = simulate_panel(), simulate_choices()
POOLED = "\npool intercept by store_id: none"
WITHIN = "log(units) ~ log(price) + ads" + POOLED
CHOICE = "choice pick among a, b, c\nutility ~ "
CASES = [
    ("between-series", "log(units) ~ log(price)", "log(units) ~ log(price)" + POOLED),
    ("between-series", "units ~ price + ads", "units ~ price + (1 | store_id)"),
    (
        "between-series",
        "log(units) ~ log(price)\npool log(price) by store_id: partial",
        "log(units) ~ log(price)\nsplit by store_id",
    ),
    (
        "between-series",
        "log(units) ~ log(price) + C(four)",
        "roles { price: even_price }\nlog(units) ~ log(even_price)",
    ),
    (
        "between-series",
        "let p = log(price)\nlog(units) ~ p",
        "roles { price: seasonal_price }\nlog(units) ~ log(seasonal_price)",
    ),
    (
        "rescaled-price",
        "log(units) ~ scale(log(price))" + POOLED,
        "log(units) ~ center(log(price)) + scale(ads)" + POOLED,
    ),
    (
        "rescaled-price",
        "let p = minmax(price)\nfamily gamma\nunits ~ p" + POOLED,
        "units ~ scale(price)" + POOLED,
    ),
    (
        "rescaled-price",
        "roles { price: z_price }\nlog(units) ~ z_price" + POOLED,
        "log(units) ~ price" + POOLED,
    ),
    (
        "prior-scale",
        "units ~ ads\nprior ads ~ Normal(0, 0.5)",
        "units ~ ads\nprior ads ~ Normal(0, 50)",
    ),
    ("prior-scale", WITHIN + "\nprior ads ~ Normal(50, 1)", WITHIN + "\nprior ads ~ Normal(1, 1)"),
    (
        "prior-scale",
        WITHIN + "\nprior ads ~ Normal(0, 1e5)",
        WITHIN + "\nprior ads ~ Normal(0, 10)",
    ),
    (
        "prior-scale",
        "log(units) ~ ads\nprior intercept ~ Normal(400, 10)",
        "log(units) ~ ads\nprior intercept ~ Normal(0, 5)",
    ),
    (
        "prior-scale",
        "units ~ ads\nprior sigma ~ HalfNormal(1)",
        "log(units) ~ ads\nprior sigma ~ HalfNormal(1)",
    ),
    (
        "prior-sign",
        WITHIN + "\nprior ads ~ -HalfNormal(1)",
        WITHIN + "\nprior ads ~ Normal(-0.2, 1)",
    ),
    (
        "prior-sign",
        CHOICE + "fare\nprior fare ~ Gamma(2, 2)",
        CHOICE + "fare\nprior fare ~ -Gamma(2, 2)",
    ),
    (
        "positive-price",
        CHOICE + "price\nprior price ~ LogNormal(0, 1)",
        CHOICE + "price\nprior price ~ -LogNormal(0, 1)",
    ),
    (
        "positive-price",
        WITHIN + "\nprior log(price) ~ Normal(1, 0.3)",
        WITHIN + "\nprior log(price) ~ Normal(0, 1)",
    ),
    ("few-levels", "units ~ ads + (1 | three)", "units ~ ads + (1 | four)"),
    (
        "few-levels",
        "units ~ ads\npool ads by three: partial",
        "units ~ ads\npool ads by three: partial\nprior sd(ads | three) ~ HalfNormal(20)",
    ),
    ("collinear", "units ~ ads + spend", "units ~ ads + reach"),
    ("collinear", "units ~ week + ads + spend", "let t = week + 2000\nunits ~ t + I(t^2)"),
    ("collinear", CHOICE + "price + fare", CHOICE + "price + time"),
    (
        "never-chosen",
        CHOICE.replace("pick", "two") + "price",
        CHOICE.replace("pick", "rare") + "price",
    ),
    ("unused-definition", "let a = ads\nunits ~ ads", "let a = ads\nlet b = a\nunits ~ b"),
    (
        "unused-definition",
        "param k ~ Normal(0, 90)\nunits ~ ads\nfix k = 1",
        "param k ~ Normal(0, 90)\nunits ~ ads\nprior ads ~ Normal(k, 90)",
    ),
    (
        "unused-definition",
        "let size_a = 1\n" + CHOICE + "price",
        "let w_a = time_a\nlet w_b = 0\nlet w_c = 0\n" + CHOICE + "price + w",
    ),
]


def get_check_codes(text, data=None):
    data = (CHOICES if "among" in text else PANEL) if data is None else data
    return [diagnostic.code for diagnostic in choicec.check(choicec.parse(text), data)]


@pytest.mark.parametrize(("code", "fires", "near_miss"), CASES, ids=[case[0] for case in CASES])
def test_warning_triggers_only_on_matching_spec_and_can_be_allowed(code, fires, near_miss):
    assert get_check_codes(fires) == [code]
    assert get_check_codes(near_miss) == []
    assert get_check_codes(f"{fires}\nallow {code}") == []


def test_between_series_detects_composite_keys_and_price_aliases():
    data = PANEL.rename(columns={"price": "avg_price"})[["units", "avg_price"]]
    data["shop"], data["aisle"] = (PANEL.store_id % 2).map("s{}".format), "a"
    data["aisle"] += (PANEL.store_id // 2 % 2).astype(str)
    data["avg_price"] = PANEL.even_price * np.where(PANEL.store_id % 4 % 3, 1, 5)
    (diagnostic,) = choicec.check(choicec.parse("log(units) ~ log(avg_price)"), data)
    assert "shop" in diagnostic.hint and "aisle" in diagnostic.hint


def test_subsampled_data_give_same_warnings():
    data = simulate_panel(weeks=5000)
    assert get_check_codes("units ~ price + ads + spend", data) == ["between-series", "collinear"]
    assert get_check_codes(WITHIN, data) == []


def test_inspected_columns_are_not_marked_as_used():
    model = choicec.compile(choicec.parse("units ~ price"), PANEL)
    assert [diagnostic.code for diagnostic in model.diagnostics] == ["between-series"]
    assert {*model._table.read_values, *model._table.read_labels} == {"units", "price"}
