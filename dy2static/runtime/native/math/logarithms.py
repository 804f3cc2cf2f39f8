"""Logarithms and powers. Each writes its argument as 2^k (1 + f), and log(1 + f) as 2 atanh(f / (2 + f))."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dy2static.ir.types import FLOAT64
from dy2static.runtime.native.math import coefficients
from dy2static.runtime.native.math.exponentials import (
    LN2,
    exp,
    expm1_near_zero,
    exponent_bias,
    largest_safe_argument,
    nearest_integer,
    power_of_two,
)
from dy2static.runtime.native.math.lanes import Lanes, polynomial, where
from dy2static.runtime.native.math.outlined import libm_where, outlined, rarely

_TWO_THIRDS_REST = 2.0**-53 / 3  # what rounding 2/3 to float64 loses


def _bits_of(number: float, model: Lanes) -> int:
    return int(model.dtype.type(number).view(f"uint{model.width}"))


def _split(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """k, k plus the bias as an integer, and f, for a positive normal x. 1 + f lies within a factor of √2 of 1."""
    places, low_end = x.limits.nmant, _bits_of(math.sqrt(0.5), x)
    moved = x.bits() + (_bits_of(1, x) - low_end)
    biased = moved >> places
    k = (biased | _bits_of(2.0**places, x)).view(x.dtype) - (2.0**places + exponent_bias(x))
    return k, biased, ((moved & (2**places - 1)) + low_end).view(x.dtype) - 1


def _log1p_near_zero(f: Lanes, terms: Sequence[float]) -> Lanes:
    s = f / (f + 2)
    square = s * s
    return polynomial(square, terms).mul_add(square, -f).mul_add(s, f)


def _joined(k: Lanes, f: Lanes) -> Lanes:
    high, low = coefficients.LN2[f.width]
    return k.mul_add(high, k.mul_add(low, _log1p_near_zero(f, coefficients.LOG[f.width])))


def _is_not_normal(x: Lanes) -> Lanes:
    """Whether x is anything but a positive normal float."""
    least = _bits_of(float(x.limits.smallest_normal), x)
    return x.bits() - least >= _bits_of(np.inf, x) - least  # which LLVM would make many instructions of in floats


def _with_special_values(name: str, usual: Lanes, x: Lanes) -> Lanes:
    def repair(usual: Lanes, x: Lanes) -> Lanes:
        special = where(x.equals(0), -np.inf, where(x < 0, np.nan, x))
        subnormal = (x > 0) & (x < float(x.limits.smallest_normal))
        return libm_where(subnormal, where(_is_not_normal(x), special, usual), name, x)

    return rarely(_is_not_normal(x), usual, lambda: outlined(name, repair, usual, x))


def log(x: Lanes) -> Lanes:
    k, _, f = _split(x)
    return _with_special_values("log", _joined(k, f), x)


def log2(x: Lanes) -> Lanes:
    k, _, f = _split(x)
    return _with_special_values("log2", _log1p_near_zero(f, coefficients.LOG[x.width]).mul_add(1 / LN2, k), x)


def log10(x: Lanes) -> Lanes:
    """Keeps the low parts, so that powers of ten give integers: people count digits with this."""
    k, _, f = _split(x)
    (two, two_low), (e, e_low) = coefficients.LOG10_2[x.width], coefficients.LOG10_E[x.width]
    whole = k * two
    low = k.fma(two_low, k.fma(two, -whole))
    fraction = _log1p_near_zero(f, coefficients.LOG[x.width])
    return _with_special_values("log10", whole + fraction.fma(e, fraction.fma(e_low, low)), x)


def _moderate_log1p(x: Lanes) -> Lanes:
    k, biased, _ = _split(x + 1)
    inverse = power_of_two(2 * exponent_bias(x) - biased, x)
    return _joined(k, x.mul_add(inverse, inverse - 1))  # f, from x itself, since x + 1 was rounded


def log1p(x: Lanes) -> Lanes:
    unusual = ~((x > -1) & (x < float(x.limits.max) / 8))
    return libm_where(unusual, _moderate_log1p(x).with_sign_of(x), "log1p", x)


def arctanh(x: Lanes) -> Lanes:
    size = abs(x)
    usual = 0.5 * _moderate_log1p((size + size) / (1 - size))
    return libm_where(~(size < 1), usual.with_sign_of(x), "atanh", x)


def arcsinh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    usual = _moderate_log1p(size + square / (1 + (square + 1).sqrt()))
    return libm_where(~square.is_finite(), usual.with_sign_of(x), "asinh", x)


def arccosh(x: Lanes) -> Lanes:
    excess = x - 1
    square = excess * (x + 1)
    return libm_where(~((excess >= 0) & square.is_finite()), _moderate_log1p(excess + square.sqrt()), "acosh", x)


def logaddexp(a: Lanes, b: Lanes) -> Lanes:
    gap = where(a.equals(b), 0, abs(a - b))  # equal infinities have no gap either
    return a.at_least(b) + _moderate_log1p(exp(-gap))


def cbrt(x: Lanes) -> Lanes:
    """A Newton step on an estimate makes the roots of perfect cubes exact."""
    size = abs(x)
    k, _, f = _split(size)
    estimate = exp(_joined(k, f) * (1 / 3))
    root = (size / (estimate * estimate) - estimate).mul_add(1 / 3, estimate)
    return libm_where(_is_not_normal(size), root.with_sign_of(x), "cbrt", x)


def power(x: Lanes, y: Lanes) -> Lanes:
    """Keeps enough extra bits that a power which a float can hold comes out exactly."""
    size = abs(x)
    magnitude, in_range = _single_power(size, y) if x.width == 32 else _double_power(size, y)
    vanishes = x.equals(0) & (y > 0)
    magnitude = where(vanishes, 0, magnitude)
    is_whole, half = y.intrinsic("rint").equals(y), y * 0.5
    usual = where(is_whole & half.intrinsic("rint").differs(half), magnitude.with_sign_of(x), magnitude)
    ordinary = in_range & ~_is_not_normal(size) & (is_whole | (x > 0))
    return libm_where(~(ordinary | vanishes), usual, "pow", x, y)


def _single_power(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    k, _, f = _split(x.cast("fpext", FLOAT64))
    exponent = k.fma(LN2, _log1p_near_zero(f, coefficients.SHORT_LOG)) * y.cast("fpext", FLOAT64)
    n, biased = nearest_integer(exponent, 1 / LN2, exponent_bias(f))
    scale = power_of_two(biased, f)
    result = expm1_near_zero(n.fma(-LN2, exponent), coefficients.SHORT_EXP).fma(scale, scale)
    return result.cast("fptrunc", x.dtype), abs(exponent) < largest_safe_argument(f)


def _double_power(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    logarithm, logarithm_low = _long_log(x)
    exponent = logarithm * y
    exponent_low = logarithm_low.fma(y, logarithm.fma(y, -exponent))
    n, biased = nearest_integer(exponent, 1 / LN2, exponent_bias(x))
    high, low = coefficients.LN2[64]
    r_high, r_low = n.fma(-high, exponent), n.fma(-low, exponent_low)
    r = r_high + r_low
    head, head_low = _exact_sum(x.like(1), r_high)
    result = head + polynomial(r, coefficients.EXPM1[64]).fma(r * r, r_low + head_low)
    return result * power_of_two(biased, x), abs(exponent) < largest_safe_argument(x)


def _exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """log(x) to about 64 bits, as the sum of two floats."""
    k, _, f = _split(x)
    divisor, divisor_low = _exact_sum(f.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = s.fma(s, -square).fma(s, square.fma(s, -cube))
    factor, factor_low = _exact_sum(f.like(2 / 3), polynomial(square, coefficients.LONG_LOG) * square)
    tail = cube * factor
    tail_low = cube_low.fma(factor, cube.fma(factor_low + _TWO_THIRDS_REST, cube.fma(factor, -tail)))
    slope = square.fma(square.fma(2, 2), 2)  # of 2 atanh(s)
    high, low = coefficients.LN2[64]
    head, head_low = _exact_sum(k * high, s + s)
    total, total_low = _exact_sum(head, tail)
    return total, (head_low + total_low) + k.fma(low, s_low.fma(slope, tail_low))
