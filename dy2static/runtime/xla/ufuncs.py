"""NumPy's elementwise functions in JAX, where that gives NumPy's results. The others are left to the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from dy2static.ir.types import DType
from dy2static.runtime.xla.opaque import already_opaque, opaque

Function = Callable[..., Any]

# For each name, its function by the kinds of dtype that it takes.
_TABLE: dict[str, dict[str, Function]] = {}
# These never round, so XLA may see where their operands come from.
_EXACT = frozenset(
    str.split(
        """where equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit logical_and
        logical_or logical_xor logical_not maximum minimum fmax fmin positive negative conjugate absolute fabs copysign
        sign"""
    )
)
_SCALING_BITS = 64  # enough to make any subnormal normal
_STRAIGHT = 1e-9  # an angle below this equals its sine and its tangent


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


def _product(a: Any, b: Any) -> Any:
    return opaque(a * b)


def _rounded_correctly(function: Function) -> Function:
    """On a GPU, XLA only approximates a float32 quotient or root. Rounding the float64 one gives the right one."""

    def compute(*operands: Any) -> Any:
        if jax.default_backend() == "cpu":
            return function(*operands)
        return function(*(opaque(x.astype(np.float64)) for x in operands)).astype(operands[0].dtype)

    return compute


def _hypot(a: Any, b: Any) -> Any:
    return jnp.where(jnp.isinf(a) | jnp.isinf(b), np.inf, jnp.abs(lax.complex(*jnp.broadcast_arrays(a, b))))


# XLA's forms of the next four neither take nor give subnormals.


def _exp(x: Any) -> Any:
    is_small, shift = x < np.log(np.finfo(x.dtype).tiny) + 1, 32
    rough = jnp.exp(jnp.where(is_small, x + shift, x))
    return rough * jnp.where(is_small, x.dtype.type(math.exp(-shift)), 1)


def _logarithm(function: Function, of_two: float) -> Function:
    def compute(x: Any) -> Any:
        is_small = x < np.finfo(x.dtype).tiny
        rough = function(jnp.where(is_small, x * 2.0**_SCALING_BITS, x))
        return jnp.where(is_small, rough - _SCALING_BITS * of_two, rough)

    return compute


def _arctan2(y: Any, x: Any) -> Any:
    scale = jnp.where((jnp.abs(x) < 1) & (jnp.abs(y) < 1), x.dtype.type(2.0**_SCALING_BITS), 1)
    slope = _float_divide(opaque(y), opaque(x))
    return jnp.where((x > 0) & (jnp.abs(slope) < _STRAIGHT), slope, jnp.arctan2(y * scale, x * scale))


def _arcsin(x: Any) -> Any:
    return jnp.where(jnp.abs(x) < _STRAIGHT, x, jnp.arcsin(x))


def _expit(x: Any) -> Any:
    return 1 / (1 + opaque(_exp(-x)))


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
    return jnp.where(a == b, a + np.log(2), jnp.maximum(a, b) + opaque(_log1p(opaque(_exp(-jnp.abs(a - b))))))


def _multiply_overflows(a: Any, b: Any) -> Any:
    """A product that has wrapped is off by a multiple of 2**64, far more than a float's error."""
    return jnp.abs(a.astype(np.float64) * b.astype(np.float64) - jnp.multiply(a, b).astype(np.float64)) > 2.0**63


def _complex_multiply(a: Any, b: Any) -> Any:
    real = _product(a.real, b.real) - _product(a.imag, b.imag)
    return lax.complex(real, _product(a.real, b.imag) + _product(a.imag, b.real))


def _complex_divide(a: Any, b: Any) -> Any:
    """Smith's method, as in NumPy, whose infinities and NaNs differ from XLA's."""
    is_wide = jnp.abs(b.real) >= jnp.abs(b.imag)
    large, small = jnp.where(is_wide, b.real, b.imag), jnp.where(is_wide, b.imag, b.real)
    first, second = jnp.where(is_wide, a.real, a.imag), jnp.where(is_wide, a.imag, a.real)
    ratio = opaque(small / large)
    scale = opaque(1 / (large + _product(small, ratio)))
    imaginary = jnp.where(is_wide, second - _product(first, ratio), _product(first, ratio) - second) * scale
    by_zero = lax.complex(a.real / jnp.abs(b.real), a.imag / jnp.abs(b.imag))
    return jnp.where(b == 0, by_zero, lax.complex((first + _product(second, ratio)) * scale, imaginary))


