"""The nest tree as a PyTensor graph, and the operations that replace it with the kernel under
Numba.

Every other back end runs the graph. Property tests compare the two.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import DisconnectedType, disconnected_grad
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from choicec.compiler.arrays import Ints, Tensor
from choicec.compiler.likelihoods.nested_logit.kernel import (
    CONCENTRATION,
    EXTRA_INPUT_COUNT,
    POWER,
    NestedLogitArguments,
    evaluate_nested_logit_kernel,
)
from choicec.compiler.likelihoods.nested_logit.tree_kernel import UNAVAILABLE, PackedTree
from choicec.compiler.runtime.code_hash import compute_code_hash
from choicec.compiler.runtime.linear_predictor import (
    COEFFICIENT,
    COLUMN,
    INDEX,
    ROW,
    PackedPredictor,
)


@dataclass(frozen=True, eq=False)
class TreeStructure:
    """The index arrays of the tree and predictor, which do not depend on data values.

    Tensors here are [block, row, lane].
    """

    entries: Ints
    starts: Ints
    children: Ints
    overdispersed: bool
    duplicate_leaves: Ints = field(default_factory=lambda: np.arange(0))
    concentration_lookup: int = -1

    @property
    def root(self) -> int:
        return len(self.children)

    @property
    def leaf_count(self) -> int:
        return self.root + 2 - len(self.starts)

    @property
    def slot_count(self) -> int:
        return self.leaf_count - len(self.duplicate_leaves) // 2

    def build_predictor(self, x: Tensor, columns: Tensor, indexes: Tensor) -> Tensor:
        rows = pt.zeros((columns.shape[0], self.root + 2, columns.shape[2]))
        plain, indexed = (
            self.entries[self.entries[:, INDEX] < 0],
            self.entries[self.entries[:, INDEX] >= 0],
        )
        if len(plain):
            rows = rows[:, plain[:, ROW]].inc(
                x[plain[:, COEFFICIENT], None] * columns[:, plain[:, COLUMN]]
            )
        if len(indexed):
            rows = rows[:, indexed[:, ROW]].inc(
                x[indexes[:, indexed[:, INDEX]]] * columns[:, indexed[:, COLUMN]]
            )
        return rows

    def evaluate_tree(self, x: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The leaves' log probabilities, and the root's value."""
        nest_count, padding_row = len(self.starts) - 1, self.root + 1
        value, log_p = value[:, padding_row].set(UNAVAILABLE), pt.zeros_like(value)
        steps = []
        for level, children in self._group_nests_by_height():
            lambdas = x[level - nest_count - EXTRA_INPUT_COUNT, None]
            max_value = disconnected_grad(value[:, children].max(axis=2))
            scaled = (value[:, children] - max_value[:, :, None]) / lambdas[:, None]
            log_sum = pt.log(pt.exp(scaled).sum(axis=2))
            value = value[:, self.leaf_count + level].set(max_value + lambdas * log_sum)
            steps.append((level, children, scaled - log_sum[:, :, None]))
        for level, children, within in reversed(steps):
            nest, child_index = np.nonzero(children != padding_row)
            log_p = log_p[:, children[nest, child_index]].set(
                log_p[:, self.leaf_count + level[nest]] + within[:, nest, child_index]
            )
        for first, other in self.duplicate_leaves.reshape(-1, 2).tolist():
            pair = log_p[:, [first, other]]
            max_value = disconnected_grad(pair.max(axis=1))
            log_p = log_p[:, first].set(
                max_value + pt.log(pt.exp(pair - max_value[:, None]).sum(axis=1))
            )
        return log_p[:, : self.slot_count], value[:, self.root]

    def compute_log_probabilities(self, x: Tensor, columns: Tensor, indexes: Tensor) -> Tensor:
        return self.evaluate_tree(x, self.build_predictor(x, columns, indexes))[0]

    def get_concentration(self, x: Tensor, indexes: Tensor) -> Tensor:
        """Return the concentration by [block, lane]."""
        if self.concentration_lookup < 0:
            return pt.full((indexes.shape[0], indexes.shape[2]), x[CONCENTRATION])
        return x[indexes[:, self.concentration_lookup]]

    def compute_pointwise_logp(
        self, x: Tensor, columns: Tensor, indexes: Tensor, counts: Tensor
    ) -> Tensor:
        log_p, counts = (
            self.compute_log_probabilities(x, columns, indexes),
            counts[:, : self.slot_count],
        )
        if not self.overdispersed:
            return x[POWER] * (counts * log_p).sum(axis=1)
        concentration = self.get_concentration(x, indexes)
        alpha = pt.switch(counts > 0, concentration[:, None] * pt.exp(log_p) + 1e-100, 1.0)
        rising = (pt.gammaln(alpha + counts) - pt.gammaln(alpha)).sum(axis=1)
        return rising - pt.gammaln(concentration + counts.sum(axis=1)) + pt.gammaln(concentration)

    def _group_nests_by_height(self) -> list[tuple[Ints, Ints]]:
        """Return the nests of each height with their children, padded with the index `root + 1`."""
        children = np.split(self.children, self.starts[1:-1])
        height = np.zeros(self.root + 1, dtype=np.int64)
        for nest, nest_children in enumerate(children):
            height[self.leaf_count + nest] = height[nest_children].max() + 1
        levels = []
        for level in (
            np.flatnonzero(height[self.leaf_count :] == h + 1) for h in range(height.max())
        ):
            width = max(len(children[nest]) for nest in level)
            pad = [(0, width - len(children[nest])) for nest in level]
            rows = [
                np.pad(children[n], p, constant_values=self.root + 1)
                for n, p in zip(level, pad, strict=True)
            ]
            levels.append((level, np.array(rows)))
        return levels


