"""The interface of the methods that compute the sparse part of a Hessian."""

from collections.abc import Callable
from typing import Protocol

from choicec.compiler.arrays import Floats, Ints
from choicec.inference.linalg.cholesky import SparseCholesky
from choicec.inference.linalg.elimination import Elimination

GradientDifference = Callable[[Floats], Floats]
"""Maps a step to minus the Hessian times it."""


class Assembler(Protocol):
    coordinates: Ints
    """In elimination order."""
    elimination: Elimination
    direction_count: int
    """The cost of one Hessian, in differences of the gradient."""

    def factor_hessian(
        self, x: Floats, steps: Floats, compute_difference: GradientDifference
    ) -> SparseCholesky:
        """Factor minus the Hessian in `coordinates` at `x`. `steps` suit finite differences."""
