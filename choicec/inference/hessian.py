"""The Hessian of a log density, as a whitening map.

The map T takes standard normal z to a step in the coordinates, and T T' is the inverse of minus
the Hessian. The optimiser, the Laplace approximation, clustered errors and the sampler all work
through it. Group effects and fixed levels are local coordinates, which a sparse Cholesky factor
eliminates. The shared coordinates' columns are differences of the gradient. The elements of z
are the shared coordinates and then the local ones in reverse, which makes T lower triangular.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from choicec.compiler.arrays import Floats
from choicec.compiler.backends.tape.recorder import Program, Whitening
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.inference.hessian_sparsity import HessianSparsity
from choicec.inference.linalg.assembler import GradientDifference
from choicec.inference.linalg.explicit_inverse import build_explicit_inverse

Objective = Callable[[Floats], tuple[float, Floats]]
MAX_CENTRAL_DIFFERENCE_DIRECTIONS = 60
_MAX_VARIANCE_INFLATION = 1e5
_MAX_DIAGONAL_RATIO = 1e8
_AXIS_STEP = 1e-2
_MIN_EIGENVALUE = 1e-12


class Hessian:
    def __init__(
        self,
        objective: Objective,
        x: Floats,
        sparsity: HessianSparsity,
        steps: Floats,
        central: bool = True,
        leading_count: int = 0,
        leading_precision: Callable[[Floats], Floats] = lambda precision: precision,
    ) -> None:
        """Differentiate the gradient of `objective` at `x`.

        `leading_precision` maps the marginal precision of the first `leading_count` shared
        coordinates to its replacement.
        """
        self.sparsity, self.size = sparsity, len(x)
        shared, self._local = sparsity.shared, sparsity.local.coordinates
        compute_difference = _build_gradient_difference(objective, x, central)
        self.local_factor = sparsity.local.factor_hessian(x, steps, compute_difference)
        border, coupling = np.empty((len(shared),) * 2), np.empty((len(shared), len(self._local)))

        def fill_column(column: int) -> None:
            step = np.zeros(len(x))
            step[shared[column]] = steps[shared[column]]
            slope = compute_difference(step) / steps[shared[column]]
            border[column], coupling[column] = slope[shared], slope[self._local]

        run_parallel_tasks(fill_column, range(len(shared)), isinstance(objective, Program))
        self.diagonal = np.zeros(len(x))
        self.diagonal[shared], self.diagonal[self._local] = (
            np.diag(border),
            self.local_factor.diagonal,
        )
        half = self.local_factor.solve_factor(coupling.T)
        self._slopes = self.local_factor.solve_factor(half, transpose=True)
        border = (border + border.T) / 2 - half.T @ half
        inner, is_border_definite = _compute_inverse_factor(border[leading_count:, leading_count:])
        cross_terms = inner.T @ border[leading_count:, :leading_count]
        outer, is_outer_definite = _compute_inverse_factor(
            leading_precision(border[:leading_count, :leading_count] - cross_terms.T @ cross_terms)
        )
        self._root = np.block(
            [[outer, np.zeros(cross_terms.T.shape)], [-inner @ cross_terms @ outer, inner]]
        )
        is_affordable = central or len(border) <= MAX_CENTRAL_DIFFERENCE_DIRECTIONS
        for _ in range(1 + central if is_affordable and sparsity.is_exact else 0):
            if self._is_ill_conditioned(leading_count, is_border_definite):
                is_border_definite = self._refine_factor(objective, x, leading_count)
        self.is_negative_definite = (
            self.local_factor.is_definite and is_border_definite and is_outer_definite
        )

    @property
    def dimension(self) -> int:
        return len(self._root) + len(self._slopes)

    @property
    def log_determinant(self) -> float:
        """The log determinant of the negative Hessian."""
        return self.local_factor.log_determinant - 2 * float(np.log(np.diag(self._root)).sum())

    def unwhiten_draws(self, z: Floats) -> Floats:
        """T z, for z of shape (draws, dimension)."""
        shared = z[:, : len(self._root)] @ self._root.T
        step = np.zeros((len(z), self.size))
        step[:, self.sparsity.shared] = shared
        if len(self._local):
            local = self.local_factor.solve_factor(z.T[len(self._root) :][::-1], transpose=True)
            local -= self._slopes @ shared.T
            step[:, self._local] = local.T
        return step

    def whiten_gradient(self, gradient: Floats) -> Floats:
        """Return T' `gradient`."""
        if not len(self._local):
            return np.asarray(gradient[self.sparsity.shared] @ self._root)
        local = gradient[self._local]
        shared = (gradient[self.sparsity.shared] - local @ self._slopes) @ self._root
        return np.append(shared, self.local_factor.solve_factor(local)[::-1])

    def compute_newton_step(self, gradient: Floats) -> Floats:
        """Return the Newton step for `gradient`."""
        step: Floats = self.unwhiten_draws(self.whiten_gradient(gradient)[None])[0]
        return step

    def compute_axes(self) -> Floats:
        """The columns of T as rows. Those of disjoint subtrees are added together."""
        heights = self.local_factor.elimination.subtrees[0]
        axis_index = np.append(np.arange(len(self._root)), len(self._root) + heights[::-1])
        z = np.zeros((axis_index.max(initial=-1) + 1, self.dimension))
        z[axis_index, np.arange(self.dimension)] = 1
        return self.unwhiten_draws(z)

    def compute_shared_axes(self) -> Floats:
        """The columns of T for the shared coordinates, as rows."""
        axes = np.zeros((len(self._root), self.size))
        axes[:, self.sparsity.shared] = self._root.T
        axes[:, self._local] = -(self._slopes @ self._root).T
        return axes

    def build_whitening(self, x: Floats) -> Whitening:
        order, shared_count = np.append(self.sparsity.shared, self._local[::-1]), len(self._root)
        local_columns, terms, weights = build_explicit_inverse(self.local_factor)
        dense = np.zeros((shared_count + len(local_columns), len(order)), np.float32)
        dense[:shared_count] = self.compute_shared_axes()[:, order]
        dense[shared_count:, shared_count:] = local_columns
        return Whitening(order, x[order], dense, shared_count + terms, weights)

    def _is_ill_conditioned(self, leading_count: int, is_definite: bool) -> bool:
        diagonal = np.abs(self.diagonal[self.sparsity.shared][leading_count:])
        inflation = (self._root[leading_count:, leading_count:] ** 2).sum(axis=1) * diagonal
        # Rounding error can make the Hessian indefinite, which hides the variance inflation.
        is_hidden = not is_definite and diagonal.max() > _MAX_DIAGONAL_RATIO * diagonal.min()
        return bool(is_hidden or inflation.max(initial=0) > _MAX_VARIANCE_INFLATION)

    def _refine_factor(self, objective: Objective, x: Floats, leading_count: int) -> bool:
        """Recompute the differences along the whitened axes at `x`, and return whether the Hessian
        is negative definite.

        Differences along nearly collinear coordinates, such as a year and its square, are dominated
        by rounding error.
        """
        refined_slice = slice(leading_count, len(self._root))
        axes = self.compute_shared_axes()[refined_slice]
        rows = np.empty((len(axes), len(self._root)))

        def fill_row(axis_index: int) -> None:
            axis = axes[axis_index]
            # Without a finite maximum, a fraction of an sd is a huge step, so retry a shorter one.
            for length in (_AXIS_STEP, _AXIS_STEP / max(np.abs(axis).max(), 1.0)):
                change = objective(x - length * axis)[1] - objective(x + length * axis)[1]
                rows[axis_index] = self.whiten_gradient(change)[: len(self._root)] / (2 * length)
                if abs(rows[axis_index, leading_count + axis_index]) < 100:
                    break

        run_parallel_tasks(fill_row, range(len(axes)), isinstance(objective, Program))
        if not np.isfinite(rows).all():
            return False
        cross_terms, within = np.hsplit(rows, [leading_count])
        correction, is_definite = _compute_inverse_factor((within + within.T) / 2)
        self._root[:, refined_slice] = self._root[:, refined_slice] @ correction
        self._root[:, :leading_count] -= self._root[:, refined_slice] @ correction.T @ cross_terms
        return is_definite


