"""NumPy's elementwise functions in JAX, where that gives NumPy's results. The others are left to the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from dy2static.ir.types import DType

Function = Callable[..., Any]

# For each name, its function by the kinds of dtype that it takes.
_TABLE: dict[str, dict[str, Function]] = {}
_SIMPLIFIED = frozenset({"add", "subtract", "multiply", "divide", "reciprocal", "square", "sqrt", "power", "log"})


def _define(kinds: str, name: str, function: Function) -> None:
    _TABLE.setdefault(name, {}).update(dict.fromkeys(kinds, function))


def _as_in_jax(kinds: str, names: str, adapt: Callable[[Function], Function] = lambda function: function) -> None:
    for name in names.split():
        _define(kinds, name, adapt(getattr(jnp, name)))


def _in_float64(function: Function) -> Function:
    """For functions whose narrower forms in XLA are not within 4 ulp."""
    return lambda *operands: function(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)


def _zero_for_zero_divisor(function: Function) -> Function:
    return lambda a, b: jnp.where(b == 0, 0, function(a, b))


def _integer_power(base: Any, exponent: Any) -> Any:
    """JAX's looks at only six bits of the exponent."""
    bits = int(exponent).bit_length() if isinstance(exponent, np.generic) else 8 * exponent.dtype.itemsize
    result = jnp.ones_like(base)
    for bit in range(bits):
        result = jnp.where((exponent >> bit) & 1, result * base, result)
        base = jnp.square(base)
    return result


def _float_remainder(a: Any, b: Any) -> Any:
    rest = jnp.remainder(a, b)
    return jnp.where(rest == 0, jnp.copysign(rest, b), rest)


def _float_floor_divide(a: Any, b: Any) -> Any:
    rest = lax.rem(*jnp.broadcast_arrays(a, b))
    quotient = jnp.round((a - rest) / b) - ((rest != 0) & ((b < 0) != (rest < 0)))
    return jnp.where(b == 0, a / b, jnp.where(quotient == 0, jnp.copysign(quotient, a / b), quotient))


def _float_divide(a: Any, b: Any) -> Any:
    """XLA would multiply by the reciprocal of a divisor that is broadcast, so that `x / x.max()` misses 1."""
    return a / jnp.where(jnp.isnan(a), a, b)


def _hypot(a: Any, b: Any) -> Any:
    return jnp.where(jnp.isinf(a) | jnp.isinf(b), np.inf, jnp.abs(lax.complex(*jnp.broadcast_arrays(a, b))))


# XLA's float64 forms of the next five are further off than 4 ulp.


def _log1p(x: Any) -> Any:
    rounded = 1 + x
    kept = jnp.abs(rounded) - 1  # `abs` stops XLA from cancelling the two ones
    return jnp.where((kept == 0) & (x > -1) | (x == np.inf), x, jnp.log(rounded) * (x / kept))


def _tanh(x: Any) -> Any:
    if x.dtype != np.float64:
        return jnp.tanh(x)
    return jnp.where(jnp.abs(x) < 1, jnp.tanh(x), jnp.copysign(1 - 2 / (jnp.exp(2 * jnp.abs(x)) + 1), x))


def _cosh(x: Any) -> Any:
    size = jnp.abs(x)
    return jnp.where(size < 700, (jnp.exp(size) + jnp.exp(-size)) / 2, jnp.exp(size - 64) * (np.exp(64) / 2))


def _sinh(x: Any) -> Any:
    grown = jnp.expm1(jnp.abs(x))
    return jnp.copysign(jnp.where(grown < 2.0**60, (grown + grown / (grown + 1)) / 2, _cosh(x)), x)


def _arctanh(x: Any) -> Any:
    return jnp.copysign(_log1p(2 * jnp.abs(x) / (1 - jnp.abs(x))) / 2, x)


def _logaddexp(a: Any, b: Any) -> Any:
    return jnp.where(a == b, a + np.log(2), jnp.maximum(a, b) + _log1p(jnp.exp(-jnp.abs(a - b))))


def _multiply_overflows(a: Any, b: Any) -> Any:
    """A product that has wrapped is off by a multiple of 2**64, far more than a float's error."""
    return jnp.abs(a.astype(np.float64) * b.astype(np.float64) - jnp.multiply(a, b).astype(np.float64)) > 2.0**63


