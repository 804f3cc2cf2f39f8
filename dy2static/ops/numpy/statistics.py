"""Medians and quantiles, which are read from sorted rows; covariance; and histograms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir.types import FLOAT64, INT64
from dy2static.ops.core.arrays import as_axes, as_numpy, as_operand, asarray, flat, permuted, reshaped
from dy2static.ops.core.broadcasting import insert_axes, shapes_equal, unwrap_0d, with_rank
from dy2static.ops.core.casting import cast, joint_dtype
from dy2static.ops.core.control import warn_if
from dy2static.ops.core.emission import require, require_as, shape_of
from dy2static.ops.core.integers import as_index, product, same, select
from dy2static.ops.core.layout import in_unknown_order
from dy2static.ops.core.registry import Unsupported, implements, numpy_is_at_least, prefer_numpy_if
from dy2static.ops.core.symbols import Result, class_of, flag, is_array, sample, tensor_of
from dy2static.ops.core.types import Array, ArrayLike, Axes, Flag, Integer, Real, xp
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.indexing import Selection
from dy2static.ops.numpy.joining import join
from dy2static.ops.numpy.reductions import EMPTY_MEAN, NO_FREEDOM


class _Rows:
    """The elements along some axes, in order. `count` is how many of each row count, and NaN comes after those."""

    def __init__(self, a: ArrayLike, axis: Axes, *, skips_nan: bool) -> None:
        x = asarray(a)
        self._axes = sorted(as_axes(axis, x.ndim))
        if x.dtype.kind in "bc":
            raise Unsupported
        prefer_numpy_if(not self._axes or x.dtype == np.float16)
        lengths = shape_of(x)
        kept = [each for each in range(x.ndim) if each not in self._axes]
        self._shape = tuple(lengths[each] for each in kept)
        self.length = product(lengths[each] for each in self._axes)
        x = permuted(x, [*kept, *self._axes])
        self._ordered = xp.sort(x if len(self._axes) == 1 else reshaped(x, (*self._shape, self.length)))
        self.dtype, self.count = x.dtype, self.length
        if skips_nan and x.dtype.kind == "f":
            self.count = xp.sum(~xp.isnan(self._ordered), -1)
        if (self.length > 0) is not True:  # so that there is always an element to read
            spare = creation.zeros((*self._shape, 1), x.dtype)
            self._ordered = join([self._ordered, spare], len(kept))

    def at(self, rank: Integer) -> Result:
        """The element of each row at `rank`, which is one number or an array that ends in the rows' shape."""
        rank = xp.maximum(rank, 0)
        if not is_array(rank):
            return unwrap_0d(views.along(self._ordered, len(self._shape), rank))
        places = [
            insert_axes(creation.iota(length), range(1, len(self._shape) - axis))
            for axis, length in enumerate(self._shape)
        ]
        return self._ordered[(*places, rank)]

    def finish(self, result: Result, keepdims: Flag) -> Result:
        """The result, with NaN for the rows that are empty or hold one."""
        is_defined = self.count > 0
        if self.dtype.kind == "f" and self.count is self.length:
            is_defined = is_defined & ~xp.isnan(self.at(self.count - 1))
        warn_if(self.length == 0, EMPTY_MEAN)
        if self.count is not self.length:
            warn_if((self.count == 0) & (self.length > 0), "All-NaN slice encountered")
        result = result if is_defined is True else choose(is_defined, result, np.nan)
        leading = tensor_of(result).ndim - len(self._shape)
        return insert_axes(asarray(result), [leading + each for each in self._axes]) if flag(keepdims) else result


