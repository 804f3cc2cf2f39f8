"""Python's own numbers, and the builtins and modules that work on them."""
