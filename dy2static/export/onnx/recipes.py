"""Plain NumPy for functions that Programs otherwise leave to the host. It is staged as a user's code is.

Each takes the arguments of the function that it stands for, less any that it cannot follow, and raises
`NotImplementedError` for the rest of those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common import own_code

own_code.stage_from_source(__name__)

_ALWAYS_NEEDS_POINTS = np.lib.NumpyVersion(np.__version__) < "2.5.0"  # `interp`, also with nothing to interpolate


def _only_if(condition: bool) -> None:
    if not condition:
        raise NotImplementedError


def _floats(a: Any) -> Any:
    return np.array(a, np.float64)


def narrowed(numbers: Any, dtype: Any) -> Any:
    if not ((numbers >= np.iinfo(dtype).min) & (numbers <= np.iinfo(dtype).max)).all():
        raise OverflowError("a number of the list is out of bounds for the dtype")
    return numbers.astype(dtype)


# Searching and sorting


def _precedes(a: Any, b: Any) -> Any:
    """The order of a sort, where NaN is last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    keys = v.reshape(-1)
    low, high = np.zeros(len(keys), np.int64), np.full(len(keys), len(a))
    while (low < high).any():
        middle = (low + high) // 2
        found = a[np.minimum(middle, len(a) - 1)]
        is_further = (_precedes(found, keys) if side == "left" else ~_precedes(keys, found)) & (low < high)
        low, high = np.where(is_further, middle + 1, low), np.where(is_further, high, middle)
    return low.reshape(v.shape)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = np.asarray(bins), "left" if right else "right"
    if not (bins[1:] < bins[:-1]).any():
        return searchsorted(bins, x, side) + 0
    if (bins[1:] > bins[:-1]).any():
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - searchsorted(bins[::-1], x, side)


def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    known = np.sort(np.ravel(test_elements))
    is_known = searchsorted(known, element, "right") > searchsorted(known, element)
    return (is_known & ~np.isnan(element)) != invert


def lexsort(keys: Any) -> Any:
    _only_if(np.ndim(keys[0]) == 1)
    order = np.arange(len(keys[0]))
    for key in keys:
        order = order[np.argsort(np.asarray(key)[order], kind="stable")]
    return order


def unique(ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    return _unique(ar, return_index, return_inverse, return_counts, are_apart=_precedes)


def _unique(ar: Any, return_index: bool, return_inverse: bool, return_counts: bool, are_apart: Any) -> Any:
    order = np.argsort(np.ravel(ar), kind="stable")
    ordered = np.ravel(ar)[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = are_apart(ordered[:-1], ordered[1:])
    starts = np.flatnonzero(is_first)
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.cumsum(is_first) - 1
    counts = np.append(starts, len(order))[1:] - starts
    extras = [(return_index, order[starts]), (return_inverse, inverse.reshape(np.shape(ar))), (return_counts, counts)]
    return ordered[starts], *[extra for is_wanted, extra in extras if is_wanted]


def unique_counts(x: Any) -> Any:
    return _unique(x, False, False, True, are_apart=np.not_equal)  # unlike `unique`, it keeps each NaN


def intersect1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.ravel(ar1)[isin(np.ravel(ar1), ar2)])[0]


def setdiff1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.ravel(ar1)[~isin(np.ravel(ar1), ar2)])[0]


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, axis)
    stays = np.ones(np.shape(arr)[axis], bool)
    stays[obj] = False
    return np.take(arr, np.flatnonzero(stays), axis)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    counts = np.broadcast_to(repeats, np.shape(a)[axis])
    if (counts < 0).any():
        raise ValueError("repeats may not contain negative values")
    return np.take(a, searchsorted(np.cumsum(counts), np.arange(counts.sum()), "right"), axis)


# Statistics and signals


def _sorted_first(a: Any, axis: int | None) -> Any:
    _only_if(not isinstance(axis, tuple))
    return np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, 0), axis=0)


def _kept(result: Any, a: Any, axis: int | None, keepdims: bool) -> Any:
    axes = tuple(range(-np.ndim(a), 0)) if axis is None else axis % np.ndim(a) - np.ndim(a)
    return np.expand_dims(result, axes) if keepdims else result


def quantile(a: Any, q: Any, axis: int | None = None, method: str = "linear", keepdims: bool = False) -> Any:
    _only_if(method == "linear")
    ordered, q = _sorted_first(a, axis), _floats(q)
    if not ((q >= 0) & (q <= 1)).all():
        raise ValueError("Quantiles must be in the range [0, 1]")
    place = q * (len(ordered) - 1)
    index = np.floor(place).astype(np.int64)
    below, above = ordered[index], ordered[np.minimum(index + 1, len(ordered) - 1)]
    share = np.reshape(place - index, q.shape + (1,) * (ordered.ndim - 1))
    between = np.where(share < 0.5, below + (above - below) * share, above - (above - below) * (1 - share))
    return _kept(np.where(np.isnan(ordered[-1]), np.nan, between), a, axis, keepdims)


