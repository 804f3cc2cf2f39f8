"""Lowerings of reductions, scans and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.ir.primitives.folds import neutral_element
from dy2static.runtime.xla import ufuncs
from dy2static.runtime.xla.context import Context, rule
from dy2static.runtime.xla.opaque import opaque
from dy2static.runtime.xla.values import TINY, Padded, between, common_length, conform, dense, filled, resized_along

_FEW_TERMS = 8
_LONGEST_NARROW_SUM = 4096  # in a product with few rows or columns, XLA adds the terms one by one
_ON_BOOLS = {"add": "logical_or", "maximum": "logical_or", "fmax": "logical_or", "bitwise_or": "logical_or"}
_EXTREMES = {"maximum": lax.reduce_max, "fmax": lax.reduce_max, "minimum": lax.reduce_min, "fmin": lax.reduce_min}
_REDUCTIONS: dict[str, Any] = {
    "add": lax.reduce_sum,
    "multiply": lax.reduce_prod,
    **_EXTREMES,
    **{
        f"{family}_{name}": getattr(lax, f"reduce_{name}")
        for family in ("logical", "bitwise")
        for name in ("and", "or")
    },
}


def _widened(data: Any) -> Any:
    return jnp.asarray(data, np.float32 if data.dtype == np.float16 else None)


def _extreme(data: Any, function: str, axes: tuple[int, ...]) -> Any:
    """In two sweeps, since XLA's own loses the NaNs of a large array."""
    is_nan = jnp.isnan(data)
    if function in ("fmax", "fmin"):
        data = jnp.where(is_nan, -np.inf if function == "fmax" else np.inf, data)
    gives_nan = (lax.reduce_and if function in ("fmax", "fmin") else lax.reduce_or)(is_nan, axes)
    return jnp.where(gives_nan, np.nan, _EXTREMES[function](opaque(data), axes))


def _in_turn(combine: Any, data: Any, axis: int) -> Any:
    """A scan in NumPy's order."""
    rows = jnp.moveaxis(data, axis, 0)
    rest = lax.scan(lambda so_far, row: (combine(so_far, row),) * 2, rows[0], rows[1:])[1]
    return jnp.moveaxis(jnp.concatenate([rows[:1], rest]), 0, axis)


def _stays_normal(data: Any, axes: tuple[int, ...]) -> Any:
    """Whether no order of multiplying these overflows or underflows on the way."""
    size, limits = jnp.abs(data), np.finfo(data.dtype)
    most = lax.reduce_prod(jnp.where(size < 1, 1, size), axes)
    least = lax.reduce_prod(jnp.where((size < 1) & (size > 0), size, 1), axes)
    return jnp.all((most < limits.max / 2) & (least > limits.tiny / limits.eps))


def _product(data: Any, axes: tuple[int, ...]) -> Any:
    """In XLA's order, [2, 0.5, 2, 0.5, ...] would give inf * 0."""

    def in_turn() -> Any:
        rows = jnp.moveaxis(data, sorted(axes), range(len(axes)))
        rows = rows.reshape(math.prod(rows.shape[: len(axes)]), *rows.shape[len(axes) :])
        multiply: Any = ufuncs.function_for("multiply", [data.dtype] * 2)
        start = jnp.ones(rows.shape[1:], rows.dtype)
        return lax.scan(lambda so_far, row: (multiply(so_far, row), None), start, rows, unroll=len(rows) <= _FEW_TERMS)[
            0
        ]

    return _serial_or(in_turn, lambda: lax.reduce_prod(data, axes), lambda: _stays_normal(data, axes))


def _serial_or(serial: Callable[[], Any], parallel: Callable[[], Any], is_safe: Callable[[], Any]) -> Any:
    """NumPy's own order costs little on a CPU. On a GPU each step is a kernel, so it is the last resort."""
    return serial() if jax.default_backend() == "cpu" else lax.cond(is_safe(), parallel, serial)


@rule
def reduce(c: Context, x: Padded, *, function: str, axes: tuple[int, ...]) -> Any:
    dtype = x.data.dtype
    if dtype.kind == "b" and not function.endswith("xor"):
        function = _ON_BOOLS.get(function, function if function == "logical_or" else "logical_and")
    if ufuncs.function_for(function, [dtype] * 2) is None:
        return NotImplemented
    neutral = dtype.type(neutral_element(function, dtype))
    data = _widened(filled(replace(x, data=opaque(x.data)) if function == "add" else x, axes, neutral))
    if function == "multiply" and dtype.kind in "fc":
        data = _product(data, axes)
    elif function in _REDUCTIONS and not (dtype.kind == "f" and function in _EXTREMES):
        data = _REDUCTIONS[function](data, axes)
    elif c.is_sharded:  # devices can share no reduction but XLA's own
        if function not in _EXTREMES:
            return NotImplemented
        data = _extreme(data, function, axes)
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
    data = filled(x, [axis], neutral_element("maximum" if largest else "minimum", x.data.dtype))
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
    if not x.data.size:
        return x
    data = jnp.asarray(x.data)
    if data.dtype.kind not in "fc":
        return Padded(lax.associative_scan(combine, data, axis=axis), x.lengths)

    def is_safe() -> Any:
        """XLA's scan also loses the sign of a zero."""
        if function == "multiply":
            return _stays_normal(data, (axis,)) & jnp.all(data != 0)
        return jnp.isfinite(jnp.abs(data).sum()) & ~jnp.any(jnp.signbit(data.real) & (data == 0))

    serial, parallel = (functools.partial(f, combine, data, axis=axis) for f in (_in_turn, lax.associative_scan))
    return Padded(_serial_or(serial, parallel, is_safe), x.lengths)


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
    else:
        is_running_sum = inner.high > _LONGEST_NARROW_SUM and min(left.shape[-2], right.shape[-1]) <= _FEW_TERMS
        wide = np.promote_types(left.dtype, np.float64) if is_running_sum and dtype.kind in "fc" else left.dtype
        # By default GPUs round the factors of a float32 product to fewer bits.
        product = jnp.matmul(left.astype(wide), right.astype(wide), precision=lax.Precision.HIGHEST)
    return Padded(product.astype(dtype), (*batch, a.lengths[-2], b.lengths[-1]))
