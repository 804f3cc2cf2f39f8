"""Powers with a small whole exponent that is known while compiling, by repeated squaring."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from dy2static.runtime.native.math.complexes import Complex, choose, divide, multiply
from dy2static.runtime.native.math.lanes import Lanes, where

_Factor = TypeVar("_Factor")
_Pair = tuple[Lanes, Lanes]  # a number and its rounding error


def _by_squaring(product: Callable[[_Factor, _Factor], _Factor], total: _Factor, base: _Factor, count: int) -> _Factor:
    """`total` times `count` factors of `base`."""
    while count:
        total = product(total, base) if count & 1 else total
        count >>= 1
        base = product(base, base) if count else base
    return total


def _pair_product(a: _Pair, b: _Pair) -> _Pair:
    rounded = a[0] * b[0]
    return rounded, a[0].fma(b[1], a[1].fma(b[0], a[0].fma(b[0], -rounded)))


def of_float(exponent: int, x: Lanes) -> Lanes:
    base = x, x.like(0)
    if exponent < 0:
        inverse = 1 / x
        base = inverse, inverse.fma(-x, 1) * inverse
    count = abs(exponent)
    while count % 2 == 0:
        base, count = _pair_product(base, base), count // 2
    power, error = _by_squaring(_pair_product, base, _pair_product(base, base), count // 2)
    return where(error.is_finite(), (power + error).with_sign_of(power), power)


def of_complex(exponent: int, z: Complex) -> Complex:
    """In NumPy's order of steps, which decides what becomes of infinities and of zero."""
    zero, one = z.real.like(0), Complex(z.real.like(1), z.real.like(0))
    power = multiply(z, multiply(z, z)) if exponent == 3 else _by_squaring(multiply, one, z, abs(exponent))
    at_zero = zero if exponent > 0 else zero.like(float("nan"))
    return choose(z.is_nonzero(), power if exponent > 0 else divide(one, power), Complex(at_zero, at_zero))
