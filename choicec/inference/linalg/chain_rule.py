"""The Hessian of a log posterior in its group effects, assembled case by case.

It is -(P + Z' W Z). P is minus the log prior's Hessian, W minus the likelihood's Hessian in each
row's predictor, and Z the predictor's Jacobian. That holds when the predictor is affine in the
effects, and the cost does not depend on how the groupings cross.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.coordinates import Input, PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.backends.tape.recorder import Program, record_program
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import lookup_parameters
from choicec.compiler.predictors.design_matrix import compute_linear_predictor, sum_by_column
from choicec.compiler.predictors.parameter_vector import ZERO
from choicec.inference.linalg.assembler import GradientDifference
from choicec.inference.linalg.case_products import CaseProducts, build_incidence, stack_pieces
from choicec.inference.linalg.cholesky import SparseCholesky
from choicec.inference.linalg.column_kernels import find_positions
from choicec.inference.linalg.elimination import plan_elimination
from choicec.inference.linalg.row_likelihood import RowLikelihood
from choicec.inference.linalg.sparse_derivatives import (
    NoSparseDerivativeError,
    SparseDifferentiator,
)

_RELATIVE_STEP = 1e-4
_MIN_STAGE_SIZE = 32
"""Variables with fewer coordinates are eliminated together, last."""
_MAX_PAIRS_PER_ROW, _MIN_PAIR_LIMIT = 150, 20_000_000
"""Each pair of coordinates that meet in a case stores a position of 4 bytes."""
_BLAS_COST, _ROW_COST = 0.02, 5
"""Of a dense multiplication and of one row's gradient, relative to a scalar multiplication."""


@dataclass
class _Linearization:
    """The factors of the Hessian at one point."""

    prior: Floats
    jacobian: Floats
    arguments: list[tuple[Floats, Floats]]
    """For each likelihood, its predictor and its other inputs."""
    weights: list[Floats]
    factor: SparseCholesky | None = None


