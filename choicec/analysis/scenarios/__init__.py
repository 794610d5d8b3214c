"""Edits of the data, and their contrasts with the baseline."""
