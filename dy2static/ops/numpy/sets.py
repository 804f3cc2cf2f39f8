"""Distinct elements, membership and bins, where NumPy's own way costs mostly Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir.types import FLOAT64, INT64
from dy2static.ops.core.arrays import as_numpy, as_operand, asarray, flat
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.casting import cast, joint_dtype
from dy2static.ops.core.emission import require, require_as
from dy2static.ops.core.integers import smaller
from dy2static.ops.core.registry import Unsupported, implements, prefer_numpy_if
from dy2static.ops.core.symbols import Result, flag
from dy2static.ops.core.types import Array, ArrayLike, Flag, xp
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.joining import join

_FEW = 32  # up to this many elements, comparing with each is quicker than a search


def _are_few(x: Array) -> bool:
    return type(x.size) is int and x.size <= _FEW


def precedes(a: Result, b: Result) -> Result:
    """The order of a sort, in which NaN is last."""
    return (a < b) | (xp.isnan(b) & ~xp.isnan(a)) if joint_dtype(a, b).kind == "f" else a < b


def _count_passed(edges: Array, points: Result, side: str) -> Result:
    """How many of the edges come before each point, or on the side "right" not after it."""
    if not _are_few(edges):
        return xp.searchsorted(xp.sort(edges), points, side)
    points = views.expand_dims(points, -1)
    return xp.sum(precedes(edges, points) if side == "left" else ~precedes(points, edges), -1)


@implements("unique")
def unique(
    ar: ArrayLike,
    return_index: Flag = False,
    return_inverse: Flag = False,
    return_counts: Flag = False,
    *,
    equal_nan: Flag = True,
) -> Result:
    x, needs_order = flat(ar), flag(return_index) or flag(return_inverse)
    if x.dtype.kind == "c":
        raise Unsupported
    prefer_numpy_if(needs_order or not flag(equal_nan))
    order: Any = xp.argsort(x, kind="stable") if needs_order else None
    ordered, first = x[order] if needs_order else xp.sort(x), creation.ones(smaller(x.size, 1), bool)
    is_first = join([first, (precedes if flag(equal_nan) else xp.not_equal)(ordered[:-1], ordered[1:])], 0, x.size)
    starts = xp.flatnonzero(is_first)
    results = [ordered[starts]]
    if flag(return_index):
        results.append(order[starts])
    if flag(return_inverse):
        inverse = creation.zeros(x.size, np.int64)
        inverse[order] = xp.cumsum(is_first) - 1
        results.append(inverse.reshape(asarray(ar).shape))
    if flag(return_counts):
        results.append(join([starts[1:], creation.full(first.size, x.size)], 0, starts.size) - starts)
    return tuple(results) if results[1:] else results[0]


def _may_round(a: Array, b: Array) -> bool:
    """For uint64 and signed integers, whose joint dtype is float64."""
    return joint_dtype(a, b).kind == "f" and "f" not in (a.dtype.kind, b.dtype.kind)


def _count_equal(known: Array, x: Array) -> Array:
    return asarray(_count_passed(known, x, "right") - _count_passed(known, x, "left"))


def _exactly_among(x: Array, known: Array) -> Result:
    """NumPy compares with each of a few numbers, or looks close ones up in a table. Otherwise it sorts floats."""
    bits, rounded, ordered = cast(x, INT64), cast(x, FLOAT64), xp.sort(known)
    found, span = (_count_equal(cast(known, INT64), bits) > 0) & (bits >= 0), ordered[-1:] - ordered[:1]
    is_exact = (known.size < 10 * xp.power(x.size, 0.145)) | xp.all((span >= 0) & (span <= 6 * (x.size + known.size)))
    stays_apart = _count_equal(flat(bits), bits) == _count_equal(flat(rounded), rounded)
    agrees = xp.all(stays_apart & (found == (_count_equal(cast(known, FLOAT64), rounded) > 0)))
    require(is_exact | agrees, ConversionError, "NumPy would round these integers, and so confuse some of them.")
    return found


@implements("isin")
def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: Flag = False, invert: Flag = False) -> Array:
    x, known = asarray(element), flat(test_elements)
    are_few = _are_few(x) or _are_few(known)
    prefer_numpy_if(_may_round(x, known) or not are_few or flag(assume_unique))
    if _may_round(x, known):
        found = _exactly_among(x, known)
    else:
        found = xp.any(insert_axes(x, [x.ndim]) == known, -1) if are_few else (_count_equal(known, x) > 0) & (x == x)
    return asarray(~found if flag(invert) else found)


@implements("union1d")
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    return unique(xp.concatenate([as_operand(ar1), as_operand(ar2)], None))


@implements("intersect1d")
def intersect1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    x, other = flat(ar1), flat(ar2)
    if x.dtype == other.dtype:
        return unique(x[isin(x, other)])
    prefer_numpy_if(True)
    merged = xp.sort(xp.concatenate([unique(x), unique(other)]))
    return merged[:-1][merged[1:] == merged[:-1]]


@implements("setdiff1d")
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    x, other = flat(ar1), flat(ar2)
    if _may_round(x, other):  # how NumPy compares them depends on how many are distinct
        x, other = unique(x), unique(other)
    return unique(x[isin(x, other, invert=True)])


@implements("digitize")
def digitize(x: ArrayLike, bins: ArrayLike, right: Flag = False) -> Result:
    points, edges = as_numpy(x), asarray(bins)
    if edges.ndim != 1 or joint_dtype(points, edges).kind == "c":
        raise Unsupported
    prefer_numpy_if(not _are_few(edges))
    earlier, later = edges[:-1], edges[1:]
    if edges.dtype.kind == "f":  # NumPy 2.6 takes bins with a NaN for unordered
        require_as(~xp.any(xp.isnan(earlier) | xp.isnan(later)), np.digitize, 0.0, [0.0, np.nan])
    rises = xp.any(earlier < later)
    require(~(rises & xp.any(earlier > later)), ValueError, "bins must be monotonically increasing or decreasing")
    passed = _count_passed(edges, points, "left" if flag(right) else "right")
    return choose(~rises & xp.any(earlier != later), edges.size - passed, passed)
