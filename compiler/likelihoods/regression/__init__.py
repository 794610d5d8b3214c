"""The regression likelihood: its families, and their registry."""
