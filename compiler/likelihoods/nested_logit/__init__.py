"""Multinomial, nested and cross-nested logit."""
