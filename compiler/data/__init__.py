"""Readers, column types, layouts and row filters."""
