"""The nest tree, from a written tree or from columns of the data."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.values import find_label, select_group_values
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.parameter_vector import ONE, ParameterBlock, Parameters
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name, Subscript
from choicec.dsl.ir.parameter_references import ALLOCATION, LAMBDA

Path = tuple[str, ...]
"""The nests above an alternative, outermost first. The root is the empty path."""


@dataclass(frozen=True)
class NestTree:
    """Only nests that branch are nodes: one with a single child has no lambda."""

    nests: list[Path]
    """Children before parents, and the root last."""
    parent: Ints
    """For each nest but the root."""
    lambdas: Ints
    """The position of each nest's lambda."""
    leaf_alternative: Ints
    leaf_nest: Ints
    members: dict[str, Ints]
    """The alternatives under every nest, by its name, whether it branches or not."""
    block: ParameterBlock | None
    unbounded: bool
    shared: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    """For an alternative in several nests: each nest, and the position of its log allocation."""
    allocations: ParameterBlock | None = None

    @property
    def overlaps(self) -> bool:
        return bool(self.shared)

    @property
    def allocation_sets(self) -> list[Ints]:
        """For each shared alternative, the positions of its allocations."""
        ends = np.cumsum([len(leaves) for leaves in self.shared.values()])
        return np.split(self.allocations.positions, ends[:-1]) if self.allocations else []

    @cached_property
    def nest_of(self) -> Ints:
        """By alternative, the nest that holds it; the first, if several do."""
        nest = np.full(self.leaf_alternative.max() + 1, len(self.nests) - 1)
        nest[self.leaf_alternative] = self.leaf_nest
        return nest

    def iterate_ancestors(self, nest: int) -> Iterator[int]:
        """Yield `nest` and its ancestors, excluding the root."""
        while nest < len(self.parent):
            yield nest
            nest = int(self.parent[nest])


def build_nest_tree(scope: ExpressionEvaluator, parameters: Parameters) -> NestTree:
    statement, alternatives = scope.spec.find_first(st.Nests), scope.rows.alternatives
    present = np.flatnonzero(np.bincount(alternatives.codes))
    paths = _read_nest_paths(scope, statement) if statement else {}
    leaves = [(code, path) for code in present.tolist() for path in paths.get(code, [()])]
    # On new data, a nest keeps its lambda even when only one of its members is on offer.
    observed_paths = [[alternatives.levels[code], *path] for code, path in leaves]
    children: dict[Path, set[Path]] = defaultdict(set)
    for label, *ancestors in observed_paths + scope.state.get_or_compute(
        "nests", lambda: observed_paths
    ):
        for depth in range(len(ancestors) + 1):
            children[tuple(ancestors[:depth])].add(
                (*ancestors, "", label)[: depth + 1 + 2 * (depth == len(ancestors))]
            )
    members: dict[Path, list[int]] = defaultdict(list)
    for code, path in leaves:
        for depth in range(len(path)):
            members[path[: depth + 1]].append(code)
    branching = [path for path in members if len(children[path]) > 1]
    if statement and statement.by:
        branching.sort()
    else:
        written = [
            node.label.text
            for node in (statement.walk() if statement else ())
            if isinstance(node, st.Member)
        ]
        branching.sort(key=lambda path: written.index(path[-1]))
    nests = [*reversed(branching), ()]
    index_by_path = {path: position for position, path in enumerate(nests)}

    def find_branching_ancestor(path: Path) -> int:
        return next(
            index_by_path[path[:n]] for n in range(len(path), -1, -1) if path[:n] in index_by_path
        )

    def format_nest_name(path: Path) -> str:
        return "/".join(path) if statement and statement.by else path[-1]

    block = None
    if branching:
        block = parameters.add_block(
            ParameterBlock(
                "lambda", "lambda", (LAMBDA,), [*map(format_nest_name, branching)], statement
            )
        )
    cross_nested_leaves = [(code, path) for code, path in leaves if len(paths.get(code, ())) > 1]
    allocations, shared = None, defaultdict(list)
    if cross_nested_leaves:
        labels = [
            f"{path[-1] if path else 'root'}/{alternatives.levels[code]}"
            for code, path in cross_nested_leaves
        ]
        allocations = parameters.add_block(
            ParameterBlock("allocation", "allocation", (ALLOCATION,), labels, statement)
        )
        floored = symbolic.apply_function(
            "max", symbolic.lookup_parameters(allocations.positions), 1e-30
        )
        for (code, path), position in zip(
            cross_nested_leaves,
            parameters.add_derived(symbolic.apply_function("log", floored)),
            strict=True,
        ):
            shared[code].append((find_branching_ancestor(path), int(position)))
    return NestTree(
        nests=nests,
        parent=np.array(
            [find_branching_ancestor(path[:-1]) for path in nests[:-1]], dtype=np.int64
        ),
        lambdas=np.append(block.positions[::-1], ONE) if block else np.array([ONE]),
        leaf_alternative=present,
        leaf_nest=np.array(
            [find_branching_ancestor(paths.get(code, [()])[0]) for code in present.tolist()]
        ),
        members={format_nest_name(path): np.unique(codes) for path, codes in members.items()},
        block=block,
        unbounded=statement is not None and statement.mode == "unbounded",
        shared=dict(shared),
        allocations=allocations,
    )


