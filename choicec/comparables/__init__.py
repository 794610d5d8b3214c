"""Comparable prices: learn what drives price, then find each contract's peers."""
