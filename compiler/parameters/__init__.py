"""The parameter graph, with its priors and constraints."""
