"""Checks the model against the causal graph in `causes`, using Pearl's back-door criterion."""

from collections import deque
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, format_list, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Name, find_names
from choicec.dsl.ir.formula_parts import expand_formula_parts, has_intercepts
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import INTERCEPT, parse_reference
from choicec.dsl.ir.spec import Spec

_Graph = Any
"""A `networkx.DiGraph`. NetworkX is slow to import, so only a spec with `effect` loads it."""


def check_graph(spec: Spec) -> Iterator[Diagnostic]:
    causes, effect = spec.find_first(st.Causes), spec.find_first(st.Effect)
    if causes is None:
        if effect:
            hint = f"Add `causes {{ {effect.cause.name} -> {effect.outcome.name}, ... }}`."
            yield create_diagnostic("bad-effect", effect, "`effect` needs a causal graph", hint)
        return
    sorter = TopologicalSorter[str]()
    for cause, outcome in _list_edges(causes):
        sorter.add(outcome, cause)
    try:
        sorter.prepare()
    except CycleError as cycle_error:
        message = f"the causes run in a loop: {' -> '.join(cycle_error.args[1][:12])}"
        hint = "Give feedback a time order, as in `last_units -> price -> units`."
        yield create_diagnostic("cycle", causes, message, hint)
        return
    if effect is None:
        return
    variable_names = dict.fromkeys(name.name for name in find_names(causes))
    missing_endpoints = [
        endpoint
        for endpoint in (effect.cause, effect.outcome)
        if endpoint.name not in variable_names
    ]
    for endpoint in missing_endpoints:
        message = f"`causes` has no variable `{endpoint.name}`"
        yield create_diagnostic(
            "bad-effect", endpoint, message, suggest_name(endpoint.name, variable_names)
        )
    if not missing_endpoints:
        import networkx as nx

        if effect.outcome.name not in nx.descendants(
            nx.DiGraph(_list_edges(causes)), effect.cause.name
        ):
            message = f"no arrows lead from `{effect.cause.name}` to `{effect.outcome.name}`"
            yield create_diagnostic("bad-effect", effect, message, "Add the arrow to `causes`.")


def check_adjustment(spec: Spec) -> Iterator[Diagnostic]:
    causes, effect = spec.find_first(st.Causes), spec.find_first(st.Effect)
    if causes is None or effect is None or not spec.equations:
        return
    import networkx as nx

    graph = nx.DiGraph(_list_edges(causes))
    cause, outcome = effect.cause.name, effect.outcome.name
    conditioned = spec.find_source_variables(_iter_conditioned_expressions(spec))
    outcome_variables = spec.find_source_variables(
        [spec.layout.outcome if spec.layout else spec.equations[0].left]
    )
    if cause not in conditioned or not (outcome in outcome_variables or spec.layout):
        side, name = ("right", cause) if cause not in conditioned else ("left", outcome)
        message = f"`{name}` is not on the formula's {side} side"
        hint = "Name the model's own columns in `effect`."
        yield create_diagnostic("effect-not-modelled", effect, message, hint)
        return
    # `let p = log(price)` is the cause by another name, and so are the columns behind the cause.
    aliases = {*spec.find_source_variables([effect.cause]), outcome}
    aliases |= {
        n for n, value in spec.lets.items() if {x.name for x in find_names(value)} == {cause}
    }
    adjusted = {
        name: node for name, node in conditioned.items() if name in graph and name not in aliases
    }
    mediators = nx.descendants(graph, cause) & nx.ancestors(graph, outcome)
    forbidden = set().union(*nx.bfs_layers(graph, [*mediators, outcome]))
    for name in sorted(adjusted.keys() & forbidden):
        if name in mediators or name not in nx.descendants(graph, outcome):
            relation = "carries" if name in mediators else "stands in for what carries"
            message = f"`{name}` {relation} part of the effect of `{cause}` on `{outcome}`"
            hint = f"Remove `{name}` from the model to measure the whole effect."
            yield create_diagnostic("adjusts-mediator", adjusted[name], message, hint)
        else:
            message = f"`{name}` is a consequence of `{outcome}`, so adjusting for it adds bias"
            hint = f"Remove `{name}` from the model."
            yield create_diagnostic("adjusts-collider", adjusted[name], message, hint)
    if cause not in spec.find_source_variables(
        instrument.target for instrument in spec.find_all(st.Instrument)
    ):
        graph.remove_edges_from((cause, first) for first in (*mediators, outcome))
        allowed = {name: node for name, node in adjusted.items() if name not in forbidden}
        yield from _check_open_paths(graph, effect, allowed, set(graph) - forbidden - {cause})


