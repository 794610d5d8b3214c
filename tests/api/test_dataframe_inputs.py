"""Every dataframe type gives the same results, and the input is never mutated."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import choicec
from tests import samples
from tests.support import compile_text, fit_spec, get_compile_error, get_estimates


def to_categorical(frame):
    text = frame.select_dtypes(exclude=["number", "datetime", "bool"])
    return frame.assign(
        **{name: pd.Categorical(x, sorted(set(x), reverse=True)) for name, x in text.items()}
    )


def to_chunked_arrow(frame):
    return pa.concat_tables([pa.table(frame).slice(0, 7), pa.table(frame).slice(7)])


KINDS = {
    "repeated index": lambda frame: frame.set_axis([3] * len(frame)),
    "reversed index": lambda frame: frame.set_axis(frame.index[::-1]),
    "text index": lambda frame: frame.set_axis([f"row {n}" for n in frame.index]),
    "date index": lambda frame: frame.set_axis(pd.date_range("2020", periods=len(frame))),
    "keys in the index": lambda frame: frame.set_index(list(frame.columns[:2])),
    "keys in both": lambda frame: frame.set_index(list(frame.columns[:2]), drop=False),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "categorical": to_categorical,
    "arrow": to_chunked_arrow,
    "arrow dictionaries": lambda frame: pa.table(to_categorical(frame)),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(to_categorical(frame)),
}
MODELS = {
    "regression": (
        "keep t > 1\nlog(volume) ~ log(price) + kind + shop + big + years(date)",
        samples.simulate_panel(3, 10).assign(big=lambda frame: frame["z"] > 0),
    ),
    "wide": (samples.WIDE + "available av\nutility ~ price | income", samples.simulate_wide(60)),
    "long": (samples.LONG + "available av\nutility ~ price", samples.simulate_long(60)),
    "sales": (samples.SALES + "utility ~ log(price)", samples.simulate_market(2, 3)),
}


@pytest.fixture(scope="module", params=MODELS)
def plain(request):
    text, frame = MODELS[request.param]
    return text, frame, fit_spec(text, frame)


def get_float_values(table):
    return table.select_dtypes("float").to_numpy()


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_dataframe_type_gives_same_results_without_mutation(plain, kind, tmp_path):
    text, frame, expected = plain
    data = KINDS[kind](frame)
    before = copy.deepcopy(data)
    fit = fit_spec(text, data)
    assert get_estimates(fit) == pytest.approx(get_estimates(expected))
    np.testing.assert_allclose(
        get_float_values(expected.predict(data)), get_float_values(expected.predict(frame))
    )
    fit.scenario("price *= 1.1", draws=5)
    simulated = choicec.simulate(fit.spec, get_estimates(fit), data, seed=1)
    assert len(simulated)
    assert data.equals(before)


@pytest.mark.parametrize("kind", ["nullable", "arrow types", "objects", "arrow", "polars"])
@pytest.mark.parametrize("column", ["price", "kind", "date"])
def test_missing_value_is_detected_in_every_dataframe_type(kind, column):
    text, frame = MODELS["regression"]
    data = KINDS[kind](frame.assign(**{column: frame[column].mask(frame.index == 4)}))
    diagnostic = get_compile_error(text, data)
    assert diagnostic.code == "missing-value" and column in diagnostic.message


def test_mutating_input_after_compile_does_not_affect_model():
    frame = samples.simulate_panel(3, 10)
    model = compile_text("y ~ x + kind", frame)
    fit = model.fit("mle", seed=1, progress=False)
    expected = fit.predict(samples.simulate_panel(3, 10))
    frame.loc[:, "x"] = 0.0
    frame.loc[:, "kind"] = "p"
    np.testing.assert_allclose(get_float_values(fit.predict()), get_float_values(expected))


def test_a_lazy_frame_is_refused_with_a_hint():
    with pytest.raises(choicec.SpecError, match="LazyFrame is not a table"):
        compile_text("y ~ x", pl.from_pandas(samples.simulate_panel(3, 10)).lazy())
