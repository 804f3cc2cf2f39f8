"""Interpolation, convolution, distances and sums."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dy2static.common.errors import Unsupported
from dy2static.definitions.registry import defines

_ALWAYS_NEEDS_POINTS = np.lib.NumpyVersion(np.__version__) < "2.5.0"  # `interp`, also with nothing to interpolate


@defines("numpy.interp", takes_complex=True)
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: complex | None = None, right: complex | None = None
) -> NDArray[Any]:
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, complex if np.iscomplexobj(fp) else float)
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length.")
    if len(xp) == 0 and (x.size > 0 or _ALWAYS_NEEDS_POINTS):
        raise ValueError("array of sample points is empty")
    high = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    low = np.maximum(high - 1, 0)
    x0, x1, y0, y1 = xp[low], xp[high], fp[low], fp[high]
    slope = (y1 - y0) / (x1 - x0)
    from_low, from_high = slope * (x - x0) + y0, slope * (x - x1) + y1
    y = np.where(np.isnan(from_low) | (x == x1), from_high, from_low)
    # A sample point is on its line, and so has a slope, unless something is not finite.
    is_level = np.isnan(y) & (y0 == y1) & ((x == x) | (len(xp) == 1))
    y = np.where(is_level | ((x == x0) & (y != y0)), y0, y)
    y = np.where((x == x1) & (y != y1), y1, y)
    y = np.where(x > x1, y1 if right is None else right, y)
    return np.where(x < x0, y0 if left is None else left, y)


@defines("numpy.convolve")
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> NDArray[Any]:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if len(a) == 0 or len(v) == 0:
        raise ValueError("an array to convolve cannot be empty")
    full = np.zeros(len(a) + len(v) - 1, np.result_type(a, v))
    for shift in range(len(v)):
        full[shift : shift + len(a)] += a * v[shift : shift + 1]
    overlap = min(len(a), len(v)) - 1
    start, end = {"full": (0, 0), "same": (overlap // 2, overlap - overlap // 2), "valid": (overlap, overlap)}[mode]
    return full[start : len(full) - end]


@defines("numpy.correlate")
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> NDArray[Any]:
    a, v = np.asarray(a), np.asarray(v)
    if len(a) < len(v):
        return convolve(v, a[::-1], mode)[::-1]
    return convolve(a, v[::-1], mode)


@defines("scipy.spatial.distance.cdist")
def cdist(XA: ArrayLike, XB: ArrayLike, metric: str = "euclidean") -> Any:
    if metric not in ("euclidean", "sqeuclidean"):
        raise Unsupported
    XA, XB = np.asarray(XA, float), np.asarray(XB, float)
    if XA.shape[1] != XB.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    squares = np.square(XA[:, None] - XB).sum(-1)
    return np.sqrt(squares) if metric == "euclidean" else squares


@defines("numpy.logaddexp.reduce", is_for_gradients=True)
def log_sum_exp(array: NDArray[Any], axis: int | None = 0, *, keepdims: bool = False) -> Any:
    largest = np.max(array, axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    return np.log(np.exp(array - shift).sum(axis, keepdims=True)) + shift
