"""Every primitive: its type rule, and its meaning in NumPy.

Primitives are strict so that back ends stay small. Nothing is cast or broadcast implicitly, lengths and
indices are int64, and an index is in bounds and not negative unless the primitive is `check_index`. Whoever
emits an op has already emitted the checks that make it valid.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import functions
from dy2static.ir.program import Primitive, Role, Value
from dy2static.ir.types import (
    BOOL,
    INT64,
    PYTHON_INT,
    Dim,
    DType,
    Extent,
    Kind,
    ListType,
    ObjectType,
    TensorType,
    Type,
    accepts,
    array_type,
    computed_type,
    shapes_may_agree,
)

PRIMITIVES: dict[str, Primitive] = {}


def _define(primitive: Primitive) -> Primitive:
    PRIMITIVES[primitive.name] = primitive
    return primitive


def _primitive(role: Role, evaluate: Callable[..., Any]) -> Callable[[Callable[..., Any]], Primitive]:
    """Turn a type rule into the primitive of the same name."""
    return lambda infer: _define(Primitive(infer.__name__.rstrip("_"), role, infer, evaluate))


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise TypeError(complaint)


def _array(value: Value) -> TensorType:
    _require(value.tensor.is_array, f"expected an array, not {value.type}")
    return value.tensor


def _scalars(values: Sequence[Value], dtype: DType) -> None:
    for value in values:
        _require(not value.tensor.is_array and value.dtype == dtype, f"expected a scalar {dtype}, not {value.type}")


def _extents(lengths: Sequence[Value]) -> tuple[Extent, ...]:
    _scalars(lengths, INT64)
    return tuple(length.extent for length in lengths)


def _common_shape(values: Sequence[Value]) -> tuple[Extent, ...]:
    """The one shape of the arrays among `values`; scalars go with any shape."""
    shapes = [value.tensor.shape for value in values if value.tensor.is_array]
    _require(all(shape and shapes_may_agree(shape, shapes[0]) for shape in shapes), f"shapes differ: {shapes}")
    return tuple(next((e for e in axis if isinstance(e, int)), axis[0]) for axis in zip(*shapes))


def _new(data: Any) -> Any:
    return np.ascontiguousarray(data) if np.ndim(data) else data


# Control flow. A loop's body yields whether to go on, then the next state. The results are the last state.

if_ = _define(Primitive("if", Role.CONTROL))  # (test), with two blocks that take nothing
for_ = _define(Primitive("for", Role.CONTROL))  # (count, *state); the body takes (index from 0, *state)
while_ = _define(Primitive("while", Role.CONTROL))  # (whether to start, *state); the body takes (*state)
host = _define(Primitive("host", Role.HOST))  # (*operands, call=HostCall)


def _placeholder(type: Type) -> Any:
    if isinstance(type, TensorType):
        zeros = np.zeros([0 if isinstance(extent, Dim) else extent for extent in type.shape], type.dtype)
        return zeros if type.is_array else zeros[()]
    return [] if isinstance(type, ListType) else None


@_primitive(Role.PURE, _placeholder)
def undefined(*, type: Type) -> Type:
    """No value yet: it may be carried and yielded, but nothing reads it."""
    return type


# Checks


def _check(holds: Any, *details: Any, error: type[Exception], message: str | None, fix: str = "") -> None:
    if not holds:
        if message is None:
            raise error()
        for detail in details:
            message = message.replace("{}", str(detail), 1)
        raise ConversionError(message, fix) if error is ConversionError else error(message)


@_primitive(Role.CHECK, _check)
def check(holds: Value, *details: Value, error: type[Exception], message: str | None, fix: str = "") -> None:
    """Raise `error` unless `holds`. The scalars in `details` take the place of each `{}` in the message."""
    _scalars([holds], BOOL)
    _require(not any(detail.tensor.is_array for detail in details), "details are scalars")


def _check_index(index: Any, length: Any, *, axis: int) -> Any:
    outside = (index < -length) | (index >= length)
    if outside.any():
        raise IndexError(f"index {np.extract(outside, index)[0]} is out of bounds for axis {axis} with size {length}")
    return _new(np.where(index < 0, index + length, index)[()])


@_primitive(Role.CHECK, _check_index)
def check_index(index: Value, length: Value, *, axis: int) -> Type:
    """An index or array of indices, counted from the start; `IndexError` for any outside `[-length, length)`."""
    _scalars([length], INT64)
    _require(index.dtype == INT64, "indices are int64")
    return computed_type(INT64, _common_shape([index]))


# Elementwise


@_primitive(Role.PURE, lambda *operands, function, kind=None: _new(functions.evaluator(function)(*operands)))
def elementwise(*operands: Value, function: str, kind: Kind | None = None) -> Type:
    """A one-result ufunc by name, `where`, or an overflow test. `kind` marks a result as a Python number."""
    dtype = functions.result_dtype(function, tuple(operand.dtype for operand in operands))
    shape = _common_shape(operands)
    return TensorType(dtype, kind=kind) if kind and not shape else computed_type(dtype, shape)


def _cast(x: Any, *, dtype: DType, kind: Kind | None = None) -> Any:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    return x.astype(dtype, order="C")


@_primitive(Role.PURE, _cast)
def cast(x: Value, *, dtype: DType, kind: Kind | None = None) -> Type:
    """`astype`, which for an array always copies. `kind` marks a scalar result as a Python number."""
    return x.tensor.with_dtype(dtype) if x.tensor.is_array else TensorType(dtype, kind=kind or Kind.SCALAR)


# New arrays


@_primitive(Role.PURE, lambda fill, *lengths: np.full(lengths, fill))
def full(fill: Value, *lengths: Value) -> Type:
    _scalars([fill], fill.dtype)
    return array_type(fill.dtype, _extents(lengths))


@_primitive(Role.PURE, lambda *lengths, dtype: np.zeros(lengths, dtype))
def empty(*lengths: Value, dtype: DType) -> Type:
    return array_type(dtype, _extents(lengths))


@_primitive(Role.PURE, lambda length: np.arange(length, dtype=INT64))
def iota(length: Value) -> Type:
    return array_type(INT64, _extents([length]))


@_primitive(Role.PURE, lambda x: x.copy())
def copy(x: Value) -> Type:
    return _array(x)


@_primitive(Role.PURE, lambda *scalars: np.array(scalars))
def pack(*scalars: Value) -> Type:
    """A vector of one or more scalars."""
    _scalars(scalars, scalars[0].dtype)
    return array_type(scalars[0].dtype, (len(scalars),))


@_primitive(Role.PURE, lambda total, *parts, axis: _new(np.concatenate(parts, axis)))
def concatenate(total: Value, *parts: Value, axis: int) -> Type:
    """`total` is the sum of the parts' lengths along `axis`."""
    first = _array(parts[0])
    shape = (*first.shape[:axis], *_extents([total]), *first.shape[axis + 1 :])
    _require(all(part.dtype == first.dtype and _array(part).ndim == len(shape) for part in parts), "parts differ")
    return array_type(first.dtype, shape)


