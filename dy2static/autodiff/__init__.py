"""Derivatives of Programs, in both directions, and `vmap`."""
