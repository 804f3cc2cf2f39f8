"""Functions that a Program leaves to Python."""
