"""The `case` coordinate that the PyMC model and `fit.idata` share."""

import numpy as np

from choicec.compiler.arrays import Array
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.values import Labels, combine_labels


def get_case_labels(rows: Rows) -> Array:
    """Return the `per` columns' labels of each case, or else the cases' numbers."""
    first_rows = rows.source[rows.case_starts]
    keys = [Labels(key.codes[first_rows], key.levels) for key in rows.keys.values()]
    return combine_labels(keys).to_texts() if keys else np.arange(rows.case_count)
