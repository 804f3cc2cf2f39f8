"""The symbolic number or array, and how ops on it are emitted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.common.threads import quietly
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Constant, Primitive, Value
from dy2static.ir.types import PYTHON_CLASSES, PYTHON_DTYPES, Dim, Kind, TensorType, type_of
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.tracing import current, refuse

# Known numbers stay Python's own, so most of this package takes "a Symbol or the real thing".
Array: TypeAlias = Any
Number: TypeAlias = Any
Shape: TypeAlias = "tuple[Number, ...]"

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
TOO_BIG = "A Python int does not fit in 64 bits."
TOO_BIG_FIX = "compute this outside the compiled function, or reduce it, as with `%`, before it grows."


class Symbol(StandIn):
    """A Python number, NumPy scalar or ndarray that only a run can give. `operators` adds its special methods.

    `writeable` is None when writes are refused: it depends on the path taken, or the elements overlap.
    """

    __slots__ = ("value", "writeable")

    def __init__(self, value: Value, writeable: bool | None = True) -> None:
        self.value, self.writeable = value, writeable

    @property
    def python_type(self) -> type:
        tensor = self.value.tensor
        if tensor.kind is Kind.PYTHON:
            return PYTHON_CLASSES[tensor.dtype]
        scalar_class: type = tensor.dtype.type
        return np.ndarray if tensor.is_array else scalar_class

    def as_operand(self) -> Value:
        return self.value

    def describe(self) -> str:
        return f"a value of type {self.value.type} that depends on the data"


def wrap(value: Value, writeable: bool | None = True) -> Any:
    """What user code holds for `value`: a Symbol, or the number itself if it is known."""
    if isinstance(value, Constant) and not value.tensor.is_array:
        return value.data.item() if value.tensor.kind is Kind.PYTHON else value.data
    return Symbol(value, writeable)


def to_value(x: Any) -> Value:
    """The IR value of a Symbol, a number, a NumPy scalar or an ndarray."""
    if type(x) is Symbol:
        return x.value
    if type(x) is int and not INT64_MIN <= x <= INT64_MAX:
        refuse(TOO_BIG, TOO_BIG_FIX)
    tensor_of(x)
    return constant(x)


def tensor_of(x: Any) -> TensorType:
    tensor = x.value.type if type(x) is Symbol else type_of(x)
    if not isinstance(tensor, TensorType):
        refuse_operand(x)
    return tensor


def refuse_operand(x: Any) -> NoReturn:
    if isinstance(x, StandIn):
        x.refuse_use("passing it to NumPy")
    held = f" of {x.dtype}" if isinstance(x, np.ndarray) else ""
    refuse(
        f"Compiled code cannot compute with a `{type(x).__name__}`{held}.",
        "do this step outside the compiled function, or in a function declared with `host_op`.",
    )


def is_array(x: Any) -> bool:
    return type(x) is Symbol and x.value.tensor.is_array


def is_python_number(x: Any) -> bool:
    return x.value.tensor.kind is Kind.PYTHON if type(x) is Symbol else type(x) in PYTHON_DTYPES


def class_of(x: Any) -> type:
    return x.python_type if type(x) is Symbol else type(x)


def shape_of(x: Any) -> Shape:
    """The lengths of the axes, as ints and Python-int Symbols."""
    extents = tensor_of(x).shape
    return tuple(axis_length(x, axis) if isinstance(extent, Dim) else extent for axis, extent in enumerate(extents))


def axis_length(x: Symbol, axis: int) -> Number:
    return as_python(wrap(current().builder.length(x.value, axis)))


def as_python(x: Number) -> Number:
    """A scalar that has the dtype of a Python number, as that number."""
    return x if is_python_number(x) else emit(primitives.cast, x, dtype=tensor_of(x).dtype, kind=Kind.PYTHON)


class Observer(Protocol):
    """Is told of each op that is asked for, also of one that is folded or shared."""

    def computed(self, primitive: Primitive, operands: Sequence[Any], function: str | None, result: Any) -> None: ...

    def hosted(self, name: str) -> None: ...

    def suspect_if(self, test: Any) -> None: ...

    def writing(self, target: Symbol, *, computes: bool) -> None: ...


observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextlib.contextmanager
def observed(by: Observer | None) -> Iterator[None]:
    token = observer.set(by)
    try:
        yield
    finally:
        observer.reset(token)


def emit(primitive: Primitive, *operands: Any, **attrs: Any) -> Any:
    result = wrap(current().builder.emit(primitive, *map(to_value, operands), **attrs))
    if watching := observer.get():
        watching.computed(primitive, operands, attrs.get("function"), result)
    return result


def emit_view(primitive: Primitive, x: Symbol, *operands: Any, **attrs: Any) -> Any:
    return wrap(current().builder.emit(primitive, x.value, *map(to_value, operands), **attrs), x.writeable)


def emit_write(primitive: Primitive, target: Symbol, *operands: Any, **attrs: Any) -> None:
    if watching := observer.get():
        watching.writing(target, computes=attrs.get("function") is not None and target.value.dtype.kind != "b")
    current().builder.emit_all(primitive, target.value, *map(to_value, operands), **attrs)


def elementwise(function: str, *operands: Any) -> Any:
    """The primitive itself: the operands already have the right dtypes and one shape."""
    return emit(primitives.elementwise, *operands, function=function)


def python_op(function: str, *operands: Number) -> Number:
    """The same on scalars, giving a Python number."""
    return emit(primitives.elementwise, *operands, function=function, kind=Kind.PYTHON)


def concrete(x: Any, purpose: str) -> Any:
    """`x` with the real value in place of each Symbol, for what must be known while staging."""
    if type(x) is Symbol:
        return current().concrete(x.value, purpose)
    if isinstance(x, StandIn):
        x.refuse_use(f"using it {purpose}")
    return type(x)(concrete(part, purpose) for part in x) if type(x) in (tuple, list) else x


def known_if_possible(x: Any, purpose: str) -> Any:
    """The real number, if compiling for each value of the arguments' numbers and lengths tells it. Otherwise `x`."""
    found = current().concrete(x.value, purpose, or_missing=True) if type(x) is Symbol else x
    return found if isinstance(found, (int, float, np.generic)) else x


def flag(x: Any) -> bool:
    """An option such as `keepdims`, which decides what is emitted."""
    return bool(concrete(x, "as an option of a NumPy function"))


def require(holds: Any, error: type[Exception], message: str | None, *details: Any, fix: str = "") -> None:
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


def require_as(holds: Any, failing: Callable[..., Any], *example: Any) -> None:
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


def require_writeable(x: Any, role: str = "assignment destination") -> None:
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


def sample(x: Any) -> Any:
    """A tiny real value of the type of `x`. Python and NumPy answer from it whatever depends on types alone."""
    if type(x) is not Symbol:
        return x
    tensor = x.value.tensor
    if not tensor.is_array:
        return x.python_type(1)
    return np.ones([1 if isinstance(extent, Dim) else min(extent, 2) for extent in tensor.shape], tensor.dtype)
