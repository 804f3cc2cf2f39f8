"""Appends ops and checks to the Program that is being staged.

    y = elementwise("multiply", x, 2.0)               # appends `multiply`, and y is a Symbol for its result
    require(shape_of(y)[0] > 0, ValueError, "empty")  # appends `dim`, `greater` and `check`

What is known appends nothing: with a fixed length, the second line passes or raises at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.common.threads import quietly
from dy2static.ir import primitives
from dy2static.ir.program import Primitive
from dy2static.ir.types import Dim, Kind
from dy2static.ops.core.symbols import (
    TOO_BIG,
    TOO_BIG_FIX,
    Result,
    Symbol,
    is_python_number,
    refuse_operand,
    tensor_of,
    to_value,
    wrap,
)
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import Boolean, Integer, Number, Operand, Shape


def shape_of(x: Operand) -> Shape:
    """The lengths of the axes, as ints and Python-int Symbols."""
    extents = tensor_of(x).shape
    return tuple(axis_length(x, axis) if isinstance(extent, Dim) else extent for axis, extent in enumerate(extents))


def axis_length(x: Operand, axis: int) -> Integer:
    return as_python(wrap(current().builder.length(to_value(x), axis)))


def as_python(x: Number) -> Result:
    """A scalar that has the dtype of a Python number, as that number."""
    return x if is_python_number(x) else emit(primitives.cast, x, dtype=tensor_of(x).dtype, kind=Kind.PYTHON)


class Observer(Protocol):
    """Is told of each op that is asked for, also of one that is folded or shared."""

    def computed(
        self, primitive: Primitive, operands: Sequence[Operand], function: str | None, result: Result
    ) -> None: ...

    def hosted(self, name: str) -> None: ...

    def suspect_if(self, test: Boolean) -> None: ...

    def writing(self, target: Symbol, *, computes: bool) -> None: ...


observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def emit(primitive: Primitive, *operands: Operand, **attrs: Any) -> Result:
    result = wrap(current().builder.emit(primitive, *map(to_value, operands), **attrs))
    if watching := observer.get():
        watching.computed(primitive, operands, attrs.get("function"), result)
    return result


def emit_view(primitive: Primitive, x: Symbol, *operands: Operand, **attrs: Any) -> Result:
    return wrap(current().builder.emit(primitive, x.value, *map(to_value, operands), **attrs), x.writeable)


def emit_write(primitive: Primitive, target: Symbol, *operands: Operand, **attrs: Any) -> None:
    if watching := observer.get():
        watching.writing(target, computes=attrs.get("function") is not None and target.value.dtype.kind != "b")
    current().builder.emit_all(primitive, target.value, *map(to_value, operands), **attrs)


def elementwise(function: str, *operands: Operand) -> Result:
    """The primitive itself: the operands already have the right dtypes and one shape."""
    return emit(primitives.elementwise, *operands, function=function)


def python_op(function: str, *operands: Number) -> Result:
    """The same on scalars, giving a Python number."""
    return emit(primitives.elementwise, *operands, function=function, kind=Kind.PYTHON)


def require(holds: Boolean, error: type[Exception], message: str | None, *details: object, fix: str = "") -> None:
    """Raise `error` unless `holds`: now if that is known, and otherwise when the Program runs."""
    if type(holds) is not Symbol and holds:
        return
    unknown = [detail for detail in details if type(detail) is Symbol]
    if message is not None and details:
        first, *rest = message.split("{}", len(details))
        shown = ("{}" if type(detail) is Symbol else str(detail) for detail in details)
        message = first + "".join(text + after for text, after in zip(shown, rest))
    if type(holds) is Symbol or unknown or error is ConversionError:
        operands = map(to_value, (holds, *unknown))
        current().builder.emit_all(primitives.check, *operands, error=error, message=message, fix=fix)
    if type(holds) is not Symbol and error is not ConversionError:
        raise error() if message is None else error(message)


def require_int64(fits: Boolean) -> None:
    """Refuse, on the run where it happens, a Python int that does not fit."""
    require(fits, ConversionError, TOO_BIG, fix=TOO_BIG_FIX)


def require_as(holds: Boolean, failing: Callable[..., Any], *example: object) -> None:
    """Unless `holds`, raise what `failing(*example)` raises, if anything: that differs between versions."""
    if holds is True:
        return
    try:
        with np.errstate(all="ignore"):
            quietly(failing, *example)
    except Exception as error:
        kind, message = type(error), str(error)
    else:
        return
    require(holds, kind, message)


def require_writeable(x: object, role: str = "assignment destination") -> None:
    if type(x) is not Symbol:
        refuse_operand(x)
    if x.writeable is None:
        refuse(
            "This writes to an array that may be read-only, or whose elements may share memory.",
            "write to the array that it is a view of, or to a copy if nothing else is to change.",
        )
    if not x.writeable:
        current().note_read_only_write()
        raise ValueError(f"{role} is read-only")
