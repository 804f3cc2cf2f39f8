"""Calls into SciPy and Numba that `ops` has no record of: inlined where that works, and otherwise host ops."""
