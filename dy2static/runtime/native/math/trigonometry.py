"""Circular functions, their inverses, and the length of a vector."""

from __future__ import annotations

import math

from dy2static.runtime.native.math import coefficients
from dy2static.runtime.native.math.exponentials import nearest_integer
from dy2static.runtime.native.math.lanes import Lanes, polynomial, where
from dy2static.runtime.native.math.outlined import libm_where


def _within_quadrant(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """For |x| = n π/2 + r: sin(r), cos(r), and bits that end in n. A sine and a cosine of one x share all this."""
    r = abs(x)
    n, quadrant = nearest_integer(r, 2 / math.pi)
    for part in coefficients.HALF_PI[x.width]:
        r = n.fma(-part, r)
    square = r * r
    sine = polynomial(square, coefficients.SIN[x.width]).fma(square * r, r)
    cosine = polynomial(square, coefficients.COS[x.width]).fma(square, -0.5).fma(square, 1)
    return sine, cosine, quadrant


def _is_odd(quadrant: Lanes, x: Lanes) -> Lanes:
    return (quadrant << (x.width - 1)).view(x.dtype).sign_bit()


def _flipped(x: Lanes, sign: Lanes) -> Lanes:
    """x, negated where the top bit of `sign` is set."""
    return (x.bits() ^ (sign & (1 << x.width - 1))).view(x.dtype)


def _unless_huge(name: str, usual: Lanes, x: Lanes) -> Lanes:
    """Three floats hold too little of π for huge arguments."""
    return libm_where(abs(x) > (2.0**17 if x.width == 32 else 2.0**36), usual, name, x)


def sin(x: Lanes) -> Lanes:
    sine, cosine, quadrant = _within_quadrant(x)
    sign = (quadrant << (x.width - 2)) ^ x.bits()
    return _unless_huge("sin", _flipped(where(_is_odd(quadrant, x), cosine, sine), sign), x)


def cos(x: Lanes) -> Lanes:
    sine, cosine, quadrant = _within_quadrant(x)
    sign = (quadrant + 1) << (x.width - 2)
    return _unless_huge("cos", _flipped(where(_is_odd(quadrant, x), sine, cosine), sign), x)


def tan(x: Lanes) -> Lanes:
    sine, cosine, quadrant = _within_quadrant(x)
    odd = _is_odd(quadrant, x)
    return _unless_huge("tan", _flipped(where(odd, -cosine, sine) / where(odd, sine, cosine), x.bits()), x)


def _first_quadrant_angle(ratio: Lanes, is_steep: Lanes) -> Lanes:
    """`ratio` is the shorter side over the longer."""
    square = ratio * ratio
    angle = polynomial(square, coefficients.ARCTAN[ratio.width]).mul_add(square * ratio, ratio)
    return where(is_steep, math.pi / 2 - angle, angle)


def arctan(x: Lanes) -> Lanes:
    size = abs(x)
    return _first_quadrant_angle(size.at_most(1 / size), size > 1).with_sign_of(x)


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = where(is_steep, run, rise) / where(is_steep, rise, run)
    ratio = where(rise.equals(run), where(rise.equals(0), rise, 1), ratio)  # 0 / 0 and inf / inf
    angle = _first_quadrant_angle(ratio, is_steep)
    return where(x.sign_bit(), math.pi - angle, angle).with_sign_of(y)


def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, (-x).fma(x, 1).sqrt())


def arccos(x: Lanes) -> Lanes:
    return arctan2((-x).fma(x, 1).sqrt(), x)


def hypot(a: Lanes, b: Lanes) -> Lanes:
    square = a * a + b * b  # not fused, or the operands' order would matter
    is_safe = (square >= float(a.limits.smallest_normal / a.limits.eps)) & (square < math.inf)
    is_zero = (a.bits() | b.bits()).view(a.dtype).equals(0)
    return libm_where(~(is_safe | is_zero), square.sqrt(), "hypot", a, b)
