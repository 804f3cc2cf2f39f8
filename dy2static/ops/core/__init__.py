"""Symbolic numbers and arrays, and the casts, broadcasts and ufuncs that all else is made of."""
