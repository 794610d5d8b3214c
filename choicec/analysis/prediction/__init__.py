"""Means and outcomes of rows, by posterior draw."""
