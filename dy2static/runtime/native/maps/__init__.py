"""Parallel maps: `for` loops whose iterations are independent, run over threads and side by side in vector lanes."""
