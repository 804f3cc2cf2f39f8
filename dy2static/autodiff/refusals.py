"""Refuses an op that a derivative cannot pass through."""

from __future__ import annotations

from typing import NoReturn

from dy2static.common.errors import ConversionError
from dy2static.ir.naming import op_name
from dy2static.ir.program import Op
from dy2static.ir.types import ListType, TensorType


class NoRule(ConversionError):
    """An op has none for any arguments."""


def refuse(op: Op, why: str = "", name: str = "") -> NoReturn:
    # With a loop unrolled, a list may be an array, or an option known.
    is_final = not why and not any(isinstance(value.type, ListType) for value in (*op.operands, *op.results))
    name, why = name or op_name(op), why or "has no gradient rule"
    raise (NoRule if is_final else ConversionError)(
        f"`{name}` {why}, and the result that is differentiated depends on it.",
        "compute this with ops that have gradients, give it a `custom_vjp`, or pass its input through `stop_gradient`.",
        op.position,
    )


def is_complex(op: Op) -> bool:
    return any(isinstance(v.type, TensorType) and v.dtype.kind == "c" for v in (*op.operands, *op.results))


def require_real(op: Op) -> None:
    if is_complex(op):
        refuse(op, "has no gradient rule for complex numbers")
