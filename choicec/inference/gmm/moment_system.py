"""The matrices of the moment conditions E[instruments * error] = 0.

Terms with many levels are absorbed, as fixed effects are. Every row is multiplied by the root of
its weight.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.moment_equation import MomentEquation
from choicec.compiler.predictors.design_matrix import IndexedColumn, build_sparse_matrix
from choicec.compiler.predictors.endogeneity import is_endogenous
from choicec.compiler.predictors.parameter_vector import ONE
from choicec.compiler.predictors.redundancy.column_space import RANK_TOLERANCE
from choicec.compiler.selection.layouts import validate_design_size
from choicec.dsl.diagnostics import create_error, format_count, format_list
from choicec.dsl.ir import statements as st
from choicec.inference.linalg.least_squares import SparseLeastSquares
from choicec.inference.uncertainty.directions import MAX_LEVEL_COUNT

_PROBE_COUNT = 4
_PROBE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class MomentSystem:
    """A coordinate is a free parameter. Dense ones are all but the absorbed, the linear first."""

    design: Design
    equation: MomentEquation
    root_weights: Floats
    constants: Floats
    """By position, the value when every coordinate is 0."""
    positions: Ints
    """Of the dense coordinates."""
    linear_count: int
    expansion: sparse.csr_array
    """By [position, dense coordinate]: applies `tie` and the sums to zero."""
    absorbed_expansion: sparse.csr_array
    absorbed: SparseLeastSquares
    response: Floats
    columns: Floats
    """By [row, dense coordinate]."""
    instruments: Floats
    """An orthonormal basis of the instruments, after removing the absorbed columns."""

    def get_names(self, mask: Bools) -> list[str]:
        return [self.design.parameters.get_name(position) for position in self.positions[mask]]

    def compute_errors(self, coordinates: Floats) -> tuple[Floats, Floats] | None:
        """Return the errors before absorption, and minus their Jacobian in `coordinates`.

        Returns None if the nonlinear response cannot be computed.
        """
        errors, nonlinear = self.response - self.columns @ coordinates, self.equation.nonlinear
        if nonlinear is None:
            return errors, self.columns
        expansion = self.expansion[nonlinear.positions].toarray()
        result = nonlinear.evaluate(self.constants[nonlinear.positions] + expansion @ coordinates)
        if result is None:
            return None
        jacobian = self.columns - self.root_weights[:, None] * (result[1] @ expansion)
        return errors + self.root_weights * result[0], jacobian


def build_moment_system(design: Design) -> MomentSystem:
    """Raises `SpecError` if GMM does not apply to `design`, or its instruments are too few."""
    equation, main = _require_equation(design), design.likelihoods[0]
    lambdas = design.tree.lambdas[:-1] if design.tree else np.arange(0)
    searched = np.union1d(lambdas, equation.nonlinear.positions if equation.nonlinear else lambdas)
    blocks = {term: term.block for term in main.predictor.terms if term.block}
    structural = np.concatenate([searched, *(block.positions for block in blocks.values())])
    _validate_constraints(design, structural)
    constants, expansion, positions = _build_coordinates(design, structural)

    def select_coordinates(members: Ints) -> Bools:
        return np.asarray(abs(expansion[members]).sum(axis=0) > 0)

    levels = [
        block.positions
        for term, block in blocks.items()
        if len(block.labels) > MAX_LEVEL_COUNT
        and not is_endogenous(design.scope, term.term.factors)
    ]
    is_dense = select_coordinates(np.setdiff1d(structural, np.concatenate([[ONE], *levels])))
    is_searched = select_coordinates(searched)
    dense = np.append(np.flatnonzero(is_dense & ~is_searched), np.flatnonzero(is_searched))
    validate_design_size(len(main.weights) * len(dense))
    matrix = build_weighted_matrix(design, equation.pieces)
    absorbed_expansion = expansion[:, np.flatnonzero(~is_dense)]
    absorbed, root_weights = SparseLeastSquares(matrix @ absorbed_expansion), np.sqrt(main.weights)
    system = MomentSystem(
        design=design,
        equation=equation,
        root_weights=root_weights,
        constants=constants,
        positions=positions[dense],
        linear_count=len(dense) - int(is_searched.sum()),
        expansion=expansion[:, dense],
        absorbed_expansion=absorbed_expansion,
        absorbed=absorbed,
        response=root_weights * equation.response - matrix @ constants,
        columns=(matrix @ expansion[:, dense]).toarray(),
        instruments=_build_instrument_basis(design, absorbed),
    )
    if (shortfall := len(dense) - system.instruments.shape[1]) > 0:
        message = f"`gmm` needs {format_count(shortfall, 'more instrument')} for this model"
        hint = (
            "Give one excluded instrument for each endogenous column, lambda and consumer "
            "parameter, such as `z:promo` for `price:promo`."
        )
        raise create_error("bad-instrument", design.spec.find_first(st.Instrument), message, hint)
    return system


def build_weighted_matrix(design: Design, pieces: list[IndexedColumn]) -> sparse.csr_array:
    """Return `pieces` by [row, position], times the root weights."""
    weights = design.likelihoods[0].weights
    matrix = build_sparse_matrix(pieces, len(weights), design.parameters.size)
    return sparse.csr_array(sparse.diags_array(np.sqrt(weights)) @ matrix)


def compute_orthonormal_basis(columns: Floats, norms: Floats) -> Floats:
    """Return a basis of the span of `columns`, without directions negligible beside `norms`."""
    vectors, values, _ = np.linalg.svd(columns / np.maximum(norms, 1e-300), full_matrices=False)
    return np.asarray(vectors[:, values > RANK_TOLERANCE / 100])


def _require_equation(design: Design) -> MomentEquation:
    spec = design.spec
    equation = design.likelihoods[0].build_moment_equation(design)
    if equation is None:
        message = f"`gmm` cannot fit the {spec.family.function} family with this link"
        hint = "It fits normal, lognormal and `log_share` models. Use `mle` or `nuts`."
        raise create_error("not-supported", spec.find_first(st.Family), message, hint)
    if not spec.find_first(st.Instrument):
        hint = "Add `instrument price ~ z1 + z2`, or use `mle` for least squares."
        raise create_error("bad-instrument", None, "`gmm` needs an `instrument` statement", hint)
    for effect in (e for grouping in design.predictors.groupings for e in grouping.effects):
        message = f"`gmm` cannot fit the partially pooled `{effect.block.name}`"
        hint = "Pool it with `none`, or use `mle` or `nuts`."
        raise create_error("not-supported", effect.block.node, message, hint)
    for name, param in spec.params.items():
        hint = "Write it as a term of the formula, or use `mle` or `nuts`."
        raise create_error("not-supported", param, f"`gmm` cannot fit the param `{name}`", hint)
    return equation


def _validate_constraints(design: Design, structural: Ints) -> None:
    constraints = design.constraints
    constrained = [*constraints.fixed, *constraints.tied_to, *constraints.tied_to.values()]
    if len(others := np.setdiff1d(constrained, structural)):
        names = format_list(design.parameters.get_name(int(position)) for position in others)
        message = f"`gmm` cannot constrain {names}: it is not in the moment conditions"
        raise create_error("not-supported", None, message, "Remove its `fix` or `tie`.")


def _build_coordinates(design: Design, structural: Ints) -> tuple[Floats, sparse.csr_array, Ints]:
    """Return the constants, the matrix from coordinates to positions, and each one's position."""
    parameters, constraints = design.parameters, design.constraints
    representatives = constraints.get_representatives(parameters.size)
    constants = np.zeros(parameters.size)
    constants[[ONE, *constraints.fixed]] = [1.0, *constraints.fixed.values()]
    # The last member of a set that sums to zero is minus the sum of the others.
    remainder = np.full(parameters.size, -1)
    for block in parameters.blocks:
        if block.zero_sum is not None:
            last = np.zeros(block.zero_sum.max() + 1, dtype=np.int64)
            np.maximum.at(last, block.zero_sum, block.positions)
            remainder[block.positions] = last[block.zero_sum]
    is_free = ~np.isin(representatives[structural], [*constraints.fixed])
    members = structural[is_free & (remainder[structural] != structural)]
    positions, coordinate = np.unique(representatives[members], return_inverse=True)
    in_set = remainder[members] >= 0
    entries = np.append(np.ones(len(members)), -np.ones(in_set.sum()))
    cells = (
        np.append(members, remainder[members[in_set]]),
        np.append(coordinate, coordinate[in_set]),
    )
    expansion = sparse.csr_array((entries, cells), (parameters.size, len(positions)))
    return constants[representatives], expansion, positions


def _build_instrument_basis(design: Design, absorbed: SparseLeastSquares) -> Floats:
    """Every first stage has the same right side: the exogenous terms and the instruments."""
    stage = design.likelihoods[1].predictor
    positions = np.concatenate([term.block.positions for term in stage.terms if term.block])
    matrix = build_weighted_matrix(design, stage.common)[:, positions]
    norms = np.sqrt((matrix**2).sum(axis=0))
    # A column that `absorbed` spans is orthogonal to every residual, and is never made dense.
    noise = np.random.default_rng(0).standard_normal((matrix.shape[0], _PROBE_COUNT))
    products = np.abs(matrix.T @ absorbed.solve(noise)[1]).max(axis=1)
    retained_index = np.flatnonzero(products > _PROBE_TOLERANCE * norms)
    validate_design_size(matrix.shape[0] * len(retained_index))
    return compute_orthonormal_basis(
        absorbed.solve(matrix[:, retained_index].toarray())[1], norms[retained_index]
    )
