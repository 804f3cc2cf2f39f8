"""`histogram`, whose cost in NumPy is mostly Python unless the data is large."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ir.types import FLOAT64, INT64
from dy2static.ops.core.arrays import as_numpy, as_operand, asarray, flat
from dy2static.ops.core.broadcasting import shapes_equal
from dy2static.ops.core.casting import cast, joint_dtype
from dy2static.ops.core.emission import require, require_as, shape_of
from dy2static.ops.core.integers import as_index
from dy2static.ops.core.registry import Unsupported, implements, prefer_numpy_if
from dy2static.ops.core.symbols import flag, is_array, tensor_of
from dy2static.ops.core.types import Array, ArrayLike, Flag, Integer, xp
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.numpy import creation
from dy2static.ops.numpy.indexing import Selection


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
