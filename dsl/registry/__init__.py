"""Tables of families, functions, statements and diagnostic codes."""
