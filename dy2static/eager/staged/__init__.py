"""Tensors in a function that is staged."""