def _median(skips_nan: bool, a: ArrayLike, axis: Axes = None, *, keepdims: Flag = False) -> Result:
    rows = _Rows(a, axis, skips_nan=skips_nan)
    dtype = rows.dtype if rows.dtype.kind == "f" else FLOAT64
    low, high = (cast(rows.at(rank), dtype) for rank in ((rows.count - 1) // 2, rows.count // 2))
    return rows.finish(choose(rows.count % 2 == 1, low, (low + high) / 2), keepdims)


def _quantile(
    name: str,
    whole: int,
    skips_nan: bool,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: Flag = False,
) -> Result:
    x, given, function = asarray(a), as_operand(q), getattr(np, name)
    if method != "linear" or tensor_of(given).dtype.kind not in "iuf":
        raise Unsupported
    dtype = function(np.ones(1, x.dtype), sample(given) * 0).dtype  # the rules differ between versions
    may_change = x.dtype.kind == "f" and dtype != x.dtype  # with a NaN
    prefer_numpy_if(tensor_of(given).ndim > 1 or dtype.kind != "f" or may_change)
    rows = _Rows(x, axis, skips_nan=skips_nan)
    share = cast(given / whole, FLOAT64)
    require_as(xp.all((share >= 0) & (share <= 1)), function, [0.0], -1.0)
    if skips_nan and is_array(share):
        reason = f"`{name}` of nothing gives one NaN for several quantiles, so its result has no fixed rank."
        require(x.size > 0, ConversionError, reason, fix="test for the empty array with `if`.")
    require_as(rows.length > 0, function, [], 0.5)

    if is_array(share):
        share = insert_axes(share, range(share.ndim, share.ndim + x.ndim - len(as_axes(axis, x.ndim))))
    place = share * (rows.count - 1)
    rank = cast(xp.floor(place), INT64)
    low, high = rows.at(rank), rows.at(xp.minimum(rank + 1, rows.count - 1))
    gap, beyond = high - low, place - rank
    # From the nearer end, so that the result never passes the other.
    between = choose(beyond < 0.5, low + gap * cast(beyond, dtype), high - gap * cast(1 - beyond, dtype))
    result = rows.finish(cast(between, dtype) if dtype.kind == "f" else low, keepdims)
    return in_unknown_order(result) if is_array(share) and result.ndim > 1 else result


for _prefix, _skips_nan in (("", False), ("nan", True)):
    implements(f"{_prefix}median")(functools.partial(_median, _skips_nan))
    for _name, _whole in ((f"{_prefix}quantile", 1), (f"{_prefix}percentile", 100)):
        implements(_name)(functools.partial(_quantile, _name, _whole, _skips_nan))


# Covariance and correlation


def _as_rows(a: ArrayLike, rowvar: Flag, *, turns_one_row: bool) -> Array:
    """One row for each variable."""
    x = asarray(a)
    if x.dtype.kind == "c" or x.ndim not in (1, 2):
        raise Unsupported
    if x.ndim == 1 or flag(rowvar):
        return with_rank(cast(x, FLOAT64), 2)
    turned, stays = cast(x, FLOAT64).T, not turns_one_row and x.shape[0] == 1
    prefer_numpy_if(stays is not False)
    if stays is False or same(x.shape[1], 1):
        return turned
    return turned.reshape([select(stays, *lengths) for lengths in zip(x.shape, turned.shape)])


def _covariance(m: ArrayLike, y: ArrayLike | None, rowvar: Flag, lost: Real) -> Array:
    """`lost` is the number of degrees of freedom that the means take."""
    rows = _as_rows(m, rowvar, turns_one_row=numpy_is_at_least("2.2"))
    if y is not None:
        has_any = rows.shape[0] > 0
        prefer_numpy_if(has_any is not True)
        rows = xp.concatenate([rows, _as_rows(y, rowvar, turns_one_row=False)])
        rows = rows if has_any is True else rows[: select(has_any, rows.shape[0], 0)]  # NumPy then ignores `y`
    centred = rows - rows.mean(1, keepdims=True)
    result = centred @ centred.T * xp.divide(1, xp.maximum(rows.shape[1] - lost, 0))
    warn_if(rows.shape[1] <= lost, NO_FREEDOM)
    return result


@implements("cov")
def cov(
    m: ArrayLike, y: ArrayLike | None = None, rowvar: Flag = True, bias: Flag = False, ddof: Real | None = None
) -> Array:
    if ddof is not None and class_of(ddof) is not int:
        prefer_numpy_if(True)
        require(ddof == xp.floor(ddof), ValueError, "ddof must be integer")
        ddof = cast(ddof, FLOAT64)
    return views.squeeze(_covariance(m, y, rowvar, int(not flag(bias)) if ddof is None else ddof))


@implements("corrcoef")
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: Flag = True) -> Result:
    matrix = _covariance(x, y, rowvar, 1)
    squeezed = views.squeeze(matrix)
    if not squeezed.ndim:
        return squeezed / squeezed
    spread = xp.sqrt(matrix.diagonal())
    return xp.clip(matrix / spread[:, None] / spread, -1, 1)


# Histograms, whose cost in NumPy is mostly Python unless the data is large


@implements("histogram")
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: Flag = None, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    x = asarray(a)
    if isinstance(bins, str) or x.dtype.kind not in "iuf":
        raise Unsupported
    bins = as_operand(bins)
    if tensor_of(bins).ndim == 1 and weights is None and bins.dtype.kind in "iuf":
        counts, edges = _between_edges(flat(x), bins), bins
    elif not tensor_of(bins).ndim and tensor_of(bins).dtype.kind in "iu":
        prefer_numpy_if(is_array(bins))
        counts, edges = _in_equal_bins(x, as_index(bins), range, weights)
    else:
        raise Unsupported
    return counts / cast(edges[1:] - edges[:-1], FLOAT64) / counts.sum() if flag(density) else counts, edges


def _between_edges(x: Array, edges: Array) -> Array:
    require(~xp.any(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically, when an array")
    ordered = xp.sort(x)
    return xp.diff(xp.concatenate([ordered.searchsorted(edges[:-1]), ordered.searchsorted(edges[-1:], "right")]))


def _in_equal_bins(data: Array, count: Integer, given_ends: Any, weights: ArrayLike | None) -> tuple[Array, Array]:
    ends, precision = [], FLOAT64  # that in which NumPy spaces the edges
    if given_ends is not None:
        low, high = given_ends
        ends, precision = [as_numpy(low), as_numpy(high)], joint_dtype(low, high, 0.0)
    amounts = np.int64(1) if weights is None else asarray(weights)
    is_wide = data.dtype.kind in "iu" or data.dtype == FLOAT64
    if not is_wide or any(x.ndim for x in ends) or (weights is not None and amounts.dtype != FLOAT64):
        raise Unsupported
    prefer_numpy_if(any(x.dtype not in (FLOAT64, INT64, np.int32) for x in ends))
    if precision != FLOAT64 and data.dtype.itemsize < 8:
        raise Unsupported
    if weights is not None:
        require(shapes_equal(shape_of(amounts), shape_of(data)), ValueError, "weights should have the same shape as a.")
        amounts = flat(amounts)
    require(count > 0, ValueError, "`bins` must be positive, when an integer")

    x = cast(flat(data), FLOAT64)
    if given_ends is None:
        ends = [choose(x.size > 0, x.min(initial=np.inf), 0), choose(x.size > 0, x.max(initial=-np.inf), 1)]
    first, last = (cast(end, precision) for end in ends)
    require(~(first > last), ValueError, "max must be larger than min in range parameter.")
    message = f"{'supplied' if given_ends is not None else 'autodetected'} range of [{{}}, {{}}] is not finite"
    require(xp.isfinite(first) & xp.isfinite(last), ValueError, message, first, last)
    margin = 0.5 * cast(first == last, precision)
    first, last = first - margin, last + margin
    edges = cast(creation.linspace(first, last, count + 1), FLOAT64)
    first, last = cast(first, FLOAT64), cast(last, FLOAT64)
    require_as(xp.all(edges[:-1] < edges[1:]), np.histogram, [1.0, np.nextafter(1.0, 2)])

    is_inside = (x >= first) & (x <= last)
    x = choose(is_inside, x, first)
    guess = xp.clip(cast((x - first) / (last - first) * count, INT64), 0, count - 1)  # rounding can put it one off
    index = guess - (x < edges[guess]) + ((x >= edges[guess + 1]) & (guess < count - 1))
    counts = creation.zeros(count, amounts.dtype)
    Selection(counts, [index]).write(choose(is_inside, amounts, 0), "add")
    return counts, edges
