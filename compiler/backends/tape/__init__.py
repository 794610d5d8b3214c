"""The Numba tape of a design."""
