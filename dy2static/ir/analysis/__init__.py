"""What can be known of a Program without changing it."""