class PointwiseLogpOp(OpFromGraph):  # type: ignore[misc]
    """(x, columns, indexes, counts) to each case's log-likelihood, less its constant."""

    shape: TreeStructure
    gradient: LogpGradientOp

    def pullback(
        self, inputs: list[Tensor], _: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        # The kernel has no gradient for the columns, which `pm.do` can make random variables.
        copies = [variable.copy() for variable in inputs]
        known_gradients = {self.shape.compute_pointwise_logp(*copies): cotangents[0]}
        return [
            self.gradient(*inputs, cotangents[0])[0],
            pt.grad(None, copies[1], known_grads=known_gradients, disconnected_inputs="ignore"),
            *(DisconnectedType()() for _ in inputs[2:]),
        ]

    def connection_pattern(self, _: object) -> list[list[bool]]:
        return [[True], [True], [False], [False]]

    def infer_shape(self, *arguments: Any) -> list[tuple[Tensor, Tensor]]:
        blocks, _, lanes = arguments[-1][1]
        return [(blocks, lanes)]


class LogpGradientOp(OpFromGraph):  # type: ignore[misc]
    """The same inputs and a weight for each case, to the gradient and the pointwise values."""

    shape: TreeStructure


def build_pointwise_op(shape: TreeStructure) -> PointwiseLogpOp:
    inputs = [pt.dvector(), pt.dtensor3(), pt.tensor3(dtype="uint32"), pt.dtensor3()]
    weights, values = pt.dmatrix(), shape.compute_pointwise_logp(*inputs)
    gradient = pt.grad(None, inputs[0], known_grads={values: weights})
    operation = PointwiseLogpOp(inputs, [values], on_unused_input="ignore")
    operation.gradient = LogpGradientOp(
        [*inputs, weights], [gradient, values], on_unused_input="ignore"
    )
    operation.shape = operation.gradient.shape = shape
    return operation


@node_rewriter([PointwiseLogpOp])  # type: ignore[untyped-decorator]
def _reuse_gradient_pass(graph: Any, node: Any) -> list[Tensor] | None:
    """Replace `node` with the values that a gradient operation on the same inputs already
    computes.
    """
    for client, _ in graph.clients[node.inputs[0]]:
        has_same_inputs = (
            isinstance(client.op, LogpGradientOp) and client.inputs[:-1] == node.inputs
        )
        if has_same_inputs and node.outputs[0] not in ancestors([client.inputs[-1]]):
            return [client.outputs[1]]
    return None


optdb.register("choicec_share_one_pass", in2out(_reuse_gradient_pass), "numba", position=49.2)


@register_funcify_and_cache_key(PointwiseLogpOp)  # type: ignore[untyped-decorator]
@register_funcify_and_cache_key(LogpGradientOp)  # type: ignore[untyped-decorator]
def _compile_with_kernel(
    operation: PointwiseLogpOp | LogpGradientOp, **_: object
) -> tuple[Any, str]:
    shape = operation.shape
    entries, starts, children = shape.entries, shape.starts, shape.children
    is_overdispersed, duplicate_leaves = shape.overdispersed, shape.duplicate_leaves
    concentration_lookup = shape.concentration_lookup

    @numba_njit  # type: ignore[untyped-decorator]
    def run_kernel(
        x: Tensor, columns: Tensor, indexes: Tensor, counts: Tensor, weights: Tensor, size: int
    ) -> Tensor:
        gradient, values = np.empty(size), np.empty(weights.shape)
        arguments = NestedLogitArguments(
            predictor=PackedPredictor(
                np.ascontiguousarray(columns), np.ascontiguousarray(indexes), entries
            ),
            tree=PackedTree(starts, children, duplicate_leaves),
            is_overdispersed=is_overdispersed,
            concentration_lookup=concentration_lookup,
            has_total=False,
            counts=np.ascontiguousarray(counts),
            weights=np.ascontiguousarray(weights),
            pointwise=values,
            predictions=np.empty((0, 0, 0)),
        )
        evaluate_nested_logit_kernel(np.ascontiguousarray(x), gradient, arguments)
        return gradient, values

    @numba_njit  # type: ignore[untyped-decorator]
    def gradient(
        x: Tensor, columns: Tensor, indexes: Tensor, counts: Tensor, weights: Tensor
    ) -> Tensor:
        return run_kernel(x, columns, indexes, counts, weights, len(x))

    @numba_njit  # type: ignore[untyped-decorator]
    def values(x: Tensor, columns: Tensor, indexes: Tensor, counts: Tensor) -> Tensor:
        return run_kernel(x, columns, indexes, counts, np.zeros((len(counts), counts.shape[2])), 0)[
            1
        ]

    key = f"{type(operation).__name__}_{compute_code_hash(run_kernel)}"
    return gradient if isinstance(operation, LogpGradientOp) else values, key
