"""Objects and functions that staging cannot see into. Whatever is done to one is an ordered call into Python."""
