"""What runs Programs: the NumPy interpreter, and the native and XLA back ends."""
