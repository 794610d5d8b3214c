from pathlib import Path

import pytest

import choicec

SPECS = Path(__file__).parents[2] / "specs"
EQUATIONS = [f"{x} ~ ic_{x} + oc_{x} | income + rooms" for x in ("gc", "gr", "ec", "er")]
EQUATIONS.append("hp ~ oc_hp + ic_hp")


def test_equations_and_nests_give_the_same_model_as_the_written_spec():
    nests = {"central": {"": ["gc", "ec"]}, "room": {"hp": ["hp"], "plain": ["gr", "er"]}}
    spec = choicec.from_equations(EQUATIONS, nests, data=SPECS / "data" / "heating.csv")
    built, written = choicec.compile(spec), choicec.compile(SPECS / "heating_two_level.choice")
    assert sorted(built.parameters) == sorted(written.parameters)
    values = {name: 0.001 * number for number, name in enumerate(written.parameters)}
    values |= {"lambda[central]": 0.7, "lambda[room]": 0.8, "lambda[plain]": 0.4}
    assert built.log_likelihood(values) == pytest.approx(written.log_likelihood(values))


def test_labels_are_quoted_as_needed():
    spec = choicec.from_equations(
        ['"a b" ~ p', "c ~ p", "d ~ p"], {"x } y": ["a b", "c"], "d": "d"}, choice="my pick"
    )
    assert spec.among == ["a b", "c", "d"]
    assert spec.layout.outcome.name == "my pick"


@pytest.mark.parametrize(
    ("equations", "nests", "message"),
    [
        ("a ~ p", None, "is one string"),
        (["a ~ p\nkeep x", "b ~ p"], None, "not one alternative's equation"),
        (["a ~ p | z | p", "b ~ p"], None, "third part"),
        (EQUATIONS, {"central": ["gc", "ecc"]}, "Did you mean `ec`"),
    ],
)
def test_from_equations_rejects_invalid_input(equations, nests, message):
    with pytest.raises(choicec.SpecError, match=message):
        choicec.from_equations(equations, nests)
