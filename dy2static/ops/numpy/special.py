"""The functions of `scipy.special` and `scipy.stats` that are not ufuncs and are hot in models."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.functions import ufunc_named
from dy2static.ir.types import FLOAT64
from dy2static.ops.core.arrays import as_numpy, asarray
from dy2static.ops.core.casting import cast
from dy2static.ops.core.registry import Unsupported, implements, prefer_numpy_if
from dy2static.ops.core.symbols import Result, flag
from dy2static.ops.core.types import Array, ArrayLike, Axes, Flag, Operand, xp
from dy2static.ops.core.ufuncs import choose


def _floats(a: ArrayLike) -> Array:
    x = asarray(a)
    if x.dtype.kind != "f" or not x.ndim:
        raise Unsupported
    return x


def _finite_peak(x: Array, axis: Axes, **options: Any) -> Array:
    peak = x.max(axis, keepdims=True, **options)
    return choose(xp.isfinite(peak), peak, 0)


@implements("softmax", module="scipy.special")
def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = _floats(x)
    weights = xp.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@implements("log_softmax", module="scipy.special")
def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = _floats(x)
    shifted = x - _finite_peak(x, axis)
    return shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))


@implements("logsumexp", module="scipy.special")
def logsumexp(a: ArrayLike, axis: Axes = None, *, keepdims: Flag = False) -> Result:
    x = _floats(a)
    peak = _finite_peak(x, axis, initial=-np.inf)
    # The largest terms are counted apart, so that `log1p` keeps the digits of small ones.
    is_peak = x == peak
    count = cast(is_peak.sum(axis, keepdims=True), x.dtype)
    rest = (xp.exp(x - peak) - cast(is_peak, x.dtype)).sum(axis, keepdims=True)  # zero for each, with its curvature
    result = xp.log1p(rest + (count - 1)) + peak
    return result if flag(keepdims) else result.squeeze(tuple(range(x.ndim)) if axis is None else axis)[()]


def _special(name: str, x: Operand) -> Result:
    return ufunc_named(f"scipy.special.{name}")(x)


_ROOT_OF_TAU = math.sqrt(math.tau)
# Each takes the standard score, or for `ppf` the probability, and then the mean and the standard deviation.
_NORMAL: dict[str, Callable[[Result, Result, Result], Result]] = {
    "cdf": lambda z, loc, scale: _special("ndtr", z),
    "sf": lambda z, loc, scale: _special("ndtr", -z),
    "pdf": lambda z, loc, scale: xp.exp(-z * z / 2) / _ROOT_OF_TAU / scale,
    "logpdf": lambda z, loc, scale: -z * z / 2 - math.log(_ROOT_OF_TAU) - xp.log(scale),
    "ppf": lambda q, loc, scale: _special("ndtri", q) * scale + loc,
}


def _of_normal(name: str, x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Result:
    x, loc, scale = operands = list(map(as_numpy, (x, loc, scale)))
    if any(each.dtype.kind == "c" for each in operands) or (name == "ppf" and x.dtype != FLOAT64):
        raise Unsupported
    prefer_numpy_if(any(each.dtype.kind in "bu" for each in operands))
    result = _NORMAL[name](x if name == "ppf" else cast((x - loc) / scale, FLOAT64), loc, scale)
    return choose(scale > 0, result, np.nan)


for _name in ("cdf", "sf", "pdf", "logpdf"):
    implements(_name, module="scipy.stats.norm")(functools.partial(_of_normal, _name))
implements("ppf", module="scipy.stats.norm")(lambda q, loc=0, scale=1: _of_normal("ppf", q, loc, scale))
