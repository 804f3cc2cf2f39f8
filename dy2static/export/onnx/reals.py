"""NumPy's functions of real floats, from the few that ONNX Runtime has in float64."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from dy2static.export.onnx.graph import Wire, WireLike, select
from dy2static.ir.types import BOOL

# Pi as a sum, of which the first two terms have few enough bits that their multiples are exact.
_PI_TERMS = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)
_LARGEST_REDUCED_ANGLE = 1e6
_ERF_SWITCH, _ERF_TERMS = 1.5, 28  # a series below, and a continued fraction of three times as many terms above


def _node(op_type: str) -> Callable[..., Wire]:
    return lambda x, *others: x.then(op_type, *map(x.like, others))


exp, log, sqrt, floor, ceil, rint = map(_node, ["Exp", "Log", "Sqrt", "Floor", "Ceil", "Round"])
maximum, minimum, power = map(_node, ["Max", "Min", "Pow"])


def isnan(x: Wire) -> Wire:
    return x.then("IsNaN", dtype=BOOL)


def isinf(x: Wire) -> Wire:
    return abs(x).equals(math.inf)


def isfinite(x: Wire) -> Wire:
    return abs(x) < math.inf


def signbit(x: Wire) -> Wire:
    return (x < 0) | (1 / x < 0)


def copysign(x: Wire, sign: Wire) -> Wire:
    return abs(x) * select(signbit(sign), -1, x.like(1))


def _fmod(a: Wire, b: Wire) -> Wire:
    return a.then("Mod", b, fmod=1)


def _overshoots(a: Wire, b: Wire) -> Wire:
    """Whether `fmod` has the other sign than Python's `%`."""
    return ~_fmod(a, b).equals(0) & ((b < 0) ^ (_fmod(a, b) < 0))


def _remainder(a: Wire, b: Wire) -> Wire:
    return copysign(_fmod(a, b) + select(_overshoots(a, b), b, 0), b)


def _floor_divide(a: Wire, b: Wire) -> Wire:
    nearly_whole = (a - _fmod(a, b)) / b - _overshoots(a, b).to(a.dtype)
    whole = floor(nearly_whole) + (nearly_whole - floor(nearly_whole) > 0.5).to(a.dtype)
    return select(b.equals(0), a / b, copysign(whole, a / b))


def _cosine(x: Wire) -> Wire:
    """Older ONNX Runtimes have no Cos of float64."""
    return x.then("Cos") if x.dtype == np.float32 else 1 - 2 * (x * 0.5).then("Sin") * (x * 0.5).then("Sin")


def _sine(x: Wire, half_turns: float, plain: Callable[[Wire], Wire]) -> Wire:
    """sin(x + half_turns * pi). ONNX Runtime's float64 kernels are only absolutely accurate near their zeros."""
    if x.dtype == np.float32:
        return plain(x)
    turns = rint(x / math.pi + half_turns)
    rest = x
    for term in _PI_TERMS:
        rest = rest - (turns - half_turns) * term
    reduced = rest.then("Sin") * (1 - 4 * (turns * 0.5 - floor(turns * 0.5)))
    return select((abs(x) < _LARGEST_REDUCED_ANGLE) & (abs(x) > 1), reduced, plain(x))


def sin(x: Wire) -> Wire:
    return _sine(x, 0, _node("Sin"))


def cos(x: Wire) -> Wire:
    return _sine(x, 0.5, _cosine)


def _arctan(x: Wire) -> Wire:
    """The float32 result, plus the tangent of what it lacks."""
    x = maximum(minimum(x, 1e100), -1e100)
    rough = x.to(np.float32).then("Atan").to(x.dtype)
    sine, cosine = rough.then("Sin"), cos(rough)
    return copysign(rough + (x * cosine - sine) / (cosine + x * sine), x)


def arctan2(y: Wire, x: Wire) -> Wire:
    slope = select(isinf(x) & isinf(y), 1, select(y.equals(0) & ~isnan(x), 0, abs(y / x)))
    return copysign(select(signbit(x), math.pi - _arctan(slope), _arctan(slope)), y)


def _log1p(x: Wire) -> Wire:
    """Kahan's way: the rounding of `1 + x` cancels in the quotient."""
    rounded = 1 + x
    return select(rounded.equals(1) | x.equals(math.inf), x, log(rounded) * (x / (rounded - 1)))


def _expm1(x: Wire) -> Wire:
    rounded = exp(x)
    return select(rounded.equals(1), x, select(abs(x) < 1, (rounded - 1) * (x / log(rounded)), rounded - 1))


def _half_exp(x: Wire) -> Wire:
    """Overflows no sooner than it must."""
    return exp(abs(x) * 0.5) * 0.5 * exp(abs(x) * 0.5)


def sinh(x: Wire) -> Wire:
    grown = _expm1(abs(x))
    return copysign(select(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5, _half_exp(x)), x)


def cosh(x: Wire) -> Wire:
    return select(abs(x) < 20, (exp(x) + exp(-x)) * 0.5, _half_exp(x))


def _arcsinh(x: Wire) -> Wire:
    near = _log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)))
    return copysign(select(abs(x) < 1e9, near, log(abs(x)) + math.log(2)), x)


def _arccosh(x: Wire) -> Wire:
    return select(x < 1e9, _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)), log(x) + math.log(2))


