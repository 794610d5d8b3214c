"""The exact samplers behind the default method, and the adapter for nutpie."""
