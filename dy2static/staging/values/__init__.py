"""Stand-ins for Python values that depend on the data, their abstract values, and how those join."""
