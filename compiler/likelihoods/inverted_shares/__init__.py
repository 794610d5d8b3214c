"""Regression on inverted market shares."""
