"""Finds a regression family's record by the name that `dsl/registry/families.py` registers."""

from functools import cache
from importlib import import_module

from choicec.compiler.likelihoods.regression.family import Family
from choicec.dsl.registry.families import FAMILIES


@cache
def get_family(name: str) -> Family:
    """Return the record of the family `name`. Raises `KeyError` unless it is a regression's."""
    if "regression" not in FAMILIES[name].models or FAMILIES[name].has_cutpoints:
        raise KeyError(name)
    family: Family = import_module(f"{__package__}.families.{name}").FAMILY
    return family
