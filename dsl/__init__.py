"""The language without data: the IR, formula algebra, checks and diagnostics."""
