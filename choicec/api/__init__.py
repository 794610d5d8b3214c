"""The Python interface: thin facades over the layers below."""
