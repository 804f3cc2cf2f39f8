"""The table of gradient rules. They emit ops through the current tracer, so a tape and a Program share them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.autodiff.emitting import add, zeros
from dy2static.autodiff.rules import folds, hosted, lists, ufuncs, views
from dy2static.autodiff.rules.step import RULES, Gradients, Sparse, Step, refuse
from dy2static.autodiff.rules.writes import undo_write
from dy2static.ir.naming import op_name
from dy2static.ir.program import Op
from dy2static.ir.types import TensorType
from dy2static.ops.broadcasting import unwrap_0d
from dy2static.ops.symbols import Array, Shape, shape_of

__all__ = ["folds", "gradients", "hosted", "lists", "pull_back", "pull_back_write", "ufuncs", "views"]


def require_real(op: Op) -> None:
    if any(isinstance(v.type, TensorType) and v.dtype.kind == "c" for v in (*op.operands, *op.results)):
        refuse(op, "has no gradient rule for complex numbers")


def gradients(step: Step) -> Gradients:
    """The gradient of each wanted operand that has one, with a scalar for an array that has no axes."""
    require_real(step.op)
    if op_name(step.op) not in RULES:
        refuse(step.op)
    return ((index, unwrap_0d(gradient)) for index, gradient in RULES[op_name(step.op)](step))


class _AtHand(Step):
    def __init__(
        self, op: Op, cotangents: Sequence[Any], operands: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool]
    ) -> None:
        super().__init__(op, cotangents)
        self._operands, self._results, self._wanted = operands, results, wanted

    def wants(self, index: int) -> bool:
        return self._wanted[index]

    def operand(self, index: int) -> Any:
        return self._operands[index]

    def result(self, index: int = 0) -> Any:
        return self._results[index]

    def shape(self, index: int) -> Shape:
        return shape_of(self._operands[index])

    def may_be_infinite(self, index: int) -> bool:
        return True


def pull_back(
    op: Op, cotangents: Sequence[Any], operands: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    """For an op that writes nothing, the whole gradient of each operand. None stands for zero."""
    step = _AtHand(op, cotangents, operands, results, wanted)
    found: list[Any] = [None] * len(operands)
    if not any(wanted) or all(cotangent is None for cotangent in cotangents):
        return found
    for index, gradient in gradients(step):
        if isinstance(part := gradient, Sparse):
            gradient = zeros(step.shape(index), op.operands[index].dtype)
            part.add_to(gradient)
        found[index] = gradient if found[index] is None else add(found[index], gradient)
    return found


def pull_back_write(op: Op, buffer: Array, operands: Sequence[Any], wanted: Sequence[bool]) -> Any:
    """Change `buffer` from the target's cotangent after a write to that before it, and give the source's."""
    require_real(op)
    return undo_write(_AtHand(op, (), operands, (), wanted), buffer)
