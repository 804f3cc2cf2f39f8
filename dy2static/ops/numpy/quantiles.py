"""Medians and quantiles, read from sorted rows."""

from __future__ import annotations

import functools

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir.types import FLOAT64, INT64
from dy2static.ops.core.arrays import as_axes, as_operand, asarray, permuted, reshaped
from dy2static.ops.core.broadcasting import insert_axes, unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.control import warn_if
from dy2static.ops.core.emission import require, require_as, shape_of
from dy2static.ops.core.integers import product
from dy2static.ops.core.layout import in_unknown_order
from dy2static.ops.core.registry import Unsupported, implements, prefer_numpy_if
from dy2static.ops.core.symbols import Result, flag, is_array, sample, tensor_of
from dy2static.ops.core.types import ArrayLike, Axes, Flag, Integer, xp
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.joining import join
from dy2static.ops.numpy.reductions import EMPTY_MEAN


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
