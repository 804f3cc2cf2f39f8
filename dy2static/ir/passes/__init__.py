"""Program to Program: the optimisations that every back end shares."""

from dy2static.ir.passes.dead_code import remove_dead_code
from dy2static.ir.passes.pipeline import optimize

__all__ = ["optimize", "remove_dead_code"]
