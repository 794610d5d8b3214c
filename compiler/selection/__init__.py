"""Arranges a table as the rows of a model, selects them, and reads their outcomes."""
