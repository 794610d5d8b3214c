"""Two-stage least-squares starting values, for a likelihood with instruments and pooled
intercepts.

From other starts, the endogenous coefficient can diverge while the instruments' go to 0.
"""

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.protocols import Likelihood
from choicec.compiler.likelihoods.regression.first_stages import find_control_positions
from choicec.compiler.predictors.design_matrix import build_sparse_matrix
from choicec.compiler.predictors.parameter_vector import ONE, Parameters
from choicec.inference.linalg.least_squares import SparseLeastSquares

_MIN_SD_RATIO = 0.1
"""Of an effect's sd to sigma."""


def estimate_pooled_starts(design: Design) -> dict[int, float]:
    """Return values by position for the first stages, and for a Gaussian main equation."""
    main, *stages = design.likelihoods
    estimates: dict[int, float] = {}
    residuals: list[Floats] = []
    for equation in [*stages, *[main] * main.is_gaussian]:
        residuals.append(_fit_equation(design.parameters, equation, residuals, estimates))
    return estimates


def _fit_equation(
    parameters: Parameters,
    equation: Likelihood,
    controls: list[Floats],
    estimates: dict[int, float],
) -> Floats:
    """Add a ridge fit of `equation` to `estimates`, and return its weighted residuals.

    Each group effect is penalised as if its sd were sigma, and lambdas are taken as 1.
    """
    predictor, root = equation.predictor, np.sqrt(equation.weights)
    effects = [e for e in predictor.effects if e.term.is_intercept and not e.sign]
    pieces = predictor.common + [piece for effect in effects for piece in predictor.effects[effect]]
    common = np.concatenate([[], *(t.block.positions for t in predictor.terms if t.block)])
    random = np.concatenate([[], *(effect.block.positions for effect in effects)])
    positions = np.append(random, common).astype(np.int64)
    matrix = build_sparse_matrix(pieces, len(root), parameters.size)[:, positions] * root[:, None]
    matrix = sparse.hstack([matrix, *(sparse.csr_array(x[:, None]) for x in controls)])
    # A faint ridge on the other columns resolves intercepts that sum to zero.
    penalties = np.where(np.arange(matrix.shape[1]) < len(random), 1.0, 1e-6)
    has_lambdas = any(block.role == "lambda" for block in parameters.blocks)
    offsets = (p for p in predictor.offsets if np.all(p.index == ONE) and not has_lambdas)
    response = equation.compute_working_response() - sum(p.get_values(len(root)) for p in offsets)
    regression = SparseLeastSquares(sparse.vstack([matrix, sparse.diags_array(penalties)]))
    coefficients, residuals = regression.solve(np.append(root * response, 0 * penalties)[:, None])
    positions = np.append(positions, find_control_positions(parameters, predictor))
    estimates |= zip(positions.tolist(), coefficients[:, 0].tolist(), strict=True)
    sigma = float(np.linalg.norm(residuals[: len(root)]) / np.linalg.norm(root))
    estimates[equation.dispersion["sigma"]] = sigma
    for effect in effects:
        members = effect.block.positions.tolist()
        sd = max(float(np.std([estimates[member] for member in members])), _MIN_SD_RATIO * sigma)
        estimates |= dict.fromkeys(effect.sd.positions.tolist(), sd)
        for member, base in zip(members, effect.base.tolist(), strict=True):
            estimates[member] += estimates.get(base, 0.0)
    return residuals[: len(root), 0]
