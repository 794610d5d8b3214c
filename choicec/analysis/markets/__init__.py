"""Demand as a function of prices, and the prices at which owners best respond to each other."""
