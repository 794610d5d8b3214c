"""Corrects `mle` for the degrees of freedom that fixed effects use in a Gaussian model.

The maximum likelihood estimate of sigma squared is RSS / n. With an intercept for every few rows
it stays too small however many rows there are, and so does every standard error. RSS / (n - p)
gives the standard errors of least squares.
"""

import numpy as np

from choicec.compiler.design import Design
from choicec.inference.hessian import Hessian
from choicec.inference.optimizer import compute_difference_steps
from choicec.inference.preconditioning import Preconditioner

_MIN_COEFFICIENTS_PER_ROW = 0.1


def correct_residual_variance(preconditioner: Preconditioner) -> Preconditioner:
    """Return `preconditioner` with each free sigma at its unbiased estimate, where the bias is
    material.
    """
    density, coordinates = preconditioner.density, preconditioner.density.coordinates
    ratio = _compute_variance_ratio(density.design)
    if ratio == 1:
        return preconditioner
    x = preconditioner.x.copy()
    for draw, index in coordinates.index.items():
        if draw.block.role == "dispersion":  # Its coordinate is log sigma, plus a constant.
            x[index] += np.log(ratio) / 2
    steps = compute_difference_steps(len(x), preconditioner.hessian)
    return Preconditioner(
        density, x, Hessian(density.program, x, preconditioner.hessian.sparsity, steps)
    )


def _compute_variance_ratio(design: Design) -> float:
    """Return n / (n - p), or 1 for a model that keeps the maximum likelihood estimate."""
    main, constraints = design.likelihoods[0], design.constraints
    if not main.is_gaussian or design.predictors.groupings or main.pooled_dispersion is not None:
        return 1.0
    blocks = [term.block for term in main.predictor.terms if term.block]
    coefficient_count = sum(
        int(constraints.is_free(block.positions).sum())
        - (0 if block.zero_sum is None else len(np.unique(block.zero_sum)))
        for block in blocks
    )
    row_count = float(main.weights.sum())
    has_market_intercepts = any(term.prefix == "market" for term in main.predictor.terms)
    is_material = has_market_intercepts or coefficient_count > _MIN_COEFFICIENTS_PER_ROW * row_count
    is_free = main.dispersion["sigma"] not in constraints.fixed
    if not (is_material and is_free and row_count > coefficient_count):
        return 1.0
    return row_count / (row_count - coefficient_count)
