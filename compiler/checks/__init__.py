"""Checks of a model against its data."""
