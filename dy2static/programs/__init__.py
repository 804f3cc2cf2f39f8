"""The Program as users get it, and what they do with one by itself: run it, prune it and draw it."""
