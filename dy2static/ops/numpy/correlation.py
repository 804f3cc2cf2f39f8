"""Covariance and correlation matrices."""

from __future__ import annotations

from dy2static.ir.types import FLOAT64
from dy2static.ops.core.arrays import asarray
from dy2static.ops.core.broadcasting import with_rank
from dy2static.ops.core.casting import cast
from dy2static.ops.core.control import warn_if
from dy2static.ops.core.emission import require
from dy2static.ops.core.integers import same, select
from dy2static.ops.core.registry import Unsupported, implements, numpy_is_at_least, prefer_numpy_if
from dy2static.ops.core.symbols import Result, class_of, flag
from dy2static.ops.core.types import Array, ArrayLike, Flag, Real, xp
from dy2static.ops.numpy import views
from dy2static.ops.numpy.reductions import NO_FREEDOM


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
