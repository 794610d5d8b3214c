"""Under `split by`, each group's fit and query results equal those of a separate fit to its
rows.
"""

import pandas as pd
import pytest

import choicec
from benchmarks.support.variety import simulate_categories, simulate_choices
from choicec.dsl.registry.settings import Sampling
from choicec.execution.jobs import Job
from choicec.execution.partition_references import PartitionReference
from tests import gallery
from tests.support import compile_text, fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
SALES = "sales units of sku per week\navailable acv\nutility ~ log(price)\nnests by segment\n"
SPLIT = "split by category\n"


@pytest.fixture(scope="module")
def frame():
    """The categories share their weeks, and their rows are mixed."""
    whole = simulate_categories(3, weeks=20).frame.sample(frac=0.95, random_state=0)
    return whole.assign(segment=whole["category"] + whole["segment"])


@pytest.mark.parametrize("volume", ["", "market_size 1000000\n", "total ~ inclusive_value\n"])
def test_group_results_match_separate_fit(frame, volume):
    group_rows = frame[frame["category"] == "c1"]
    split, separate_fit = (
        fit_spec(SALES + volume + SPLIT, frame),
        fit_spec(SALES + volume, group_rows),
    )
    pd.testing.assert_frame_equal(split["c1"].summary(), separate_fit.summary())
    for query in (
        lambda fit: fit.predict(draws=5),
        lambda fit: fit.elasticities(draws=5),
        lambda fit: fit.diversion(draws=5),
        lambda fit: fit.scenario('price *= 1.1 for c1s0\nadd "new" like "c1p1" { }', draws=5),
    ):
        pd.testing.assert_frame_equal(query(split["c1"]), query(separate_fit))
    for data in (None, frame):
        assert split.predict(data, draws=5).index.equals(frame.index)


@pytest.mark.parametrize(
    "action", ["price *= 1.1 for c1p0", "price *= 1.1 for c1s0", 'add "new" like "c1p1" { }']
)
def test_scenario_does_not_affect_other_groups(frame, action):
    table = fit_spec(SALES + SPLIT, frame).scenario(action, draws=5)
    assert set(table.loc[table["change"].abs() > 1e-12, "group"]) == {"c1"}


def test_product_query_is_routed_to_its_group(frame, run, tmp_path):
    frame.to_csv(tmp_path / "sales.csv", index=False)
    questions = """data "sales.csv"
ask own = elasticity(price, of = "c1p0")
ask slope = coef(log(price))
expect own < 0
optimize best {
  maximize revenue
  price within 10% for c0p0, c1p0
  subject to change(units, best, for = "c1p0") < 0.05
}"""
    (tmp_path / "all.choice").write_text(SALES + SPLIT + questions)
    saved = tmp_path / "all.nc"
    result = run("run", tmp_path / "all.choice", "--method", "mle", "--draws", 50, "--out", saved)
    assert result.exit_code == 0
    fit = choicec.load_fit(saved)
    assert fit.ask().groupby("question")["group"].sum().to_list() == ["c1", "c0c1c2"]
    assert set(fit.expectations()["group"]) == set(fit.launch("c1p0")["group"]) == {"c1"}


def test_case_ids_may_repeat_across_groups():
    wide = simulate_choices(200, 2).frame.assign(wave=[1, 2] * 100, id=pd.RangeIndex(200) // 2)
    long = pd.wide_to_long(wide, ["price", "quality", "input"], ["wave", "id"], "alt", "_", r"a\d")
    long = long.reset_index().assign(chosen=lambda f: f["alt"] == f["choice"])
    model = "utility ~ price\nreference a0\nsplit by wave\n"
    pd.testing.assert_frame_equal(
        fit_spec(model + "choice chosen of alt per id", long).summary(),
        fit_spec(model + "choice choice among a0, a1", wide).summary(),
        atol=1e-6,
    )


def test_group_read_from_partition_gives_same_draws(frame, tmp_path):
    frame.to_parquet(tmp_path / "sales.parquet", partition_cols=["category"])
    text = SALES + SPLIT + "pool log(price) by brand: partial\nmarket_size 1000000"
    lowered = compile_text(text, tmp_path / "sales.parquet").groups["c2"]._get_single_lowered()
    read = type(lowered)(PartitionReference.from_design(lowered.design).load_design())
    original_job, reloaded_job = (
        Job(x, "nuts", Sampling(seed=1, draws=20, chains=1)) for x in (lowered, read)
    )
    assert (original_job.run_fit(print).draws == reloaded_job.run_fit(print).draws).all()


@pytest.mark.parametrize("name", [name for name in gallery.NAMES[::3] if name != "cross"])
def test_saved_group_matches_separate_fit(name, tmp_path):
    text, group_rows = gallery.get_example(name)
    both = pd.concat(
        [group_rows.iloc[::-1].assign(part="a"), group_rows.assign(part="b")], ignore_index=True
    )
    quick = {"method": "laplace", "draws": 10, "chains": 1}
    fit_spec(f"{text}\nsplit by part", both, **quick).save(tmp_path / "fit.nc")
    group, separate_fit = (
        choicec.load_fit(tmp_path / "fit.nc")["b"],
        fit_spec(text, group_rows, **quick),
    )
    for actual, expected in [
        (group.summary(), separate_fit.summary()),
        (group.predict(), separate_fit.predict()),
        (group.predict(both), separate_fit.predict(group_rows)),
    ]:
        numbers = actual.select_dtypes("number").to_numpy()
        assert numbers == pytest.approx(expected.select_dtypes("number").to_numpy(), nan_ok=True)
