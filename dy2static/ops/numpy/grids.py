"""Arrays of indices and coordinates, and the objects such as `np.r_` that are subscripted to make them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.types import INT64
from dy2static.ops.core.arrays import as_operand, as_shape, asarray, copy_of, flat, stacked
from dy2static.ops.core.broadcasting import insert_axes, stretch, with_rank
from dy2static.ops.core.casting import as_dtype, cast, joint_dtype, to_python_number
from dy2static.ops.core.emission import require, require_as, shape_of
from dy2static.ops.core.integers import all_of, product
from dy2static.ops.core.layout import following, in_unknown_order
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, class_of, concrete, flag, is_array, tensor_of
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import Array, ArrayLike, DTypeLike, Flag, Integer, Order, ShapeLike, xp
from dy2static.ops.host import probing
from dy2static.ops.numpy import creation, views


def _open_grid(vectors: list[Array]) -> list[Array]:
    """Each vector along an axis of its own."""
    rank = len(vectors)
    return [insert_axes(x, [other for other in range(rank) if other != axis]) for axis, x in enumerate(vectors)]


def _full_grid(vectors: list[Array]) -> list[Array]:
    shape = tuple(x.size for x in vectors)
    return [stretch(x, shape) for x in _open_grid(vectors)]


@implements("meshgrid", always_staged=True)
def meshgrid(*xi: ArrayLike, copy: Flag = True, sparse: Flag = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    order = list(range(len(xi)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    grid = (_open_grid if flag(sparse) else _full_grid)([flat(xi[at]) for at in order])
    return tuple(following(copy_of(grid[at])) if flag(copy) else views.overlapping(grid[at]) for at in order)


@implements("indices", always_staged=True)
def indices(dimensions: ShapeLike, dtype: DTypeLike = int, sparse: Flag = False) -> Any:
    vectors = [cast(creation.iota(length), as_dtype(dtype)) for length in as_shape(dimensions)]
    if flag(sparse):
        return tuple(_open_grid(vectors))
    return stacked(_full_grid(vectors), 0) if vectors else creation.empty(0, dtype)


@implements("ix_")
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = [asarray(x, INT64 if isinstance(x, (tuple, list)) and not x else None) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    return tuple(_open_grid([xp.flatnonzero(x) if x.dtype == bool else x for x in vectors]))


def _arange(*args: Any) -> Any:
    return probing.composed_or_hosted("numpy.arange", creation.arange, *args)


@implements("diag_indices", always_staged=True)
def diag_indices(n: Integer, ndim: Integer = 2) -> tuple[Array, ...]:
    return (_arange(n),) * int(concrete(ndim, "as a rank"))


def require_cube(x: Array) -> None:
    first, *others = shape_of(x)
    require(all_of(length == first for length in others), ValueError, "All dimensions of input must be of equal length")


@implements("diag_indices_from")
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    require_cube(arr)
    return diag_indices(arr.shape[0], arr.ndim)


def _triangle_indices_from(name: str, arr: Array, k: Integer = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return xp.nonzero(getattr(creation, name)(creation.ones(arr.shape, bool), k))


for _name in ("tril", "triu"):
    implements(f"{_name}_indices_from")(functools.partial(_triangle_indices_from, _name))


@implements("mask_indices", always_staged=True)
def mask_indices(n: Integer, mask_func: Any, k: Integer = 0) -> Any:
    return xp.nonzero(current().call(mask_func)(creation.ones((n, n), int), k) != 0)


@implements("unravel_index")
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: Order = "C") -> tuple[Any, ...]:
    index, lengths = as_operand(indices), as_shape(shape)
    if tensor_of(index).dtype.kind not in "biu" or order not in ("C", "F") or not lengths:
        raise Unsupported
    index, size = cast(index, INT64), product(lengths)
    if is_array(index):
        require(
            xp.all((index >= 0) & (index < size)), ValueError, "index is out of bounds for array with size {}", size
        )
    else:
        require(
            (index >= 0) & (index < size), ValueError, "index {} is out of bounds for array with size {}", index, size
        )
    step = -1 if order == "C" else 1
    coordinates = []
    for length in lengths[::step]:
        index, coordinate = divmod(index, length)
        coordinates.append(in_unknown_order(coordinate) if len(lengths) > 1 else coordinate)
    return tuple(coordinates[::step])


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: ShapeLike) -> Result:
    if not isinstance(multi_index, (tuple, list)):
        raise Unsupported
    coordinates, lengths = list(map(as_operand, multi_index)), as_shape(dims)
    if not 0 < len(lengths) == len(coordinates) or any(tensor_of(x).dtype.kind not in "biu" for x in coordinates):
        raise Unsupported
    require_as(math.prod(lengths, start=1.0) < 2.0**63, np.ravel_multi_index, (0, 0), (2**32, 2**32))
    index: Result = np.int64(0)
    is_inside: Result = np.True_
    for coordinate, length in zip((cast(x, INT64) for x in coordinates), lengths):
        index, is_inside = index * length + coordinate, is_inside & (coordinate >= 0) & (coordinate < length)
    require(xp.all(is_inside), ValueError, "invalid entry in coordinates array")
    return index


def _coordinates(key: slice) -> Result:
    """A slice as a range of numbers. An imaginary step is a number of points."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if issubclass(class_of(step), (complex, np.complexfloating)):
        return creation.linspace(start, key.stop, to_python_number(abs(step), int))
    return _arange(start, key.stop, step)


