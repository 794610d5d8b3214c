"""Effect processes: the joint distributions that a grouping's random effects can have."""
