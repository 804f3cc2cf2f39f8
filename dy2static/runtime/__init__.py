"""What runs Programs: the NumPy interpreter and the native back end."""
