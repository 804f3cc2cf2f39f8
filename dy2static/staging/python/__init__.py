"""The meaning of Python's calls, attributes, subscripts, operators and builtins."""
