"""Distinct elements, membership and bins, where NumPy's own way costs mostly Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ops.core.arrays import as_numpy, as_operand, asarray, flat
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.casting import joint_dtype
from dy2static.ops.core.emission import require
from dy2static.ops.core.integers import smaller
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Array, flag
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.joining import join

_FEW = 32  # up to this many elements, comparing with each is quicker than a search


def _are_few(x: Array) -> bool:
    return type(x.size) is int and x.size <= _FEW


def _precedes(a: Any, b: Any) -> Any:
    """The order of a sort, in which NaN is last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if joint_dtype(a, b).kind == "f" else a < b


@implements("unique")
def unique(ar: Any, *, return_counts: Any = False) -> Any:
    x = flat(ar)
    if x.dtype.kind == "c":
        raise Unsupported
    ordered = np.sort(x)
    first = creation.ones(smaller(x.size, 1), bool)
    starts = np.flatnonzero(join([first, _precedes(ordered[:-1], ordered[1:])], 0, x.size))
    if not flag(return_counts):
        return ordered[starts]
    ends = join([starts[1:], creation.full(first.size, x.size)], 0, starts.size)
    return ordered[starts], ends - starts


@implements("isin")
def isin(element: Any, test_elements: Any, *, invert: Any = False) -> Array:
    x, known = asarray(element), flat(test_elements)
    may_round = joint_dtype(x, known).kind == "f" and "f" not in (x.dtype.kind, known.dtype.kind)
    if may_round or not (_are_few(x) or _are_few(known)):
        raise Unsupported
    found = np.any(insert_axes(x, [x.ndim]) == known, -1)
    return asarray(~found if flag(invert) else found)


@implements("union1d")
def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(np.concatenate([as_operand(ar1), as_operand(ar2)], None))


@implements("intersect1d")
def intersect1d(ar1: Any, ar2: Any) -> Array:
    x, other = flat(ar1), flat(ar2)
    if x.dtype != other.dtype:
        raise Unsupported
    return unique(x[isin(x, other)])


@implements("setdiff1d")
def setdiff1d(ar1: Any, ar2: Any) -> Array:
    x = flat(ar1)
    return unique(x[isin(x, ar2, invert=True)])


@implements("digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    points, edges = as_numpy(x), asarray(bins)
    if edges.ndim != 1 or not _are_few(edges) or joint_dtype(points, edges).kind == "c":
        raise Unsupported
    earlier, later = edges[:-1], edges[1:]
    rises = np.any(earlier < later)
    require(~(rises & np.any(earlier > later)), ValueError, "bins must be monotonically increasing or decreasing")
    points = views.expand_dims(points, -1)
    passed = np.sum(_precedes(edges, points) if flag(right) else ~_precedes(points, edges), -1)
    return choose(~rises & np.any(earlier != later), edges.size - passed, passed)
