"""Control flow, calls to Python, and checks."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir.primitives.record import bare, c_ordered, checking, common_shape, pure, require, require_scalars
from dy2static.ir.program import Role, Value
from dy2static.ir.types import BOOL, INT64, Dim, ListType, TensorType, Type, computed_type

# A loop's body yields whether to go on, then the next state. The results are the last state.
if_ = bare("if", Role.CONTROL)  # (test), with two blocks that take nothing
for_ = bare("for", Role.CONTROL)  # (count, *state); the body takes (index from 0, *state)
while_ = bare("while", Role.CONTROL)  # (whether to start, *state); the body takes (*state)
host = bare("host", Role.HOST)  # (*operands, call=HostCall)


def _placeholder(type: Type) -> Any:
    if isinstance(type, TensorType):
        zeros = np.zeros([0 if isinstance(extent, Dim) else extent for extent in type.shape], type.dtype)
        return zeros if type.is_array else zeros[()]
    return [] if isinstance(type, ListType) else None


@pure(_placeholder, requires=None)
def undefined(*, type: Type) -> Type:
    """No value yet: it may be carried and yielded, but nothing reads it."""
    return type


def _check(holds: Any, *details: Any, error: type[Exception], message: str | None, fix: str = "") -> None:
    if not holds:
        if message is None:
            raise error()
        for detail in details:
            message = message.replace("{}", str(detail), 1)
        raise ConversionError(message, fix) if error is ConversionError else error(message)


@checking(_check, requires=None)
def check(holds: Value, *details: Value, error: type[Exception], message: str | None, fix: str = "") -> None:
    """Raise `error` unless `holds`. The scalars in `details` take the place of each `{}` in the message."""
    require_scalars([holds], BOOL)
    require(not any(detail.tensor.is_array for detail in details), "details are scalars")


def _check_index(index: Any, length: Any, *, axis: int) -> Any:
    outside = (index < -length) | (index >= length)
    if outside.any():
        raise IndexError(f"index {np.extract(outside, index)[0]} is out of bounds for axis {axis} with size {length}")
    return c_ordered(np.where(index < 0, index + length, index)[()])


@checking(
    _check_index, requires=lambda need, index, length, **_: need.holds("a negative length", need.at_most(0, length))
)
def check_index(index: Value, length: Value, *, axis: int) -> Type:
    """An index or array of indices, counted from the start; `IndexError` for any outside `[-length, length)`."""
    require_scalars([length], INT64)
    require(index.dtype == INT64, "indices are int64")
    return computed_type(INT64, common_shape([index]))
