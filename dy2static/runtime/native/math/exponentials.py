"""exp, and the functions made from it. Each writes its argument as n ln 2 + r, with a small r."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2static.runtime.native.math import coefficients
from dy2static.runtime.native.math.lanes import Lanes, polynomial, where
from dy2static.runtime.native.math.outlined import libm_where, rarely

LN2 = math.log(2)


def nearest_integer(x: Lanes, factor: float, offset: int = 0) -> tuple[Lanes, Lanes]:
    """The integer nearest to `x * factor` as a float, and bits whose low end holds it plus `offset`."""
    shifter = 1.5 * 2.0**x.limits.nmant + offset  # adding this leaves no room for a fraction
    shifted = x.mul_add(factor, shifter)
    return shifted - shifter, shifted.bits()


def exponent_bias(x: Lanes) -> int:
    return x.limits.maxexp - 1


def power_of_two(biased: Lanes, model: Lanes) -> Lanes:
    return (biased << model.limits.nmant).view(model.dtype)


def largest_safe_argument(x: Lanes) -> float:
    """Within this magnitude, exp(x) and its 2^n are normal floats."""
    return math.floor(-x.limits.minexp * LN2)


def expm1_near_zero(r: Lanes, terms: Sequence[float]) -> Lanes:
    return polynomial(r, terms).mul_add(r * r, r)


def _reduced(x: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    n, biased = nearest_integer(x, 1 / LN2, offset)
    high, low = coefficients.LN2[x.width]
    return n.mul_add(-low, n.mul_add(-high, x)), biased


def _exp_near_zero(r: Lanes) -> Lanes:
    return polynomial(r, coefficients.EXP[r.width]).mul_add(r, 1).mul_add(r, 1)


def _scaled(x: Lanes, doubly_biased: Lanes) -> Lanes:
    """x * 2^n in two halves, so that it overflows and underflows as it should."""
    half = doubly_biased >> 1
    return x * power_of_two(half, x) * power_of_two(doubly_biased - half, x)


def _grown(x: Lanes, unit: float, near_one: Lanes, n: Lanes) -> Lanes:
    """near_one * 2^n, where n is about x / unit. It is usually enough to add n to the exponent."""
    limits = x.limits

    def anywhere() -> Lanes:
        vanishes, overflows = x < (limits.minexp - limits.nmant - 3) * unit, x > (limits.maxexp + 1) * unit
        return where(vanishes, 0, where(overflows, math.inf, _scaled(near_one, n + 2 * exponent_bias(x))))

    usual = (near_one.bits() + (n << limits.nmant)).view(x.dtype)
    return rarely(~(abs(x) < (-limits.minexp - 1) * unit), usual, anywhere)


def exp(x: Lanes) -> Lanes:
    r, n = _reduced(x, 0)
    return _grown(x, LN2, _exp_near_zero(r), n)


def exp2(x: Lanes) -> Lanes:
    whole, n = nearest_integer(x, 1)
    return _grown(x, 1, _exp_near_zero((x - whole) * LN2), n)


def _moderate_expm1(x: Lanes) -> Lanes:
    r, biased = _reduced(x, exponent_bias(x))
    scale = power_of_two(biased, x)
    return expm1_near_zero(r, coefficients.EXPM1[x.width]).mul_add(scale, scale - 1)


def _saturation(x: Lanes) -> float:
    """Past this, exp(-x) is lost beside 1."""
    return (x.limits.nmant + 3) * LN2


def expm1(x: Lanes) -> Lanes:
    usual = _moderate_expm1(x.at_least(-_saturation(x))).with_sign_of(x)
    return libm_where(x > largest_safe_argument(x), usual, "expm1", x)


def sinh(x: Lanes) -> Lanes:
    grown = _moderate_expm1(abs(x))
    usual = (grown + grown / (grown + 1)) * x.like(0.5).with_sign_of(x)
    return libm_where(abs(x) > largest_safe_argument(x), usual, "sinh", x)


def cosh(x: Lanes) -> Lanes:
    r, biased = _reduced(abs(x), exponent_bias(x) - 1)
    half = _exp_near_zero(r) * power_of_two(biased, x)
    return libm_where(abs(x) > largest_safe_argument(x), half + 0.25 / half, "cosh", x)


def tanh(x: Lanes) -> Lanes:
    """The addition formula, on n ln(2) / 2, whose tanh is (2^n - 1) / (2^n + 1), and the rest."""
    size = abs(x).at_most(_saturation(x) / 2)
    n, biased = nearest_integer(size, 2 / LN2, exponent_bias(x))
    r = n.mul_add(-LN2 / 2, size)
    square = r * r
    rest = polynomial(square, coefficients.TANH[x.width]).mul_add(square * r, r)
    scale = power_of_two(biased, x)
    below, above = scale - 1, scale + 1
    return (rest.mul_add(above, below) / rest.mul_add(below, above)).with_sign_of(x)


def erf(x: Lanes) -> Lanes:
    size = abs(x).at_most(4 if x.width == 32 else 6)
    return _moderate_expm1(-polynomial(size, coefficients.ERF[x.width]).mul_add(size, size)).with_sign_of(x)


def erfc(x: Lanes) -> Lanes:
    size = abs(x).at_most(10.1 if x.width == 32 else 27.3)
    u = size / (size + coefficients.ERFC_PIVOT)
    shape = u * polynomial(u.fma(2, -1), coefficients.ERFC[x.width])
    square = size * size
    r, biased = _reduced(-square, 2 * exponent_bias(x))
    decay = _exp_near_zero(r - size.fma(size, -square))  # exp would magnify the square's rounding error
    inverse = 1 / size.fma(2, 1)
    rough = shape.fma(inverse, inverse)
    missed = (rough.fma(-2 * size, 1) - rough + shape) * inverse  # makes up for the divisor's rounding too
    tail = _scaled(decay.fma(rough, decay * missed), biased)
    return where(x < 0, 2 - tail, tail)
