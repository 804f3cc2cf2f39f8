"""Reverse-mode gradients of Programs."""
