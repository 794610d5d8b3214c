"""Variants of a spec to compare: every pooling of a term, or every order of the nesting columns."""

from collections.abc import Callable
from itertools import permutations

from choicec.dsl.checks.parameters import POOLING_MODES, get_parameter_targets
from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call
from choicec.dsl.ir.parameter_references import LAMBDA, ParameterReference, parse_reference
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.statements import QUERY_STATEMENTS
from choicec.dsl.syntax.parsing import parse_spec

_MAX_NESTING_COLUMNS = 4


def build_pooling_variants(spec: Spec, term: str) -> dict[str, Spec]:
    """Return a variant of `spec` for each pooling mode.

    `term` has a `pool` line in `spec`, or names its group: `log(price) by brand`.
    """
    has_group = " by " in term
    requested_pool = parse_spec(f"pool {term}{'' if has_group else ' by _'}: partial").find_all(
        st.Pool
    )[0]
    keys = [parse_reference(target).key for target in requested_pool.terms]
    matching_pools = [
        pool
        for pool in spec.find_all(st.Pool)
        if any(parse_reference(t).key in keys for t in pool.terms) and not pool.along
    ]
    if not matching_pools and not has_group:
        pooled = [str(parse_reference(t)) for pool in spec.find_all(st.Pool) for t in pool.terms]
        nearest = f"{suggest_name(term, pooled)} Or name" if pooled else "Name"
        hint = f"{nearest} the group: `{term} by brand`."
        raise create_error("unknown-parameter", None, f"no `pool` line has `{term}`", hint)
    remaining_pools = [
        pool.model_copy(update={"terms": others})
        for pool in matching_pools
        if (others := tuple(t for t in pool.terms if parse_reference(t).key not in keys))
    ]
    template = (
        requested_pool
        if has_group
        else matching_pools[0].model_copy(update={"terms": requested_pool.terms})
    )

    def is_about_levels(reference: ParameterReference) -> bool:
        is_same_term = any(reference.key.factors == key.factors for key in keys)
        return reference.key.role == "cor" or (
            is_same_term and bool(reference.key.role or reference.index)
        )

    variants = {}
    for mode in POOLING_MODES:
        is_original = (
            bool(matching_pools) and not has_group and matching_pools[0].mode.function == mode
        )
        pool = template.model_copy(update={"mode": Call(function=mode)})
        variants[mode] = (
            spec
            if is_original
            else _build_variant(spec, matching_pools, [*remaining_pools, pool], is_about_levels)
        )
    return variants


def build_nesting_variants(spec: Spec) -> dict[str, Spec]:
    nests = spec.find_first(st.Nests)
    if nests is None or len(nests.by) < 2:
        message = "there is no order of nests to choose"
        raise create_error(
            "bad-nest",
            nests,
            message,
            "The sweep needs `nests by a > b`, with two or more columns.",
        )
    if len(nests.by) > _MAX_NESTING_COLUMNS:
        message = f"a sweep takes at most {_MAX_NESTING_COLUMNS} nesting columns"
        raise create_error("limit", nests, message, "Fit selected orders and use `compare`.")
    return {
        " > ".join(column.name for column in order): _build_variant(
            spec,
            [nests],
            [nests.model_copy(update={"by": order})],
            lambda r: r.key == LAMBDA and bool(r.index),
        )
        for order in permutations(nests.by)
    }


def _build_variant(
    spec: Spec,
    old: list[st.Pool] | list[st.Nests],
    new: list[st.Pool] | list[st.Nests],
    is_stale: Callable[[ParameterReference], bool],
) -> Spec:
    """Return `spec` with `old` replaced by `new`, without queries or statements whose parameters
    satisfy `is_stale`.
    """

    retained_statements = (
        statement
        for statement in spec.statements
        if statement not in old and statement.kind not in QUERY_STATEMENTS
        if isinstance(statement, st.Pool)
        or not any(is_stale(parse_reference(target)) for target in get_parameter_targets(statement))
    )
    return spec.model_copy(update={"statements": (*retained_statements, *new)})
