"""Sign constraints and bounds hold in the draws, and are reported."""

import pytest

from tests.nested_choices import NESTED, WIDE_DATA
from tests.samples import WIDE
from tests.support import compile_text, fit_spec, get_codes


def test_price_sign_constraint_holds_and_positive_sign_warns():
    text = WIDE + "available av\nutility ~ price + time\npool price by person: partial({})"
    assert "positive-price" in get_codes(compile_text(text.format("positive"), WIDE_DATA))
    draws = fit_spec(text.format("negative"), WIDE_DATA, "laplace").draws()
    assert (draws.filter(regex="^price") < 0).all().all()


@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
def test_lambda_at_its_bound_is_reported(method):
    text = WIDE + "available av\nutility ~ price + time\nnests { ac { a, c }, b, d }"
    [diagnostic] = fit_spec(text, WIDE_DATA, method).diagnostics
    assert diagnostic.code == "lambda-at-bound" and "lambda[ac]" in diagnostic.message
    assert not fit_spec(WIDE + NESTED, WIDE_DATA, method).diagnostics
