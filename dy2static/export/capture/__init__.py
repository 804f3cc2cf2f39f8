"""Takes a function apart into a Program and all that it takes to call it."""
