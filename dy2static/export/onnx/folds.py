"""Reductions, scans, sorts and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.common.errors import Unsupported
from dy2static.export.onnx import complexes, elementwise, reals
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.elementwise import widened
from dy2static.export.onnx.graph import Wire, any_of, over, select
from dy2static.ir.functions import ufunc_named
from dy2static.ir.types import BOOL, FLOAT64, INT64, Extent, TensorType

_LONGEST_NARROW_SUM = 2048  # longer float32 sums are done in float64, to be as accurate as NumPy's pairwise sum
_LONGEST_NARROW_PRODUCT = 16384  # the same for the sums in a product of matrices, which BLAS does in blocks
_EXTREMES = {"maximum": "ReduceMax", "fmax": "ReduceMax", "minimum": "ReduceMin", "fmin": "ReduceMin"}


def _real(x: Parts, what: str) -> Wire:
    if x[1:]:
        raise Unsupported(f"{what} of complex numbers", "apply it to `abs(z)` or `z.real`.")
    return x[0]


def _ordered(x: Wire) -> Wire:
    """Floats or int64 that are in the same order as the elements."""
    return x.to(INT64) ^ -(2**63) if x.dtype == np.uint64 else widened(x)


def _merged(x: Wire, ndim: int, axes: Sequence[int]) -> Wire:
    """With the axes made one, which comes last."""
    kept = [axis for axis in range(ndim) if axis not in axes]
    moved = x if [*kept, *axes] == list(range(ndim)) else x.then("Transpose", perm=[*kept, *axes])
    size = math.prod(map(x.length, axes[1:]), start=x.length(axes[0]))
    return moved.reshaped([*map(x.length, kept), size]) if axes[1:] else moved


def reduce(x: Parts, given: TensorType, function: str, axes: Sequence[int]) -> Parts:
    function = elementwise.logical_form(function, given.dtype)
    if function == "logical_or":
        return (any_of(x[0], axes),)
    if function == "logical_and":
        return (~any_of(~x[0], axes),)
    if function in _EXTREMES:
        return (_extreme(_real(x, f"`{function}`"), function, given.ndim, axes),)
    if function == "add" and given.dtype.kind in "fc":
        extents = [given.shape[axis] for axis in axes]
        is_short = math.prod(e if isinstance(e, int) else math.inf for e in extents) <= _LONGEST_NARROW_SUM
        totals = (over("ReduceSum", widened(p) if is_short else p.to(FLOAT64), axes) for p in x)
        return tuple((total + 0).to(x[0].dtype) for total in totals)  # NumPy starts from 0.0
    if function == "multiply" and given.dtype.kind == "f":
        wide, stated = widened(x[0]), TensorType(np.promote_types(given.dtype, np.float32), given.shape)
        (product,) = wide.graph.branch(
            _stays_normal((wide,), axes),
            lambda: [over("ReduceProd", wide, axes)],
            lambda: _end_of_scan((wide,), stated, function, axes),
        )
        return (product.to(given.dtype),)
    # ONNX Runtime's integer sums and products go through floats, so they are the end of a scan.
    return _end_of_scan(x, given, function, axes)


def _stays_normal(x: Parts, axes: Sequence[int]) -> Wire:
    """Whether no order of multiplying these overflows or underflows on the way, as 2 * 2 * ... * 0.5 * 0.5 might."""
    size, limits = (
        reals.hypot(x[0].to(FLOAT64), x[1].to(FLOAT64)) if x[1:] else abs(x[0].to(FLOAT64)),
        np.finfo(x[0].dtype),
    )
    most = over("ReduceProd", select(size < 1, 1, size), axes)
    least = over("ReduceProd", select((size >= 1) | size.equals(0), 1, size), axes)
    return ~any_of(~((most < limits.max / 2) & (least > limits.tiny / limits.eps)))


def _end_of_scan(x: Parts, given: TensorType, function: str, axes: Sequence[int]) -> Parts:
    identity = np.array(ufunc_named(function).identity).astype(given.dtype)
    rows = []
    for part, start in zip(x, (identity.real, identity.imag)):
        row = _merged(part, given.ndim, axes)
        column = x[0].graph.constant(start).expanded([*map(row.length, range(given.ndim - len(axes))), 1])
        rows.append(row.graph.joined([column, row], -1))
    last = given.ndim - len(axes)
    return tuple(
        part.then("Gather", -1, axis=last) for part in scan(tuple(rows), given.dtype, last + 1, function, last)
    )


def _extreme(x: Wire, function: str, ndim: int, axes: Sequence[int]) -> Wire:
    op_type = _EXTREMES[function]
    if x.dtype.kind != "f":
        # Before 1.32, ONNX Runtime's ReduceMax, ReduceMin, Max and Min misjudge int64s that differ in bit 31.
        rows = _merged(_ordered(x), ndim, axes)
        place = rows.then(op_type.replace("Reduce", "Arg"), axis=ndim - len(axes))
        found = rows.then("GatherElements", place, axis=-1).then("Squeeze", [-1])
        return (found ^ -(2**63) if x.dtype == np.uint64 else found).to(x.dtype)
    wide = widened(x)
    if function.startswith("f"):
        found = over(op_type, select(reals.isnan(wide), -math.inf if function == "fmax" else math.inf, wide), axes)
        return select(any_of(~reals.isnan(wide), axes), found, math.nan).to(x.dtype)
    return select(any_of(reals.isnan(wide), axes), math.nan, over(op_type, wide, axes)).to(x.dtype)


def arg_extreme(x: Parts, axis: int, *, largest: bool) -> Wire:
    keys = _ordered(_real(x, "the place of an extreme"))
    found = keys.then("ArgMax" if largest else "ArgMin", dtype=INT64, axis=axis, keepdims=0)
    if keys.dtype == INT64:
        return found
    first_nan = reals.isnan(keys).to(np.float32).then("ArgMax", dtype=INT64, axis=axis, keepdims=0)
    return select(any_of(reals.isnan(keys), [axis]), first_nan, found)


def scan(x: Parts, dtype: np.dtype[Any], ndim: int, function: str, axis: int) -> Parts:
    if function == "add" and dtype != BOOL:
        return tuple((widened(p) if dtype.kind in "fc" else p.to(INT64)).then("CumSum", axis).to(p.dtype) for p in x)
    graph, length = x[0].graph, x[0].length(axis)

    def double(_: Wire, reach: Wire, *folded: Wire) -> list[Wire]:
        """Each element, which has taken in `reach` others, takes in as many again."""
        earlier = tuple(part.sliced(0, length - reach, axis) for part in folded)
        later = tuple(part.sliced(reach, length, axis) for part in folded)
        combined = zip(folded, elementwise.apply(function, [earlier, later], dtype))
        return [
            reach * 2 < length,
            reach * 2,
            *(graph.joined([a.sliced(0, reach, axis), b], axis) for a, b in combined),
        ]

    def by_doubling() -> Parts:
        return tuple(graph.loop(None, length > 1, [graph.constant(1), *x], double)[1:])

    if function != "multiply" or dtype.kind not in "fc":
        return by_doubling()
    return tuple(graph.branch(_stays_normal(x, [axis]), by_doubling, lambda: _products_in_turn(x, dtype, ndim, axis)))


def _products_in_turn(x: Parts, dtype: np.dtype[Any], ndim: int, axis: int) -> list[Wire]:
    def step(index: Wire, *so_far: Wire) -> list[Wire | bool]:
        factor = tuple(part.then("Gather", index, axis=axis) for part in x)
        product = complexes.where(index.equals(0), factor, elementwise.apply("multiply", [so_far, factor], dtype))
        return [True, *product, *product]

    firsts = [part.then("Gather", 0, axis=axis) for part in x]
    stacks = x[0].graph.loop(x[0].length(axis), True, firsts, step)[len(x) :]
    return [stack.then("Transpose", perm=[*range(1, axis + 1), 0, *range(axis + 1, ndim)]) for stack in stacks]


def stable_order(x: Parts, axis: int) -> Wire:
    """`argsort`, with equal elements in their order and NaN last."""

    def order_of(keys: Wire) -> Wire:
        inputs = [keys, keys.graph.vector([keys.length(axis)])]
        return keys.graph.nodes("TopK", inputs, [keys, keys.shape()], axis=axis, largest=0)[1]

    def non_empty() -> list[Wire]:
        if keys.dtype == INT64:
            return [order_of(keys)]
        order = order_of(select(reals.isnan(keys), math.inf, keys))
        is_nan = reals.isnan(keys).to(INT64).then("GatherElements", order, axis=axis)
        return [order.then("GatherElements", order_of(is_nan), axis=axis)]

    keys = _ordered(_real(x, "a sort"))
    return keys.graph.branch(keys.then("Size", dtype=INT64) > 0, non_empty, lambda: [keys.to(INT64)])[0]


def _unfused(x: Wire) -> Wire:
    """ONNX Runtime 1.23 fuses a Transpose into the MatMul after it, and then has no kernel for float64."""
    return x.reshaped(x.shape()) if x.dtype == FLOAT64 and x.data is None else x


def matmul(a: Parts, b: Parts, inner: Extent) -> Parts:
    def times(left: Wire, right: Wire) -> Wire:
        def in_dtype(dtype: np.dtype[Any]) -> list[Wire]:
            return [_unfused(left.to(dtype)).then("MatMul", _unfused(right.to(dtype))).to(left.dtype)]

        usual = widened(left).dtype
        if usual != np.float32 or isinstance(inner, int):
            is_long = usual == np.float32 and isinstance(inner, int) and inner > _LONGEST_NARROW_PRODUCT
            return in_dtype(FLOAT64 if is_long else usual)[0]
        return left.graph.branch(
            left.length(-1) > _LONGEST_NARROW_PRODUCT, lambda: in_dtype(FLOAT64), lambda: in_dtype(usual)
        )[0]

    return complexes.multiply(a, b, times) if a[1:] else (times(a[0], b[0]),)
