"""One attempt to stage a function: its state, its guards, and the plan that it hands to the next."""
