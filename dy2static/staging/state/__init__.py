"""What staged code reads and changes: snapshots of its own objects, and the world outside."""
