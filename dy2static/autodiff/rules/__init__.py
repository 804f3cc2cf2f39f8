"""The table of gradient rules. Importing the modules here fills it."""

from __future__ import annotations

from dy2static.autodiff.rules import folds, hosted, lists, ufuncs, views
from dy2static.autodiff.rules.step import RULES, Gradients, Step, refuse
from dy2static.ir.naming import op_name
from dy2static.ir.program import Op
from dy2static.ir.types import TensorType
from dy2static.ops.broadcasting import unwrap_0d

__all__ = ["folds", "gradients", "hosted", "lists", "ufuncs", "views"]


def require_real(op: Op) -> None:
    if any(isinstance(v.type, TensorType) and v.dtype.kind == "c" for v in (*op.operands, *op.results)):
        refuse(op, "has no gradient rule for complex numbers")


def gradients(step: Step) -> Gradients:
    """The gradient of each wanted operand that has one, with a scalar for an array that has no axes."""
    require_real(step.op)
    if op_name(step.op) not in RULES:
        refuse(step.op)
    return ((index, unwrap_0d(gradient)) for index, gradient in RULES[op_name(step.op)](step))
