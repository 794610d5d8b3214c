"""The interpreters of the parameter graph."""
