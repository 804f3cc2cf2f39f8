"""Differences, integrals and counts of sampled data."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir.types import BOOL, FLOAT64, INT64
from dy2static.ops.core.arrays import as_axes, as_axis, as_operand, asarray
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import axis_length, require, shape_of
from dy2static.ops.core.integers import as_index, larger
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, concrete, is_array, of_same_rank, tensor_of
from dy2static.ops.core.types import Array, ArrayLike, Axes, Integer, xp
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.indexing import Selection
from dy2static.ops.numpy.joining import join


def _neighbours(x: Array, axis: int, distance: int = 1) -> tuple[Array, Array]:
    """Each element but the first few, and the element `distance` before it."""
    return views.along(x, axis, slice(distance, None)), views.along(x, axis, slice(-distance))


@implements("diff")
def diff(
    a: ArrayLike, n: Integer = 1, axis: Integer = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Any:
    order = concrete(n, "as the order of a difference")
    if order == 0:
        return a
    x = asarray(a)
    np.diff(of_same_rank(x), order)
    axis = as_axis(axis, x.ndim)
    parts = [asarray(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        edge = [1 if at == axis else length for at, length in enumerate(shape_of(x))]
        x = xp.concatenate([part if part.ndim else views.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(order):
        later, earlier = _neighbours(x, axis)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@implements("gradient")
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: Integer = 1) -> Any:
    x, steps = asarray(f), list(map(as_operand, varargs)) or [1.0]
    axes = as_axes(axis, x.ndim)
    is_even = len(steps) in (1, len(axes)) and not any(tensor_of(step).ndim for step in steps)
    if not is_even or x.dtype == BOOL or concrete(edge_order, "as `edge_order`") != 1:
        raise Unsupported
    x = x if x.dtype.kind in "fc" else cast(x, FLOAT64)
    message = (
        "Shape of array too small to calculate a numerical gradient, at least (edge_order + 1) elements are required."
    )
    slopes = []
    for each, step in zip(axes, steps * len(axes)):
        length = axis_length(x, each)
        require(length >= 2, ValueError, message)
        first, last = (xp.subtract(*_neighbours(views.span(x, each, at, 2), each)) / step for at in (0, length - 2))
        middle = xp.subtract(*_neighbours(x, each, 2)) / (2.0 * step)
        slopes.append(join([cast(part, x.dtype) for part in (first, middle, last)], each, length))
    return views.one_or_tuple(slopes)


@implements("trapezoid")
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: Any = 1.0, axis: Integer = -1) -> Result:
    heights = asarray(y)
    if not heights.ndim:
        raise Unsupported
    along = as_axis(axis, heights.ndim)
    if x is not None and asarray(x).ndim == 1:
        dx = insert_axes(diff(x), [other for other in range(heights.ndim) if other != along])
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * xp.add(*_neighbours(heights, along)) / 2.0).sum(axis)


@implements("bincount")
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: Integer = 0) -> Array:
    amounts = np.int64(1) if weights is None else asarray(weights)
    if not (is_array(x) and x.ndim == 1 and np.can_cast(x.dtype, INT64)):
        raise Unsupported
    if weights is not None:
        if amounts.ndim != 1 or not np.can_cast(amounts.dtype, FLOAT64):
            raise Unsupported
        require(amounts.size == x.size, ValueError, "The weights and list don't have the same length.")
        reason = "`bincount` of nothing gives integers even with weights, so its result has no fixed dtype."
        require(x.size > 0, ConversionError, reason, fix="test for the empty array with `if`.")
        amounts = cast(amounts, FLOAT64)
    index, least = cast(x, INT64), as_index(minlength)
    require(least >= 0, ValueError, "'minlength' must not be negative")
    require((index >= 0).all(), ValueError, "'list' argument must have no negative elements")
    counts = creation.zeros(larger(as_index(index.max(initial=-1)) + 1, least), amounts.dtype)
    Selection(counts, [index]).write(amounts, "add")
    return counts
