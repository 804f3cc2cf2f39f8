"""Generates the loops of array ops: expressions of a point, vector loops over the points, and tiles for threads."""
