"""Drawings through Graphviz."""
