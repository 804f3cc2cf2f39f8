"""Runs rewritten functions on symbolic values, and so builds Programs."""
