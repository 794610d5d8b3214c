"""The queries that a fit answers."""
