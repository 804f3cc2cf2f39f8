"""Reads and writes of an array's elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.ir import functions
from dy2static.ir.primitives.arrays import dtype_of_call
from dy2static.ir.primitives.record import (
    Conditions,
    as_array,
    c_ordered,
    common_shape,
    pure,
    require,
    require_scalars,
    writing,
)
from dy2static.ir.program import Value
from dy2static.ir.types import BOOL, INT64, Dim, Extent, TensorType, Type, array_type, shapes_may_agree


def _in_bounds(need: Conditions, x: Value, *indices: Value) -> None:
    for index, length in zip(indices, need.shape(x)):
        need.is_index(index, length)


@pure(lambda x, *indices: x[indices], requires=_in_bounds)
def item(x: Value, *indices: Value) -> Type:
    require_scalars(indices, INT64)
    require(len(indices) == as_array(x).ndim, "one index for each axis")
    return TensorType(x.dtype)


@writing(
    lambda x, value, *indices: x.__setitem__(indices, value),
    requires=lambda need, x, value, *indices: _in_bounds(need, x, *indices),
)
def set_item(x: Value, value: Value, *indices: Value) -> None:
    require_scalars([value], x.dtype)
    require_scalars(indices, INT64)
    require(len(indices) == as_array(x).ndim, "one index for each axis")


@writing(
    lambda target, source: target.__setitem__(..., source.copy()),
    requires=lambda need, *operands: need.same_shape(operands),
)
def write(target: Value, source: Value) -> None:
    """`target[...] = source`, a scalar or an array of the same shape, as if `source` were copied first."""
    require(as_array(target).dtype == source.dtype, "the dtypes differ")
    common_shape([target, source])


def _picked_shape(x: Value, indices: Sequence[Value]) -> tuple[Extent, ...]:
    require(0 < len(indices) <= as_array(x).ndim, "too many or too few indices")
    require(all(index.dtype == INT64 for index in indices), "indices are int64")
    require(any(index.tensor.is_array for index in indices), "needs an index array")
    return common_shape(indices) + x.tensor.shape[len(indices) :]


def _picked_lengths(need: Conditions, x: Value, indices: Sequence[Value]) -> list[Value]:
    need.same_shape(indices)
    return need.shape(next(index for index in indices if index.tensor.is_array)) + need.shape(x)[len(indices) :]


def _gather_fits(need: Conditions, x: Value, *indices: Value) -> list[Value]:
    need.is_shape(_picked_lengths(need, x, indices))
    return [x, *need.checked_indices(x, indices)]


@pure(lambda x, *indices: c_ordered(x[indices]), requires=_gather_fits)
def gather(x: Value, *indices: Value) -> Type:
    """`x[indices]`, with an index for each leading axis: scalars, and at least one array, all of one shape."""
    return array_type(x.dtype, _picked_shape(x, indices))


def _scatter(x: Any, values: Any, *indices: Any, function: str | None) -> None:
    key = tuple(index.copy() for index in indices)
    if function is None:
        x[key] = values.copy()
    else:
        functions.ufunc_named(function).at(x, key, values.copy())


def _scatter_fits(need: Conditions, x: Value, values: Value, *indices: Value, function: str | None) -> list[Value]:
    picked = _picked_lengths(need, x, indices)
    if values.tensor.is_array:
        need.equal_lengths(picked, need.shape(values))
    return [x, values, *need.checked_indices(x, indices)]


@writing(_scatter, requires=_scatter_fits)
def scatter(x: Value, values: Value, *indices: Value, function: str | None) -> None:
    """`x[indices] = values`, where the last write wins, or `function.at(x, indices, values)`.

    `values` is a scalar or has the shape that `gather` gives. It and the indices act as if copied first.
    """
    shape = _picked_shape(x, indices)
    require(values.dtype == x.dtype, "the dtypes differ")
    require(not values.tensor.is_array or shapes_may_agree(shape, values.tensor.shape), "the shapes differ")
    require(function is None or dtype_of_call(function, (x.dtype, x.dtype)) == x.dtype, "cannot combine")


@pure(lambda mask: tuple(index.copy() for index in mask.nonzero()), requires=None)
def nonzero(mask: Value) -> tuple[Type, ...]:
    """The indices of the true elements: a vector for each axis."""
    require(as_array(mask).dtype == BOOL and mask.tensor.ndim, "needs a mask")
    return (array_type(INT64, (Dim(),)),) * mask.tensor.ndim
