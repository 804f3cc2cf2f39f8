"""The attributes of symbolic arrays, scalars and numbers, and of random generators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.memory import is_contiguous
from dy2static.ir.program import Role
from dy2static.ops import lookup
from dy2static.ops.core import float_errors
from dy2static.ops.core.arrays import asarray, copy_of, flat, type_name
from dy2static.ops.core.casting import to_python_number
from dy2static.ops.core.emission import elementwise, emit, emit_write, python_op, require_writeable, shape_of
from dy2static.ops.core.integers import as_index, size_of
from dy2static.ops.core.layout import require_c_order
from dy2static.ops.core.standins import ArrayConvertible, HostObject, Opaque, StandIn
from dy2static.ops.core.symbols import Result, Symbol, concrete, is_array, is_python_number, tensor_of
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import Array, Integer, xp
from dy2static.ops.numpy import indexing, selecting, views
from dy2static.ops.numpy.strides import strides_of
from dy2static.ops.python import arithmetic


class Flat(ArrayConvertible):
    """`array.flat`."""

    __slots__ = ("_array",)
    python_type = np.flatiter

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Result:
        if _is_position(key):
            return emit(primitives.item, self._array, *_coordinates(self._array, key))
        picked = indexing.get_item(flat(self._array), key)
        return copy_of(picked) if is_array(picked) else picked

    def __setitem__(self, key: Any, values: Any) -> None:
        require_writeable(self._array, "underlying array")
        if _is_position(key) and _is_number(values):
            float_errors.checked("flat", _assign_flat, _store_at, self._array, key, values)
            return
        index = flat(lookup.required(np.arange)(self.length())[key])
        float_errors.checked("flat", _assign_flat, selecting.write_in_turn, self._array, index, values)

    def as_array(self, *, is_cast: bool) -> Array:
        return Symbol(views.ravel(self._array).value, None)  # where NumPy's is a copy, it is read-only

    def length(self) -> Integer:
        return size_of(self._array)

    def __len__(self) -> int:
        return int(concrete(self.length(), "as a length"))

    def __iter__(self) -> Iterator[Result]:
        return (self[index] for index in range(len(self)))


def _is_number(x: object) -> bool:
    return isinstance(x, (Symbol, np.number, np.bool_, int, float, complex)) and not is_array(x)


def _is_position(key: object) -> bool:
    if _is_number(key) and tensor_of(key).dtype.kind == "b":
        refuse("NumPy has deprecated a bool as an index of `flat`.", "use an integer.")
    return _is_number(key) and tensor_of(key).dtype.kind in "iu"


def _coordinates(x: Array, position: Integer) -> list[Integer]:
    """They reach one element with no copy, whatever the memory order."""
    position, later = indexing.checked_index(as_index(position), size_of(x), 0), list[Integer]()
    for length in shape_of(x)[:0:-1]:
        later.insert(0, elementwise("remainder", position, length))
        position = elementwise("floor_divide", position, length)
    return [position, *later][: x.ndim]


def _store_at(x: Array, position: Integer, number: Any) -> None:
    coordinates = _coordinates(x, position)
    emit_write(primitives.set_item, x, indexing.as_element(number, x.dtype), *coordinates)


def _assign_flat(x: np.ndarray[Any, Any], key: Any, values: Any) -> None:
    x.flat[key] = values


_PROPERTIES: dict[str, Callable[[Symbol], Any]] = {
    "shape": shape_of,
    "ndim": lambda x: x.value.tensor.ndim,
    "dtype": lambda x: x.value.dtype,
    "size": size_of,
    "itemsize": lambda x: x.value.dtype.itemsize,
    "nbytes": lambda x: size_of(x) * x.value.dtype.itemsize,
    "device": lambda x: "cpu",
    "strides": strides_of,
    "T": views.transpose,
    "mT": views.matrix_transpose,
    "real": views.real,
    "imag": views.imag,
    "flat": lambda x: Flat(asarray(x)),
}


def get_attribute(x: StandIn, name: str) -> Any:
    """`x.name`, as the real value would answer."""
    if name == "__class__":
        return x.python_type
    if isinstance(x, HostObject):
        return x.attribute(name)
    if not hasattr(x.python_type, name):
        _no_attribute(x, name)
    found: Callable[..., Any] | None = None
    if type(x) is Symbol:
        if is_python_number(x):
            return _number_attribute(x, name)
        if name in _PROPERTIES:
            return _PROPERTIES[name](x)
        if name == "numerator":
            return x
        if not is_array(x) and not hasattr(np.ndarray, name):
            return _number_attribute(x.item(), name)
        if name == "__array__":
            found = functools.partial(lookup.required(np.asarray), x)
        elif name.startswith("__"):
            found = getattr(x, name) if name in vars(Symbol) and name not in _NEED_THE_VALUE else None
        elif callable(getattr(np.ndarray, name)):
            found = lookup.method_of(x, name)
    elif isinstance(x, Opaque) and x.python_type.__module__.startswith("numpy.random."):
        found = lookup.bound(f"numpy.random.{x.python_type.__name__}.{name}", x)
    return found or x.refuse_use(f"its attribute `{name}`")


_NEED_THE_VALUE = ("__doc__", "__module__", "__init__", "__slots__", "__array_function__")


def _no_attribute(x: StandIn, name: str) -> NoReturn:
    owner = type_name(x) if type(x) is Symbol else x.python_type.__name__
    raise AttributeError(f"'{owner}' object has no attribute '{name}'")


def _number_attribute(x: Symbol, name: str) -> Any:
    cls = x.python_type
    number = to_python_number(x, int) if cls is bool else x
    if name in ("real", "numerator"):
        return views.real(number)
    if name == "imag":
        return views.imag(number)
    if name == "denominator":
        return 1
    if name == "conjugate":
        return lambda: python_op("conjugate", x) if cls is complex else number
    if name == "is_integer":
        return lambda: cls is not float or python_op("isfinite", x) & (python_op("floor", x) == x)
    if name == "bit_count":
        return lambda: to_python_number(xp.bitwise_count(number), int)
    if name == "bit_length":
        return lambda: arithmetic.bit_length(number)
    return x.refuse_use(f"its attribute `{name}`")


def set_attribute(x: StandIn, name: str, value: Any) -> None:
    """`x.name = value`."""
    if not hasattr(x.python_type, name):
        _no_attribute(x, name)
    if type(x) is not Symbol or (is_array(x) and name in ("dtype", "strides", "data")):
        x.refuse_use(f"assigning its attribute `{name}`")
    if not is_array(x) or name not in ("shape", "flat", "real", "imag"):
        raise AttributeError(f"attribute '{name}' of '{type_name(x)}' objects is not writable")
    if name == "shape":
        _set_shape(x, value)
    elif name == "flat":
        Flat(x)[:] = copy_of(value) if is_array(value) else value
    elif name == "imag" and x.value.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    else:
        indexing.set_item(_PROPERTIES[name](x), ..., value)


def _set_shape(x: Symbol, shape: Any) -> None:
    op = x.value.op
    is_local = op is not None and op.primitive.role is not Role.CONTROL and op in current().builder.open_blocks[-1].ops
    if not is_local or not is_contiguous(x.value):
        refuse(
            "Assigning `shape` changes an array that may be held elsewhere, which cannot be compiled.",
            "write `x = x.reshape(shape)`, for each name that refers to the array.",
        )
    require_c_order(x, "Assigning `shape`")
    x.value = views.reshape(x, shape).value
