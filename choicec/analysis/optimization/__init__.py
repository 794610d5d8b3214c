"""Optimisation of prices and ranges."""
