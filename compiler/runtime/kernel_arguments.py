"""Kernel argument declarations, and the packing and unpacking that derive from them.

A declaration is a `NamedTuple` class. Each field is annotated with an array type from this module,
with `int`, `bool` or `float`, or with another declaration. `pack_arguments` writes an instance to a
table of 64-bit words, with an array as its address followed by its shape. `unpack_arguments` reads
the instance back in compiled code, as one load for each word that is used.
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.runtime.numba_adapter import build_array_view

FloatVector = Annotated[Floats, types.float64[::1]]
FloatMatrix = Annotated[Floats, types.float64[:, ::1]]
FloatTensor = Annotated[Floats, types.float64[:, :, ::1]]
Float32Matrix = Annotated[Array, types.float32[:, ::1]]
Float32Tensor = Annotated[Array, types.float32[:, :, ::1]]
IntVector = Annotated[Ints, types.int64[::1]]
IntMatrix = Annotated[Ints, types.int64[:, ::1]]
UInt32Vector = Annotated[Array, types.uint32[::1]]
UInt32Matrix = Annotated[Array, types.uint32[:, ::1]]
UInt32Tensor = Annotated[Array, types.uint32[:, :, ::1]]

type Arguments = tuple[Any, ...]
"""An instance of a declaration."""

_SCALAR_TYPES = {int: types.int64, bool: types.boolean, float: types.float64}
_WORD = ir.IntType(64)


@cache
def get_numba_type(annotation: Any) -> Any:
    """Return the Numba type of a declaration, or of the `annotation` of one of its fields."""
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    if not hasattr(annotation, "_fields"):
        raise TypeError(f"{annotation} is not a kernel argument type")
    hints = get_type_hints(annotation, include_extras=True)
    return types.BaseTuple.from_types([get_numba_type(hint) for hint in hints.values()], annotation)


def count_words(declaration: type[Arguments], stop_field: str | None = None) -> int:
    """Return the length of a table of `declaration`, or the offset of `stop_field` in it."""
    numba_type = get_numba_type(declaration)
    stop = None if stop_field is None else numba_type.fields.index(stop_field)
    return sum(map(_count_field_words, numba_type.types[:stop]))


def _count_field_words(numba_type: Any) -> int:
    if isinstance(numba_type, types.BaseTuple):
        return sum(map(_count_field_words, numba_type))
    return 1 + numba_type.ndim if isinstance(numba_type, types.Array) else 1


def pack_arguments(arguments: Arguments) -> Ints:
    """Return the table of `arguments`, whose arrays the caller must keep alive.

    Raises `TypeError` if a value differs from its declaration in type, dtype, rank or contiguity.
    """
    declaration = type(arguments)
    words = _pack_value(arguments, get_numba_type(declaration), declaration.__name__)
    return np.fromiter(words, np.int64)


def _pack_value(value: Any, numba_type: Any, name: str) -> Iterator[int]:
    if isinstance(numba_type, types.BaseTuple) and type(value) is numba_type.instance_class:
        for item, item_type, field in zip(value, numba_type, numba_type.fields, strict=True):
            yield from _pack_value(item, item_type, f"{name}.{field}")
    elif isinstance(numba_type, types.Array) and _is_declared_array(value, numba_type):
        yield from (value.ctypes.data, *value.shape)
    elif numba_type is types.float64 and isinstance(value, float | int | np.number):
        yield int(np.float64(value).view(np.int64))
    elif numba_type in (types.int64, types.boolean) and isinstance(
        value, int | np.integer | np.bool_
    ):
        yield int(value)
    else:
        raise TypeError(f"{name} must be {numba_type}, but is {_describe_value(value)}")


def _is_declared_array(value: object, numba_type: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.flags.c_contiguous
        and (value.dtype, value.ndim) == (numba_type.dtype.name, numba_type.ndim)
    )


def _describe_value(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    layout = "C" if value.flags.c_contiguous else "not C-contiguous"
    return f"array({value.dtype}, {value.ndim}d, {layout})"


@intrinsic  # type: ignore[untyped-decorator]
def unpack_arguments(_: Any, table: Any, declaration: Any) -> Any:
    """Return the instance of `declaration` whose table is at the address `table`."""
    numba_type = get_numba_type(declaration.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _WORD.as_pointer())
        words = (
            builder.load(builder.gep(pointer, [_WORD(offset)]))
            for offset in range(_count_field_words(numba_type))
        )
        return _build_value(context, builder, numba_type, words)

    return numba_type(types.int64, declaration), generate


def _build_value(context: Any, builder: Any, numba_type: Any, words: Iterator[Any]) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        items = [_build_value(context, builder, item_type, words) for item_type in numba_type]
        return context.make_tuple(builder, numba_type, items)
    word = next(words)
    if isinstance(numba_type, types.Array):
        shape = [next(words) for _ in range(numba_type.ndim)]
        return build_array_view(context, builder, numba_type, word, shape)
    if numba_type is types.float64:
        return builder.bitcast(word, ir.DoubleType())
    return context.cast(builder, word, types.int64, numba_type)
