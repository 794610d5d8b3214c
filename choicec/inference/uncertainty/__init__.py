"""Widens a fit's draws for the dependence and dispersion that its likelihood leaves out."""
