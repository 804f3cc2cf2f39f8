"""The functions of `scipy.special` that are not ufuncs and are hot in models."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ops.arrays import asarray
from dy2static.ops.casting import cast
from dy2static.ops.symbols import Array, flag
from dy2static.ops.table import NoLowering, implements
from dy2static.ops.ufuncs import choose


def _floats(a: Any) -> Array:
    x = asarray(a)
    if x.dtype.kind != "f" or not x.ndim:
        raise NoLowering
    return x


def _finite_peak(x: Array, axis: Any, **options: Any) -> Array:
    peak = x.max(axis, keepdims=True, **options)
    return choose(np.isfinite(peak), peak, 0)


@implements("softmax", module="scipy.special")
def softmax(x: Any, axis: Any = None) -> Array:
    x = _floats(x)
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@implements("log_softmax", module="scipy.special")
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = _floats(x)
    shifted = x - _finite_peak(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("logsumexp", module="scipy.special")
def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = _floats(a)
    peak = _finite_peak(x, axis, initial=-np.inf)
    # The largest terms are counted apart, so that `log1p` keeps the digits of small ones.
    is_peak = x == peak
    count = cast(is_peak.sum(axis, keepdims=True), x.dtype)
    rest = choose(is_peak, 0, np.exp(x - peak)).sum(axis, keepdims=True)
    result = np.log1p(rest + (count - 1)) + peak
    return result if flag(keepdims) else result.squeeze(tuple(range(x.ndim)) if axis is None else axis)[()]
