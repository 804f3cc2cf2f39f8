"""Checks that a Program is well formed, and makes one from elsewhere safe to run."""
