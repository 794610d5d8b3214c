"""Utilities that `scale` or `wtp_space` multiplies, under any kind of logit."""
