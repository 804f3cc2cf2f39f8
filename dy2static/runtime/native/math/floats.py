"""The ufuncs on real floats, and which of them the C library computes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from dy2static.runtime.native.math import exponentials, lanes, logarithms, trigonometry
from dy2static.runtime.native.math.lanes import Lanes, where
from dy2static.runtime.native.math.outlined import libm, libm_where

Formula = Callable[..., Lanes]


def _fused_or_libm(formula: Formula, name: str) -> Formula:
    """A formula that needs a fused multiply-add."""
    return lambda *operands: formula(*operands) if lanes.has_fma() else libm(name, *operands)


def _fused_fmod(a: Lanes, b: Lanes) -> Lanes:
    """While the quotient is an exact integer, it is at most one too large, and the fused rest is exact."""
    size, step = abs(a), abs(b)
    quotient = (size / step).intrinsic("trunc")
    rest = (-quotient).fma(step, size)
    usual = where(rest < 0, rest + step, rest).with_sign_of(a)
    return libm_where((quotient >= 2.0**a.limits.nmant) | step.equals(math.inf), usual, "fmod", a, b)


fmod = _fused_or_libm(_fused_fmod, "fmod")
sin = _fused_or_libm(trigonometry.sin, "sin")
cos = _fused_or_libm(trigonometry.cos, "cos")
_power = _fused_or_libm(logarithms.power, "pow")
_erfc = _fused_or_libm(exponentials.erfc, "erfc")


def _has_other_sign(rest: Lanes, b: Lanes) -> Lanes:
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Lanes, b: Lanes) -> Lanes:
    rest = fmod(a, b)
    return where(_has_other_sign(rest, b), rest + b, rest.with_sign_of(b))


def _floor_divide(a: Lanes, b: Lanes) -> Lanes:
    """Python's definition, which agrees with the remainder where flooring the rounded quotient would not."""
    rest, plain = fmod(a, b), a / b
    quotient = (a - rest) / b
    quotient = where(_has_other_sign(rest, b), quotient - 1, quotient)
    floor = quotient.intrinsic("floor")
    nearest = where(quotient - floor > 0.5, floor + 1, floor)
    return where(b.equals(0), plain, where(quotient.equals(0), a.like(0).with_sign_of(plain), nearest))


def _maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a.is_nan(), a, b).at_least(a)


def _minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a.is_nan(), a, b).at_most(a)


def _step(x: Lanes, below: float, at_zero: Lanes) -> Lanes:
    return where(x > 0, 1, where(x < 0, below, where(x.equals(0), at_zero, x)))


def _to_radians(x: Lanes) -> Lanes:
    return x * float(x.dtype.type(math.pi) / 180)


def _to_degrees(x: Lanes) -> Lanes:
    return x * float(180 / x.dtype.type(math.pi))


ON_FLOATS: dict[str, Formula] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": fmod,
    "absolute": abs,
    "fabs": abs,
    "copysign": Lanes.with_sign_of,
    "sign": lambda x: _step(x, -1, x.like(0)),
    "heaviside": lambda x, at_zero: _step(x, 0, at_zero),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda a, b: where(b.is_nan(), a, b.at_least(a)),
    "fmin": lambda a, b: where(b.is_nan(), a, b.at_most(a)),
    "clip": lambda x, low, high: _minimum(high, _maximum(low, x)),
    **{name: operator.methodcaller("intrinsic", name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "isnan": Lanes.is_nan,
    "isinf": Lanes.is_infinite,
    "isfinite": Lanes.is_finite,
    "signbit": Lanes.sign_bit,
    "deg2rad": _to_radians,
    "radians": _to_radians,
    "rad2deg": _to_degrees,
    "degrees": _to_degrees,
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": _fused_or_libm(logarithms.log10, "log10"),
    "log1p": logarithms.log1p,
    "logaddexp": logarithms.logaddexp,
    "cbrt": logarithms.cbrt,
    "power": _power,
    "float_power": _power,
    "sin": sin,
    "cos": cos,
    "tan": _fused_or_libm(trigonometry.tan, "tan"),
    "arcsin": _fused_or_libm(trigonometry.arcsin, "asin"),
    "arccos": _fused_or_libm(trigonometry.arccos, "acos"),
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "hypot": trigonometry.hypot,
    "arcsinh": logarithms.arcsinh,
    "arccosh": logarithms.arccosh,
    "arctanh": logarithms.arctanh,
    "nextafter": functools.partial(libm, "nextafter"),
    "scipy.special.erf": exponentials.erf,
    "scipy.special.erfc": _erfc,
    "scipy.special.ndtr": lambda x: 0.5 * _erfc(x * -math.sqrt(0.5)),
    "scipy.special.expit": lambda x: 1 / (1 + exponentials.exp(-x)),
}
