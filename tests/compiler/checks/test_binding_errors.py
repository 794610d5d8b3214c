"""Invalid data and terms raise errors that identify the rows or names, and are never ignored."""

import pytest

from tests import samples
from tests.nested_choices import LONG_DATA, NESTED, WIDE_DATA
from tests.samples import LONG, WIDE
from tests.support import get_compile_error


@pytest.mark.parametrize(
    ("column", "value", "expected_text"),
    [("chosen", 0, "no alternative"), ("chosen", 1, "several"), ("av", 0, "not available")],
)
def test_invalid_choice_error_names_the_case_and_rows(column, value, expected_text):
    frame = LONG_DATA.assign(av=1)
    frame.loc[frame["id"] == 3, column] = value
    diagnostic = get_compile_error(LONG + NESTED, frame)
    assert diagnostic.code == "bad-choice"
    assert (
        expected_text in diagnostic.message
        and "id 3" in diagnostic.message
        and "8, 9, 10, 11" in diagnostic.message
    )


def test_chooser_attribute_as_generic_term_suggests_the_chooser_part():
    diagnostic = get_compile_error(WIDE + "utility ~ price + income", WIDE_DATA)
    assert "`income`" in diagnostic.message and "| income" in diagnostic.hint


def test_unseen_level_is_an_error():
    frame = samples.simulate_panel()
    frame.loc[frame["t"] == 20, "kind"] = "s"
    diagnostic = get_compile_error("holdout t == 20\ny ~ kind", frame)
    assert diagnostic.code == "unseen-level" and "`kind` is s" in diagnostic.message


def test_missing_values_are_an_error():
    frame = WIDE_DATA.assign(price_b=WIDE_DATA["price_b"].mask(WIDE_DATA["id"] % 50 == 0))
    diagnostic = get_compile_error(WIDE + "utility ~ price", frame)
    assert "`price_b` is missing in 8 rows (rows 49, 99, " in diagnostic.message


def test_misspelt_prior_is_an_error():
    diagnostic = get_compile_error(WIDE + "utility ~ price\nprior prise ~ Normal(0, 1)", WIDE_DATA)
    assert (diagnostic.span.line, diagnostic.span.column) == (3, 7) and "`price`" in diagnostic.hint
