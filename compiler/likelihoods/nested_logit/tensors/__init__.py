"""The nest tree in PyTensor."""
