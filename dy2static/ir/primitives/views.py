"""An array's lengths, and other ways to index its memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from dy2static.ir.primitives.record import (
    Conditions,
    Layout,
    as_array,
    extents,
    of_role,
    replaced,
    require,
    require_scalars,
    view,
)
from dy2static.ir.program import Constant, Op, Role, Value
from dy2static.ir.types import INT64, PYTHON_INT, DType, Extent, TensorType, Type, array_type


@of_role(Role.VIEW, lambda x, *, axis: np.int64(x.shape[axis]), requires=None)
def dim(x: Value, *, axis: int) -> Type:
    require(0 <= axis < as_array(x).ndim, "no such axis")
    return PYTHON_INT


def slice_parts(axes: Sequence[str], bounds: Sequence[Any]) -> list[tuple[str, Sequence[Any]]]:
    """Pair each entry of a `slice` op's `axes` with the operands, after the array, that belong to it."""
    parts, start = [], 0
    for entry in axes:
        count = {"all": 0, "new": 0, "index": 1, "range": 3}[entry]
        parts.append((entry, bounds[start : start + count]))
        start += count
    require(start == len(bounds), "wrong number of bounds")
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


def _range_fits(need: Conditions, length: Value, start: Value, step: Value, count: Value) -> None:
    fault, is_empty = "a range out of bounds", need.equal(count, 0)
    need.holds(fault, need.at_most(0, count), need.at_most(count, length))
    steps = need.compute("subtract", count, 1)
    last = need.compute("add", start, need.compute("multiply", step, steps))
    wraps = need.compute("multiply_overflows", step, steps)
    tests = [need.compute("logical_not", wraps), need.compute("not_equal", step, 0)]
    for end in (start, last):
        tests += [need.at_most(0, end), need.compute("less", end, length)]
    need.holds(fault, *(need.either(is_empty, test) for test in tests))


def _slice_fits(need: Conditions, x: Value, *bounds: Value, axes: tuple[str, ...]) -> None:
    parts = [part for part in slice_parts(axes, bounds) if part[0] != "new"]
    for axis, (entry, numbers) in enumerate(parts):
        if entry == "index":
            need.is_index(numbers[0], need.length(x, axis))
        elif entry == "range":
            _range_fits(need, need.length(x, axis), *numbers)


def _slice_index(index: Sequence[Any], *bounds: Any, axes: tuple[str, ...]) -> Sequence[Any]:
    remaining, source = iter(index), []
    for entry, numbers in slice_parts(axes, bounds):
        own = numbers[0] if entry == "index" else next(remaining)
        if entry != "new":
            source.append(own * numbers[1] + numbers[0] if entry == "range" else own)
    return source


def _slice_layout(op: Op) -> Layout:
    """There are no gaps in indices, then a range with a step of 1, then whole axes."""
    parts = [part for part in slice_parts(op.attrs["axes"], op.operands[1:]) if part[0] != "new"]
    longer = (part for part, extent in zip(parts, op.operands[0].tensor.shape) if extent != 1 or part[0] == "range")
    kept = list(itertools.dropwhile(lambda part: part[0] == "index", longer))
    if kept and kept[0][0] == "range" and isinstance(step := kept[0][1][1], Constant) and step.data == 1:
        del kept[0]
    return Layout.CONTIGUOUS if all(entry == "all" for entry, _ in kept) else Layout.ORDERED


@view(_slice, requires=_slice_fits, source_index=_slice_index, layout=_slice_layout, repeats_elements=False)
def slice_(x: Value, *bounds: Value, axes: tuple[str, ...]) -> Type:
    """Basic indexing. Each of `axes` is "all", "new", "index" (one operand) or "range" (start, step, length).

    The start of an empty range means nothing.
    """
    require_scalars(bounds, INT64)
    require(len(axes) - axes.count("new") == as_array(x).ndim, "wrong number of axes")
    source = iter(x.tensor.shape)
    shape: list[Extent] = []
    for entry, operands in slice_parts(axes, bounds):
        extent = 1 if entry == "new" else next(source)
        if entry != "index":
            shape.append(operands[2].extent if entry == "range" else extent)
    return array_type(x.dtype, tuple(shape))


def _transpose_layout(op: Op) -> Layout:
    moved = [axis for axis in op.attrs["axes"] if op.operands[0].tensor.shape[axis] != 1]
    return Layout.CONTIGUOUS if moved == sorted(moved) else Layout.ANY


@view(
    lambda x, *, axes: x.transpose(axes),
    requires=None,
    source_index=lambda index, *, axes: [index[axes.index(axis)] for axis in range(len(axes))],
    layout=_transpose_layout,
    repeats_elements=False,
)
def transpose(x: Value, *, axes: tuple[int, ...]) -> Type:
    require(sorted(axes) == list(range(as_array(x).ndim)), "not a permutation")
    return array_type(x.dtype, tuple(x.tensor.shape[axis] for axis in axes))