def _complex_multiply(a: Any, b: Any) -> Any:
    return lax.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _complex_divide(a: Any, b: Any) -> Any:
    """Smith's method, as in NumPy, whose infinities and NaNs differ from XLA's."""
    is_wide = jnp.abs(b.real) >= jnp.abs(b.imag)
    large, small = jnp.where(is_wide, b.real, b.imag), jnp.where(is_wide, b.imag, b.real)
    first, second = jnp.where(is_wide, a.real, a.imag), jnp.where(is_wide, a.imag, a.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    imaginary = jnp.where(is_wide, second - first * ratio, first * ratio - second) * scale
    by_zero = lax.complex(a.real / jnp.abs(b.real), a.imag / jnp.abs(b.imag))
    return jnp.where(b == 0, by_zero, lax.complex((first + second * ratio) * scale, imaginary))


def _complex_exp(z: Any) -> Any:
    half = jnp.exp(z.real / 2)  # the whole may overflow where the parts do not
    real = jnp.where((z.real == np.inf) & ~jnp.isfinite(z.imag), np.inf, half * jnp.cos(z.imag) * half)
    result = lax.complex(real, jnp.where(z.imag == 0, z.imag, half * jnp.sin(z.imag) * half))
    return jnp.where((z.real == -np.inf) & ~jnp.isfinite(z.imag), 0, result)


_as_in_jax("biufc", "add equal not_equal logical_and logical_or logical_xor logical_not isnan isinf isfinite where")
_as_in_jax("iufc", "subtract negative positive conjugate")
_as_in_jax("biuf", "multiply less less_equal greater greater_equal fmax fmin absolute floor ceil trunc")
_as_in_jax("biu", "maximum minimum bitwise_and bitwise_or bitwise_xor invert")
_as_in_jax("iu", "left_shift right_shift bitwise_count")
_as_in_jax("iu", "floor_divide remainder fmod", _zero_for_zero_divisor)
_as_in_jax("iuf", "square")
_as_in_jax("f", "reciprocal sqrt fabs rint signbit copysign heaviside fmod deg2rad rad2deg degrees radians")
_as_in_jax("f", "exp log sin cos expm1 power float_power arctan2")
_as_in_jax("f", "tan arcsin arccos arctan arcsinh arccosh log2 log10 cbrt", _in_float64)
for _name in ("erf", "erfc", "expit"):
    _define("f", f"scipy.special.{_name}", _in_float64(getattr(jax.scipy.special, _name)))
for _function in (_log1p, _sinh, _cosh, _arctanh, _logaddexp):
    _define("f", _function.__name__.removeprefix("_"), _in_float64(_function))
_define("f", "divide", _float_divide)
# On large arrays XLA hands its own forms of these two, and their reductions, to a library that loses NaNs.
_define("f", "maximum", lambda a, b: jnp.where((a > b) | (a != a), a, b))
_define("f", "minimum", lambda a, b: jnp.where((a < b) | (a != a), a, b))
_define("f", "tanh", _tanh)
_define("iuf", "sign", lambda x: jnp.where(x == 0, 0, jnp.sign(x)))
_define("iu", "power", _integer_power)
_define("i", "add_overflows", lambda a, b: (jnp.add(a, b) ^ a) & (jnp.add(a, b) ^ b) < 0)
_define("i", "subtract_overflows", lambda a, b: (jnp.subtract(a, b) ^ a) & (a ^ b) < 0)
_define("i", "multiply_overflows", _multiply_overflows)
_define("f", "exp2", lambda x: jnp.power(2, x))
_define("f", "remainder", _float_remainder)
_define("f", "floor_divide", _in_float64(_float_floor_divide))
_define("f", "hypot", _in_float64(_hypot))
_define("c", "multiply", _complex_multiply)
_define("c", "square", lambda z: _complex_multiply(z, z))
_define("c", "divide", _complex_divide)
_define("c", "absolute", lambda z: _hypot(z.real, z.imag))
_define("c", "exp", _complex_exp)


def _through_float32(function: Function, *operands: Any) -> Any:
    result = function(*(x.astype(np.float32) if x.dtype == np.float16 else x for x in operands))
    return result.astype(np.float16) if result.dtype == np.float32 else result


def _opaque(data: Any) -> Any:
    """The same floats, behind an op that costs nothing and that XLA's simplifier does not look through.

    That would turn `x + a + b` into `x + (a + b)`, `log(exp(x))` into `x` and `nan * False` into 0.
    """
    info = np.finfo(data.dtype)
    return lax.reduce_precision(data, info.nexp, info.nmant)


def _unsimplified(function: Function, *operands: Any) -> Any:
    return function(*map(_opaque, operands))


def function_for(name: str, dtypes: Sequence[DType]) -> Function | None:
    if name != "where" and len(set(dtypes)) > 1:
        return None
    function = _TABLE.get(name, {}).get(dtypes[-1].kind)
    if function and name in _SIMPLIFIED and dtypes[-1].kind == "f":
        function = functools.partial(_unsimplified, function)
    return functools.partial(_through_float32, function) if function and dtypes[-1] == np.float16 else function


def converted(data: Any, dtype: DType) -> Any:
    """`astype`. XLA saturates a float outside an integer type's range, where NumPy goes by way of int32 or int64."""
    if dtype.kind == "b":
        return data != 0
    if data.dtype.kind == "c" and dtype.kind != "c":
        data = data.real
    if data.dtype.kind == "f" and dtype.kind in "iu":
        signed: DType = np.dtype(np.int64 if dtype.itemsize == 8 or dtype == np.uint32 else np.int32)
        wide = data.astype(np.float64) if data.dtype == np.float16 else data
        whole = jnp.where(jnp.abs(wide) < 2.0 ** (8 * signed.itemsize - 1), wide.astype(signed), np.iinfo(signed).min)
        return (
            jnp.where(wide > 0, wide.astype(dtype), whole.astype(dtype)) if dtype == np.uint64 else whole.astype(dtype)
        )
    return data.astype(dtype)