# Views


@_primitive(Role.VIEW, lambda x, *, axis: np.int64(x.shape[axis]))
def dim(x: Value, *, axis: int) -> Type:
    _require(0 <= axis < _array(x).ndim, "no such axis")
    return PYTHON_INT


def slice_parts(axes: Sequence[str], bounds: Sequence[Any]) -> list[tuple[str, Sequence[Any]]]:
    """Pair each entry of a `slice` op's `axes` with the operands, after the array, that belong to it."""
    parts, start = [], 0
    for entry in axes:
        count = {"all": 0, "new": 0, "index": 1, "range": 3}[entry]
        parts.append((entry, bounds[start : start + count]))
        start += count
    _require(start == len(bounds), "wrong number of bounds")
    return parts


def _slice(x: Any, *bounds: Any, axes: tuple[str, ...]) -> Any:
    key: list[Any] = []
    for entry, numbers in slice_parts(axes, [int(bound) for bound in bounds]):
        if entry == "range":
            start, step, length = numbers
            stop = start + step * length
            key.append(slice(start, stop if stop >= 0 else None, step) if length else slice(0))
        else:
            key.append(numbers[0] if numbers else {"all": slice(None), "new": None}[entry])
    return x[(*key, ...)]


@_primitive(Role.VIEW, _slice)
def slice_(x: Value, *bounds: Value, axes: tuple[str, ...]) -> Type:
    """Basic indexing. Each of `axes` is "all", "new", "index" (one operand) or "range" (start, step, length).

    The start of an empty range means nothing.
    """
    _scalars(bounds, INT64)
    _require(len(axes) - axes.count("new") == _array(x).ndim, "wrong number of axes")
    source = iter(x.tensor.shape)
    shape: list[Extent] = []
    for entry, operands in slice_parts(axes, bounds):
        extent = 1 if entry == "new" else next(source)
        if entry != "index":
            shape.append(operands[2].extent if entry == "range" else extent)
    return array_type(x.dtype, tuple(shape))


