"""The hash under which a kernel's machine code is cached.

Numba invalidates its cache only when a function's own file changes, but it compiles the function's
callees and global constants into the same code. This hash covers all of them.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from enum import EnumType
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_type_hints

import numpy as np

_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy", "llvmlite"}
"""Their functions count by name only, since their globals change as a process runs."""


def compute_code_hash(function: Callable[..., Any]) -> str:
    """Return a hash of `function` and of every function and constant reachable from it."""
    return hashlib.sha256("\0".join(_describe_value(function, (), set())).encode()).hexdigest()[:16]


def _describe_value(value: Any, names: tuple[str, ...], visited: set[int]) -> Iterator[str]:
    """Yield text that identifies `value`. Of a module, only the attributes in `names` count."""
    if type(value).__module__.startswith(("numba.", "functools")) and hasattr(value, "__wrapped__"):
        yield from _describe_value(getattr(value, "targetoptions", None), (), visited)
        value = value.__wrapped__
    if isinstance(value, FunctionType):
        yield f"{value.__module__}.{value.__qualname__}"
        if id(value) not in visited and value.__module__.partition(".")[0] not in _LIBRARIES:
            visited.add(id(value))
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _describe_value([value.__defaults__, cells], (), visited)
            yield from _describe_code(value.__code__, value.__globals__, visited)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if value.__name__.startswith("choicec."):
            attributes = [vars(value)[name] for name in names if name in vars(value)]
            yield from _describe_value(attributes, (), visited)
    elif isinstance(value, tuple | list | dict | EnumType):
        yield type(value).__name__
        for item in value.items() if isinstance(value, dict) else value:
            yield from _describe_value(item, (), visited)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, type):
        yield value.__qualname__
        if issubclass(value, tuple):  # A declaration of kernel arguments.
            hints = get_type_hints(value, include_extras=True)
            yield from _describe_value(hints, (), visited)
    else:
        yield repr(value).partition(" at 0x")[0]


def _describe_code(code: CodeType, namespace: dict[str, Any], visited: set[int]) -> Iterator[str]:
    yield from (code.co_code.hex(), *code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, namespace, visited)
        else:
            yield from _describe_value(constant, (), visited)
    for name in code.co_names:
        if name in namespace:
            yield from _describe_value(namespace[name], code.co_names, visited)