def _check_open_paths(
    graph: _Graph, effect: st.Effect, adjusted: dict[str, Node], candidates: set[str]
) -> Iterator[Diagnostic]:
    """Report an open path between the endpoints of `effect`, conditioning on `adjusted`.

    `graph` excludes the causal paths, so any open path is a source of bias.
    """
    import networkx as nx

    endpoints, conditioned = (effect.cause.name, effect.outcome.name), set(adjusted)
    if nx.is_d_separator(graph, *endpoints, conditioned):
        return
    extended_separator = nx.find_minimal_d_separator(
        graph, *endpoints, included=conditioned, restricted=candidates
    )
    separator = sorted(
        (
            extended_separator
            or nx.find_minimal_d_separator(graph, *endpoints, restricted=candidates)
        )
        or ()
    )
    names = format_list(
        (f"`{name}`" for name in separator if not extended_separator or name not in conditioned), 12
    )
    if path := _find_open_path(graph, *endpoints, conditioned, set()):
        message = f"a back-door path is open: {_format_path(graph, path)}"
        hint = (
            f"Adjust for {names}{'' if extended_separator else ' alone'}, as a term or with `pool "
            "intercept`."
        )
        yield create_diagnostic("open-back-door", effect, message, hint)
        return
    open_colliders = set().union(*nx.bfs_layers(graph.reverse(copy=False), list(conditioned)))
    path = _find_open_path(graph, *endpoints, conditioned, open_colliders)
    collider = next(
        middle
        for before, middle, after in zip(path, path[1:], path[2:], strict=False)
        if graph.has_edge(before, middle) and graph.has_edge(after, middle)
    )
    name = next(
        n for layer in nx.bfs_layers(graph, collider) for n in sorted(layer) if n in conditioned
    )
    message = f"adjusting for `{name}` opens the path {_format_path(graph, path)}"
    hint = (
        f"Remove `{name}` from the "
        f"model{f', or adjust for {names} too' if extended_separator else ''}."
    )
    yield create_diagnostic("adjusts-collider", adjusted[name], message, hint)


def _find_open_path(
    graph: _Graph, start: str, end: str, conditioned: set[str], open_colliders: set[str]
) -> list[str]:
    """Return a shortest path from `start` to `end` that has no non-collider in `conditioned`,
    and only colliders in `open_colliders`.
    """
    predecessors: dict[tuple[str, bool], tuple[str, bool] | None] = {(start, False): None}
    queue = deque(predecessors)
    while queue:
        name, arrow_in = state = queue.popleft()
        if name == end:
            states = [state]
            while previous := predecessors[states[-1]]:
                states.append(previous)
            return [name for name, _ in reversed(states)]
        steps = [(child, True) for child in graph.successors(name) if name not in conditioned]
        if name in open_colliders if arrow_in else name not in conditioned:
            steps += [(parent, False) for parent in graph.predecessors(name)]
        for step in steps:
            if step not in predecessors and step[0] != start:
                predecessors[step] = state
                queue.append(step)
    return []


def _format_path(graph: _Graph, path: list[str]) -> str:
    steps = (f" {'->' if graph.has_edge(a, b) else '<-'} {b}" for a, b in pairwise(path))
    return path[0] + "".join(steps)


def _list_edges(causes: st.Causes) -> list[tuple[str, str]]:
    return [(a.name, b.name) for path in causes.paths for a, b in pairwise(path)]


def _iter_conditioned_expressions(spec: Spec) -> Iterator[Expression]:
    """Yield the terms of `spec`, and the grouping columns that have their own intercepts.

    A group-specific slope adjusts for nothing.
    """
    parts = expand_formula_parts(spec)
    for formula in (part.formula for part in parts):
        yield from (factor for term in formula.terms for factor in term.factors)
        yield from formula.offsets
        for group in formula.groups:
            yield from (factor for term in group.formula.terms for factor in term.factors)
            yield from group.hierarchy[-1] if group.formula.intercept else ()
    has_alternative_intercepts = has_intercepts(parts)
    for pool in spec.find_all(st.Pool):
        if any(parse_reference(term).key == INTERCEPT for term in pool.terms):
            if pool.mode.function == "complete":
                has_alternative_intercepts = False
            else:
                yield from (column for level in pool.hierarchy for column in level)
    yield from (column for split in spec.find_all(st.Split) for column in split.columns)
    if layout := spec.layout:
        yield from layout.per
        if has_alternative_intercepts:
            yield from filter(None, [layout.alternative, Name(name="alternative")])
