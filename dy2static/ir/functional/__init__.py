"""Programs without mutation, for targets whose arrays are values."""

from dy2static.ir.functional.rewriting import Functional, functionalize

__all__ = ["Functional", "functionalize"]
