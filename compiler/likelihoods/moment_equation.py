"""An outcome's equation as GMM uses it: `response = predictor + error`, with no distribution."""

from dataclasses import dataclass
from typing import Protocol

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.predictors.design_matrix import IndexedColumn


@dataclass(frozen=True)
class NonlinearParameters:
    """Parameters that are estimated by numerical search. Each field is by parameter."""

    positions: Ints
    units: Floats
    """A change that has a large effect on the response."""
    is_scale: Bools
    """Whether the search starts from several positive values, and not from 0."""
    is_nonnegative: Bools
    is_even: Bools
    """Whether the response is an even function of it, so that its derivative at 0 is 0."""


class NonlinearResponse(Protocol):
    """A left side that depends on parameters, such as the mean utilities that shares imply."""

    @property
    def parameters(self) -> NonlinearParameters: ...

    @property
    def positions(self) -> Ints:
        """Every position that the response reads: those of `parameters`, then any lambdas."""

    def evaluate(self, values: Floats) -> tuple[Floats, Floats] | None:
        """Return the response and its Jacobian by [row, position], at `values` of `positions`.

        Returns None if the response cannot be computed there.
        """


@dataclass(frozen=True)
class MomentEquation:
    response: Floats
    pieces: list[IndexedColumn]
    """The predictor, without the first stages' residuals."""
    nonlinear: NonlinearResponse | None = None
    """Added to `response`."""
