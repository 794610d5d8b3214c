"""Analysis and presentation reach every kind of model through `ResponseModel` alone."""

import ast
import re
from pathlib import Path

import pytest

import choicec
from choicec.dsl.registry.families import FAMILIES

ROOT = Path(choicec.__file__).parent
PACKAGES = ("analysis", "api", "report", "cli")
KIND_CLASS = re.compile(r"\w*(Likelihood|ResponseModel|DemandModel|Trajectory|Residuals)")
KIND_MODULE = re.compile(
    r"choicec\.compiler\.likelihoods\.\w+\.(likelihood|predict|residuals|dynamics|registry)"
)


def find_kind_tests(source):
    """Yield the lines of `source` that import one kind, or test a type or a family's name."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module=str(module)) if KIND_MODULE.fullmatch(module):
                yield node.lineno
            case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, classes]):
                yield from [node.lineno] * bool(KIND_CLASS.search(ast.unparse(classes)))
            case ast.MatchClass(cls=cls) if KIND_CLASS.search(ast.unparse(cls)):
                yield node.lineno
            case ast.Compare() | ast.MatchValue():
                texts = {x.value for x in ast.walk(node) if isinstance(x, ast.Constant)}
                yield from [node.lineno] * bool(texts & FAMILIES.keys())


@pytest.mark.parametrize("package", PACKAGES)
def test_no_code_tests_the_kind_of_a_model(package):
    paths = sorted((ROOT / package).rglob("*.py"))
    assert paths
    found = [f"{path}:{line}" for path in paths for line in find_kind_tests(path.read_text())]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(model, RegressionResponseModel)",
        "isinstance(main, bind.NestedLogitLikelihood | None)",
        "spec.family.function == 'log_share'",
        "family in ('poisson', 'gamma')",
        "match main:\n case RegressionLikelihood(): pass",
        "from choicec.compiler.likelihoods.regression.registry import get_family",
    ],
)
def test_the_scan_finds_each_form(source):
    assert list(find_kind_tests(source))
