"""The flow graphs that object code is compiled from, and what is known of their variables."""
