"""Inputs, peer models and timers that the benchmarks share."""
