"""`rank`: the rank-ordered (exploded) logit."""
