"""On large data, the optimiser starts from a subsample and computes one Hessian on all of them."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.support import datasets
from choicec.compiler.backends.tape.recorder import Program
from choicec.compiler.runtime import thread_pool
from tests.support import compile_text, fit_quietly

CASE_COUNT = 70_000


@pytest.fixture(scope="module")
def case():
    return datasets.simulate_nested_choices(CASE_COUNT, 8)


def fit_and_count_evaluations(spec, frame, monkeypatch):
    """Return the summary of an `mle` fit, and the number of gradients on all of `frame`."""
    counts, evaluate = Counter(), Program.__call__

    def count_evaluation(program, x):
        counts[program] += 1
        return evaluate(program, x)

    with monkeypatch.context() as patch:
        patch.setattr(Program, "__call__", count_evaluation)
        fit = fit_quietly(compile_text(spec + "cluster none\n", frame))
    full_data_count = sum(
        count for program, count in counts.items() if program._kernels[0].arguments.scale == 1
    )
    return fit.summary()[["estimate", "sd"]], full_data_count


def fit_without_subsample(spec, frame, monkeypatch):
    monkeypatch.setattr(thread_pool, "_MIN_SUBSAMPLED_WORK", np.inf)
    return fit_and_count_evaluations(spec, frame, monkeypatch)


def test_subsample_start_gives_the_same_fit_on_sorted_data_in_fewer_evaluations(case, monkeypatch):
    frame = case.frame.sort_values(["choice", "price_a0"])
    summary, count = fit_and_count_evaluations(case.spec, frame, monkeypatch)
    expected, expected_count = fit_without_subsample(case.spec, frame, monkeypatch)
    assert summary.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5)
    assert count < 2.5 * len(summary) < expected_count / 2


@pytest.mark.parametrize("first_row", [0, 300], ids=["separated in it", "absent from it"])
def test_rare_column_is_estimated_whatever_the_subsample_holds(case, first_row, monkeypatch):
    frame = case.frame.assign(**{f"rare_a{index}": 0.0 for index in range(8)})
    chosen, others = (np.flatnonzero((frame["choice"] == "a0") == x) for x in (True, False))
    rows = [*chosen[chosen >= first_row][:2], *others[others >= 400][:20]]
    frame.loc[rows, "rare_a0"] = 1.0
    spec = case.spec.replace("+ promo", "+ promo + rare")
    summary, _ = fit_and_count_evaluations(spec, frame, monkeypatch)
    expected, _ = fit_without_subsample(spec, frame, monkeypatch)
    assert summary.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4)
