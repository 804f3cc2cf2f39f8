"""Powers with a small exponent that is known while compiling.

Those of floats carry their rounding errors along, and so nearly always round as the C library's `pow` does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from dy2static.runtime.native.math.complexes import Complex, choose, divide, multiply
from dy2static.runtime.native.math.lanes import Lanes, where
from dy2static.runtime.native.math.outlined import libm_where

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


def of_root(exponent: float, x: Lanes) -> Lanes:
    """For an exponent of ±0.5 or ±1.5. Unlike a square root, these powers of -0.0 and minus infinity are positive."""
    root = x.sqrt()
    if exponent == 0.5:
        return where(x.is_infinite(), math.inf, abs(root))
    excess = (-root).fma(root, x) * 0.5  # the root's error, times the root
    if exponent == -0.5:
        rough = 1 / root
        power = (-excess * rough).fma(rough, (-root).fma(rough, 1)).fma(rough, rough)
    else:
        product = x * root
        error = excess.fma(root, x.fma(root, -product))
        rough = 1 / product if exponent < 0 else product
        power = (-error).fma(rough, (-product).fma(rough, 1)).fma(rough, rough) if exponent < 0 else product + error
    limit, is_zero = 2.0 ** (x.limits.maxexp // 2), x.equals(0)
    usual = where(is_zero, math.inf if exponent < 0 else 0, power)
    return libm_where(~(is_zero | (x > 1 / limit) & (x < limit)), usual, "pow", x, x.like(exponent))


def of_complex(exponent: int, z: Complex) -> Complex:
    """In NumPy's order of steps, which decides what becomes of infinities and of zero."""
    zero, one = z.real.like(0), Complex(z.real.like(1), z.real.like(0))
    power = multiply(z, multiply(z, z)) if exponent == 3 else _by_squaring(multiply, one, z, abs(exponent))
    at_zero = zero if exponent > 0 else zero.like(float("nan"))
    return choose(z.is_nonzero(), power if exponent > 0 else divide(one, power), Complex(at_zero, at_zero))
