"""Sparse linear algebra for the Hessian of group effects: assembly, Cholesky factor, inverse."""
