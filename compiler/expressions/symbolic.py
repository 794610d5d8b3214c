"""Vector arithmetic on parameters, written once and run by NumPy, PyTensor or the Numba tape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse, special

from choicec.compiler.arrays import Array, Floats, Ints

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "logistic": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "gammaln": special.gammaln,
    "log_ndtr": special.log_ndtr,
}
_RIGHT_IDENTITY = {"+": 0, "-": 0, "*": 1, "/": 1, "^": 1}

type Operand = Symbolic | float | Array


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A vector-valued expression node.

    A vector of length 1 broadcasts against the other operand.
    """

    size: int
    operands: tuple[Symbolic, ...]

    __array_ufunc__ = None  # So that `array * symbolic` comes here.

    def __add__(self, other: Operand) -> Symbolic:
        return apply_function("+", self, other)

    def __sub__(self, other: Operand) -> Symbolic:
        return apply_function("-", self, other)

    def __mul__(self, other: Operand) -> Symbolic:
        return apply_function("*", self, other)

    def __truediv__(self, other: Operand) -> Symbolic:
        return apply_function("/", self, other)

    def __pow__(self, other: Operand) -> Symbolic:
        return apply_function("^", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Symbolic:
        return apply_function("-", other, self)

    def __rtruediv__(self, other: Operand) -> Symbolic:
        return apply_function("/", other, self)

    def __neg__(self) -> Symbolic:
        return self * -1.0

    def __getitem__(self, index: Ints | Sequence[int]) -> Symbolic:
        index = np.asarray(index, dtype=np.int64)
        if len(index) == self.size and (index == np.arange(self.size)).all():
            return self
        if isinstance(self, Constant):
            return create_constant(self.values[index])
        if isinstance(self, Lookup):
            return lookup_parameters(self.positions[index])
        if isinstance(self, Take):
            return self.operands[0][self.index[index]]
        return Take(len(index), (self,), index)


@dataclass(frozen=True, eq=False)
class Constant(Symbolic):
    values: Floats


@dataclass(frozen=True, eq=False)
class Lookup(Symbolic):
    """The model's parameters at these positions."""

    positions: Ints


@dataclass(frozen=True, eq=False)
class Apply(Symbolic):
    function: str


@dataclass(frozen=True, eq=False)
class Take(Symbolic):
    index: Ints


@dataclass(frozen=True, eq=False)
class Linear(Symbolic):
    """A sparse matrix, given by its entries, times the operand."""

    rows: Ints
    columns: Ints
    weights: Floats


class Stack(Symbolic):
    """The concatenation of the operands."""


class Total(Symbolic):
    """The sum of the operand."""


def create_constant(values: float | Array) -> Constant:
    array = np.array(values, dtype=float, ndmin=1, copy=None)
    return Constant(len(array), (), array)


def lookup_parameters(positions: int | Ints | Sequence[int]) -> Lookup:
    array = np.array(positions, dtype=np.int64, ndmin=1, copy=None)
    return Lookup(len(array), (), array)


def to_symbolic(operand: Operand) -> Symbolic:
    return operand if isinstance(operand, Symbolic) else create_constant(operand)


def apply_function(function: str, *arguments: Operand) -> Symbolic:
    operands = tuple(map(to_symbolic, arguments))
    size = max(operand.size for operand in operands)
    values = [operand.values for operand in operands if isinstance(operand, Constant)]
    if len(values) == len(operands):
        with np.errstate(all="ignore"):
            return create_constant(NUMPY_FUNCTIONS[function](*values))
    if function in "+*" and isinstance(operands[0], Constant):
        operands = operands[::-1]
    if function in _RIGHT_IDENTITY and isinstance(operands[1], Constant):
        if operands[0].size == size and (values[0] == _RIGHT_IDENTITY[function]).all():
            return operands[0]
        if function == "*" and not values[0].any():
            return create_constant(np.zeros(size))
    return Apply(size, operands, function)


def call_builtin(function: str, *operands: Operand) -> Symbolic:
    """Apply the language's arithmetic `function` to `operands`, in terms of `NUMPY_FUNCTIONS`."""
    if function == "log10":
        return apply_function("log", *operands) / float(np.log(10))
    if function == "clip":
        return apply_function("min", apply_function("max", *operands[:2]), operands[2])
    if function in ("min", "max"):
        return reduce(
            lambda left, right: apply_function(function, left, right), map(to_symbolic, operands)
        )
    return apply_function(function, *operands)


def concatenate_vectors(items: Sequence[Operand]) -> Symbolic:
    operands = tuple(operand for operand in map(to_symbolic, items) if operand.size)
    if all(isinstance(operand, Constant) for operand in operands):
        return create_constant(
            np.concatenate([[], *(o.values for o in operands if isinstance(o, Constant))])
        )
    return operands[0] if len(operands) == 1 else Stack(sum(o.size for o in operands), operands)


def sum_elements(operand: Symbolic) -> Symbolic:
    if isinstance(operand, Constant):
        return create_constant(operand.values.sum())
    return operand if operand.size == 1 else Total(1, (operand,))


def broadcast_to_size(operand: Symbolic, size: int) -> Symbolic:
    return operand if operand.size == size else operand[np.zeros(size, dtype=np.int64)]


def sum_weighted_parameters(rows: Ints, positions: Ints, weights: Floats, size: int) -> Symbolic:
    """For each row, the weighted sum of the parameters at its positions."""
    if not len(rows):
        return create_constant(np.zeros(size))
    if len(rows) == size and (weights == 1).all() and (rows == np.arange(size)).all():
        return lookup_parameters(positions)
    distinct, columns = np.unique(positions, return_inverse=True)
    return multiply_sparse_matrix(rows, columns, weights, size, lookup_parameters(distinct))


def multiply_sparse_matrix(
    rows: Ints, columns: Ints, weights: Floats, size: int, operand: Symbolic
) -> Symbolic:
    return Linear(size, (operand,), rows, columns, weights)


class Interpreter[V]:
    """Turns each node into a `V` once, operands first, without recursion."""

    def __init__(self) -> None:
        self._cache: dict[Symbolic, V] = {}

    def __call__(self, root: Symbolic) -> V:
        pending: list[tuple[Symbolic, Symbolic | None]] = [(root, None)]
        while pending:
            node, expansion = pending.pop()
            if node in self._cache:
                continue
            if expansion is None:
                expansion = self.expand_node(node)
                pending.append((node, expansion))
                dependencies = reversed(node.operands) if expansion is node else [expansion]
                pending.extend((operand, None) for operand in dependencies)
            elif expansion is node:
                self._cache[node] = self.emit_node(node, [self._cache[o] for o in node.operands])
            else:
                self._cache[node] = self._cache[expansion]
        return self._cache[root]

    def expand_node(self, node: Symbolic) -> Symbolic:
        """Return the expression that defines `node`, or `node` itself if `emit_node` handles it."""
        return node

    def emit_node(self, node: Symbolic, operands: list[V]) -> V:
        raise NotImplementedError


class NumpyInterpreter(Interpreter[Floats]):
    """Evaluates at parameter values of shape (draws, positions)."""

    def __init__(self, parameters: Floats) -> None:
        super().__init__()
        self.parameters = parameters

    def emit_node(self, node: Symbolic, operands: list[Floats]) -> Floats:
        result: Floats
        match node:
            case Constant(values=values):
                result = np.broadcast_to(values, (len(self.parameters), node.size))
            case Lookup(positions=positions):
                result = self.parameters.take(positions, axis=1)
            case Apply(function=function):
                with np.errstate(all="ignore"):
                    result = NUMPY_FUNCTIONS[function](*operands)
            case Take(index=index):
                result = operands[0].take(index, axis=1)
            case Linear(rows=rows, columns=columns, weights=weights) if len(operands[0]) == 1:
                result = np.bincount(rows, weights * operands[0][0, columns], node.size)[None]
            case Linear(rows=rows, columns=columns, weights=weights):
                shape = node.size, operands[0].shape[1]
                result = (sparse.csr_array((weights, (rows, columns)), shape) @ operands[0].T).T
            case Total():
                result = operands[0].sum(axis=1, keepdims=True)
            case Stack():
                result = np.concatenate(operands, axis=1)
            case _:
                raise TypeError(f"cannot evaluate a node of type {type(node).__name__} with NumPy")
        return result
