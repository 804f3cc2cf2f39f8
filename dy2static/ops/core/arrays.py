"""Turns whatever NumPy takes for an array into one, and reads the arguments that describe axes and shapes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dy2static.common.errors import ConversionError
from dy2static.common.trees import leaves
from dy2static.ir import primitives
from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, Dim, DType, ListType, TensorType, array_type
from dy2static.ops.core.broadcasting import insert_axes, shapes_equal, unwrap_0d
from dy2static.ops.core.casting import as_dtype, cast, store_as
from dy2static.ops.core.emission import axis_length, emit, emit_view, require, shape_of
from dy2static.ops.core.hosting import call_named, is_plain
from dy2static.ops.core.integers import all_of, as_index, at_least_zero, size_of
from dy2static.ops.core.layout import following, in_unknown_order
from dy2static.ops.core.standins import ArrayConvertible, Opaque, RunTimeList, StandIn
from dy2static.ops.core.symbols import (
    Result,
    Symbol,
    class_of,
    concrete,
    is_array,
    is_python_number,
    refuse_operand,
    tensor_of,
    to_value,
    wrap,
)
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, ArrayLike, Axes, DTypeLike, Integer, Shape, ShapeLike

SEQUENCES = (tuple, list, range, collections.deque)


def asarray(x: ArrayLike, dtype: DTypeLike = None) -> Array:
    """`x` itself if it is an array of that dtype, and otherwise a new array."""
    dtype = None if dtype is None else as_dtype(dtype)
    x = x.as_array(is_cast=dtype is not None) if isinstance(x, ArrayConvertible) else x
    if isinstance(x, (Symbol, np.complexfloating)):  # the cast of a known one may warn, on every run
        if is_array(x):
            return x if dtype is None else cast(x, dtype)
        if dtype is not None:
            x = store_as(x, dtype) if is_python_number(x) else cast(x, dtype)
        return emit(primitives.full, x)
    if isinstance(x, RunTimeList):
        return _from_run_time_list(x, dtype)
    if isinstance(x, range) and len(x) > 1 and max(abs(x.start), abs(x.stop)) < 2**31 and dtype is None:
        return emit(primitives.iota, len(x)) * x.step + x.start
    if all(map(is_plain, leaves(x))):
        return from_constant(np.asarray(x, dtype))
    if not isinstance(x, SEQUENCES):
        refuse_operand(x)
    return _from_parts(list(x), dtype)


def from_constant(data: Any) -> Array:
    """A new array with these contents."""
    if not data.ndim:
        return emit(primitives.full, data[()])
    copied = emit(primitives.copy, data)
    return copied if data.flags.c_contiguous else in_unknown_order(copied)


def as_operand(x: ArrayLike) -> Result:
    """A number as it is, so that it stays weak, and anything else as an array."""
    if type(x) is Symbol or is_python_number(x):
        return x
    if isinstance(x, np.generic):
        tensor_of(x)
        return x
    return asarray(x)


def as_numpy(x: ArrayLike) -> Result:
    """A NumPy scalar or an array: like `asarray`, but a scalar is not put in memory."""
    x = as_operand(x)
    return cast(x, tensor_of(x).dtype)


def copy_of(x: Array) -> Array:
    return emit(primitives.copy, x)


def flat(x: ArrayLike) -> Array:
    """The elements as a vector, for reading: it may or may not share memory with `x`."""
    x = asarray(x)
    return x if x.ndim == 1 else emit_view(primitives.reshape, x, size_of(x))


def reshaped(x: Array, shape: Sequence[Integer]) -> Array:
    """`x` with a shape that is known to have the same size."""
    return emit_view(primitives.reshape, x, *shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == sorted(axes) else emit_view(primitives.transpose, x, axes=tuple(axes))


def length(x: Symbol) -> Integer:
    """`len(x)`."""
    if not is_array(x):
        raise TypeError(f"object of type '{type_name(x)}' has no len()")
    if not x.value.tensor.shape:
        raise TypeError("len() of unsized object")
    return axis_length(x, 0)


def row(x: Symbol, index: Integer) -> Result:
    """`x[index]`, for an index that is in bounds and not negative."""
    rank = x.value.tensor.ndim
    if rank == 1:
        return emit(primitives.item, x, index)
    return emit_view(primitives.slice_, x, index, axes=("index", *["all"] * (rank - 1)))


def type_name(x: Symbol) -> str:
    return x.python_type.__name__ if is_python_number(x) else f"numpy.{x.python_type.__name__}"


def items_of(sequence: Any) -> list[Any]:
    """The items of a sequence or the rows of an array, whose number must be known."""
    if isinstance(sequence, StandIn) and type(sequence) is not Symbol:
        sequence = asarray(sequence)
    return list(sequence)


def as_axis(axis: Axes, rank: int) -> int:
    return normalize_axis_index(concrete(axis, "as an axis"), rank)


def as_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all, counted from the start."""
    return tuple(range(rank)) if axes is None else tuple(normalize_axis_tuple(concrete(axes, "as an axis"), rank))