def percentile(a: Any, q: Any, axis: int | None = None, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile(a, _floats(q) / 100, axis, method=method, keepdims=keepdims)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = _floats(x), _floats(xp), _floats(fp)
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length.")
    if len(xp) == 0 and (x.size > 0 or _ALWAYS_NEEDS_POINTS):
        raise ValueError("array of sample points is empty")
    low = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, len(xp) - 1)
    slope = (fp[high] - fp[low]) / (xp[high] - xp[low])
    y = slope * (x - xp[low]) + fp[low]
    y = np.where(np.isnan(y), slope * (x - xp[high]) + fp[high], y)  # one end is infinite
    y = np.where((x == xp[low]) | (np.isnan(y) & (fp[low] == fp[high]) & ((x == x) | (len(xp) == 1))), fp[low], y)
    y = np.where((low == high) & (x > xp[high]), fp[high] if right is None else right, y)
    return np.where(x < xp[low], fp[low] if left is None else left, y)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if len(a) == 0 or len(v) == 0:
        raise ValueError("an array to convolve cannot be empty")
    full = np.zeros(len(a) + len(v) - 1, np.result_type(a, v))
    for shift in range(len(v)):
        full[shift : shift + len(a)] += a * v[shift : shift + 1]
    overlap = min(len(a), len(v)) - 1
    start, end = {"full": (0, 0), "same": (overlap // 2, overlap - overlap // 2), "valid": (overlap, overlap)}[mode]
    return full[start : len(full) - end]


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if len(a) < len(v):
        return convolve(v, a[::-1], mode)[::-1]
    return convolve(a, v[::-1], mode)


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    _only_if(np.ndim(m) == 2 or y is not None)
    variables = [_floats(x) if rowvar else _floats(x).T for x in (m, y) if x is not None]
    centred = np.vstack(variables)
    centred -= centred.mean(axis=1, keepdims=True)
    return centred @ centred.T / max(centred.shape[1] - (int(not bias) if ddof is None else ddof), 0)


def histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    _only_if(not isinstance(bins, str) and np.asarray(a).dtype.itemsize == 8)
    a, edges = np.ravel(a), np.asarray(bins)
    if edges.ndim == 0:
        low, high = _floats(range if range is not None else (a.min(), a.max()) if len(a) else (0, 1))
        if not (np.isfinite(high - low) and low <= high and bins > 0):
            raise ValueError("the range of a histogram is finite and in order, and it has bins")
        margin = 0.5 * (low == high)
        edges = np.linspace(low - margin, high + margin, bins + 1)
    if (edges[:-1] > edges[1:]).any():
        raise ValueError("`bins` must increase monotonically, when an array")
    ordered = np.sort(a)
    return np.diff(np.append(searchsorted(ordered, edges[:-1]), searchsorted(ordered, edges[-1], "right"))), edges + 0


def polyval(p: Any, x: Any) -> Any:
    y = np.zeros(np.shape(x), np.result_type(np.asarray(p), np.asarray(x)))
    for coefficient in np.asarray(p):
        y = y * x + coefficient
    return y


# Fourier transforms. `np.fft.fft(a, axis=-1)` is a node.


def _scale(n: Any, norm: str | None, *, is_inverse: bool) -> Any:
    if n < 1:
        raise ValueError("Invalid number of FFT data points")
    return np.sqrt(1 / n) if norm == "ortho" else 1 / n if (norm == "forward") != is_inverse else 1.0


def _last_of_length(a: Any, n: Any, axis: int) -> Any:
    a = np.moveaxis(np.asarray(a, np.complex128), axis, -1)
    return a if n is None else np.concatenate([a, np.zeros((*a.shape[:-1], n))], -1)[..., :n]


def _transformed(rows: Any) -> Any:
    """Unless the length is a power of two, by Bluestein's convolution. The node's own loses three digits."""
    n = rows.shape[-1]
    if n & (n - 1) == 0:
        return np.fft.fft(rows, axis=-1)
    size = 1
    while size < 2 * n:
        size *= 2
    chirp = np.exp(np.arange(n) ** 2 % (2 * n) / n * (-1j * np.pi))
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = np.fft.fft(_last_of_length(rows * chirp, size, -1), axis=-1) * np.fft.fft(kernel, axis=-1)
    return np.fft.fft(spectrum.conj(), axis=-1).conj()[..., :n] * chirp / size


def fft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    rows = _last_of_length(a, n, axis)
    return np.moveaxis(_scale(rows.shape[-1], norm, is_inverse=False) * _transformed(rows), -1, axis)


def ifft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    rows = _last_of_length(a, n, axis).conj()
    return np.moveaxis(_scale(rows.shape[-1], norm, is_inverse=True) * _transformed(rows).conj(), -1, axis)


def rfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    whole = fft(a, n, axis, norm)
    return np.take(whole, np.arange(whole.shape[axis] // 2 + 1), axis)


def irfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    n = 2 * (np.shape(a)[axis] - 1) if n is None else n
    half = _last_of_length(a, n // 2 + 1, axis)
    half[..., 1 : (n + 1) // 2] *= 2  # each stands for its mirror image too
    return np.moveaxis(ifft(half, n, -1, norm).real, -1, axis)


def fft2(a: Any, s: Any = (None, None), axes: Any = (-2, -1), norm: str | None = None) -> Any:
    _only_if(len(axes) == 2 and -1 not in s)
    return fft(fft(a, s[1], axes[1], norm), s[0], axes[0], norm)


def ifft2(a: Any, s: Any = (None, None), axes: Any = (-2, -1), norm: str | None = None) -> Any:
    _only_if(len(axes) == 2 and -1 not in s)
    return ifft(ifft(a, s[1], axes[1], norm), s[0], axes[0], norm)


def _frequency_step(n: Any, d: Any) -> Any:
    if n == 0:
        raise ZeroDivisionError("float division by zero")
    return 1.0 / (n * d)


def fftfreq(n: Any, d: Any = 1.0) -> Any:
    return ((np.arange(n) + n // 2) % n - n // 2) * _frequency_step(n, d)


def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) * _frequency_step(n, d)


# Linear algebra, of one matrix at a time


def _square(a: Any) -> Any:
    _only_if(np.ndim(a) == 2)
    a = _floats(a)
    if a.shape[0] != a.shape[1]:
        raise ValueError("Last 2 dimensions of the array must be square")
    return a


def _eliminate(rows: Any) -> float:
    """Make the leading square triangular, in place and with partial pivoting. Gives the permutation's sign."""
    sign = 1.0
    for k in range(len(rows)):
        pivot = k + np.argmax(np.abs(rows[k:, k]))
        if pivot != k:
            rows[[k, pivot]] = rows[[pivot, k]]
            sign = -sign
        if rows[k, k] != 0:
            rows[k + 1 :, k + 1 :] -= np.outer(rows[k + 1 :, k] / rows[k, k], rows[k, k + 1 :])
    return sign


def solve(a: Any, b: Any) -> Any:
    _only_if(np.ndim(b) <= 2)
    rows = np.column_stack([_square(a), _floats(b)])
    _eliminate(rows)
    x = rows[:, len(rows) :].copy()
    for k in reversed(range(len(rows))):
        if rows[k, k] == 0:
            raise ValueError("Singular matrix")
        x[k] = (x[k] - rows[k, k + 1 : len(rows)] @ x[k + 1 :]) / rows[k, k]
    return x.reshape(np.shape(b))


def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a)))


def det(a: Any) -> Any:
    rows = _square(a)
    return _eliminate(rows) * np.diagonal(rows).prod()


def slogdet(a: Any) -> Any:
    rows = _square(a)
    return _eliminate(rows) * np.sign(np.diagonal(rows)).prod(), np.log(np.abs(np.diagonal(rows))).sum()


def cholesky(a: Any) -> Any:
    lower = np.tril(_square(a))
    for k in range(len(lower)):
        column = lower[k:, k] - lower[k:, :k] @ lower[k, :k]
        if column[0] <= 0:
            raise ValueError("Matrix is not positive definite")
        lower[k:, k] = column / np.sqrt(column[0])
    return lower


_OF_NUMPY = (
    *(searchsorted, digitize, isin, lexsort, unique, unique_counts, intersect1d, setdiff1d, delete, repeat),
    *(quantile, percentile, cov, histogram),
    *(interp, convolve, correlate, polyval),
)
RECIPES: dict[str, Callable[..., Any]] = {
    "numpy.array": narrowed,
    **{f"numpy.{recipe.__name__}": recipe for recipe in _OF_NUMPY},
    **{f"numpy.fft.{recipe.__name__}": recipe for recipe in (fft, ifft, rfft, irfft, fft2, ifft2, fftfreq, rfftfreq)},
    **{f"numpy.linalg.{recipe.__name__}": recipe for recipe in (solve, inv, det, slogdet, cholesky)},
}
