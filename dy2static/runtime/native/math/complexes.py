"""The ufuncs on complex numbers, each held as a real and an imaginary part."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dy2static.ir.types import DType
from dy2static.runtime.native.math import floats
from dy2static.runtime.native.math.exponentials import exp, largest_safe_argument
from dy2static.runtime.native.math.lanes import Lanes, has_fma, where
from dy2static.runtime.native.math.trigonometry import hypot


class Complex(NamedTuple):
    real: Lanes
    imag: Lanes

    def is_nan(self) -> Lanes:
        return self.real.is_nan() | self.imag.is_nan()

    def is_nonzero(self) -> Lanes:
        return self.real.differs(0) | self.imag.differs(0)


def choose(mask: Lanes, a: Complex, b: Complex) -> Complex:
    return Complex(where(mask, a.real, b.real), where(mask, a.imag, b.imag))


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _square(z: Complex) -> Complex:
    cross = z.real * z.imag
    return Complex(z.real * z.real - z.imag * z.imag, cross + cross)


def _fused_product(a: Complex, b: Complex) -> Complex:
    return Complex(a.real.fma(b.real, -(a.imag * b.imag)), a.real.fma(b.imag, a.imag * b.real))


@functools.cache
def in_arrays(function: str, dtype: DType) -> str:
    """The name of the formula with the bits that NumPy gives for arrays. On most CPUs it fuses their products."""
    if dtype.kind != "c" or function not in ("multiply", "square") or not has_fma():
        return function
    part = 1 + float(np.finfo(dtype).eps)
    z = np.full(64, complex(part, part), dtype)  # its square is imaginary, unless only one product is rounded
    return f"fused_{function}" if (z * z if function == "multiply" else np.square(z)).real.all() else function


def _by_larger_part(z: Complex) -> tuple[Lanes, Lanes, Lanes]:
    """Smith's method: whether the real part is the larger, the smaller over the larger, and |z|² over the larger."""
    is_flat = abs(z.real) >= abs(z.imag)
    larger, smaller = choose(is_flat, z, Complex(z.imag, z.real))
    ratio = smaller / larger
    return is_flat, ratio, larger + smaller * ratio


def divide(a: Complex, b: Complex) -> Complex:
    is_flat, ratio, size = _by_larger_part(b)
    flat = Complex(a.real + a.imag * ratio, a.imag - a.real * ratio)
    steep = Complex(a.real * ratio + a.imag, a.imag * ratio - a.real)
    real, imag = choose(b.is_nonzero(), choose(is_flat, flat, steep), a)
    scale = where(b.is_nonzero(), 1 / size, math.inf)
    return Complex(real * scale, imag * scale)


def _reciprocal(z: Complex) -> Complex:
    is_flat, ratio, size = _by_larger_part(z)
    return Complex(where(is_flat, 1, ratio) / size, -where(is_flat, ratio, 1) / size)


def _exp(z: Complex) -> Complex:
    """A huge modulus is applied in two halves, since its product with a sine may still be finite."""
    is_huge = z.real > largest_safe_argument(z.real)
    first = exp(where(is_huge, z.real * 0.5, z.real))
    second = where(is_huge, first, 1)
    real, imag = floats.cos(z.imag) * first * second, floats.sin(z.imag) * first * second
    has_no_angle = z.real.is_infinite() & ~z.imag.is_finite()
    imag = where(has_no_angle & (z.real < 0), first.with_sign_of(z.imag), imag)
    return Complex(where(has_no_angle, first, real), where(z.imag.equals(0), z.imag, imag))


def _precedes(a: Complex, b: Complex, on_tie: Lanes) -> Lanes:
    """NumPy's order: by the real parts, then by the imaginary ones."""
    return where(a.real.equals(b.real), on_tie, (a.real < b.real) & ~(a.imag.is_nan() | b.imag.is_nan()))


def _less(a: Complex, b: Complex) -> Lanes:
    return _precedes(a, b, a.imag < b.imag)


def _less_equal(a: Complex, b: Complex) -> Lanes:
    return _precedes(a, b, a.imag <= b.imag)


ON_COMPLEXES: dict[str, Callable[..., Lanes | Complex]] = {
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": multiply,
    "divide": divide,
    "square": _square,
    "fused_multiply": _fused_product,
    "fused_square": lambda z: _fused_product(z, z),
    "reciprocal": _reciprocal,
    "positive": lambda z: z,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "rint": lambda z: Complex(z.real.intrinsic("rint"), z.imag.intrinsic("rint")),
    "absolute": lambda z: hypot(*z),
    "exp": _exp,
    "equal": lambda a, b: a.real.equals(b.real) & a.imag.equals(b.imag),
    "not_equal": lambda a, b: a.real.differs(b.real) | a.imag.differs(b.imag),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
    "maximum": lambda a, b: choose(a.is_nan() | _less_equal(b, a), a, b),
    "minimum": lambda a, b: choose(a.is_nan() | _less_equal(a, b), a, b),
    "fmax": lambda a, b: choose(b.is_nan() | _less_equal(b, a), a, b),
    "fmin": lambda a, b: choose(b.is_nan() | _less_equal(a, b), a, b),
    "isnan": Complex.is_nan,
    "isinf": lambda z: z.real.is_infinite() | z.imag.is_infinite(),
    "isfinite": lambda z: z.real.is_finite() & z.imag.is_finite(),
    "where": choose,
}