def _stretches_to(need: Conditions, x: Value, *lengths: Value) -> None:
    for own, wanted in zip(need.shape(x), lengths):
        need.holds("shapes that differ", need.either(need.equal(own, wanted), need.equal(own, 1)))
    need.is_shape(lengths)


@view(
    lambda x, *lengths: x.view() if x.shape == lengths else np.broadcast_to(x, lengths),
    requires=_stretches_to,
    source_index=None,
    layout=lambda op: Layout.ORDERED,
    repeats_elements=True,
)
def broadcast(x: Value, *lengths: Value) -> Type:
    """Stretch the axes of length 1, run-time ones too. The rank stays."""
    require(len(lengths) == as_array(x).ndim, "the rank differs")
    return array_type(x.dtype, extents(lengths))


def _same_size(need: Conditions, x: Value, *lengths: Value, contiguous: bool = False) -> None:
    need.is_shape(lengths)
    need.equal_lengths([need.product(need.shape(x))], [need.product(lengths)])


@view(
    lambda x, *lengths, contiguous=False: (x.ravel() if contiguous else x).reshape(lengths),
    requires=_same_size,
    source_index=None,
    layout=lambda op: Layout.CONTIGUOUS,
    repeats_elements=False,
)
def reshape(x: Value, *lengths: Value, contiguous: bool = False) -> Type:
    """As in NumPy: a view when the strides allow one, and otherwise a copy, which reads memory.

    With `contiguous`, as in `ravel`, only a C-contiguous array gives a view.
    """
    return array_type(as_array(x).dtype, extents(lengths))


def _diagonal(x: Any) -> Any:
    strides = (*x.strides[:-2], x.strides[-2] + x.strides[-1])
    return np.lib.stride_tricks.as_strided(x, x.shape[:-1], strides)


@view(
    _diagonal,
    requires=lambda need, x: need.equal_lengths(need.shape(x)[-2:-1], need.shape(x)[-1:]),
    source_index=lambda index: [*index, index[-1]],
    layout=lambda op: Layout.ORDERED,
    repeats_elements=False,
)
def diagonal(x: Value) -> Type:
    """The diagonal of the last two axes, which are equally long."""
    require(as_array(x).ndim >= 2, "needs two axes")
    return array_type(x.dtype, x.tensor.shape[:-1])


def _windows(x: Any, count: Any, width: Any, *, axis: int) -> Any:
    return np.lib.stride_tricks.sliding_window_view(x, int(width), axis, writeable=x.flags.writeable)


def _window_fits(need: Conditions, x: Value, count: Value, width: Value, *, axis: int) -> None:
    shape = need.shape(x)
    need.holds("a window that does not fit", need.at_most(0, width), need.at_most(width, shape[axis]))
    need.equal_lengths([count], [need.compute("add", need.compute("subtract", shape[axis], width), 1)])
    need.is_shape([*replaced(shape, axis, count), width])


@view(
    _windows,
    requires=_window_fits,
    source_index=lambda index, count, width, *, axis: replaced(index[:-1], axis, index[axis] + index[-1]),
    layout=lambda op: Layout.ORDERED if op.attrs["axis"] == op.result.tensor.ndim - 2 else Layout.ANY,
    repeats_elements=True,
)
def windows(x: Value, count: Value, width: Value, *, axis: int) -> Type:
    """Sliding windows: `axis` shrinks to `count`, its length less `width` plus 1, and `width` is a new last axis."""
    return array_type(x.dtype, replaced(as_array(x).shape, axis, *extents([count])) + extents([width]))


@view(
    lambda x, *, part: x.real if part == "real" else x.imag,
    requires=None,
    source_index=None,
    layout=lambda op: Layout.ORDERED,
    repeats_elements=False,
)
def complex_part(x: Value, *, part: Literal["real", "imag"]) -> Type:
    """Of a complex array or scalar."""
    require(x.dtype.kind == "c", "needs complex numbers")
    return x.tensor.with_dtype(np.finfo(x.dtype).dtype)


@view(
    lambda x, *, dtype: x.view(dtype),
    requires=None,
    source_index=None,
    layout=lambda op: Layout.CONTIGUOUS,
    repeats_elements=False,
)
def reinterpret(x: Value, *, dtype: DType) -> Type:
    """The same bits of an array or scalar, as another dtype of the same size."""
    require(dtype.itemsize == x.dtype.itemsize, "the sizes differ")
    return x.tensor.with_dtype(dtype) if x.tensor.is_array else TensorType(dtype)