def _logarithm(x: Wire, base: float) -> Wire:
    """Exact at the powers of the base."""
    result = log(x) / math.log(base)
    return select(power(x.like(base), rint(result)).equals(x) & (x > 1e-307), rint(result) + 0.0, result)


def _cbrt(x: Wire) -> Wire:
    rough = copysign(power(abs(x), 1 / 3), x)
    return select(isfinite(x) & ~x.equals(0), rough - (rough - x / (rough * rough)) / 3, x)


def hypot(a: Wire, b: Wire) -> Wire:
    larger = maximum(abs(a), abs(b))
    scale = select(larger > 2.0**500, 2.0**-600, select(larger < 2.0**-500, 2.0**600, a.like(1)))
    a, b = a * scale, b * scale
    return select(isinf(a) | isinf(b), math.inf, sqrt(a * a + b * b) / scale)


def _logaddexp(a: Wire, b: Wire, raised: Callable[[Wire], Wire], log_of_base: float) -> Wire:
    return maximum(a, b) + _log1p(raised(select(a.equals(b), 0, -abs(a - b)))) / log_of_base


def _exp2(x: Wire) -> Wire:
    return power(x.like(2), x)


def _ldexp(x: Wire, exponent: Wire) -> Wire:
    exponent = maximum(minimum(exponent.to(x.dtype), 3000), -3000)
    third = rint(exponent / 3)
    return x * _exp2(third) * _exp2(third) * _exp2(exponent - 2 * third)


def _erf_near_zero(x: Wire) -> Wire:
    total: WireLike = 1
    for term in range(_ERF_TERMS, 0, -1):
        total = 1 + x * x * (1 / (term + 0.5)) * total
    return x * exp(-(x * x)) * total * (2 / math.sqrt(math.pi))


def _erfc_far_out(x: Wire) -> Wire:
    fraction = x
    for term in range(3 * _ERF_TERMS, 0, -1):
        fraction = x + (term / 2) / fraction
    return exp(-(x * x)) / (fraction * math.sqrt(math.pi))


def _erf(x: Wire) -> Wire:
    if x.dtype == np.float32:
        return select(isnan(x), x, x.then("Erf"))
    return select(abs(x) < _ERF_SWITCH, _erf_near_zero(x), copysign(1 - _erfc_far_out(abs(x)), x))


def _erfc(x: Wire) -> Wire:
    tail = _erfc_far_out(abs(x))
    return select(abs(x) < _ERF_SWITCH, 1 - _erf_near_zero(x), select(x < 0, 2 - tail, tail))


FUNCTIONS: dict[str, Callable[..., Wire]] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "power": power,
    "float_power": power,
    "fabs": abs,
    "sign": lambda x: select(isnan(x), x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype)),
    "signbit": signbit,
    "copysign": copysign,
    "heaviside": lambda x, at_zero: select(x.equals(0), at_zero, select(isnan(x), x, (x > 0).to(x.dtype))),
    "maximum": lambda a, b: select(isnan(a) | (a > b), a, b),  # Max leaves open which of two zeros it takes
    "minimum": lambda a, b: select(isnan(a) | (a < b), a, b),
    "fmax": lambda a, b: select(isnan(b) | (a > b), a, b),
    "fmin": lambda a, b: select(isnan(b) | (a < b), a, b),
    "floor": floor,
    "ceil": ceil,
    "rint": rint,
    "trunc": lambda x: select(x < 0, ceil(x), floor(x)),
    "isnan": isnan,
    "isinf": isinf,
    "isfinite": isfinite,
    "sqrt": sqrt,
    "exp": exp,
    "exp2": _exp2,
    "log": log,
    "sin": sin,
    "cos": cos,
    "tanh": lambda x: select(abs(x) < 1e-30, x, x.then("Tanh")),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "scipy.special.erf": _erf,
    "scipy.special.expit": lambda x: 1 / (1 + exp(-x)),
    "scipy.special.xlogy": lambda x, y: select(x.equals(0) & ~isnan(y), 0, x * log(y)),
}

# These take float64 alone. Narrower floats are widened for them, and so come out rounded correctly.
DOUBLE_FUNCTIONS: dict[str, Callable[..., Wire]] = {
    "tan": lambda x: sin(x) / cos(x),
    "arcsin": lambda x: _arctan(x / sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * _arctan(sqrt(1 - x) / sqrt(1 + x)),
    "arctan": _arctan,
    "arctan2": arctan2,
    "sinh": sinh,
    "cosh": cosh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: copysign(_log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x),
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda x: _logarithm(x, 2),
    "log10": lambda x: _logarithm(x, 10),
    "logaddexp": lambda a, b: _logaddexp(a, b, exp, 1),
    "logaddexp2": lambda a, b: _logaddexp(a, b, _exp2, math.log(2)),
    "cbrt": _cbrt,
    "hypot": hypot,
    "ldexp": _ldexp,
    "scipy.special.erfc": _erfc,
    "scipy.special.ndtr": lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5,
    "scipy.special.logit": lambda p: select(abs(p - 0.5) < 0.2, _log1p((2 * p - 1) / (1 - p)), log(p / (1 - p))),
    "scipy.special.log_expit": lambda x: -(_log1p(exp(-abs(x))) - minimum(x, 0)),
}
