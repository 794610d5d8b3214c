"""Convergence statistics and checks of a fit."""
