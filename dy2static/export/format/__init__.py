"""The parts of a saved file, and the checks that make one safe to run."""
