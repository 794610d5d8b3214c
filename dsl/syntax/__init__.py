"""Parsing and formatting."""