def _grid(is_sparse: bool, key: Any) -> Any:
    if isinstance(key, slice):
        return _coordinates(key)
    vectors, numbers = [], [0]
    for each in key:
        start, step = 0 if each.start is None else each.start, 1 if each.step is None else each.step
        is_stepped = tensor_of(step).dtype.kind != "c"
        if is_stepped:
            count = current().call(math.ceil)((each.stop - start) / step)
            require(is_sparse or count >= 0, ValueError, "negative dimensions are not allowed")
        x = _coordinates(each)
        vectors.append(creation.iota(x.size) * step + start if is_stepped and x.dtype.kind == "f" else x)
        numbers += [start, each.stop, step if is_stepped else abs(step)]
    dtype = joint_dtype(*numbers)
    vectors = [cast(x, dtype) for x in vectors]
    return tuple(_open_grid(vectors)) if is_sparse else stacked(_full_grid(vectors), 0)


def _joined(as_columns: bool, key: Any) -> Array:
    entries = key if isinstance(key, tuple) else (key,)
    if any(isinstance(entry, str) for entry in entries):
        refuse("A string directive in `np.r_` or `np.c_` cannot be compiled.", "use `np.concatenate` or `np.stack`.")
    parts = [_coordinates(entry) if isinstance(entry, slice) else as_operand(entry) for entry in entries]
    arrays = [with_rank(asarray(part, joint_dtype(*parts)), 1) for part in parts]
    if as_columns:
        return xp.concatenate([insert_axes(x, [1]) if x.ndim == 1 else x for x in arrays], -1)
    return xp.concatenate(arrays)


_SUBSCRIPTED: list[tuple[Any, Callable[[Any], Any]]] = [
    (np.r_, lambda key: _joined(False, key)),
    (np.c_, lambda key: _joined(True, key)),
    (np.mgrid, lambda key: _grid(False, key)),
    (np.ogrid, lambda key: _grid(True, key)),
    (np.s_, lambda key: key),
    (np.index_exp, lambda key: key if isinstance(key, tuple) else (key,)),
]


def subscript_implementation(subscripted: Any) -> Callable[[Any], Any] | None:
    """What stages `subscripted[key]`, for `np.r_` and its like."""
    return next((staged for known, staged in _SUBSCRIPTED if known is subscripted), None)
