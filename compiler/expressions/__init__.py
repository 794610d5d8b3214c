"""Evaluation of expressions on columns and on parameters."""
