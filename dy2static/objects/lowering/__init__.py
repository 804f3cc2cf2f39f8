"""From a function's syntax tree to its flow graph. Each class adds some syntax to the one before it."""
