"""Numba code that the likelihoods share."""
