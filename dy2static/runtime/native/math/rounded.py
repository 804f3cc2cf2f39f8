"""The C library's `exp`, `log`, `pow`, `sin` and `cos` in vectors, bit for bit, or else NaN.

glibc's results are off by little more than half a unit in the last place. So where the true value is not close to
halfway between two floats, it must give the nearest. These formulas find the true value in twice the precision, with
a bound on their own error, and give NaN in the few lanes that are too close to call. Those ask the library.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dy2static.runtime.native.math.exponentials import exponent_bias, nearest_integer, power_of_two
from dy2static.runtime.native.math.lanes import Lanes, has_fma, polynomial, where

# By how many units in the last place glibc may miss the true value before it rounds, with a margin.
_EXP_SLACK, _LOG_SLACK, _POW_SLACK, _TRIGONOMETRIC_SLACK = 0.014, 0.024, 0.02, 0.056
_ROUNDING = 2.0**-53
_LN2 = math.log(2), 2.3190468138462996e-17
_HALF_PI = math.pi / 2, 6.123233995736766e-17
_SIXTH = 1 / 6, float(Fraction(1, 6) - Fraction(1 / 6))


class _Estimate(NamedTuple):
    """The true value is within `error` of `high + low`."""

    high: Lanes
    low: Lanes
    error: Lanes

    def normalized(self) -> _Estimate:
        return _Estimate(*_sum(self.high, self.low), self.error)

    def rounded(self, slack: float) -> Lanes:
        high, low, error = self.normalized()
        is_clear = (low + error.with_sign_of(low)).fma(1 / (1 - 2 * slack), high).equals(high)
        return where(is_clear, high, math.nan)


@functools.cache
def is_available() -> bool:
    """Older versions of glibc, and other libraries, promise less."""
    try:
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
        return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28) and has_fma()
    except (AttributeError, OSError, ValueError):
        return False


def _sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    product = a * b
    return product, a.fma(b, -product)


def _exponential(x: Lanes, rest: Lanes | None, doubt: Lanes | None, slack: float) -> Lanes:
    """Of `x + rest`, which is known to within `doubt`."""
    n, biased = nearest_integer(x, 1 / _LN2[0], exponent_bias(x))
    r, r_low = n.fma(-_LN2[0], x), n * -_LN2[1] if rest is None else n.fma(-_LN2[1], rest)
    half = r * 0.5
    linear, lost = _sum(r.like(1), r)
    high = r.fma(half, linear)
    low = (r * half * r).fma(
        polynomial(r, [2 / math.factorial(k) for k in range(3, 16)]), lost + r.fma(half, linear - high)
    )
    low = r_low.fma(high + low, low)
    error = abs(low) * (8 * _ROUNDING)
    error = error if doubt is None else doubt.fma(1.5, error)
    usual = _Estimate(high, low, error).rounded(slack) * power_of_two(biased, x)
    return where(abs(x) < 700, usual, where(x < -760, x.like(0), math.nan))


def exp(x: Lanes) -> Lanes:
    return _exponential(x, None, None, _EXP_SLACK)


def _logarithm(x: Lanes) -> _Estimate:
    """For x = 2^n m, with s = (m - 1) / (m + 1), it is n ln 2 + 2 (s + s³/3 + ...)."""
    fraction_bits, root_of_half = x.limits.nmant, int(np.float64(math.sqrt(0.5)).view(np.uint64))
    biased = (x.bits() + ((exponent_bias(x) << fraction_bits) - root_of_half)) >> fraction_bits
    m = (x.bits() - ((biased - exponent_bias(x)) << fraction_bits)).view(x.dtype)
    n = (biased | x.like(2.0**fraction_bits).bits()).view(x.dtype) - (2.0**fraction_bits + exponent_bias(x))
    divisor, lost = _sum(m.like(1), m)
    inverse = 1 / divisor
    s = (m - 1) * inverse
    s_low, square = (-s).fma(lost, (-s).fma(divisor, m - 1)) * inverse, s * s
    whole, whole_low = _product(n, n.like(_LN2[0]))
    high, low = _sum(whole, s + s)
    low = s_low.fma(square.fma(square + 1, 1) * 2, n.fma(_LN2[1], low + whole_low))
    low = (square * s).fma(polynomial(square, [2 / k for k in range(3, 29, 2)]), low)
    is_normal = (x >= float(x.limits.smallest_normal)) & (x < math.inf)
    return _Estimate(where(is_normal, high, math.nan), low, abs(low) * (8 * _ROUNDING))


def log(x: Lanes) -> Lanes:
    return _logarithm(x).rounded(_LOG_SLACK)


def power(x: Lanes, y: Lanes) -> Lanes:
    high, low, error = _logarithm(x).normalized()
    exponent, lost = _product(y, high)
    doubt = abs(exponent).fma(2.0**-65, abs(y) * error)  # the first is that of the library's own logarithm
    return _exponential(exponent, y.fma(low, lost), doubt, _POW_SLACK)


def _sine(x: Lanes, quarter_turns: int) -> Lanes:
    """Within a quadrant it is a (1 + c z + z² q(z)) of z = r², where a is r for a sine and 1 for a cosine."""
    n, quadrant = nearest_integer(x, 1 / _HALF_PI[0], quarter_turns)
    r, r_low = _sum(n.fma(-_HALF_PI[0], x), n * -_HALF_PI[1])
    is_cosine = (quadrant << 63).view(x.dtype).sign_bit()
    z, z_low = _product(r, r)
    z_low = (r + r).fma(r_low, z_low)
    q = where(
        is_cosine, *(polynomial(z, [(-1) ** k / math.factorial(2 * k + odd) for k in range(2, 10)]) for odd in (0, 1))
    )
    c = where(is_cosine, z.like(-0.5), -_SIXTH[0])
    high = c.fma(z, 1)
    low = z.fma(where(is_cosine, z.like(0), -_SIXTH[1]), c.fma(z, 1 - high))
    low = (z * z).fma(q, z_low.fma((z + z).fma(q, c), low))
    factor = where(is_cosine, 1, r)
    product, lost = _product(factor, high)
    rest = factor.fma(low, where(is_cosine, 0, r_low).fma(high, lost))
    error = abs(rest).fma(8 * _ROUNDING, abs(n) * 1e-28)  # the second is for the reduction, here and in the library
    value = _Estimate(product, rest, error).rounded(_TRIGONOMETRIC_SLACK)
    signed = (value.bits() ^ ((quadrant >> 1) << 63)).view(x.dtype)
    is_tiny = abs(x) < 2.0**-30
    return where(is_tiny, 1 if quarter_turns else x, where(abs(x) < 2.0**20, signed, math.nan))


FORMULAS: dict[str, Callable[..., Lanes]] = {
    "exp": exp,
    "log": log,
    "pow": power,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
}
