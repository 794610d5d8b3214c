"""Static analysis of the columns that a model reads. Every returned name is normalized."""

from collections.abc import Collection, Iterable
from functools import cache

from choicec.compiler.data.table import normalize_name
from choicec.compiler.predictors.price_terms import get_role_column
from choicec.dsl.checks.planning import get_volume_role
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.dependencies import walk_dependencies
from choicec.dsl.ir.expressions import Call, Map, Name
from choicec.dsl.ir.formula_parts import expand_formula_parts, format_column_name
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec, get_equation_owner

_CONSTANT_FUNCTIONS = ("baseline", "mean", "sd")
"""A scenario does not change their values."""
_DEMAND_STATEMENTS = (
    st.Available,
    st.MarketSize,
    st.Pool,
    st.Nests,
    st.Classes,
    st.Param,
    st.Family,
)


def expand_name(spec: Spec, name: str) -> list[str]:
    """Return `name` and, in wide data, its column name for each alternative."""
    return [name, *(format_column_name(spec.pattern, name, label) for label in spec.among)]


def find_inputs(
    spec: Spec, roots: Iterable[Node], excluded: Collection[str] = (), shared_only: bool = False
) -> set[str]:
    """Return the column and `let` names that `roots` read, directly or through a `let`.

    Names in `excluded` are not visited. With `shared_only`, neither are maps and the wide columns
    of single alternatives.
    """

    @cache
    def resolve_name(name: str) -> list[str]:
        names = [name] if shared_only else expand_name(spec, name)
        return [candidate for candidate in names if normalize_name(candidate) not in excluded]

    def is_leaf(node: Node) -> bool:
        is_constant = isinstance(node, Call) and node.function in _CONSTANT_FUNCTIONS
        return is_constant or (shared_only and isinstance(node, Map))

    nodes = walk_dependencies(roots, spec.lets, is_leaf, resolve_name)
    names = {node.name for node in nodes if isinstance(node, Name)}
    return {normalize_name(resolved) for name in names for resolved in resolve_name(name)}


def find_role_inputs(spec: Spec, *roles: str) -> set[str]:
    volume = get_volume_role(spec) if "volume" in roles else None
    return find_inputs(spec, [*_get_role_names(spec, roles), *filter(None, [volume])])


def find_demand_inputs(spec: Spec) -> set[str]:
    """Return the names that predicted units depend on."""
    roots: list[Node] = [s for s in spec.statements if isinstance(s, _DEMAND_STATEMENTS)]
    for equation in spec.find_all(st.Equation):
        roots += equation.parts if spec.layout else [equation]
    attributes = (
        normalize_name(name) for part in expand_formula_parts(spec) for name in part.attributes
    )
    return find_inputs(spec, roots).union(attributes)


def find_shared_inputs(spec: Spec, alternatives: Collection[str]) -> set[str]:
    """In wide data, return the names that alternatives other than `alternatives` read too."""
    roots: list[Node] = [*spec.find_all(st.Available), *_get_role_names(spec, ("price", "cost"))]
    roots += spec.scale.parts if spec.scale else ()
    for equation in spec.equations:
        roots += () if get_equation_owner(equation) in alternatives else equation.parts
    return find_inputs(spec, roots, shared_only=True)


def find_price_inputs(spec: Spec, expression: Node) -> set[str]:
    """Return the names through which `expression`, a cost or a market size, reads the price."""
    price, inputs = get_role_column(spec, "price") or "", find_inputs(spec, [expression])
    price_names = set(map(normalize_name, expand_name(spec, price)))
    if isinstance(expression, Name) and normalize_name(expression.name) in find_role_inputs(
        spec, "price"
    ):
        return set()  # The price is derived from the cost, and not the reverse.
    if price_names & inputs:
        return price_names
    price_columns = set(map(normalize_name, spec.find_source_columns(Name(name=price))))
    return price_columns if price_columns <= inputs else set()


def _get_role_names(spec: Spec, roles: Iterable[str]) -> list[Name]:
    return [Name(name=name) for role in roles if (name := get_role_column(spec, role))]