@_primitive(Role.VIEW, lambda x, *, axes: x.transpose(axes))
def transpose(x: Value, *, axes: tuple[int, ...]) -> Type:
    _require(sorted(axes) == list(range(_array(x).ndim)), "not a permutation")
    return array_type(x.dtype, tuple(x.tensor.shape[axis] for axis in axes))


@_primitive(Role.VIEW, lambda x, *lengths: x.view() if x.shape == lengths else np.broadcast_to(x, lengths))
def broadcast(x: Value, *lengths: Value) -> Type:
    """Stretch the axes of length 1, run-time ones too. The rank stays."""
    _require(len(lengths) == _array(x).ndim, "the rank differs")
    return array_type(x.dtype, _extents(lengths))


@_primitive(Role.VIEW, lambda x, *lengths, contiguous=False: (x.ravel() if contiguous else x).reshape(lengths))
def reshape(x: Value, *lengths: Value, contiguous: bool = False) -> Type:
    """As in NumPy: a view when the strides allow one, and otherwise a copy, which reads memory.

    With `contiguous`, as in `ravel`, only a C-contiguous array gives a view.
    """
    return array_type(_array(x).dtype, _extents(lengths))


def _diagonal(x: Any) -> Any:
    strides = (*x.strides[:-2], x.strides[-2] + x.strides[-1])
    return np.lib.stride_tricks.as_strided(x, x.shape[:-1], strides)


@_primitive(Role.VIEW, _diagonal)
def diagonal(x: Value) -> Type:
    """The diagonal of the last two axes, which are equally long."""
    _require(_array(x).ndim >= 2, "needs two axes")
    return array_type(x.dtype, x.tensor.shape[:-1])


def _windows(x: Any, count: Any, width: Any, *, axis: int) -> Any:
    return np.lib.stride_tricks.sliding_window_view(x, int(width), axis, writeable=x.flags.writeable)


@_primitive(Role.VIEW, _windows)
def windows(x: Value, count: Value, width: Value, *, axis: int) -> Type:
    """Sliding windows: `axis` shrinks to `count`, its length less `width` plus 1, and `width` is a new last axis."""
    shape = _array(x).shape
    count_extent, width_extent = _extents([count, width])
    return array_type(x.dtype, (*shape[:axis], count_extent, *shape[axis + 1 :], width_extent))


@_primitive(Role.VIEW, lambda x, *, part: x.real if part == "real" else x.imag)
def complex_part(x: Value, *, part: str) -> Type:
    """The "real" or "imag" part of a complex array or scalar."""
    _require(x.dtype.kind == "c", "needs complex numbers")
    return x.tensor.with_dtype(np.finfo(x.dtype).dtype)


@_primitive(Role.VIEW, lambda x, *, dtype: x.view(dtype))
def reinterpret(x: Value, *, dtype: DType) -> Type:
    """The same bits of an array or scalar, as another dtype of the same size."""
    _require(dtype.itemsize == x.dtype.itemsize, "the sizes differ")
    return x.tensor.with_dtype(dtype) if x.tensor.is_array else TensorType(dtype)