def as_integers(numbers: Any, read: Callable[[Any], Integer] = as_index) -> Shape:
    """One integer or a sequence of them, as a tuple."""
    is_many = isinstance(numbers, (*SEQUENCES, RunTimeList)) or (is_array(numbers) and numbers.ndim)
    return tuple(map(read, items_of(numbers) if is_many else [numbers]))


def as_shape(shape: ShapeLike) -> Shape:
    if any(class_of(leaf) is bool for leaf in leaves(shape)):
        raise TypeError("an integer is required")
    lengths = as_integers(shape)
    require(all_of(each >= 0 for each in lengths), ValueError, "negative dimensions are not allowed")
    return tuple(map(at_least_zero, lengths))


def stacked(parts: Sequence[Array], axis: int) -> Array:
    """Arrays of one dtype and shape, along a new axis."""
    return emit(primitives.concatenate, len(parts), *(insert_axes(part, [axis]) for part in parts), axis=axis)


def _from_parts(parts: list[Any], dtype: DType | None) -> Array:
    if not parts:
        return from_constant(np.empty(0, dtype))
    parts = [
        asarray(part, dtype) if isinstance(part, (*SEQUENCES, RunTimeList, ArrayConvertible)) else as_operand(part)
        for part in parts
    ]
    parts = list(map(unwrap_0d, parts))
    first = shape_of(parts[0])
    require(
        all_of(shapes_equal(shape_of(part), first) for part in parts),
        ValueError,
        "setting an array element with a sequence. The requested array has an inhomogeneous shape after 1 "
        f"dimensions. The detected shape was ({len(parts)},) + inhomogeneous part.",
    )
    if dtype is None:
        dtype = np.result_type(*{tensor_of(part).dtype for part in parts})
    parts = [store_as(part, dtype) for part in parts]
    return following(stacked(parts, 0)) if first else emit(primitives.pack, *parts)


def item_type(items: Value) -> TensorType:
    assert isinstance(items.type, ListType)
    if not isinstance(items.type.item, TensorType):
        current().refuse("A list of objects cannot become an array.", "make the array outside the compiled function.")
    return items.type.item


def _from_run_time_list(items: RunTimeList, dtype: DType | None) -> Array:
    columns = items.columns()
    if columns is None:
        return from_constant(np.empty(0, dtype))
    count = items.length()
    is_vector = isinstance(columns, Value) and not item_type(columns).shape
    if not is_vector or (dtype is None and item_type(columns).dtype != FLOAT64):
        require(
            count > 0,
            ConversionError,
            "This list is empty, so NumPy makes of it a float64 vector, unlike what it makes when there are items.",
            fix="pass `dtype=` for a list of numbers, or test for the empty list with `if`.",
        )
    return stack_columns(columns, count, dtype)


def stack_columns(columns: Any, count: Integer, dtype: DType | None, joiner: str = "numpy.array") -> Array:
    """The `count` items of a run-time list as one array. `joiner` does it where only NumPy can check them."""
    if not isinstance(columns, Value):
        parts = [stack_columns(column, count, dtype) for column in columns]
        by_place = _from_parts(parts, dtype)
        return following(copy_of(permuted(by_place, (1, 0, *range(2, by_place.ndim)))))
    item = item_type(columns)
    dtype = item.dtype if dtype is None else dtype
    may_not_fit = not item.is_array and dtype.kind in "iu" and not np.can_cast(item.dtype, dtype)
    if may_not_fit or any(isinstance(extent, Dim) for extent in item.shape):
        shape = (to_value(count).extent, *item.with_new_dims().shape)
        return call_named(joiner, [Opaque(columns, list)], {"dtype": dtype}, array_type(dtype, shape))
    lengths = map(to_value, (count, *item.shape))
    return cast(wrap(current().builder.emit(primitives.list_stack, columns, *lengths, dtype=item.dtype)), dtype)
