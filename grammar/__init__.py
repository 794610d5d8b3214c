"""The grammar of `.choice` files: text to Lark trees, one statement at a time."""
