"""The one traversal of expressions through the `let`s that they read."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.nodes import Node

type NameResolver = Callable[[str], Iterable[str]]
"""Maps a name to the names that it may refer to, such as its columns in wide data."""


def walk_with_context[C: Hashable](
    roots: Iterable[tuple[Node, C]],
    definitions: Mapping[str, Node],
    list_children: Callable[[Node, C], Iterable[tuple[Node, C]]],
    resolve_name: NameResolver = lambda name: (name,),
) -> Iterator[tuple[Node, C]]:
    """Yield `roots` and their dependencies depth-first in source order, each with its context.

    A name's children are its `definitions`, which inherit its context. Each is expanded once per
    context, so shared and cyclic definitions take linear time. `list_children` selects the children
    of any other node, and gives their contexts.
    """
    stack = list(roots)[::-1]
    expanded: set[tuple[str, C]] = set()
    while stack:
        node, context = stack.pop()
        yield node, context
        if isinstance(node, Name):
            for name in reversed(list(resolve_name(node.name))):
                if name in definitions and (name, context) not in expanded:
                    expanded.add((name, context))
                    stack.append((definitions[name], context))
        else:
            stack += reversed(list(list_children(node, context)))


def walk_dependencies(
    roots: Iterable[Node],
    definitions: Mapping[str, Node],
    is_leaf: Callable[[Node], bool] = lambda _: False,
    resolve_name: NameResolver = lambda name: (name,),
) -> Iterator[Node]:
    """Yield `roots` and their dependencies, expanding each of `definitions` once.

    A node for which `is_leaf` holds is yielded without its children. Names are always expanded.
    """

    def list_children(node: Node, _: None) -> list[tuple[Node, None]]:
        return [] if is_leaf(node) else [(child, None) for child in node.iter_children()]

    pairs = ((root, None) for root in roots)
    return (node for node, _ in walk_with_context(pairs, definitions, list_children, resolve_name))
