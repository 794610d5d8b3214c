"""Random coefficients on aggregate sales, after Berry, Levinsohn and Pakes (1995)."""
