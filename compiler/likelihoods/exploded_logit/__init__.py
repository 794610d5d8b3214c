"""What `rank` and `best_worst` share: a response is a sequence of logit choices."""
