"""The functions of NumPy and SciPy that are composed of primitives."""
