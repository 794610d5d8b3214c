"""Packing and unpacking follow a kernel's declaration of its arguments."""

from typing import NamedTuple

import numpy as np
import pytest

from choicec.compiler.runtime.code_hash import compute_code_hash
from choicec.compiler.runtime.jit import Kernel, jit_internal
from choicec.compiler.runtime.kernel_arguments import (
    FloatMatrix,
    FloatVector,
    UInt32Tensor,
    count_words,
    pack_arguments,
)


class Affine(NamedTuple):
    matrix: FloatMatrix
    shift: float


class ExampleArguments(NamedTuple):
    affine: Affine
    indexes: UInt32Tensor
    row: int
    is_negated: bool


@jit_internal
def evaluate_example_kernel(x, gradient, arguments):
    matrix, value = arguments.affine
    for column in range(len(x)):
        value += matrix[arguments.row, column] * x[column]
    for column in range(len(gradient)):
        gradient[column] = arguments.indexes[1, 2, column]
    return -value if arguments.is_negated else value


MATRIX = np.arange(6.0).reshape(3, 2)
ARGUMENTS = ExampleArguments(
    Affine(MATRIX, 0.25), np.arange(12, dtype=np.uint32).reshape(2, 3, 2), 2, True
)


def test_kernel_receives_each_declared_argument():
    kernel, x, gradient = Kernel(evaluate_example_kernel, 2, ARGUMENTS), [1.0, 10.0], np.zeros(2)
    assert kernel(x) == kernel(x, gradient) == -54.25
    assert gradient.tolist() == [10, 11]
    assert Kernel(evaluate_example_kernel, 2, ARGUMENTS._replace(is_negated=False))(x) == 54.25


@pytest.mark.parametrize(
    ("matrix", "description"),
    [
        (MATRIX.astype(np.float32), "float32, 2d, C"),
        (MATRIX.astype(">f8"), ">f8"),
        (MATRIX.ravel(), "float64, 1d, C"),
        (MATRIX.T, "not C-contiguous"),
        (MATRIX.tolist(), "list"),
    ],
)
def test_packing_rejects_an_array_that_differs_from_its_declaration(matrix, description):
    expected = rf"ExampleArguments.affine.matrix must be array\(float64, 2d, C\).*{description}"
    with pytest.raises(TypeError, match=expected):
        pack_arguments(ARGUMENTS._replace(affine=Affine(matrix, 0.0)))


@pytest.mark.parametrize("replaced", [{"row": 1.5}, {"affine": (MATRIX, 0.0)}])
def test_packing_rejects_a_scalar_or_tuple_of_another_type(replaced):
    with pytest.raises(TypeError, match=f"ExampleArguments.{next(iter(replaced))} must be"):
        pack_arguments(ARGUMENTS._replace(**replaced))


def test_count_words_locates_a_field_in_the_table():
    table = pack_arguments(ARGUMENTS)
    assert len(table) == count_words(ExampleArguments)
    assert table[count_words(ExampleArguments, "indexes")] == ARGUMENTS.indexes.ctypes.data


def test_code_hash_changes_with_the_type_of_a_nested_field():
    def compute_hash(field_type):
        class Inner(NamedTuple):
            values: field_type

        class Outer(NamedTuple):
            inner: Inner

        return compute_code_hash(lambda: Outer)

    assert compute_hash(FloatVector) == compute_hash(FloatVector) != compute_hash(FloatMatrix)