def find_alternatives(label: str, levels: tuple[str, ...], tree: NestTree) -> Ints | None:
    """Return the codes of the alternative or the nest's members that `label` names, or None."""
    code = find_label(label, levels)
    if code is not None:
        return np.array([code])
    names = list(tree.members)
    nest = find_label(label, names)
    if nest is not None:
        return tree.members[names[nest]]
    inner = [tree.members[name] for name in names if name.endswith(f"/{label}")]
    return np.concatenate(inner) if inner else None


def build_allocation_constraints(statement: st.Nests) -> Iterator[st.Fix]:
    """`train = 0.3` in a nest is short for `fix allocation[nest/train] = 0.3`."""
    for member, path in _iterate_leaves(statement.members, ()):
        if member.allocation is not None:
            labels = (f"{path[-1] if path else 'root'}/{member.label.text}",)
            target = Subscript(span=member.span, target=Name(name="allocation"), labels=labels)
            yield st.Fix(span=member.span, target=target, value=member.allocation)


def _read_nest_paths(scope: ExpressionEvaluator, statement: st.Nests) -> dict[int, list[Path]]:
    if statement.by:
        return {code: [path] for code, path in _read_paths_from_columns(scope, statement).items()}
    paths = defaultdict(list)
    for member, path in _iterate_leaves(statement.members, ()):
        if (code := find_label(member.label.text, scope.rows.alternatives.levels)) is not None:
            paths[code].append(path)
    return dict(paths)


def _iterate_leaves(members: tuple[st.Member, ...], path: Path) -> Iterator[tuple[st.Member, Path]]:
    for member in members:
        if member.members is None:
            yield member, path
        else:
            yield from _iterate_leaves(member.members, (*path, member.label.text))


def _read_paths_from_columns(scope: ExpressionEvaluator, statement: st.Nests) -> dict[int, Path]:
    rows = scope.rows
    inside = np.arange(len(rows)) if rows.inside is None else np.flatnonzero(rows.inside)
    codes, levels = rows.alternatives.codes[inside], rows.alternatives.levels
    paths: dict[int, Path] = dict.fromkeys(np.unique(codes).tolist(), ())
    for column in statement.by:
        labels = scope.require_labels(column, rows.inside)
        nest, differs = select_group_values(labels.codes[inside], codes, len(levels))
        if differs.any():
            alternative_rows = inside[codes == codes[differs][0]]
            nest_codes, counts = np.unique(labels.codes[alternative_rows], return_counts=True)
            conflicting_rows = alternative_rows[
                labels.codes[alternative_rows] != nest_codes[counts.argmax()]
            ]
            nests = format_list(labels.levels[code] for code in nest_codes)
            message = f"`{levels[codes[differs][0]]}` is in more than one `{column.name}`: {nests}"
            hint = f"A product sits in one nest. Check {rows.describe_rows(conflicting_rows)}."
            raise create_error("bad-nest", column, message, hint)
        paths = {code: (*path, labels.levels[nest[code]]) for code, path in paths.items()}
    return paths
