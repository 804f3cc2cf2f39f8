"""Functions that pick elements, or write to picked ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.memory import is_new
from dy2static.ir.types import BOOL, INT64
from dy2static.ops.core import ufuncs
from dy2static.ops.core.arrays import SEQUENCES, as_axis, as_operand, asarray, copy_of, flat, items_of
from dy2static.ops.core.broadcasting import fit, unwrap_0d, with_rank
from dy2static.ops.core.casting import cast, convert, joint_dtype
from dy2static.ops.core.control import in_turn
from dy2static.ops.core.emission import axis_length, require, require_writeable, shape_of
from dy2static.ops.core.integers import same, select
from dy2static.ops.core.layout import following, in_unknown_order, may_overlap
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, Symbol, flag, is_array, sample, tensor_of
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, ArrayLike, Axes, Flag, Integer, Out, xp
from dy2static.ops.core.ufuncs import choose, into
from dy2static.ops.numpy import creation, grids, indexing, views
from dy2static.ops.numpy.joining import on_axis


@implements("nonzero ndarray.nonzero")
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    mask = asarray(a, BOOL)
    if not mask.ndim:
        np.nonzero(sample(mask))
    indices = map(Symbol, current().builder.emit_all(primitives.nonzero, with_rank(mask, 1).value))
    return tuple(map(in_unknown_order, indices) if mask.ndim > 1 else indices)  # NumPy's are columns of one array


@implements("where")
def where(condition: ArrayLike, /, *choices: ArrayLike) -> Any:
    if len(choices) == 1:
        raise ValueError("either both or neither of x and y should be given")
    return asarray(choose(condition, *choices)) if choices else nonzero(condition)


@implements("flatnonzero")
def flatnonzero(a: ArrayLike) -> Array:
    return nonzero(flat(a))[0]


@implements("argwhere")
def argwhere(a: ArrayLike) -> Array:
    x = asarray(a)
    return xp.stack(nonzero(x)).T if x.ndim else argwhere(x[None])[:, :0]


@implements("select")
def select_first(condlist: Any, choicelist: Any, default: ArrayLike = 0) -> Array:
    tests, choices = list(map(as_operand, items_of(condlist))), list(map(as_operand, items_of(choicelist)))
    if not tests or len(tests) != len(choices) or any(tensor_of(test).dtype != BOOL for test in tests):
        raise Unsupported
    result = as_operand(default)
    dtype = joint_dtype(*choices, result)
    for test, choice in zip(tests[::-1], choices[::-1]):
        result = choose(test, cast(choice, dtype), cast(result, dtype))
    return asarray(result)


def _positions(indices: ArrayLike, length: Integer, mode: str) -> Result:
    """The indices of `take` and `put`, as int64."""
    if mode not in ("raise", "wrap", "clip"):
        raise Unsupported
    index = asarray(indices, INT64) if isinstance(indices, SEQUENCES) else unwrap_0d(as_operand(indices))
    if is_array(index):
        np.empty(0, index.dtype).astype(INT64, casting="same_kind")
    index = cast(index, INT64)
    return index if mode == "raise" else index % length if mode == "wrap" else xp.clip(index, 0, length - 1)


@implements("take ndarray.take")
def take(a: ArrayLike, indices: ArrayLike, axis: Axes = None, out: Out = None, mode: str = "raise") -> Result:
    x, axis = on_axis(a, axis)
    index = _positions(indices, axis_length(x, axis), mode)
    taken = views.along(x, axis, index)
    return into(out, following(copy_of(taken) if is_array(taken) and not is_new(taken.value) else taken))


def _key_along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid = grids.indices(shape_of(x), sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements("take_along_axis")
def take_along_axis(arr: Array, indices: Array, axis: Integer = -1) -> Array:
    x, axis = on_axis(arr, axis)
    return x[_key_along_axis(x, indices, axis)]


@implements("put_along_axis")
def put_along_axis(arr: Array, indices: Array, values: ArrayLike, axis: Axes) -> None:
    if axis is None and arr.ndim != 1:
        raise Unsupported
    arr[_key_along_axis(arr, indices, as_axis(axis or 0, arr.ndim))] = values


@implements("compress")
def compress(condition: ArrayLike, a: ArrayLike, axis: Axes = None, out: Out = None) -> Array:
    mask = asarray(condition)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, flatnonzero(mask), axis, out)


@implements("extract")
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return take(arr, flatnonzero(condition))


def _cycled(values: Array, count: Integer) -> Array:
    """`count` elements of a vector that is not empty, from its start again when it runs out."""
    if same(values.size, 1):
        return values[0]
    return values if same(values.size, count) else values[creation.iota(count) % values.size]


def _require_target(x: object) -> None:
    if not is_array(x):
        raise TypeError("argument 1 must be numpy.ndarray")
    require_writeable(x)


def _write_flat(x: Array, index: Array, values: Array) -> None:
    """Write at positions that count all the elements in C order. With no values, nothing is written."""
    index = index[: select(values.size > 0, index.size, 0)] if (values.size > 0) is not True else index
    x = with_rank(x, 1)
    key = index if x.ndim == 1 else grids.unravel_index(indexing.checked_index(index, x.size, 0), shape_of(x))
    x[key] = _cycled(values, index.size)


def write_in_turn(x: Array, index: Array, values: ArrayLike) -> None:
    """`x.flat[index] = values`. NumPy does not copy values that overlap `x`, so it reads what it has written."""
    values = asarray(values, x.dtype)
    if same(values.size, 0) or same(values.size, 1) or not may_overlap(x, values):
        _write_flat(x, index, flat(values))
        return

    def step(at: Integer) -> None:
        x[_coordinates(x, index[at])] = values[_coordinates(values, at % values.size)]

    in_turn(x, select(values.size > 0, index.size, 0), step)


def _coordinates(x: Array, position: Integer) -> tuple[Integer, ...]:
    return grids.unravel_index(position, shape_of(x)) if x.ndim > 1 else (position,) * x.ndim


@implements("put")
def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    _require_target(a)
    _write_flat(a, flat(_positions(ind, a.size, mode)), flat(asarray(v, a.dtype)))


def _safely_as(values: ArrayLike, x: Array) -> Array:
    if is_array(values):
        np.empty(0, values.dtype).astype(x.dtype, casting="safe")
    return flat(asarray(values, x.dtype))


def _masked_positions(name: str, x: Array, mask: ArrayLike) -> Array:
    _require_target(x)
    mask = flat(mask)
    require(mask.size == x.size, ValueError, f"{name}: mask and data must be the same size")
    return flatnonzero(mask)


@implements("putmask")
def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    index, values = _masked_positions("putmask", a, mask), _safely_as(values, a)
    index = index[: select(values.size > 0, index.size, 0)]
    _write_flat(a, index, values[index % values.size])


@implements("place")
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    index, values = _masked_positions("place", arr, mask), _safely_as(vals, arr)
    require((values.size > 0) | (index.size == 0), ValueError, "Cannot insert from an empty array!")
    write_in_turn(arr, index, views.ravel(vals) if may_overlap(arr, vals) else values)


@implements("copyto")
def copyto(dst: Array, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    _require_target(dst)
    source = as_operand(src)
    np.copyto(np.empty(1, dst.dtype), np.empty(1, source.dtype) if is_array(source) else sample(source), casting)
    source = convert(source, dst.dtype) if np.can_cast(joint_dtype(source, dst), dst.dtype) else cast(source, dst.dtype)
    source = fit(source, shape_of(dst))
    ufuncs.assign(dst, source if where is True else choose(where, source, dst))


@implements("fill_diagonal")
def fill_diagonal(a: Array, val: ArrayLike, wrap: Flag = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    require_writeable(a)
    values = asarray(val, a.dtype)
    if a.ndim == 2 and flag(wrap):
        write_in_turn(a, creation.arange(0, a.size, a.shape[1] + 1), values)
        return
    if a.ndim > 2:
        grids.require_cube(a)
    while a.ndim > 1:
        a = views.diagonal_view(a, 0, 0, 1)
    if same(values.size, 1):
        a[...] = flat(values)[0]
    else:
        write_in_turn(a, creation.iota(a.size), values)
