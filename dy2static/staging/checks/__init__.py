"""What can be checked or guarded only once the whole Program is there."""
