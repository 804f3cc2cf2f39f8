"""The parts of `numpy.linalg` that need no factorisation."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dy2static.ir.library import Shapes
from dy2static.ir.types import FLOAT64, Dim
from dy2static.ops.core.arrays import as_axes, asarray, items_of
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import require
from dy2static.ops.core.registry import Unsupported, implements, numpy_is_at_least
from dy2static.ops.core.symbols import Result, concrete
from dy2static.ops.core.types import Array, ArrayLike, Axes, DTypeLike, Flag, Integer, Out, xp
from dy2static.ops.host import probing
from dy2static.ops.numpy import creation, products, reductions, views


def _inexact(a: ArrayLike) -> Array:
    x = asarray(a)
    return x if x.dtype.kind in "fc" else cast(x, FLOAT64)


def _vector_norm(x: Array, order: float | str | None, axes: tuple[int, ...], keepdims: Flag) -> Result:
    total = functools.partial(reductions.total, axis=axes, keepdims=keepdims)
    if order is None or order == 2:
        return xp.sqrt(total(reductions.squared_magnitude(x)))
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    magnitude = abs(x)
    if order == np.inf:
        return magnitude.max(axes, keepdims=keepdims, initial=0 if numpy_is_at_least("2.3") else None)
    if order == -np.inf:
        return magnitude.min(axes, keepdims=keepdims)
    if order in (0, 1):
        return total(magnitude if order else cast(x != 0, magnitude.dtype))
    return total(cast(magnitude**order, magnitude.dtype)) ** np.reciprocal(order, dtype=magnitude.dtype)


@implements("linalg.norm")
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: Flag = False) -> Result:
    x, order = _inexact(x), concrete(ord, "as the order of a norm")
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and order is None):
        return _vector_norm(x, order, axes, keepdims)
    if len(axes) == 2 and order in (None, "fro", "f"):
        return _vector_norm(x, None, axes, keepdims)
    if len(axes) == 2 and order in (1, -1, np.inf, -np.inf):
        sums = reductions.total(abs(x), axes[abs(order) != 1], keepdims=True)
        return _vector_norm(sums, order * np.inf, axes, keepdims)
    return probing.call("numpy.linalg.norm", (x, order, axis, keepdims), {}, Shapes.COPIED)


@implements("linalg.vector_norm")
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: Flag = False, ord: Any = 2) -> Result:
    x = _inexact(x)
    return _vector_norm(x, concrete(ord, "as the order of a norm"), as_axes(axis, x.ndim), keepdims)


@implements("linalg.matrix_power")
def matrix_power(a: ArrayLike, n: Integer) -> Array:
    x, n = asarray(a), concrete(n, "as the power of a matrix")
    if x.ndim < 2 or type(n) is not int or n < 0:
        raise Unsupported
    require(x.shape[-1] == x.shape[-2], np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    if n == 0:
        return creation.full(x.shape, creation.eye(x.shape[-1], dtype=x.dtype))
    result = x
    for bit in bin(n)[3:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@implements("linalg.multi_dot")
def multi_dot(arrays: Any, *, out: Out = None) -> Result:
    factors = list(map(asarray, items_of(arrays)))
    if len(factors) == 2:
        return products.dot(factors[0], factors[1], out)
    shapes = [[extent for extent in x.value.tensor.shape if not isinstance(extent, Dim)] for x in factors]
    are_fixed_matrices = all(len(shape) == x.ndim == 2 for shape, x in zip(shapes, factors))
    if len(factors) < 2 or not are_fixed_matrices or out is not None:
        raise Unsupported  # NumPy finds the cheapest order for each call

    @functools.cache
    def cheapest(first: int, end: int) -> tuple[int, int]:
        """The number of multiplications for `factors[first:end]`, and where to split it."""
        outer = shapes[first][0] * shapes[end - 1][1]
        cuts = range(first + 1, end)
        costs = ((cheapest(first, cut)[0] + cheapest(cut, end)[0] + outer * shapes[cut][0], cut) for cut in cuts)
        return min(costs, default=(0, end))

    def multiplied(first: int, end: int) -> Array:
        _, cut = cheapest(first, end)
        return factors[first] if cut == end else products.dot(multiplied(first, cut), multiplied(cut, end))

    return multiplied(0, len(factors))


@implements("linalg.outer")
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    if asarray(x1).ndim != 1 or asarray(x2).ndim != 1:
        raise Unsupported
    return products.outer(x1, x2)


@implements("linalg.cross")
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: Integer = -1) -> Array:
    return products.cross(x1, x2, axis=axis)


@implements("linalg.tensordot")
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Axes = 2) -> Array:
    return products.tensordot(x1, x2, axes)


@implements("linalg.diagonal")
def diagonal(x: ArrayLike, /, *, offset: Integer = 0) -> Array:
    return views.diagonal(x, offset, -2, -1)


@implements("linalg.trace")
def trace(x: ArrayLike, /, *, offset: Integer = 0, dtype: DTypeLike = None) -> Result:
    return reductions.trace(x, offset, -2, -1, dtype)


implements("linalg.matmul")(lambda x1, x2, /: products.matmul(x1, x2))
