"""The NumPy API on symbolic values, composed of the IR primitives."""
