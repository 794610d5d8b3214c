"""Conjoint outputs: importances, part-worths, and willingness to pay across people."""
