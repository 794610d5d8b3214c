"""Size and nesting limits. A spec that exceeds one is rejected immediately."""

MAX_SPEC_CHARACTERS = 1_000_000
MAX_NESTING = 30
"""Of brackets, operators, nests, `let` definitions and `extends`."""
MAX_FORMULA_TERMS = 5_000
MAX_BASIS_COLUMNS = 200
"""Of one `poly`, `spline` or `fourier`."""
MAX_CORRELATED_TERMS = 50
MAX_DRIFT_PERIODS = 100_000
"""From the first period of `pool ... along` to the last that is fitted or forecast."""
MAX_DESIGN_CELLS = 1_000_000_000
"""Rows times the columns stored for each: 8 GB."""
MAX_STORED_DRAWS = 1_000_000_000
"""Chains times draws times parameters: 8 GB."""
MAX_CONSUMERS = 100_000
"""In one market."""
MAX_AGENT_ROWS = 2_000_000
MAX_CLASSES = 20
MAX_ORDERED_LEVELS = 200
MAX_CLUSTER_COLUMNS = 4
"""Of `cluster by`. Each subset of them has a covariance of its own."""
MAX_SPLIT_GROUPS = 200_000