# Reads and writes


@_primitive(Role.PURE, lambda x, *indices: x[indices])
def item(x: Value, *indices: Value) -> Type:
    _scalars(indices, INT64)
    _require(len(indices) == _array(x).ndim, "one index for each axis")
    return TensorType(x.dtype)


@_primitive(Role.WRITE, lambda x, value, *indices: x.__setitem__(indices, value))
def set_item(x: Value, value: Value, *indices: Value) -> None:
    _scalars([value], x.dtype)
    _scalars(indices, INT64)
    _require(len(indices) == _array(x).ndim, "one index for each axis")


@_primitive(Role.WRITE, lambda target, source: target.__setitem__(..., source.copy()))
def write(target: Value, source: Value) -> None:
    """`target[...] = source`, a scalar or an array of the same shape, as if `source` were copied first."""
    _require(_array(target).dtype == source.dtype, "the dtypes differ")
    _common_shape([target, source])


def _picked_shape(x: Value, indices: Sequence[Value]) -> tuple[Extent, ...]:
    _require(0 < len(indices) <= _array(x).ndim, "too many or too few indices")
    _require(all(index.dtype == INT64 for index in indices), "indices are int64")
    _require(any(index.tensor.is_array for index in indices), "needs an index array")
    return _common_shape(indices) + x.tensor.shape[len(indices) :]


@_primitive(Role.PURE, lambda x, *indices: _new(x[indices]))
def gather(x: Value, *indices: Value) -> Type:
    """`x[indices]`, with an index for each leading axis: scalars, and at least one array, all of one shape."""
    return array_type(x.dtype, _picked_shape(x, indices))


def _scatter(x: Any, values: Any, *indices: Any, function: str | None) -> None:
    key = tuple(index.copy() for index in indices)
    if function is None:
        x[key] = values.copy()
    else:
        functions.ufunc_named(function).at(x, key, values.copy())


@_primitive(Role.WRITE, _scatter)
def scatter(x: Value, values: Value, *indices: Value, function: str | None) -> None:
    """`x[indices] = values`, where the last write wins, or `function.at(x, indices, values)`.

    `values` is a scalar or has the shape that `gather` gives. It and the indices act as if copied first.
    """
    shape = _picked_shape(x, indices)
    _require(values.dtype == x.dtype, "the dtypes differ")
    _require(not values.tensor.is_array or shapes_may_agree(shape, values.tensor.shape), "the shapes differ")
    _require(function is None or functions.result_dtype(function, (x.dtype, x.dtype)) == x.dtype, "cannot combine")


@_primitive(Role.PURE, lambda mask: tuple(index.copy() for index in mask.nonzero()))
def nonzero(mask: Value) -> tuple[Type, ...]:
    """The indices of the true elements: a vector for each axis."""
    _require(_array(mask).dtype == BOOL and mask.tensor.ndim, "needs a mask")
    return (array_type(INT64, (Dim(),)),) * mask.tensor.ndim


# Reductions and products


def _without(shape: tuple[Extent, ...], axes: Sequence[int]) -> tuple[Extent, ...]:
    _require(axes and list(axes) == sorted(set(axes) & set(range(len(shape)))), "axes are sorted and in range")
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _folded_dtype(x: Value, function: str) -> DType:
    _require(function in functions.FOLDS, f"cannot fold with {function}")
    _require(functions.result_dtype(function, (x.dtype, x.dtype)) == _array(x).dtype, "the fold changes the dtype")
    return x.dtype


def _reduce(x: Any, *, function: str, axes: tuple[int, ...]) -> Any:
    # NumPy adds pairwise only along the axis that is last in memory, and its temporaries need not be C-ordered.
    is_long_sum = function == "add" and x.dtype.char in "efF" and math.prod(x.shape[axis] for axis in axes) > 128
    working = np.promote_types(x.dtype, np.float64) if is_long_sum else x.dtype
    return _new(functions.ufunc_named(function).reduce(x, axes, working.type).astype(x.dtype, copy=False))


