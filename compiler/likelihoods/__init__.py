"""A package for each kind of likelihood."""
