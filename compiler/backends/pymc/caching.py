"""Caches the tensors that depend only on the data, so that gradients do not recompute them.

Under Numba, such a tensor is evaluated when the function is compiled. The function returns that
value while the data are unchanged, and recomputes it after `pm.set_data`. JAX folds the constants.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import Mode, SharedVariable, get_mode, optdb
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Constant, FunctionGraph, Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)

from choicec.compiler.arrays import Tensor
from choicec.compiler.runtime.code_hash import compute_code_hash


class _Cacheable(TypeCastingOp):  # type: ignore[misc]
    """The identity. It marks its input for `_cache_value`."""

    def make_node(self, value: Tensor) -> Apply:
        return Apply(self, [value], [value.type()])

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]

    def pullback(self, _: object, __: object, cotangents: list[Tensor]) -> list[Tensor]:
        return cotangents


def mark_cacheable(value: Tensor) -> Tensor:
    return _Cacheable()(value) if value.owner else value


class _IsUnchanged(Op):  # type: ignore[misc]
    """Whether two float64 vectors have the same bits, so that NaN equals NaN."""

    __props__ = ()

    def make_node(self, column: Tensor, snapshot: Tensor) -> Apply:
        return Apply(self, [column, snapshot], [pt.scalar(dtype="bool")])

    def perform(self, _: Apply, inputs: list[Any], outputs: list[Any]) -> None:
        outputs[0][0] = np.array(inputs[0].tobytes() == inputs[1].tobytes())


class _CachedValue(Op):  # type: ignore[misc]
    """(is_current, cached, *columns) to `cached`, or else to `graph` of the columns."""

    view_map = {0: [1]}  # noqa: RUF012

    def __init__(self, graph: FunctionGraph) -> None:
        self.graph = graph

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [self.graph.outputs[0].type()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [arguments[-1][1]]

    def perform(self, *_: object) -> None:
        raise NotImplementedError("only the Numba back end has `_CachedValue`")


@node_rewriter([_Cacheable])  # type: ignore[untyped-decorator]
def _cache_value(_: FunctionGraph, node: Apply) -> list[Tensor]:
    (value,) = node.inputs
    columns = [x for x in graph_inputs([value]) if not isinstance(x, Constant)]
    if not columns or not all(
        isinstance(x, SharedVariable) and x.ndim == 1 and x.dtype == "float64" for x in columns
    ):
        return [value]
    try:
        with np.errstate(all="ignore"):
            cached = pt.constant(value.copy().eval(mode=Mode("py", None)))
    except ValueError:  # The data are invalid, which the compiled function will report.
        return [value]
    inputs = {column: column.type() for column in columns}
    graph = FunctionGraph(list(inputs.values()), [clone_replace(value, inputs)])
    checks = [_IsUnchanged()(column, pt.constant(column.get_value())) for column in columns]
    return [_CachedValue(graph)(pt.stack(checks).all(), cached, *columns)]


optdb.register("choicec_cache_value", in2out(_cache_value), "numba", position=0.05)


@register_funcify_and_cache_key(_IsUnchanged)  # type: ignore[untyped-decorator]
def _compile_is_unchanged(_: _IsUnchanged, **__: object) -> tuple[Any, str]:
    @numba_njit  # type: ignore[untyped-decorator]
    def is_unchanged(column: Tensor, snapshot: Tensor) -> Tensor:
        left = np.ascontiguousarray(column).view(np.int64)
        right = np.ascontiguousarray(snapshot).view(np.int64)
        if len(left) != len(right):
            return np.array(False)
        difference = 0
        for index in range(len(left)):
            difference |= left[index] ^ right[index]
        return np.array(difference == 0)

    return is_unchanged, f"{__name__}.is_unchanged_{compute_code_hash(is_unchanged)}"


@register_funcify_and_cache_key(_CachedValue)  # type: ignore[untyped-decorator]
def _compile_cached_value(operation: _CachedValue, **_: object) -> tuple[Any, str | None]:
    graph = operation.graph.clone()
    get_mode("NUMBA").excluding("inplace").optimizer.rewrite(graph)
    compute, key = numba_funcify_and_cache_key(graph, squeeze_output=True)

    @numba_njit  # type: ignore[untyped-decorator]
    def get_value(is_current: Tensor, cached: Tensor, *columns: Tensor) -> Tensor:
        return cached if is_current.item() else np.ascontiguousarray(compute(*columns))

    return get_value, key and f"{__name__}.cached_value_{key}"
