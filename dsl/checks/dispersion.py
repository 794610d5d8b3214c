"""Finds and checks the `pool` statements that name a family's own parameter."""

from collections.abc import Iterator

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.parameter_references import create_key, parse_reference
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.families import FAMILIES

_POOLABLE_PARAMETERS = ("sigma", "alpha", "concentration")


def is_family_parameter(spec: Spec, target: Expression) -> bool:
    family = FAMILIES.get(spec.family.function)
    return parse_reference(target).key in map(create_key, family.parameters if family else ())


def find_dispersion_pools(spec: Spec) -> list[st.Pool]:
    pools = spec.find_all(st.Pool)
    return [pool for pool in pools if any(is_family_parameter(spec, x) for x in pool.terms)]


def check_dispersion_pooling(spec: Spec) -> Iterator[Diagnostic]:
    for index, pool in enumerate(find_dispersion_pools(spec)):
        for target in (x for x in pool.terms if is_family_parameter(spec, x)):
            name = str(parse_reference(target))
            if name not in _POOLABLE_PARAMETERS:
                message = f"`{name}` cannot vary by group"
                hint = "Pool `sigma`, `alpha` or `concentration`, or fit with `split by`."
            elif pool.along or pool.mode.arguments:
                message = f"`{name}` is pooled only with `none` or plain `partial`"
                hint = f"Write `pool {name} by sku: partial`."
            elif spec.find_first(st.Consumers):
                message = f"with `consumers`, `{name}` cannot vary by group"
                hint = "Remove this line. The intervals already allow for unequal variances."
            elif index:
                message = f"`{name}` is pooled twice"
                hint = "Use one line: `by a, b` for the combinations, or `by a > b` to nest them."
            else:
                continue
            yield create_diagnostic("bad-pooling", target, message, hint)