def _build_gradient_difference(
    objective: Objective, x: Floats, central: bool
) -> GradientDifference:
    base_gradient = None if central else objective(x)[1]

    def compute_difference(step: Floats) -> Floats:
        forward_gradient = objective(x + step)[1]
        difference: Floats = (
            (objective(x - step)[1] - forward_gradient) / 2
            if base_gradient is None
            else base_gradient - forward_gradient
        )
        return np.where(np.isfinite(difference), difference, 0.0)

    return compute_difference


def _compute_inverse_factor(precision: Floats) -> tuple[Floats, bool]:
    """Return lower-triangular R with R R' the inverse of `precision`, and whether `precision` is
    positive definite.

    If it is not, each eigenvalue is replaced by its absolute value.
    """
    if not precision.size:
        return precision, True
    scale = np.maximum(np.abs(np.diag(precision)), 1e-12) ** -0.5
    flipped = (precision * scale[:, None] * scale)[::-1, ::-1]
    try:
        factor, is_positive = np.linalg.cholesky(flipped), True
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(flipped)
        floor = _MIN_EIGENVALUE * max(np.abs(values).max(), 1)
        repaired = (vectors * np.maximum(np.abs(values), floor)) @ vectors.T
        factor, is_positive = np.linalg.cholesky(repaired), False
    root: Floats = lapack.dtrtri(factor, lower=1)[0].T[::-1, ::-1]
    return root * scale[:, None], is_positive
