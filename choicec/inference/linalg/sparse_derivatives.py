"""Differentiates a symbolic graph in a subset of its coordinates.

A derivative is a matrix with a fixed sparsity pattern and symbolic entries. The tape can therefore
evaluate those entries at any point, and differentiate them once more.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.coordinates import Coordinates, Input
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Operand, Symbolic, apply_function

_MAX_ENTRIES = 20_000_000
_PARTIALS: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "+": lambda *_: (1.0, 1.0),
    "-": lambda *_: (1.0, -1.0),
    "*": lambda _, a, b: (b, a),
    "/": lambda result, _, b: (1 / b, -result / b),
    "^": lambda result, a, b: (b * a ** (b - 1), result * apply_function("log", a)),
    "exp": lambda result, _: (result,),
    "log": lambda _, a: (1 / a,),
    "log1p": lambda _, a: (1 / (1 + a),),
    "sqrt": lambda result, _: (0.5 / result,),
    "logistic": lambda result, _: (result * (1 - result),),
    "softplus": lambda _, a: (apply_function("logistic", a),),
}
"""By function, a map from its result and operands to its derivative in each operand."""


class NoSparseDerivativeError(Exception):
    """The derivative is too dense, or passes through a function that is not in `_PARTIALS`."""


@dataclass(frozen=True, eq=False)
class SymbolicMatrix:
    """A sparse matrix whose entries are sorted by row and then by column."""

    shape: tuple[int, int]
    rows: Ints
    columns: Ints
    values: Symbolic

    @cached_property
    def row_starts(self) -> Ints:
        return np.append(0, np.cumsum(np.bincount(self.rows, minlength=self.shape[0])))

    def build_pattern(self) -> sparse.csr_array:
        entries = (np.ones(len(self.rows), dtype=bool), self.columns, self.row_starts)
        return sparse.csr_array(entries, self.shape)

    def combine_rows(
        self, targets: Ints, sources: Ints, weights: Floats, row_count: int
    ) -> SymbolicMatrix:
        """Return the sums in which each row of `sources`, times its weight, adds to its target."""
        counts = np.diff(self.row_starts)[sources]
        if counts.sum() > _MAX_ENTRIES:
            raise NoSparseDerivativeError
        term = np.repeat(np.arange(len(sources)), counts)
        entries = np.arange(len(term)) + (self.row_starts[sources] + counts - counts.cumsum())[term]
        keys = targets[term] * self.shape[1] + self.columns[entries]
        if (np.diff(keys) > 0).all() and len(keys):
            values = self.values[entries] * weights[term]
        else:
            keys, outputs = np.unique(keys, return_inverse=True)
            values = _multiply_matrix(outputs, entries, weights[term], len(keys), self.values)
        rows, columns = np.divmod(keys, self.shape[1])
        return SymbolicMatrix((row_count, self.shape[1]), rows, columns, values)

    def take_rows(self, index: Ints) -> SymbolicMatrix:
        return self.combine_rows(np.arange(len(index)), index, np.ones(len(index)), len(index))

    def scale_rows(self, factors: Operand) -> SymbolicMatrix:
        factors = symbolic.to_symbolic(factors)
        return replace(
            self, values=self.values * (factors if factors.size == 1 else factors[self.rows])
        )

    def __add__(self, other: SymbolicMatrix) -> SymbolicMatrix:
        if np.array_equal(self.rows, other.rows) and np.array_equal(self.columns, other.columns):
            return replace(self, values=self.values + other.values)
        rows = np.arange(2 * self.shape[0])
        stacked = _stack_matrices([(0, self), (self.shape[0], other)], len(rows))
        return stacked.combine_rows(rows % self.shape[0], rows, np.ones(len(rows)), self.shape[0])


@dataclass(frozen=True, eq=False)
class _Dependent:
    """A node that depends on the coordinates. An operand that does not is None."""

    node: Symbolic
    operands: list[_Dependent | None]
    jacobian: SymbolicMatrix


class SparseDifferentiator(symbolic.Interpreter[_Dependent | None]):
    def __init__(self, coordinates: Coordinates, selected: Ints) -> None:
        """The columns of every derivative are the `selected` indexes of `coordinates`."""
        super().__init__()
        self._coordinates, self._column_count = coordinates, len(selected)
        self._columns = np.full(coordinates.size, -1)
        self._columns[selected] = np.arange(len(selected))
        self._dependents: list[_Dependent] = []

    def compute_jacobian(self, node: Symbolic) -> SymbolicMatrix:
        if dependent := self(node):
            return dependent.jacobian
        empty = np.arange(0)
        shape = (node.size, self._column_count)
        return SymbolicMatrix(shape, empty, empty, symbolic.create_constant(empty))

    def compute_hessian(self, scalar: Symbolic) -> SymbolicMatrix:
        """Return the Jacobian of the reverse-mode gradient of `scalar`."""
        adjoints: dict[_Dependent | None, Symbolic] = {self(scalar): symbolic.create_constant(1.0)}
        gradient: Symbolic = symbolic.create_constant(np.zeros(self._column_count))
        for dependent in self._dependents[::-1]:
            if (adjoint := adjoints.get(dependent)) is None:
                continue
            if isinstance(dependent.node, Input):
                rows, columns = dependent.jacobian.rows, dependent.jacobian.columns
                ones = np.ones(len(rows))
                gradient += _multiply_matrix(columns, rows, ones, gradient.size, adjoint)
            for index, operand in enumerate(dependent.operands):
                if operand:
                    term = _backpropagate(dependent.node, index, adjoint)
                    adjoints[operand] = adjoints[operand] + term if operand in adjoints else term
        return self.compute_jacobian(gradient)

    def expand_node(self, node: Symbolic) -> Symbolic:
        return self._coordinates.resolve_node(node)

    def emit_node(self, node: Symbolic, operands: list[_Dependent | None]) -> _Dependent | None:
        jacobians = {index: operand.jacobian for index, operand in enumerate(operands) if operand}
        if isinstance(node, Input):
            columns = self._columns[node.start : node.start + node.size]
            rows = np.flatnonzero(columns >= 0)
            ones = symbolic.create_constant(np.ones(len(rows)))
            jacobian = SymbolicMatrix((node.size, self._column_count), rows, columns[rows], ones)
        elif jacobians:
            jacobian = _propagate(node, jacobians)
        else:
            return None
        if not len(jacobian.rows):
            return None
        self._dependents.append(_Dependent(node, operands, jacobian))
        return self._dependents[-1]


def _propagate(node: Symbolic, jacobians: dict[int, SymbolicMatrix]) -> SymbolicMatrix:
    """Return the Jacobian of `node` from the `jacobians` of its operands, by operand index."""
    match node:
        case symbolic.Apply():
            broadcast = np.zeros(node.size, np.int64)
            terms = []
            for index, matrix in jacobians.items():
                expanded = matrix if matrix.shape[0] == node.size else matrix.take_rows(broadcast)
                terms.append(expanded.scale_rows(_get_partial(node, index)))
            return sum(terms[1:], terms[0])
        case symbolic.Stack():
            offsets = np.cumsum([0, *(operand.size for operand in node.operands)])
            return _stack_matrices([(offsets[i], m) for i, m in jacobians.items()], node.size)
    return jacobians[0].combine_rows(*_list_linear_terms(node), node.size)


def _backpropagate(node: Symbolic, index: int, adjoint: Symbolic) -> Symbolic:
    """Return what the `adjoint` of `node` adds to the adjoint of its operand at `index`."""
    size = node.operands[index].size
    match node:
        case symbolic.Apply():
            term = adjoint * _get_partial(node, index)
            return term if size == node.size else symbolic.sum_elements(term)
        case symbolic.Stack():
            return adjoint[sum(operand.size for operand in node.operands[:index]) + np.arange(size)]
    rows, columns, weights = _list_linear_terms(node)
    return _multiply_matrix(columns, rows, weights, size, adjoint)


def _get_partial(node: symbolic.Apply, index: int) -> Operand:
    if node.function not in _PARTIALS:
        raise NoSparseDerivativeError
    return _PARTIALS[node.function](node, *node.operands)[index]


def _list_linear_terms(node: Symbolic) -> tuple[Ints, Ints, Floats]:
    """Return the rows, columns and weights of the matrix that `node` applies to its operand."""
    match node:
        case symbolic.Linear(rows=rows, columns=columns, weights=weights):
            return rows, columns, weights
        case symbolic.Take(index=index):
            return np.arange(node.size), index, np.ones(node.size)
        case symbolic.Total():
            size = node.operands[0].size
            return np.zeros(size, np.int64), np.arange(size), np.ones(size)
    raise NoSparseDerivativeError


def _stack_matrices(parts: list[tuple[int, SymbolicMatrix]], row_count: int) -> SymbolicMatrix:
    """Each of `parts` is a first row and the matrix that starts there."""
    return SymbolicMatrix(
        (row_count, parts[0][1].shape[1]),
        np.concatenate([offset + matrix.rows for offset, matrix in parts]),
        np.concatenate([matrix.columns for _, matrix in parts]),
        symbolic.concatenate_vectors([matrix.values for _, matrix in parts]),
    )


def _multiply_matrix(
    rows: Ints, columns: Ints, weights: Floats, size: int, operand: Symbolic
) -> Symbolic:
    """As `multiply_sparse_matrix`, with a constant `operand` folded."""
    if isinstance(operand, symbolic.Constant):
        return symbolic.create_constant(np.bincount(rows, weights * operand.values[columns], size))
    return symbolic.multiply_sparse_matrix(rows, columns, weights, size, operand)
