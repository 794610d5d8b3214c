"""`best_worst`: the sequential best-worst logit, for MaxDiff."""
