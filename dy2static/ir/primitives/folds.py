"""Reductions, scans and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import functions
from dy2static.ir.primitives.record import Conditions, as_array, c_ordered, pure, require
from dy2static.ir.program import Value
from dy2static.ir.types import INT64, DType, Extent, Type, array_type, computed_type, shapes_may_agree


def _without(shape: tuple[Extent, ...], axes: Sequence[int]) -> tuple[Extent, ...]:
    require(axes and list(axes) == sorted(set(axes) & set(range(len(shape)))), "axes are sorted and in range")
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _folded_dtype(x: Value, function: str) -> DType:
    require(function in functions.FOLDS, f"cannot fold with {function}")
    require(functions.result_dtype(function, (x.dtype, x.dtype)) == as_array(x).dtype, "the fold changes the dtype")
    return x.dtype


def neutral_element(function: str, dtype: DType) -> Any:
    """What leaves a fold as it is."""
    if function in ("fmax", "fmin") and dtype.kind == "f":
        return np.nan
    if function in ("maximum", "minimum", "fmax", "fmin"):
        if dtype.kind in "iu":
            return np.iinfo(dtype).min if "max" in function else np.iinfo(dtype).max
        return "min" in function if dtype.kind == "b" else -np.inf if "max" in function else np.inf
    return ~dtype.type(0) if function.endswith("_and") else int(function == "multiply")


def _reduce(x: Any, *, function: str, axes: tuple[int, ...]) -> Any:
    # NumPy adds pairwise only along the axis that is last in memory, and its temporaries need not be C-ordered.
    is_long_sum = function == "add" and x.dtype.char in "efF" and math.prod(x.shape[axis] for axis in axes) > 128
    working = np.promote_types(x.dtype, np.float64) if is_long_sum else x.dtype
    return c_ordered(functions.ufunc_named(function).reduce(x, axes, working.type).astype(x.dtype, copy=False))


def _not_empty(need: Conditions, x: Value, *axes: int) -> None:
    need.holds("an empty axis", *(need.at_most(1, need.length(x, axis)) for axis in axes))


def _has_a_start(need: Conditions, x: Value, *, function: str, axes: tuple[int, ...]) -> None:
    if functions.ufunc_named(function).identity is None:
        _not_empty(need, x, *axes)


@pure(_reduce, requires=_has_a_start)
def reduce(x: Value, *, function: str, axes: tuple[int, ...]) -> Type:
    """Fold `axes` away. They are not empty if `function` has no identity."""
    return computed_type(_folded_dtype(x, function), _without(x.tensor.shape, axes))


@pure(
    lambda x, *, largest, axis: c_ordered(x.argmax(axis) if largest else x.argmin(axis)),
    requires=lambda need, x, *, largest, axis: _not_empty(need, x, axis),
)
def arg_extreme(x: Value, *, largest: bool, axis: int) -> Type:
    """`argmax` or `argmin` along an axis that is not empty: the first NaN, or else the first extreme."""
    return computed_type(INT64, _without(as_array(x).shape, [axis]))


def _scan(x: Any, *, function: str, axis: int) -> Any:
    return c_ordered(functions.ufunc_named(function).accumulate(x, axis, x.dtype.type))


@pure(_scan, requires=None)
def scan(x: Value, *, function: str, axis: int) -> Type:
    _without(x.tensor.shape, [axis])
    return array_type(_folded_dtype(x, function), x.tensor.shape)


def _matrices_fit(need: Conditions, a: Value, b: Value) -> None:
    left, right = need.shape(a), need.shape(b)
    need.equal_lengths([*left[:-2], left[-1]], right[:-1])
    need.is_shape([*left[:-1], right[-1]])


@pure(lambda a, b: c_ordered(a @ b), requires=_matrices_fit)
def matmul(a: Value, b: Value) -> Type:
    """`[..., m, k] @ [..., k, n]`, with the same leading axes."""
    left, right = as_array(a).shape, as_array(b).shape
    require(a.dtype == b.dtype and len(left) == len(right) >= 2, "needs matrices of one dtype and rank")
    require(shapes_may_agree((*left[:-2], left[-1]), right[:-1]), "the shapes differ")
    return array_type(a.dtype, (*left[:-1], right[-1]))
