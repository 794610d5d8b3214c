"""Latent class logit."""
