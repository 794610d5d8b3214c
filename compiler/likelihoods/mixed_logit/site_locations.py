"""The location in which each person's importance proposal is expressed.

A person's likelihood constrains a random coefficient together with every common term that is
collinear with it, such as a random intercept and a covariate whose mean is far from 0. A proposal
that followed the coefficient's mean alone would leave the posterior along that ridge, and give the
simulated likelihood a spurious curvature.
"""

import numpy as np

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.expressions.symbolic import Symbolic, multiply_sparse_matrix
from choicec.compiler.predictors.redundancy.column_space import center_within_cases

_RANK_TOLERANCE = 1e-6


def build_site_locations(
    means: Symbolic, utility: Symbolic, columns: Floats, case: Ints, person: Ints, is_signed: Bools
) -> Symbolic:
    """Return `means`, by [person, term], plus the least-squares coefficients of the remaining
    `utility` on `columns`, within cases.

    `columns` is [row, term], and `case` and `person` are by row. A term that `is_signed` keeps its
    mean, which also scales its deviations.
    """
    row_count, term_count = columns.shape
    centred = center_within_cases(columns, case) * ~is_signed
    scales = np.linalg.norm(centred, axis=0)
    scales[scales == 0] = np.inf
    weights = np.linalg.pinv(centred / scales, _RANK_TOLERANCE) / scales[:, None]
    row, term = np.nonzero(columns)
    random_utility = multiply_sparse_matrix(
        row, person[row] * term_count + term, columns[row, term], row_count, means
    )
    term, row = np.nonzero(weights)
    shift = multiply_sparse_matrix(
        term, row, weights[term, row], term_count, utility - random_utility
    )
    index = np.arange(means.size)
    return means + multiply_sparse_matrix(
        index, index % term_count, np.ones(means.size), means.size, shift
    )
