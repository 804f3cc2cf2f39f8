"""Lowerings of reductions, scans and products."""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.ir.functions import ufunc_named
from dy2static.ir.types import DType
from dy2static.runtime.xla import ufuncs
from dy2static.runtime.xla.context import Context
from dy2static.runtime.xla.rules import rule
from dy2static.runtime.xla.values import TINY, Padded, between, common_length, conform, dense, filled, resized_along

_FEW_TERMS = 8
_ON_BOOLS = {"add": "logical_or", "maximum": "logical_or", "fmax": "logical_or", "bitwise_or": "logical_or"}
_REDUCTIONS: dict[str, Any] = {
    "add": lax.reduce_sum,
    "multiply": lax.reduce_prod,
    "maximum": lax.reduce_max,
    "minimum": lax.reduce_min,
    **{
        f"{family}_{name}": getattr(lax, f"reduce_{name}")
        for family in ("logical", "bitwise")
        for name in ("and", "or")
    },
}


def _neutral(function: str, dtype: DType) -> Any:
    """What leaves a fold as it is."""
    if function in ("fmax", "fmin") and dtype.kind == "f":
        return dtype.type(np.nan)
    if (identity := ufunc_named(function).identity) is not None:
        return np.array(identity).astype(dtype)
    is_lowest = function in ("maximum", "fmax")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if is_lowest else np.iinfo(dtype).max)
    return dtype.type(not is_lowest if dtype.kind == "b" else -np.inf if is_lowest else np.inf)


def _widened(data: Any) -> Any:
    return jnp.asarray(data, np.float32 if data.dtype == np.float16 else None)


@rule
def reduce(c: Context, x: Padded, *, function: str, axes: tuple[int, ...]) -> Any:
    dtype = x.data.dtype
    if dtype.kind == "b" and not function.endswith("xor"):
        function = _ON_BOOLS.get(function, function if function == "logical_or" else "logical_and")
    if ufuncs.function_for(function, [dtype] * 2) is None:
        return NotImplemented
    neutral = _neutral(function, dtype)
    data = _widened(filled(x, axes, neutral))
    if function in _REDUCTIONS and not (dtype.kind == "f" and function in ("maximum", "minimum")):
        data = _REDUCTIONS[function](data, axes)
    else:
        combine: Any = ufuncs.function_for(function, [data.dtype] * 2)
        data = lax.reduce(data, neutral.astype(data.dtype), combine, axes)
    return Padded(data.astype(dtype), tuple(n for axis, n in enumerate(x.lengths) if axis not in axes))


@rule
def arg_extreme(c: Context, x: Padded, *, largest: bool, axis: int) -> Any:
    if x.data.dtype.kind == "c":
        return NotImplemented
    x = x if x.lengths[axis].start else dense(x, [axis])
    length = x.lengths[axis]
    data = filled(x, [axis], _neutral("maximum" if largest else "minimum", x.data.dtype))
    index = (jnp.argmax if largest else jnp.argmin)(resized_along(data, axis, max(length.high, 1)), axis)
    if length.start:  # the padding before the elements wins only if all of them tie with it
        index = jnp.maximum(index - length.start.data, 0)
    others = x.lengths[:axis] + x.lengths[axis + 1 :]
    return Padded(index, others) if others else between(index, 0, max(length.high - 1, 0))


@rule
def scan(c: Context, x: Padded, *, function: str, axis: int) -> Any:
    x, combine = dense(x, [axis]), ufuncs.function_for(function, [x.data.dtype] * 2)
    if combine is None or x.data.dtype == np.float16:  # NumPy rounds at every step, which shows in so few bits
        return NotImplemented
    return Padded(lax.associative_scan(combine, jnp.asarray(x.data), axis=axis), x.lengths) if x.data.size else x


@rule
def matmul(c: Context, a: Padded, b: Padded) -> Padded:
    batch = tuple(map(common_length, zip(a.lengths[:-2], b.lengths[:-2])))
    inner, dtype = common_length([a.lengths[-1], b.lengths[-2]]), a.data.dtype

    def factor(x: Padded, lengths: tuple[Padded, ...], summed: int) -> Any:
        data = filled(Padded(conform(x, lengths), lengths), [len(batch) + summed], 0)
        return data.astype(np.float32) if dtype.kind == "b" else _widened(data)

    left, right = factor(a, (*batch, a.lengths[-2], inner), 1), factor(b, (*batch, inner, b.lengths[-1]), 0)
    if 0 < inner.high <= _FEW_TERMS and max(left.size, right.size) <= TINY:
        multiply: Any = ufuncs.function_for("multiply", [left.dtype] * 2)
        terms = (multiply(left[..., k : k + 1], right[..., k : k + 1, :]) for k in range(inner.high))
        product = functools.reduce(jnp.add, terms)
    else:  # by default GPUs round the factors of a float32 product to fewer bits
        product = jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
    return Padded(product.astype(dtype), (*batch, a.lengths[-2], b.lengths[-1]))
