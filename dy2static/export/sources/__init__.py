"""Saves functions that have no Program as checked source, with the objects that they read."""
