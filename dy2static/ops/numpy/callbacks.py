"""Functions that call a function of the user's, which is staged."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from dy2static.ir.types import BOOL
from dy2static.ops.core.arrays import as_axis, as_integers, asarray, flat, items_of, reshaped, row
from dy2static.ops.core.casting import as_dtype
from dy2static.ops.core.emission import require, shape_of
from dy2static.ops.core.integers import product, smaller
from dy2static.ops.core.layout import following
from dy2static.ops.core.registry import implements
from dy2static.ops.core.symbols import Result
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import Array, ArrayLike, Axes, DTypeLike, Integer, ShapeLike
from dy2static.ops.numpy import creation, grids, views


@implements("fromfunction", always_staged=True, ignores="like")
def fromfunction(function: Any, shape: ShapeLike, *, dtype: DTypeLike = float, **kwargs: Any) -> Any:
    return current().call(function)(*grids.indices(shape, dtype), **kwargs)


@implements("apply_along_axis", always_staged=True)
def apply_along_axis(func1d: Any, axis: Integer, arr: ArrayLike, *args: Any, **kwargs: Any) -> Result:
    x = asarray(arr)
    axis = as_axis(axis, x.ndim)
    x = views.moveaxis(x, axis, -1)
    outer = shape_of(x)[:-1]
    count = product(outer)
    require(count > 0, ValueError, "Cannot apply_along_axis when any iteration dimensions are 0")

    def apply(index: Integer) -> Result:
        key = grids.unravel_index(index, outer) if len(outer) > 1 else (index,) * len(outer)
        return current().call(np.asarray)(current().call(func1d)(x[key], *args, **kwargs))

    def apply_to_the_rest(first: Array) -> Array:
        """The first result sets the dtype and shape of all."""
        results = creation.empty((count, *shape_of(first)), first.dtype)
        results[0] = first
        current().collect(count - 1, lambda index: _store(results, index + 1, apply(index + 1)))
        added = range(len(outer), len(outer) + first.ndim)
        whole = reshaped(results, outer + shape_of(first))
        return views.moveaxis(whole, tuple(added), tuple(range(axis, axis + len(added))))

    return apply(0).apply(apply_to_the_rest)


def _store(output: Any, index: Integer, result: Any) -> None:
    """The types of the output and of the result may depend on the path taken."""
    current().call(operator.setitem)(output, index, result)


@implements("apply_over_axes", always_staged=True)
def apply_over_axes(func: Any, a: ArrayLike, axes: Axes) -> Array:
    x = asarray(a)
    for each in as_integers(axes):
        axis = as_axis(each, x.ndim)
        result = current().call(func)(x, axis)
        result = result if result.ndim == x.ndim else views.expand_dims(result, axis)
        if result.ndim != x.ndim:
            raise ValueError("function is not returning an array of the correct shape")
        x = result
    return x


@implements("piecewise", always_staged=True)
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Array:
    points = asarray(x)
    tests = asarray(condlist, BOOL)
    masks = items_of(tests if tests.ndim > points.ndim else tests[None])
    if len(funclist) == len(masks) + 1:
        masks.append(~asarray(masks).any(0))
    if len(funclist) != len(masks):
        count = len(masks)
        raise ValueError(f"with {count} condition(s), either {count} or {count + 1} functions are expected")
    result = creation.zeros_like(points)

    def fill(mask: Array, piece: Any) -> None:
        picked = points[mask]

        def compute(_: Any) -> int:
            result[mask] = current().call(piece)(picked, *args, **kwargs)
            return 0

        current().collect(smaller(picked.size, 1), compute)  # a piece with no points is not called

    for mask, piece in zip(masks, funclist):
        if callable(piece):
            fill(mask, piece)
        else:
            result[mask] = piece
    return result


@implements("vectorize", always_staged=True)
def vectorize(*args: Any, **kwargs: Any) -> Any:
    return np.vectorize(*args, **kwargs)


@implements("vectorize.__call__", always_staged=True)
def call_vectorized(vectorized: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not callable(vectorized.pyfunc):  # `np.vectorize(otypes=...)` as a decorator
        return vectorized(*args, **kwargs)
    if vectorized.signature is not None or vectorized.cache:
        refuse("`np.vectorize` with `signature` or `cache` cannot be compiled.", "write the loop with `for`.")
    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    varying = [name for name in given if name not in vectorized.excluded]
    arrays = views.broadcast_arrays(*(given[name] for name in varying))
    shape, vectors = shape_of(arrays[0]) if arrays else (), list(map(flat, arrays))

    def apply(elements: list[Any]) -> tuple[Any, ...]:
        values = {**given, **dict(zip(varying, elements))}
        positional = [values.pop(place) for place in range(len(args))]
        results = current().call(vectorized.pyfunc)(*positional, **values)
        return results if isinstance(results, tuple) else (results,)

    def new_output(dtype: DTypeLike) -> Array:
        return following(creation.empty(product(shape), dtype), *arrays)

    if vectorized.otypes is None:  # NumPy makes one more call, on its own scalars, to learn the dtypes
        require(product(shape) > 0, ValueError, "cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        firsts = map(current().call(np.asarray), apply([row(x, 0) for x in vectors]))
        outputs = [first.apply(lambda like: new_output(like.dtype)) for first in firsts]
    else:
        outputs = [new_output(as_dtype(dtype)) for dtype in vectorized.otypes]

    def compute(index: Integer) -> int:
        for output, result in zip(outputs, apply([row(x, index).item() for x in vectors]), strict=True):
            _store(output, index, result)
        return 0

    current().collect(product(shape), compute)
    return views.one_or_tuple([output.apply(lambda flat: reshaped(flat, shape)) for output in outputs])
