"""The table of gradient rules. Importing the modules here fills it.

The cotangent of a complex number holds the derivatives by its real and imaginary parts as its own two parts.
"""

from __future__ import annotations

from dy2static.autodiff.rules import definitions, folds, hosted, linalg, lists, spectra, ufuncs, views
from dy2static.autodiff.rules.step import RULES, Gradients, Step, refuse
from dy2static.ir.naming import op_name
from dy2static.ops.core.broadcasting import unwrap_0d

__all__ = ["definitions", "folds", "gradients", "hosted", "linalg", "lists", "spectra", "ufuncs", "views"]


def gradients(step: Step) -> Gradients:
    """The gradient of each wanted operand that has one, with a scalar for an array that has no axes."""
    if op_name(step.op) not in RULES:
        refuse(step.op)
    return ((index, unwrap_0d(gradient)) for index, gradient in RULES[op_name(step.op)](step))
