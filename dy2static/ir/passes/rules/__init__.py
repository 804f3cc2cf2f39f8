"""The small rewrites that the simplifier applies, by subject."""
