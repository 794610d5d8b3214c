"""`family ordered`: ordered logit and probit."""
