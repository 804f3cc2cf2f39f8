"""The tape, and what a Tensor does outside compiled code."""
