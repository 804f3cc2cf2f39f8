"""NumPy's functions of complex numbers, each held as a pair of real tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from dy2static.export.onnx import reals
from dy2static.export.onnx.graph import Wire, select

# What holds one of a Program's values: one wire, or for complex numbers the real and the imaginary part.
Parts: TypeAlias = tuple[Wire, ...]


def where(test: Wire, a: Parts, b: Parts) -> Parts:
    return tuple(select(test, x, y) for x, y in zip(a, b))


def multiply(a: Parts, b: Parts, times: Callable[[Wire, Wire], Wire] = Wire.__mul__) -> Parts:
    return times(a[0], b[0]) - times(a[1], b[1]), times(a[0], b[1]) + times(a[1], b[0])


def _quotient(a: Parts, b: Parts) -> Parts:
    """Smith's way, as in NumPy: by the ratio of the divisor's smaller part to its larger."""

    def by_first(a: Parts, b: Parts) -> Parts:
        ratio = b[1] / b[0]
        scale = 1 / (b[0] + b[1] * ratio)
        return (a[0] + a[1] * ratio) * scale, (a[1] - a[0] * ratio) * scale

    return where(abs(b[0]) >= abs(b[1]), by_first(a, b), by_first((a[1], -a[0]), (b[1], -b[0])))


def _divide(a: Parts, b: Parts) -> Parts:
    return where(_is_zero(b), (a[0] / abs(b[0]), a[1] / abs(b[1])), _quotient(a, b))


def _reciprocal(z: Parts) -> Parts:
    def by_first(x: Wire, y: Wire) -> Parts:
        return 1 / (x + y * (y / x)), -(y / x) / (x + y * (y / x))

    return where(abs(z[0]) >= abs(z[1]), by_first(*z), tuple(-part for part in by_first(z[1], z[0])[::-1]))


def _is_zero(z: Parts) -> Wire:
    return z[0].equals(0) & z[1].equals(0)


def _equal(a: Parts, b: Parts) -> Wire:
    return a[0].equals(b[0]) & a[1].equals(b[1])


def _scaled(size: Wire, factor: Wire) -> Wire:
    """A factor of zero wins over an infinite size."""
    return select(factor.equals(0) & ~reals.isfinite(size), factor, size * factor)


def _exp(z: Parts) -> Parts:
    half = reals.exp(z[0] * 0.5)  # the whole may overflow where the parts do not
    angle = select(z[0].equals(-math.inf) & ~reals.isfinite(z[1]), reals.copysign(z[1].like(0), z[1]), z[1])
    real = select(z[0].equals(math.inf) & ~reals.isfinite(z[1]), math.inf, half * reals.cos(angle) * half)
    return real, _scaled(half, _scaled(half, reals.sin(angle)))


def _log(z: Parts) -> Parts:
    return reals.log(reals.hypot(*z)), reals.arctan2(z[1], z[0])


def _sqrt(z: Parts) -> Parts:
    x, y = z
    larger = select(reals.isinf(y), math.inf, reals.sqrt(abs(x) * 0.5 + reals.hypot(x * 0.5, y * 0.5)))
    smaller = select(reals.isinf(y), math.inf, select(_is_zero(z), 0, abs(y) / (2 * larger)))
    real, imaginary = where(x < 0, (smaller, larger), (larger, smaller))
    return real, reals.copysign(imaginary, y)


def _power(a: Parts, b: Parts) -> Parts:
    zero, one, nan = map(a[0].like, (0, 1, math.nan))
    if b[1].is_always(0) and (count := next((n for n in range(1, 100) if b[0].is_always(n)), 0)):
        result = a
        for bit in f"{count:b}"[1:]:
            result = multiply(multiply(result, result), a) if bit == "1" else multiply(result, result)
        return result
    of_zero = where(b[0] > 0, (zero, zero), (nan, nan))
    return where(_is_zero(b), (one, zero), where(_is_zero(a), of_zero, _exp(multiply(b, _log(a)))))


FUNCTIONS: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "multiply": multiply,
    "square": lambda z: multiply(z, z),
    "divide": _divide,
    "reciprocal": _reciprocal,
    "positive": lambda z: z,
    "negative": lambda z: (-z[0], -z[1]),
    "conjugate": lambda z: (z[0], -z[1]),
    "rint": lambda z: (reals.rint(z[0]), reals.rint(z[1])),
    "equal": lambda a, b: (_equal(a, b),),
    "not_equal": lambda a, b: (~_equal(a, b),),
    "isnan": lambda z: (reals.isnan(z[0]) | reals.isnan(z[1]),),
    "isinf": lambda z: (reals.isinf(z[0]) | reals.isinf(z[1]),),
    "isfinite": lambda z: (reals.isfinite(z[0]) & reals.isfinite(z[1]),),
}

OF_FINITE_NUMBERS = ("sin", "cos", "power")  # C has rules of its own for their infinities

# These take parts of float64 alone.
DOUBLE_FUNCTIONS: dict[str, Callable[..., Parts]] = {
    "absolute": lambda z: (reals.hypot(*z),),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "power": _power,
    "sin": lambda z: (_scaled(reals.cosh(z[1]), reals.sin(z[0])), reals.cos(z[0]) * reals.sinh(z[1])),
    "cos": lambda z: (reals.cos(z[0]) * reals.cosh(z[1]), -_scaled(reals.sinh(z[1]), reals.sin(z[0]))),
}
