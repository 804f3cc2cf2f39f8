"""The methods of arrays and NumPy scalars that differ from the functions of the same name."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ir.types import Kind, ListType, TensorType
from dy2static.ops.core.arrays import asarray, flat, row
from dy2static.ops.core.casting import only_element, to_python_number
from dy2static.ops.core.emission import require_writeable
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.registry import implements
from dy2static.ops.core.symbols import Result, Symbol, is_array
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import ArrayLike, Axes, Flag, Order, ShapeLike, xp
from dy2static.ops.core.ufuncs import assign
from dy2static.ops.numpy import creation, indexing, pointwise, selecting, views

_LONGEST_UNROLLED_LIST = 32


def _spread(numbers: tuple[Any, ...]) -> Any:
    """Methods take a tuple either as one argument or as several."""
    return numbers[0] if len(numbers) == 1 else numbers


@implements("ndarray.reshape")
def reshape(a: Symbol, /, *shape: ShapeLike, order: Order = "C", copy: Flag | None = None) -> Result:
    if not shape:
        raise TypeError("reshape() takes exactly 1 argument (0 given)")
    return views.reshape(a, _spread(shape), order, copy=copy)


@implements("ndarray.transpose")
def transpose(a: Symbol, /, *axes: Axes) -> Result:
    return views.transpose(a, _spread(axes) if axes else None)


@implements("ndarray.copy")
def copy(a: Symbol, /, order: Order = "C") -> Result:
    return creation.array(a, order=order) if is_array(a) else a


@implements("ndarray.fill")
def fill(a: Symbol, /, value: ArrayLike) -> None:
    x = asarray(a)
    require_writeable(x)
    assign(x, indexing.as_element(value, x.dtype))


def _python_class(a: Symbol) -> type:
    return type(a.dtype.type(0).item())


@implements("ndarray.item")
def item(a: Symbol, /, *index: Any) -> Result:
    key = _spread(index)
    if isinstance(key, tuple) and len(key) > 1:
        if len(key) != a.ndim:
            raise ValueError("incorrect number of indices for array")
        a = a[key]
    elif not isinstance(key, tuple) or key:
        a = flat(a)[key]
    elif is_array(a):
        a = only_element(a, ValueError, "can only convert an array of size 1 to a Python scalar")
    return to_python_number(a, _python_class(a))


def _nested_lists(a: Symbol) -> Any:
    if not a.ndim:
        return item(a)
    length = a.shape[0]
    if type(length) is int and (length <= _LONGEST_UNROLLED_LIST or a.ndim > 2):
        return list(map(_nested_lists, a))
    return current().collect(length, lambda index: _nested_lists(row(a, index)))


@implements("ndarray.tolist")
def tolist(a: Symbol, /) -> Any:
    if a.ndim != 1 or (type(a.size) is int and a.size <= _LONGEST_UNROLLED_LIST):
        return _nested_lists(a)
    number = TensorType(np.dtype(_python_class(a)), kind=Kind.PYTHON)
    (items,) = host_call("numpy.ndarray.tolist", np.ndarray.tolist, [a], {}, [ListType(number)], effects=True)
    return current().list_of(items)


def _in_place(name: str) -> None:
    @implements(f"ndarray.{name}")
    def in_place(a: Symbol, /, *args: Any, **kwargs: Any) -> None:
        x = asarray(a)
        require_writeable(x, f"{name} array")
        assign(x, getattr(np, name)(x, *args, **kwargs))


def _as_function(name: str) -> None:
    implements(f"ndarray.{name}")(lambda a, /, *args, **kwargs: getattr(np, name)(a, *args, **kwargs))


implements("ndarray.clip")(lambda a, /, min=None, max=None, out=None: pointwise.clip(a, min, max, out))
implements("ndarray.compress")(lambda a, /, condition, axis=None, out=None: xp.compress(condition, a, axis, out))
implements("ndarray.put")(lambda a, /, indices, values, mode="raise": selecting.put(a, indices, values, mode))
for _name in ("sort", "partition"):
    _in_place(_name)
for _name in ("argsort", "argpartition", "searchsorted", "choose"):
    _as_function(_name)
