"""`choicec init` on the exports of surveys."""

import numpy as np
import pytest

from choicec.api.starter.generator import generate_starter_spec
from tests.compiler.likelihoods.test_sequential_choices import SURVEY

KEYS = ["person", "task"]
CONCEPTS = SURVEY.assign(concept=SURVEY.groupby(KEYS).cumcount() + 1, brand=SURVEY["item"])


def broadcast_pick(indicator, column):
    """Return by row the value of `column` in the task's row that `indicator` marks."""
    picked = CONCEPTS[column].where(CONCEPTS[indicator] == 1)
    return picked.groupby([CONCEPTS[key] for key in KEYS]).transform("first")


EXPORTS = {
    "response is the number of the concept": (
        CONCEPTS[[*KEYS, "concept", "brand", "x"]].assign(
            response=broadcast_pick("best", "concept")
        ),
        ["let is_chosen = response == concept", "choice is_chosen per person, task"],
    ),
    "no-choice concept with empty attributes": (
        CONCEPTS[[*KEYS, "concept"]]
        .assign(chosen=CONCEPTS["best"])
        .join(CONCEPTS.query("concept != 3")[["brand", "x"]]),
        ['outside "3"  # It has no attributes.', "utility ~ 0 + brand + x"],
    ),
    "best and worst name the items": (
        CONCEPTS[[*KEYS, "item"]].assign(
            best=broadcast_pick("best", "item"), worst=broadcast_pick("worst", "item")
        ),
        ["let is_best = best == item", "best_worst is_best, is_worst of item per person, task"],
    ),
    "items have a code and a description": (
        SURVEY[[*KEYS, "item", "best", "worst"]].assign(wording=SURVEY["item"] + " matters"),
        ["best_worst best, worst of item per person, task", "utility ~ 1"],
    ),
    "conjoint": (
        SURVEY.assign(
            Concept=SURVEY.groupby(KEYS).cumcount() + 1, size=np.arange(len(SURVEY)) % 3 + 1
        ).rename(
            columns={"person": "sys_RespNum", "best": "Choice", "x": "Price", "item": "brand"}
        )[["sys_RespNum", "task", "Concept", "brand", "size", "Price", "w", "Choice"]],
        [
            "choice Choice per sys_RespNum, task",
            "utility ~ brand + C(size) + Price",
            "pool brand, C(size), Price by sys_RespNum: partial(correlated)",
        ],
    ),
    "max_diff": (
        SURVEY[[*KEYS, "item", "best", "worst"]],
        ["best_worst best, worst of item per person, task", "utility ~ 1"],
    ),
    "max_diff in one column": (
        SURVEY[[*KEYS, "item"]].assign(response=SURVEY["best"] - SURVEY["worst"]),
        ["let is_worst = response == -1", "best_worst is_best, is_worst of item per person, task"],
    ),
    "one ranking each": (
        SURVEY.query("task == 0").rename(columns={"item": "shop"})[["person", "shop", "rank", "x"]],
        ["rank rank of shop per person", "utility ~ x"],
    ),
}


@pytest.mark.parametrize(("frame", "expected_lines"), EXPORTS.values(), ids=EXPORTS)
def test_a_survey_export_is_recognised(frame, expected_lines, tmp_path):
    frame.to_csv(tmp_path / "export.csv", index=False)
    lines = generate_starter_spec(tmp_path / "export.csv", tmp_path).text.splitlines()
    assert [line for line in lines if line in expected_lines] == expected_lines


def test_a_rank_column_that_is_no_ranking_falls_back_to_a_regression(tmp_path):
    SURVEY[["person", "x", "z"]].assign(rank=SURVEY["w"]).to_csv(tmp_path / "a.csv", index=False)
    assert "# A regression" in generate_starter_spec(tmp_path / "a.csv", tmp_path).text