def _complex_exp(z: Any) -> Any:
    half = _exp(z.real / 2)  # the whole may overflow where the parts do not
    real = jnp.where((z.real == np.inf) & ~jnp.isfinite(z.imag), np.inf, half * jnp.cos(z.imag) * half)
    result = lax.complex(real, jnp.where(z.imag == 0, z.imag, half * jnp.sin(z.imag) * half))
    return jnp.where((z.real == -np.inf) & ~jnp.isfinite(z.imag), 0, result)


_as_in_jax("biufc", "equal not_equal logical_and logical_or logical_xor logical_not isnan isinf isfinite where")
_as_in_jax("iufc", "negative positive conjugate")
_as_in_jax("biuf", "multiply less less_equal greater greater_equal fmax fmin absolute floor ceil trunc")
_as_in_jax("biu", "add maximum minimum bitwise_and bitwise_or bitwise_xor invert")
_as_in_jax("iu", "subtract left_shift right_shift bitwise_count")
_as_in_jax("iu", "floor_divide remainder fmod", _zero_for_zero_divisor)
_as_in_jax("iuf", "square")
_as_in_jax("f", "fabs rint signbit copysign heaviside fmod deg2rad rad2deg degrees radians")
_as_in_jax("f", "sin cos expm1 power float_power")
_as_in_jax("f", "tan arccos arcsinh arccosh cbrt", _in_float64)
for _name in ("erf", "erfc"):
    _define("f", f"scipy.special.{_name}", _in_float64(getattr(jax.scipy.special, _name)))
for _function in (_arcsin, _log1p, _sinh, _cosh, _arctanh, _logaddexp):
    _define("f", _function.__name__.removeprefix("_"), _in_float64(_function))
_define("fc", "add", lambda a, b: already_opaque(a + b))
_define("fc", "subtract", lambda a, b: already_opaque(a - b))
_define("f", "divide", _rounded_correctly(_float_divide))
_define("f", "reciprocal", _rounded_correctly(jnp.reciprocal))
_define("f", "sqrt", _rounded_correctly(jnp.sqrt))
# On large arrays XLA hands its own forms of these two, and their reductions, to a library that loses NaNs.
_define("f", "maximum", lambda a, b: jnp.where((a > b) | (a != a), a, b))
_define("f", "minimum", lambda a, b: jnp.where((a < b) | (a != a), a, b))
_define("f", "exp", _exp)
_define("f", "log", _logarithm(jnp.log, math.log(2)))
_define("f", "log2", _in_float64(_logarithm(jnp.log2, 1)))
_define("f", "log10", _in_float64(_logarithm(jnp.log10, math.log10(2))))
_define("f", "arctan2", _arctan2)
_define("f", "scipy.special.expit", _expit)
_define("f", "tanh", _tanh)
_define("iuf", "sign", lambda x: jnp.where(x == 0, 0, jnp.sign(x)))
_define("iu", "power", _integer_power)
_define("i", "add_overflows", lambda a, b: (jnp.add(a, b) ^ a) & (jnp.add(a, b) ^ b) < 0)
_define("i", "subtract_overflows", lambda a, b: (jnp.subtract(a, b) ^ a) & (a ^ b) < 0)
_define("i", "multiply_overflows", _multiply_overflows)
_define("f", "exp2", lambda x: jnp.power(opaque(x.dtype.type(2)), x))
_define("f", "arctan", _in_float64(lambda x: _arctan2(x, opaque(np.float64(1)))))  # its own differs from lane to lane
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


def _unsimplified(function: Function, *operands: Any) -> Any:
    return function(*map(opaque, operands))


def function_for(name: str, dtypes: Sequence[DType]) -> Function | None:
    if name != "where" and len(set(dtypes)) > 1:
        return None
    function = _TABLE.get(name, {}).get(dtypes[-1].kind)
    if function and name not in _EXACT and dtypes[-1].kind in "fc":
        function = functools.partial(_unsimplified, function)
    if not function or dtypes[-1] != np.float16:
        return function
    if name in ("maximum", "minimum", "fmax", "fmin"):  # of two zeros NumPy takes the first, in this dtype alone
        return lambda a, b: _through_float32(function, b, a)
    return functools.partial(_through_float32, function)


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
