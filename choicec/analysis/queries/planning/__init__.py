"""Queries over time: forecasts of a plan, decompositions of a change, and promotions."""