@_primitive(Role.PURE, _reduce)
def reduce(x: Value, *, function: str, axes: tuple[int, ...]) -> Type:
    """Fold `axes` away. They are not empty if `function` has no identity."""
    return computed_type(_folded_dtype(x, function), _without(x.tensor.shape, axes))


@_primitive(Role.PURE, lambda x, *, largest, axis: _new(x.argmax(axis) if largest else x.argmin(axis)))
def arg_extreme(x: Value, *, largest: bool, axis: int) -> Type:
    """`argmax` or `argmin` along an axis that is not empty: the first NaN, or else the first extreme."""
    return computed_type(INT64, _without(_array(x).shape, [axis]))


def _scan(x: Any, *, function: str, axis: int) -> Any:
    return _new(functions.ufunc_named(function).accumulate(x, axis, x.dtype.type))


@_primitive(Role.PURE, _scan)
def scan(x: Value, *, function: str, axis: int) -> Type:
    _without(x.tensor.shape, [axis])
    return array_type(_folded_dtype(x, function), x.tensor.shape)


@_primitive(Role.PURE, lambda a, b: _new(a @ b))
def matmul(a: Value, b: Value) -> Type:
    """`[..., m, k] @ [..., k, n]`, with the same leading axes."""
    left, right = _array(a).shape, _array(b).shape
    _require(a.dtype == b.dtype and len(left) == len(right) >= 2, "needs matrices of one dtype and rank")
    _require(shapes_may_agree((*left[:-2], left[-1]), right[:-1]), "the shapes differ")
    return array_type(a.dtype, (*left[:-1], right[-1]))


# Lists. Like Python's, they are mutable and hold references: an array in a list is not a copy.


def _item_type(items: Value, *indices: Value) -> TensorType | ObjectType:
    if not isinstance(items.type, ListType):
        raise TypeError(f"expected a list, not {items.type}")
    _scalars(indices, INT64)
    return items.type.item.with_new_dims() if isinstance(items.type.item, TensorType) else items.type.item


@_primitive(Role.PURE, lambda *, item: [])
def list_new(*, item: TensorType | ObjectType) -> Type:
    return ListType(item)


@_primitive(Role.PURE, lambda items: np.int64(len(items)))
def list_length(items: Value) -> Type:
    _item_type(items)
    return PYTHON_INT


@_primitive(Role.PURE, lambda items, index: items[index])
def list_get(items: Value, index: Value) -> Type:
    return _item_type(items, index)


@_primitive(Role.WRITE, lambda items, value, index: items.__setitem__(index, value))
def list_set(items: Value, value: Value, index: Value) -> None:
    _require(accepts(_item_type(items, index), value.type), f"{value.type} does not fit {items.type}")


@_primitive(Role.WRITE, lambda items, value, index: items.insert(index, value))
def list_insert(items: Value, value: Value, index: Value) -> None:
    """`index` is at most the length, where this appends."""
    _require(accepts(_item_type(items, index), value.type), f"{value.type} does not fit {items.type}")


@_primitive(Role.WRITE, lambda items, index: items.__delitem__(index))
def list_delete(items: Value, index: Value) -> None:
    _item_type(items, index)


def _list_stack(items: list[Any], length: Any, *lengths: Any, dtype: DType) -> Any:
    return np.array(items, dtype).reshape(length, *lengths)


@_primitive(Role.PURE, _list_stack)
def list_stack(items: Value, *lengths: Value, dtype: DType) -> Type:
    """The items as one array. `lengths` is its shape: the list's length, then the shape that every item has."""
    item_type = _item_type(items)
    fits = isinstance(item_type, TensorType) and (item_type.dtype, item_type.ndim + 1) == (dtype, len(lengths))
    _require(fits, f"cannot stack {items.type}")
    return array_type(dtype, _extents(lengths))