class ChainRule:
    def __init__(self, density: LogPosterior, selected: Ints, first: Ints) -> None:
        """Plan the Hessian of `density` in the `selected` coordinates. Those in `first` form
        independent blocks, and are eliminated first.

        Raise `NoSparseDerivativeError` if it does not have this form, or is too large.
        """
        design, self._density = density.design, density
        differentiator = SparseDifferentiator(density.coordinates, selected)
        self._likelihoods = [RowLikelihood(design, each) for each in design.likelihoods]
        positions = np.full(design.parameters.size, ZERO)
        for piece in (piece for each in self._likelihoods for piece in each.pieces):
            positions[piece.index] = piece.index
        bases = design.parameters.base[positions]
        coefficients = lookup_parameters(positions) - lookup_parameters(bases)
        jacobian = differentiator.compute_jacobian(coefficients)
        self._reported = differentiator.compute_jacobian(
            lookup_parameters(design.parameters.reported)
        )
        others = [likelihood.other_inputs for likelihood in self._likelihoods]
        if any(differentiator(node) for node in (jacobian.values, *others)):
            raise NoSparseDerivativeError
        prior = differentiator.compute_hessian(-density.coordinates.log_prior)
        is_reached, pattern = np.diff(jacobian.row_starts) > 0, jacobian.build_pattern()
        designs = [
            (each.case_starts, *stack_pieces(each.pieces, each.row_count, is_reached))
            for each in self._likelihoods
        ]
        incidences = [build_incidence(starts, indexes, pattern) for starts, indexes, _ in designs]
        member_counts = [np.diff(each.indptr).astype(np.int64) for each in incidences]
        max_pair_count = _MAX_PAIRS_PER_ROW * len(design.scope.rows) + _MIN_PAIR_LIMIT
        if sum(counts @ counts for counts in member_counts) / 2 > max_pair_count:
            raise NoSparseDerivativeError
        cliques = sparse.vstack([*incidences, self._reported.build_pattern()], format="csr")
        elimination = plan_elimination(
            cliques.T.tocsr() @ cliques + prior.build_pattern(), self._list_stages(first)[selected]
        )
        if elimination is None:
            raise NoSparseDerivativeError
        self.elimination, self.coordinates = elimination, selected[elimination.order]
        self.direction_count = self._estimate_cost(member_counts)
        self._products = [
            CaseProducts(*arrays, jacobian, elimination, counts)
            for arrays, counts in zip(designs, member_counts, strict=True)
        ]
        ranks, lower = np.argsort(elimination.order), np.flatnonzero(prior.rows >= prior.columns)
        self._prior_positions = find_positions(
            elimination.supernodes, ranks[prior.rows[lower]], ranks[prior.columns[lower]]
        )
        self._prior_multiplicities = 1.0 + (prior.rows > prior.columns)[lower]
        outputs = [prior.values[lower], jacobian.values, coefficients, *others]
        self._outputs = symbolic.concatenate_vectors(outputs)
        self._splits = np.cumsum([output.size for output in outputs])[:-1]
        self.is_quadratic = not differentiator(prior.values) and all(
            likelihood.is_gaussian for likelihood in design.likelihoods
        )
        """Whether the Hessian is the same for all values of `coordinates`."""
        self._last: tuple[Floats, _Linearization] | None = None
        slopes = density.coordinates.evaluate_at_origin(jacobian.values)
        self._steps = [_RELATIVE_STEP * each.estimate_scale(slopes) for each in self._products]

    def factor_hessian(
        self, x: Floats, steps: Floats, compute_difference: GradientDifference
    ) -> SparseCholesky:
        point = self._linearize(x)

        def assemble() -> Floats:
            values = np.zeros(self.elimination.entry_count)
            values[self._prior_positions] = point.prior
            for products, weights in zip(self._products, point.weights, strict=True):
                products.add_cross_products(point.jacobian, weights, values)
            return values

        point.factor = point.factor or SparseCholesky(self.elimination, assemble)
        return point.factor

    def differentiate_log_determinant(self, x: Floats, factor: SparseCholesky) -> Floats:
        """Return the gradient, in every coordinate, of the log determinant of `factor` at `x`."""
        point, inverse = self._linearize(x), factor.selected_inverse
        adjoint = np.zeros(self._outputs.size)
        prior, jacobian, coefficients, *others = np.split(adjoint, self._splits)
        prior += inverse[self._prior_positions] * self._prior_multiplicities
        for index, likelihood in enumerate(self._likelihoods):
            axes = self._products[index].differentiate_trace(
                point.jacobian, point.weights[index], inverse, jacobian
            )
            gradient = likelihood.differentiate_weights(*point.arguments[index], axes)
            by_row, others[index][:] = np.split(gradient, [likelihood.row_count])
            coefficients += sum_by_column(likelihood.pieces, by_row, len(coefficients), 1)
        return self._program(np.append(x, adjoint))[1][: len(x)]

    def compute_parameter_variances(self, x: Floats, factor: SparseCholesky) -> Floats:
        """Return the reported parameters' variances at `x`, given the other coordinates."""
        jacobian = self._reported
        slopes = np.array(PointEvaluator(self._density.coordinates, x[None])(jacobian.values)[0])
        rows, ones = np.arange(jacobian.shape[0] + 1), np.ones((jacobian.shape[0], 1))
        products = CaseProducts(
            rows, rows[:-1, None], ones, jacobian, self.elimination, np.diff(jacobian.row_starts)
        )
        inverse = factor.selected_inverse
        axes = products.differentiate_trace(slopes, ones.T, inverse, np.zeros(len(slopes)))
        return np.asarray(axes[0] ** 2)

    @cached_property
    def _program(self) -> Program:
        """The product of the outputs with adjoints, which are inputs after the coordinates.

        Its gradient holds the vector-Jacobian product, and then the outputs themselves.
        """
        coordinates = self._density.coordinates
        product = self._outputs * Input(self._outputs.size, (), coordinates.size)
        size = coordinates.size + product.size
        return record_program(symbolic.sum_elements(product), size, coordinates.resolve_node)

    def _linearize(self, x: Floats) -> _Linearization:
        key = x.copy()
        if self.is_quadratic:
            key[self.coordinates] = 0
        if self._last is None or not np.array_equal(key, self._last[0]):
            self._last = None  # Frees the old factor.
            outputs = self._program(np.append(x, np.zeros(self._outputs.size)))[1][len(x) :]
            prior, jacobian, coefficients, *others = np.split(outputs, self._splits)
            arguments = [
                (compute_linear_predictor(each.pieces, coefficients, each.row_count), values)
                for each, values in zip(self._likelihoods, others, strict=True)
            ]
            weights = [
                each.compute_weights(*pair, step)
                for each, pair, step in zip(self._likelihoods, arguments, self._steps, strict=True)
            ]
            self._last = key, _Linearization(prior, jacobian, arguments, weights)
        return self._last[1]

    def _estimate_cost(self, member_counts: list[Ints]) -> int:
        """Return the cost of one Hessian, in evaluations of the gradient."""
        supernodes = self.elimination.supernodes
        widths = np.diff(supernodes.column_starts)
        heights = widths / 2 + np.diff(supernodes.row_starts)
        work = _BLAS_COST * (widths @ heights**2) + sum(each @ each for each in member_counts)
        gradient_work = _ROW_COST * sum(each.row_count for each in self._likelihoods)
        return int(2 * self._likelihoods[0].max_case_size + work / gradient_work)

    def _list_stages(self, first: Ints) -> Ints:
        """Return each coordinate's elimination stage. After `first` come the largest blocks. Those
        of equal size, such as one grouping's intercepts and slopes, share a stage.
        """
        coordinates = self._density.coordinates
        sizes = np.zeros(coordinates.size, np.int64)
        for variable, index in coordinates.index.items():
            sizes[index] = max(len(variable.block.labels), _MIN_STAGE_SIZE)
        sizes[first] = sizes.max() + 1
        return np.asarray(sizes.max() - sizes)
